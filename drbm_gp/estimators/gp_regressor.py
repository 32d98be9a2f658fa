"""Gaussian-process regression as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import RegressorMixin

from drbm_gp import gp
from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.engine.job import Plan
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.targets import check_values
from drbm_gp.estimators._gp import ARGUMENTS, BaseGP

Predictions = Float[np.ndarray, " rows"]


class Intervals:
    """`predict_interval`, for a regressor whose `predict` takes `return_std`."""

    def predict_interval(self: Any, X: Any, level: float = 0.95) -> tuple[Predictions, Predictions]:
        """The central interval (lower, upper) that holds y with probability `level`, noise included."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level!r}")
        mean, std = self.predict(X, return_std=True)
        reach = half_width(level, getattr(self, "residuals_", None)) * std
        return mean - reach, mean + reach


class GPRegressor(Intervals, RegressorMixin, BaseGP):
    __doc__ = f"""GP regression, on raw inputs or on the fine-tuned features of a network.

    Args:{ARGUMENTS}"""

    def _likelihood(self) -> gp.Likelihood:
        return gp.likelihoods.Gaussian()

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Pretrains the network on X and `X_unlabeled` unless it is fitted, then fits the GP to y.

        `groups` names each label's source, such as a person. Held-out folds are then whole groups, and the
        uncertainty is that for a new group.
        """
        return self._fit(X, y=y, X_unlabeled=X_unlabeled, groups=groups)

    def _plan(self, X: Any, rules: Rules, y: Any = None, **data: Any) -> Plan[None]:
        fitted, *_ = yield from self._plan_gp(X, rules, check_values(self, y, X.shape[0]), **data)
        self.y_mean_, self.y_scale_ = fitted.y_mean, fitted.y_scale

    def predict(self, X: Any, return_std: bool = False) -> Predictions | tuple[Predictions, Predictions]:
        """The predictive mean (Eq. 4) and, if asked, the standard deviation of y, noise included."""
        mean, variance = self._predict(X)
        mean = self.y_mean_ + self.y_scale_ * mean
        return (mean, self.y_scale_ * np.sqrt(variance)) if return_std else mean
