"""A GP estimator whose targets are numbers."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from jaxtyping import Float
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from drbm_gp import deep_kernel, gp
from drbm_gp._warnings import warn
from drbm_gp.data import targets
from drbm_gp.data.dataset import Data
from drbm_gp.deep_kernel.fitting.targets import suspects
from drbm_gp.deep_kernel.prediction.updating import relabel
from drbm_gp.estimators import _campaign, _updating
from drbm_gp.estimators._gp import GPEstimator
from drbm_gp.estimators._reading import read_numbers
from drbm_gp.estimators._settings import random_key
from drbm_gp.gp.noise import KnownNoise, split

Predictions = Float[np.ndarray, "rows *targets"]


class Regressor(RegressorMixin, GPEstimator):
    """Several targets lie along the last axis of every prediction."""

    target_names_: list[str] | None

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False, *, include_noise: bool = True) -> Any:
        """The predictive mean (Eq. 4) and, if asked, the standard deviation or the covariance of y.

        Without `include_noise`, those are of the latent function.
        """
        if return_std and return_cov:
            raise ValueError("ask for either return_std or return_cov")
        rows = self._rows(X)
        if return_cov:
            mean, C = deep_kernel.predict_joint(self.fitted_, rows, include_noise=include_noise)
            C = C if mean.ndim == 1 else np.einsum("itjt->ijt", C.reshape(*mean.shape, *mean.shape))
            return mean.astype(float), C.astype(float)
        mean, variance = deep_kernel.predict(self.fitted_, rows, include_noise=include_noise)
        return (mean.astype(float), np.sqrt(variance, dtype=float)) if return_std else mean.astype(float)

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Predictions, Predictions]:
        """The central interval (lower, upper) that holds y with probability `level`, noise included."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level!r}")
        rows = self._rows(X)
        lower, upper = deep_kernel.interval(self.fitted_, rows, level)
        return lower.astype(float), upper.astype(float)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: int | None = 0, *, include_noise: bool = True
    ) -> Float[np.ndarray, "rows *targets draws"]:
        """Joint draws of the targets of these rows; without `include_noise`, of the latent function."""
        if n_samples < 1:
            raise ValueError(f"n_samples must be at least 1, not {n_samples!r}")
        rows = self._rows(X)
        draws = deep_kernel.sample(random_key(random_state), self.fitted_, rows, n_samples, include_noise=include_noise)
        return np.asarray(draws, float)

    def leave_one_out(self) -> tuple[Predictions, Predictions]:
        """The mean and standard deviation of each labelled row's target, given the other labels, or the other groups.

        The kernel stays as it is, and has seen every label: with ARD or a fine-tuned network, this flatters it.
        `held_out_` does not.
        """
        mean, variance = self._left_out()
        return np.asarray(mean), np.sqrt(variance)

    def update(self, X: Any, y: Any, noise: Any = None, groups: Any = None) -> Self:
        """Adds labels in place. The network, the kernel, the scaling and the calibration stay as they are.

        A small table is fitted again if the rows bring a new category, a varying column or a far target.
        """
        _updating.update(self, X, y, noise=noise, groups=groups)
        return self

    def pareto_front(self, goal: Any) -> pd.DataFrame:
        """The runs that keep the goal's bounds and that no other beats in every objective, with what was measured."""
        return _campaign.pareto_front(self, goal)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows with a target. For several targets it is their mean."""
        mean = self.predict(X)
        y = read_numbers(self, y, len(mean), self.target_names_).reshape(len(mean), -1)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        scores = [
            sklearn.metrics.r2_score(truth[known], found[known], sample_weight=weights[known])
            for truth, found in zip(y.T, mean.reshape(y.shape).T, strict=True)
            if (known := ~np.isnan(truth)).any()
        ]
        return float(np.mean(scores))

    def _likelihoods(self, count: int, known_noise: bool) -> list[gp.Likelihood]:
        """For this many targets: one for all, or one for each."""
        raise NotImplementedError

    def _learn_targets(self, data: Data) -> list[gp.Likelihood]:
        self.target_names_ = data.target_names and list(map(str, data.target_names))
        y = targets.as_numbers(data.y)
        if self.target_names_ and (empty := np.isnan(y).all(axis=0)).any():
            raise ValueError(f"the target {self.target_names_[empty.argmax()]} has no measured value")
        return self._likelihoods(y[0].size, data.noise is not None)

    def _laid_out(self, data: Data, sets: int) -> list[np.ndarray]:
        y = targets.as_numbers(data.y)
        columns = [y] if sets == 1 else list(y.T)
        if data.noise is None:
            return columns
        noise = targets.check_noise(np.where(np.isnan(y), 0, data.noise_of_each)).reshape(len(y), -1)
        return [np.column_stack(pair) for pair in zip(columns, noise.T, strict=True)]

    def _checked_targets(self, new: Data, is_declared: bool) -> Data:
        if new.noise is None and self._has_known_noise:
            raise ValueError("this model was given the noise of its labels, and needs that of the new ones too")
        if new.noise is not None and self._is_correlated:
            raise ValueError("this model of several targets was fitted without noise: fit it again, with noise")
        return new._replace(y=targets.as_numbers(new.y))

    def _may_hold_an_outlier(self, new: Data) -> bool:
        if self._is_correlated or not getattr(self, "recipe_", None) or not self.recipe_.get("adapt_targets", True):
            return False
        for part, y in zip(self._parts, new.y.reshape(len(new.y), -1).T, strict=True):
            y = y[~np.isnan(y)]
            z = ((y if part.warp is None else part.warp(y)) - part.y_mean) / part.y_scale
            both = np.r_[z, part.likelihood.values(part.y)]
            if suspects(both, np.ones(len(both), bool))[: len(z)].any():
                return True
        return False

    def _making_room(self, new: Data) -> Self:
        if self._may_hold_an_outlier(new):
            warn("a new target is far beyond the others, and can spoil the model: fit it again")
        model = copy.copy(self)
        if new.noise is not None and not self._has_known_noise:
            model._keep([relabel(part, np.column_stack(split(part.y)), _with_known_noise) for part in self._parts])
        return model

    @property
    def _is_correlated(self) -> bool:
        return self.target_names_ is not None and len(self._parts) == 1

    @property
    def _has_known_noise(self) -> bool:
        return self._parts[0].y.ndim == 2 and not self._is_correlated

    def _table(self, y: np.ndarray, moments: gp.Moments) -> pd.DataFrame:
        mean, variance = self.fitted_.unwarped(moments)
        lower, upper = self.fitted_.interval(moments, 0.95)
        columns = {
            "y": targets.as_numbers(y),
            "prediction": mean,
            "std": np.sqrt(variance),
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(by_target(columns, self.target_names_))

    @property
    def _target_names(self) -> list[Any] | None:
        return self.target_names_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def by_target(columns: dict[str, np.ndarray], names: list[Any] | None) -> dict[str, np.ndarray]:
    """The columns as they are; or for several targets, `COLUMN_NAME` for each."""
    if names is None:
        return columns
    return {f"{title}_{name}": values[:, j] for j, name in enumerate(names) for title, values in columns.items()}


def _with_known_noise(likelihood: Any) -> KnownNoise:
    return likelihood if isinstance(likelihood, KnownNoise) else KnownNoise(likelihood.log_noise)
