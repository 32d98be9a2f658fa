"""Using a fitted GP, plain or deep: predicting, and conditioning on more labels."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from drbm_gp import deep_kernel, gp
from drbm_gp.deep_kernel import targets
from drbm_gp.deep_kernel.conditioning import condition_rows, embed, explained, padded_fit
from drbm_gp.deep_kernel.model import Then
from drbm_gp.deep_kernel.padding import extended
from drbm_gp.engine.rows import Rows, map_rows
from drbm_gp.estimators._data.inputs import checked_rows
from drbm_gp.estimators._decisions import Decisions, Labelled, Outlook
from drbm_gp.gp.acquisition import Covariance
from drbm_gp.gp.likelihoods import Inference

# A class says at most as much of its log odds as a number with this noise would.
_CLASS_NOISE = 4.0
# Kept beside the estimators and not in them, so that it is never saved, copied or compared.
_RESIDENT: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


class FittedGP(Decisions):
    """The methods that read only fitted attributes."""

    def _fitted(self: Any) -> deep_kernel.Fitted:
        """For standardised targets."""
        likelihood = self.likelihood_ or self._likelihood()
        model = deep_kernel.DeepKernel(Then(self.stack_, self.head_), self.hyperparameters_.kernel, likelihood)
        return deep_kernel.Fitted(model, self.features_, self.posterior_, self.calibration_)

    def _computing(self: Any) -> Any:
        return computing_in(self.features_.dtype.type)

    def _rows(self: Any, X: Any) -> Rows:
        X = checked_rows(self, X, check_range=self.network is not None)
        return self.scaling_.rows(X, dtype=np.float32 if self.stack_.layers else self.features_.dtype.type)

    def _predict(self, X: Any, predict: Callable[[deep_kernel.Fitted, Any], Any] = deep_kernel.predict) -> Any:
        """What `predict` makes of each block of rows, for standardised targets, in float64 on the host."""
        rows = X if isinstance(X, Rows) else self._rows(X)
        with self._computing():
            return jax.tree.map(lambda part: part.astype(float), map_rows(predict, self._on_device(), rows))

    def _on_device(self) -> deep_kernel.Fitted:
        """`_fitted`, which stays on the device for as long as the fitted attributes hold the same arrays."""
        leaves, structure = jax.tree.flatten(fitted := self._fitted())
        was, held, resident = _RESIDENT.get(self, (structure, (), None))
        same = (a is b or (np.ndim(a) == np.ndim(b) == 0 and a == b) for a, b in zip(leaves, held, strict=True))
        if resident is None or was != structure or not all(same):
            _RESIDENT[self] = structure, leaves, (resident := jax.device_put(padded_fit(fitted)))
        return resident  # type: ignore[return-value]

    def _outlook(self: Any, X: Any) -> Outlook:
        rows = self._rows(X)
        with self._computing():
            (network, kernel, likelihood), basis, posterior, calibration, *_ = self._fitted()
            f, scale = embed(network, rows, basis.dtype), np.mean(calibration.variance_scale)
            C = Covariance(((float(scale), kernel, f, explained(kernel, basis, posterior.root, f)),))  # type: ignore[arg-type]
        noise = np.mean(calibration.noise) if isinstance(likelihood, gp.likelihoods.Gaussian) else _CLASS_NOISE
        return Outlook(rows, self._predict(rows).mean, C, float(noise))

    def _condition(self: Any, labelled: Labelled, basis: Any, likelihood: Any) -> tuple[gp.Posterior, Inference]:
        """Afresh, with the fitted kernel."""
        exact = labelled.features is None
        if exact and len(labelled.y) != len(basis):
            raise ValueError("this model has inducing points, and had too many labelled rows to keep: fit it again")
        x, z = (Rows((part,), dtype=basis.dtype.type) for part in (basis if exact else labelled.features, basis))
        with self._computing():
            model = self._fitted().model._replace(network=None, likelihood=likelihood)
            fitted, inference = condition_rows(model, x, labelled.y, None if exact else z)
        return fitted.posterior, inference

    def _left_out(self: Any) -> gp.Moments:
        """The calibrated latent moments of each label, given the others."""
        inference = self._condition(self._labels(), self.features_, self.likelihood_)[1]
        return self.calibration_.apply(inference.left_out)

    def _update(self: Any, rows: Rows, y: np.ndarray, before: Labelled, likelihood: Any) -> None:
        """Adds labels, as the likelihood takes them. Nothing changes unless it succeeds."""
        with self._computing():
            (network, kernel, _), basis, posterior, *_ = self._fitted()
            f, exact = embed(network, rows, basis.dtype), before.features is None and len(basis) == len(before.y)
            after, y = before.plus(rows, y, f), y.astype(basis.dtype)
            if exact and type(likelihood) in (gp.likelihoods.Gaussian, gp.noise.KnownNoise):
                values, known = gp.noise.split(y)
                noise = known + float(likelihood.noise) + self.jitter_
                posterior, gain = extended(kernel, basis, posterior, f, noise, values)
                log_evidence = self.log_evidence_ + gain - targets.log_units(y, self.y_scale_)
            else:
                posterior, inference = self._condition(after, np.r_[basis, f] if exact else basis, likelihood)
                log_evidence = float(inference.log_evidence) - targets.log_units(after.y, getattr(self, "y_scale_", 1))
        if not np.isfinite(log_evidence):
            raise FloatingPointError("the new labels make the kernel matrix singular: fit the model again")
        self.features_, self.posterior_ = np.r_[basis, f] if exact else basis, posterior
        self.labelled_, self.likelihood_, self.log_evidence_ = after, likelihood, log_evidence


@contextlib.contextmanager
def computing_in(dtype: type) -> Iterator[None]:
    """A TPU has no float64, so its host does that."""
    wide = dtype is np.float64
    on_host = wide and jax.default_backend() == "tpu"
    host = jax.default_device(jax.local_devices(backend="cpu")[0]) if on_host else contextlib.nullcontext()
    with jax.enable_x64(wide), host:
        yield
