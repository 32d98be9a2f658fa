"""A GP estimator whose targets are numbers."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.special
import sklearn
from jaxtyping import Float
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from drbm_gp import deep_kernel, gp
from drbm_gp.campaigns import Standing
from drbm_gp.data import targets
from drbm_gp.data.dataset import Data
from drbm_gp.data.labels import Labels
from drbm_gp.deep_kernel.fitting.bounds import check_within
from drbm_gp.deep_kernel.prediction.updating import relabel, surprises
from drbm_gp.estimators import _campaign, _standing, _updating
from drbm_gp.estimators._gp import GPEstimator
from drbm_gp.estimators._reading import read_numbers
from drbm_gp.estimators._settings import random_key
from drbm_gp.gp.noise import KnownNoise, split

Predictions = Float[np.ndarray, "rows *targets"]

# New labels that a model would give less chance than this, singly or together, show that it is wrong.
_CHANCE = 1e-3


class Regressor(RegressorMixin, GPEstimator):
    """Several targets lie along the last axis of every prediction."""

    target_names_: list[str] | None
    bounds: Any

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

        A small table is fitted again where that could differ: if the new labels are surprising or censored, outnumber
        the old ones or repeat their rows, or bring a new category or a varying column.
        """
        _updating.update(self, X, y, noise=noise, groups=groups)
        return self

    def pareto_front(self, goal: Any) -> pd.DataFrame:
        """The runs that keep the goal's bounds and that no other beats in every objective, with what was measured."""
        return _campaign.pareto_front(self, goal)

    def standing(
        self,
        options: Any,
        goal: Any = "maximize",
        batch: Any = None,
        margin: Any = None,
        where: Any = None,
        pending: Any = None,
    ) -> Standing:
        """The best run so far, the gain to expect of the next batch, and the chance that anything is much better.

        Args:
          options: a space, as for `propose`, or a pool.
          goal, where, pending: as for `propose`.
          batch: the next runs. By default they are four good ones.
          margin: the least gain that matters; for several objectives, a dict of those. By default it is the noise of
            a run, or 5% of the best outcome's lead over the median if that is more.
        """
        return _standing.standing(self, options, goal, batch, margin, where, pending)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows with a target. For several targets it is their mean."""
        mean = self.predict(X)
        y = read_numbers(self, y, mean, self.target_names_).reshape(len(mean), -1)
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
        y = data.y
        check_within(y, self.bounds)
        if self.target_names_ and (empty := np.isnan(y).all(axis=0)).any():
            raise ValueError(f"the target {self.target_names_[empty.argmax()]} has no measured value")
        return self._likelihoods(y[0].size, data.noise is not None)

    def _laid_out(self, data: Data, sets: int) -> list[np.ndarray]:
        y = data.y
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
        check_within(new.y, self.bounds)
        return new

    def _limits(self, data: Data, labels: Labels, target: int | None) -> tuple[Any, tuple | None]:
        censored, bounds = data.censored, self.bounds
        if censored is not None:
            censored = (censored if target is None else censored[:, target])[labels.first]
        if bounds is not None and np.ndim(bounds[0]):
            bounds = tuple(map(tuple, bounds)) if target is None else bounds[target]
        return censored, None if bounds is None else tuple(bounds)

    def _why_refit(self, new: Data) -> str | None:
        if new.censored is not None:
            return "a new target is censored, and is taken for its limit"
        if not (self.recipe_ or {}).get("adapt_targets", True):
            return None
        if len(new.y) > len(self._labelled.places):
            return "the new labels outnumber those that chose the kernel"
        laid_out = zip(self._making_room(new)._parts, self._laid_out(new, len(self._parts)), strict=True)
        z = np.concatenate([surprises(part, new.X, y).ravel() for part, y in laid_out])
        z = z[~np.isnan(z)]
        least_chance = scipy.special.chdtrc(1, np.max(z**2)) * len(z), scipy.special.chdtrc(len(z), np.sum(z**2))
        return "the new targets are far from what the model expected" if min(least_chance) < _CHANCE else None

    def _making_room(self, new: Data) -> Self:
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
            "y": y,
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
