"""Automatic regression."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from drbm_gp import gp
from drbm_gp._arguments.automatic import AutoGPRegressorArguments
from drbm_gp.auto.members import Targets
from drbm_gp.deep_kernel import diagnosis
from drbm_gp.deep_kernel.calibration import Calibration, calibrate
from drbm_gp.deep_kernel.splitting import FEWEST_TO_HOLD_OUT
from drbm_gp.estimators._data.targets import check_values
from drbm_gp.estimators._decisions import whole
from drbm_gp.estimators._regression import Predictions, Regression
from drbm_gp.estimators.automatic._base import BaseAuto, raw

# A target is wild if it lies beyond the middle 90% by this many times their range.
_WILD = 4.0


class AutoGPRegressor(RegressorMixin, BaseAuto, Regression):
    __doc__ = AutoGPRegressorArguments.__doc__

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Learns views from X and `X_unlabeled`, and GPs on them from y. `groups` is as for `GPRegressor.fit`.

        A target that is far beyond all the others is left out, with a warning.
        """
        X, unlabelled = self._read(X, X_unlabeled)
        y = check_values(self, y, X.shape[0])
        usable = np.flatnonzero(~_wild(y))
        self.y_mean_, self.y_scale_ = float(y[usable].mean()), float(y[usable].std()) if np.ptp(y[usable]) else 1.0
        self._choose(X, unlabelled, (y[:, None] - self.y_mean_) / self.y_scale_, np.zeros(len(y)), groups, usable)
        return self

    def _errors(self, mean: Targets, y: Targets) -> tuple[float, float]:
        squares = (self.y_scale_ * (mean - y)) ** 2
        rmse = float(np.sqrt(squares.mean()))
        return rmse, float(squares.std() / np.sqrt(len(y)) / (2 * rmse or 1.0))

    def _calibrate(self, held_out: gp.Moments, y: Targets) -> None:
        latent, likelihood = held_out._replace(mean=held_out.mean[:, 0]), gp.likelihoods.Gaussian()
        self.calibration_ = Calibration(noise=float(np.mean((y - held_out.mean) ** 2)))
        if len(y) >= FEWEST_TO_HOLD_OUT:
            self.calibration_ = calibrate(likelihood, latent, y[:, 0])
        diagnosis.judge(likelihood, latent, y[:, 0])

    def update(self, X: Any, y: Any) -> Self:
        """Adds labels in place, in O(N²) each. The candidates, their weights and the calibration stay as they are."""
        before, X = self._exact_labels(), self._complete(X)
        y = (check_values(self, y, X.shape[0])[:, None] - self.y_mean_) / self.y_scale_
        after = before.plus(raw(X), y)
        _wild(self.y_mean_ + self.y_scale_ * after.y[:, 0], "can spoil the model until it is fitted again")
        with self._computing():
            self.ensemble_, self.labelled_ = self.ensemble_.extended(raw(X), after.y), after
        return self

    def _latent(self, X: Any) -> gp.Moments:
        latent, doubt = self._predict(X)
        return gp.Moments(np.asarray(latent.mean)[:, 0], self.calibration_.apply(latent).variance + doubt)  # type: ignore[arg-type]

    def _covariance(self, X: Any, include_noise: bool) -> np.ndarray:
        C, (_, scale, noise) = self._outlook(X).covariance, self.calibration_
        with self._computing():
            return scale * whole(C) + np.diag(self._predict(X)[1] + include_noise * noise)

    def _left_out(self) -> gp.Moments:
        y = self._exact_labels().y
        with self._computing():
            mean, variance = self.ensemble_.left_out(y)
        return self.calibration_.apply(gp.Moments(mean[:, 0], variance))


def _wild(y: Predictions, fate: str = "is left out") -> np.ndarray:
    low, high = np.quantile(y, 0.05, method="higher"), np.quantile(y, 0.95, method="lower")
    wild = (np.maximum(low - y, y - high) > _WILD * (high - low)) & (high > low) & (len(y) >= FEWEST_TO_HOLD_OUT)
    if wild.any():
        warnings.warn(
            f"the target of {diagnosis.name_rows(np.flatnonzero(wild), y[wild])}, counting the labelled rows from 0, "
            f"is far beyond the others, and {fate}: check it, or if it is real, fit the logarithm of the targets",
            stacklevel=3,
        )
    return wild
