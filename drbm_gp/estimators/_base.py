"""What all the estimators share: carrying out a fit, with checkpoints if they are asked for."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from drbm_gp.estimators._inputs import check_extra, check_matrix
from drbm_gp.estimators._settings import check_settings
from drbm_gp.io.checkpoints import Stage, open_run
from drbm_gp.training import plans
from drbm_gp.training.fingerprints import Fingerprints
from drbm_gp.training.job import Plan

_NO_EFFECT_ON_RESULTS = ("verbose", "checkpoint_dir", "data_parallel")


class Estimator(BaseEstimator):
    """A subclass writes its fit once, as `_plan`; `fit` runs it alone and a sweep runs it beside others."""

    def _plan(self, X: Any, **data: Any) -> Plan[None]:
        """Fits matrices that `_check_data` has checked."""
        raise NotImplementedError

    def _fit(self, X: Any, **data: Any) -> Self:
        check_settings(self)
        data = self._check_data(X, **data)
        stages = None if self.checkpoint_dir is None else open_checkpoints(self.checkpoint_dir, self, data)
        with self._threads(data["X"].shape[0]):
            plans.run(self._plan(**data), stages)
        return self

    def _threads(self, rows: int) -> contextlib.AbstractContextManager:
        """The context in which to fit this many rows."""
        return contextlib.nullcontext()

    def _check_data(self, X: Any, **data: Any) -> dict[str, Any]:
        """Takes the estimator's columns from X, and checks every matrix against them."""
        checked = {"X": check_matrix(self, X, reset=True)}
        return checked | {k: check_extra(self, v, k) if k.startswith("X_") else v for k, v in data.items()}

    def _adopt_columns(self, other: BaseEstimator) -> Self:
        """Prepares for matrices that `other` has checked."""
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(other, name):
                setattr(self, name, getattr(other, name))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scaling_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def is_fitted(estimator: Any) -> bool:
    """Whether this is one of our estimators, and fitted."""
    return isinstance(estimator, Estimator) and estimator.__sklearn_is_fitted__()


def open_checkpoints(folder: Any, estimator: Estimator, data: Mapping[str, Any], **settings: Any) -> Iterator[Stage]:
    """The checkpoints of fitting `estimator` to `data`, with any further `settings`."""
    settings = {"model": type(estimator).__name__} | estimator.get_params() | settings
    if is_fitted(network := settings.pop("network", None)):
        leaves = jax.tree.leaves(network._stack())
        data = {**data, "the network": np.concatenate([np.ravel(leaf) for leaf in leaves])}
    for name, value in settings.items():
        if name.endswith("random_state") and not isinstance(value, int | np.integer):
            raise ValueError(f"a run can resume only with the same seed: give {name} a number")
    settings["network"] = type(network).__name__
    fingerprint = Fingerprints()
    return open_run(
        folder,
        {name: _spell(value) for name, value in settings.items() if not name.endswith(_NO_EFFECT_ON_RESULTS)},
        {name: fingerprint(value) for name, value in data.items() if value is not None},
        jax.process_index(),
        jax.process_count(),
    )


def _spell(value: Any) -> str:
    """The same text for the same setting, whether it came as a list, a tuple or NumPy numbers."""
    return ",".join(map(_spell, value)) if isinstance(value, list | tuple | np.ndarray) else str(value)
