"""A model given its labels. A plain GP, a deep kernel, a student and a mixture of any of them are one `Fitted`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from drbm_gp import gp
from drbm_gp._pytrees import Module, namespace, static
from drbm_gp.data.scaling import Scaling
from drbm_gp.deep_kernel.bend import Bend
from drbm_gp.deep_kernel.calibration import Calibration, half_width
from drbm_gp.deep_kernel.inference import Known, filled, infer, latent_moments, with_mean
from drbm_gp.deep_kernel.model import DeepKernel, on_rows, prior_at
from drbm_gp.deep_kernel.networks import Inputs, Then, as_given
from drbm_gp.deep_kernel.noise import Outliers, UnevenNoise
from drbm_gp.deep_kernel.out_of_distribution import OutOfDistribution
from drbm_gp.gp.inference import Inference
from drbm_gp.gp.warps import Warp

# Labels are nearly exact if the noise is under this share of their variance.
_LITTLE_NOISE = 0.02
# A row among the labels has a latent variance of at most about this many times the noise.
_MOST_IN_MEAN = 4.0


class Member(Module):
    """One GP, conditioned on standardised labels.

    Attributes:
      model: its network, kernel and likelihood.
      basis: the features of the labelled rows, or of the inducing points.
      posterior: the weights on those.
      features: with inducing points, those of the labelled rows, unless there are too many to keep.
      jitter: what had to be added to the diagonal.
      log_evidence: log p(y | x), for y in its own units.
      calibration: its own factors, in a mixture of GPs that are over-confident to different degrees.
      samples: a number that is equal for labels that share one measurement; None if no two do.
    """

    model: DeepKernel
    basis: Float[Any, "basis features"]
    posterior: gp.Posterior
    features: Float[Any, "labels features"] | None = None
    jitter: Any = 0.0
    log_evidence: Any = 0.0
    calibration: Calibration | None = None
    samples: Int[Any, " labels"] | None = None

    def __call__(self, x: Inputs) -> gp.Moments:
        """The latent moments at scaled rows (Eq. 5)."""
        f = self.model.features(x)
        kernel = self.model.kernel
        latent = latent_moments(self.model.likelihood, self.posterior, kernel(self.basis, f), kernel.diagonal(f))
        return self.calibrated(with_mean(latent, self.model.mean_at(f)))

    def calibrated(self, latent: gp.Moments) -> gp.Moments:
        return latent if self.calibration is None else self.calibration.apply(latent)

    def preceded_by(self, view: Any) -> "Member":
        """The member that first puts its inputs through `view`."""
        network = view if self.model.network is None else Then(view, self.model.network)
        return self.replace(model=self.model._replace(network=network))


class Fitted(Module):
    """All that predictions need, as one pytree.

    Attributes:
      members: the GPs that it mixes; most models have one.
      weights: theirs, which sum to 1.
      y: the labels, as (warp(y) − y_mean) / y_scale. None in files from before they were kept.
      calibration: of the mixture's standardised predictions.
      mixing: how the members' moments are combined, if not as their likelihood does it.
      scaling: from rows to the members' inputs; None takes them as they are.
      residuals: held-out |errors| in standard deviations, if they are too far from normal for its quantiles.
      usual_error: the squared error of standardised labels, by which the members of a mixture give way.
      prior_weight: that of the labels' own distribution, N(0, 1), to which they give way at a stray row.
      warp: from the targets to what the GPs model, with their bounds; None is the identity.
      bend: how the function may change beyond the labels' range.
      uneven_noise: how the noise varies about that of the calibration.
      outliers: the labels that are probably outliers, and so only add to the noise near them.
      doubt: for a model that learnt from unlabelled rows, the probability that a row is out of distribution.
      known: which rows of y count, in a model that was fitted under a trace. None is all of them.
      precision: the dtype of the GP's algebra.
    """

    members: tuple[Member, ...]
    weights: Float[Any, " members"]
    y: Any
    calibration: Calibration = Calibration()
    y_mean: Any = 0.0
    y_scale: Any = 1.0
    mixing: Callable[[Any, gp.Moments], gp.Moments] | None = None
    scaling: Scaling | None = None
    residuals: Float[Any, " held"] | None = None
    usual_error: Any = 1.0
    prior_weight: Any = None
    warp: Warp | None = None
    bend: Bend | None = None
    uneven_noise: UnevenNoise | None = None
    outliers: Outliers | None = None
    doubt: OutOfDistribution | None = None
    known: Known | None = None
    precision: str = static(default="float32")

    @classmethod
    def of(cls, member: Member, y: Any, **fields: Any) -> "Fitted":
        """A single GP."""
        dtype = member.basis.dtype
        return cls((member,), np.ones(1, dtype), y, precision=dtype.name, **fields)

    @property
    def member(self) -> Member:
        """The first GP. Where the others are draws of its hyperparameters, it has the best ones."""
        return self.members[0]

    @property
    def model(self) -> DeepKernel:
        return self.member.model

    @property
    def basis(self) -> Float[Any, "basis features"]:
        return self.member.basis

    @property
    def posterior(self) -> gp.Posterior:
        return self.member.posterior

    @property
    def likelihood(self) -> Any:
        """The members' likelihoods differ only in their noise, so the first speaks for the targets."""
        return self.members[0].model.likelihood

    def mix(self, each: Sequence[gp.Moments]) -> gp.Moments:
        """The latent moments of the whole, given those of its members."""
        if self.mixing is not None:
            return self.mixing(self.weights, side_by_side(each))
        weights, xp = self.weights, namespace(self.weights, each)
        if self.prior_weight is not None:
            weights = xp.append(weights, xp.asarray(self.prior_weight, weights.dtype))
            each = [*each, gp.Moments(xp.zeros_like(each[0].mean), xp.ones_like(each[0].variance))]
        return each[0] if len(each) == 1 else self.likelihood.mix(weights, side_by_side(each), self.usual_error)

    def in_units(self, latent: gp.Moments, noise: Any = 1.0) -> gp.Moments:
        """Calibrated and standardised latent moments as those of the warped target, with this multiple of the noise."""
        variance = latent.variance + noise * self.calibration.noise
        return gp.Moments(self.y_mean + self.y_scale * latent.mean, self.y_scale**2 * variance)

    def unwarped(self, z: gp.Moments) -> gp.Moments:
        """The mean and variance of y, given what `in_units` gave."""
        return gp.Moments(self.mean_of(z), self.variance_of(z))

    def mean_of(self, z: gp.Moments) -> Any:
        """A warp would turn a novel row's variance into a huge mean, so in a model with a bend that is tempered.

        No more of the latent variance counts than an ordinary row has. And beyond the last label, the warp's steep
        slope counts only as far as the labels are exact: otherwise the mean goes on at the average slope over them.
        """
        if (warp := self.warp) is None:
            return z.mean
        if self.bend is not None:
            xp, noise, side = namespace(self, z), self.calibration.noise, namespace(warp).sign(warp.unit)
            kept = xp.maximum(warp.average_slope, _LITTLE_NOISE / (_LITTLE_NOISE + noise))
            most = self.y_scale**2 * (noise + _MOST_IN_MEAN * xp.maximum(noise, _LITTLE_NOISE))
            mean = z.mean - (1 - kept) * side * xp.maximum(side * z.mean, 0)
            z = gp.Moments(mean, xp.where(warp.power < 1, xp.minimum(z.variance, most), z.variance))
        return warp.moments(z).mean

    def variance_of(self, z: gp.Moments) -> Any:
        return z.variance if self.warp is None else self.warp.moments(z).variance

    def interval(self, z: gp.Moments, level: float) -> tuple[Any, Any]:
        """The central interval that holds y with probability `level`, given what `in_units` gave."""
        reach = half_width(level, self.residuals)
        if self.warp is not None:
            return self.warp.interval(z, reach)
        return z.mean - reach * z.variance**0.5, z.mean + reach * z.variance**0.5


class Separate(Module):
    """Several targets, each with a `Fitted` of its own. Predictions have a column for each."""

    parts: tuple[Fitted, ...]

    def unwarped(self, z: gp.Moments) -> gp.Moments:
        return side_by_side([part.unwarped(own) for part, own in self._each(z)])

    def interval(self, z: gp.Moments, level: float) -> tuple[Any, Any]:
        return side_by_side([part.interval(own, level) for part, own in self._each(z)])

    def _each(self, z: gp.Moments) -> list[tuple[Fitted, gp.Moments]]:
        return [(part, gp.Moments(z.mean[..., j], z.variance[..., j])) for j, part in enumerate(self.parts)]


def parts_of(fitted: Fitted | Separate) -> tuple[Fitted, ...]:
    return fitted.parts if isinstance(fitted, Separate) else (fitted,)


def side_by_side(results: Sequence[Any], axis: int = -1) -> Any:
    """The results for separate targets, with an axis for those."""
    return jax.tree.map(lambda *parts: namespace(parts).stack(parts, axis), *results)


def condition(
    model: DeepKernel, x: Inputs, y: Any, inducing: Inputs | None = None, *, known: Known | None = None
) -> tuple[Fitted, Inference]:
    """p(f | x, y) at the model's own parameters, uncalibrated. Rows that are not `known` are ignored.

    >>> from drbm_gp.deep_kernel import DeepKernel, condition
    >>> from drbm_gp.deep_kernel import predict
    >>> fitted, _ = condition(DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> mean, variance = predict(fitted, jnp.zeros((1, 1)))
    >>> print(f"{mean[0]:.3f} {variance[0]:.3f}")
    1.000 0.191
    """
    model, x = on_rows(model, x)
    x, y = filled(x, known), filled(y, known)
    posterior, inference = infer(model.likelihood, prior_at(model, x, inducing), y, known)
    basis = model.features(x if inducing is None else inducing)
    features = None if inducing is None else model.features(x)
    member = Member(model, basis, posterior, features, inference.jitter, inference.log_evidence)
    calibration = Calibration(noise=model.likelihood.usual_noise(y))
    return Fitted.of(member, y, calibration=calibration, known=known), inference


def compact(fitted: Fitted) -> Fitted:
    """On the host, the model without what only served to keep its shapes: unknown rows, and parts that do nothing."""
    if fitted.known is None:
        return fitted
    rows, used = np.flatnonzero(fitted.known), np.flatnonzero(fitted.weights)
    fitted = jax.device_get(fitted)

    def of_known(member: Member) -> Member:
        model = member.model._replace(network=as_given(member.model.network))
        member = member.replace(model=model, jitter=float(member.jitter), log_evidence=float(member.log_evidence))
        if member.samples is not None:
            member = member.replace(samples=member.samples[rows])
        if member.features is not None:
            return member.replace(features=member.features[rows])
        if len(member.basis) != len(fitted.y):
            return member
        return member.replace(basis=member.basis[rows], posterior=posterior_of(rows, member.posterior))

    warp, outliers = fitted.warp, fitted.outliers
    if warp is not None and np.all((warp.power == 1) & np.isinf(warp.floor) & np.isinf(warp.ceiling)):
        warp = None
    if outliers is not None:
        real = outliers.size.reshape(len(outliers.x), -1).any(axis=1)
        kept = Outliers(outliers.x[real], outliers.squared_reach[real], outliers.size[real], outliers.network)
        outliers = kept if real.any() else None
    members = tuple(of_known(fitted.members[i]) for i in used)
    return fitted.replace(
        members=members, weights=fitted.weights[used], y=fitted.y[rows], known=None, warp=warp, outliers=outliers
    )


def posterior_of(rows: Int[np.ndarray, " known"], posterior: gp.Posterior) -> gp.Posterior:
    """An exact posterior without the other rows, which must have been masked."""
    weights, root = posterior
    n = weights.shape[-1]
    # Several targets have a row of the root for each target and label.
    of_each_target = (np.arange(0, root.shape[-2], n)[:, None] + rows).ravel()
    return gp.Posterior(weights[..., rows], root[..., of_each_target[:, None], rows])


def log_units(likelihood: gp.Likelihood, y: Float[Any, "labels *columns"], scale: Any) -> Any:
    """What standardising added to the log density of the labels, which may have NaN."""
    xp = namespace(y, scale)
    return xp.sum(xp.sum(~xp.isnan(likelihood.values(y)), axis=0) * xp.log(scale)) if likelihood.additive else 0.0
