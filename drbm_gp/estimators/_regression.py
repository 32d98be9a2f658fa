"""The predictions of any of our regressors."""

from typing import Any

import numpy as np
from jaxtyping import Float

from drbm_gp import gp
from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.engine.compiling import jit
from drbm_gp.estimators._settings import random_key

Predictions = Float[np.ndarray, "rows *targets"]


class Regression:
    """For an estimator with `y_mean_`, `y_scale_` and `calibration_`, whose own methods are of standardised targets."""

    def _latent(self, X: Any) -> gp.Moments:
        """Calibrated, and without noise."""
        raise NotImplementedError

    def _covariance(self, X: Any, include_noise: bool) -> Float[np.ndarray, "values values"]:
        """Row by row, and within a row by target."""
        raise NotImplementedError

    def _left_out(self) -> gp.Moments:
        """As `_latent`, for each label given the others."""
        raise NotImplementedError

    def predict(
        self: Any, X: Any, return_std: bool = False, return_cov: bool = False, *, include_noise: bool = True
    ) -> Any:
        """The predictive mean (Eq. 4) and, if asked, the standard deviation or the covariance of y.

        Without `include_noise`, those are of the latent function. Several targets lie along the last axis of each.
        """
        if return_std and return_cov:
            raise ValueError("ask for either return_std or return_cov")
        mean, std = self._in_units(self._latent(X), include_noise)
        if not return_cov:
            return (mean, std) if return_std else mean
        C = self._covariance(X, include_noise)
        return mean, (C if mean.ndim == 1 else np.einsum("itjt->ijt", C.reshape(2 * mean.shape))) * self.y_scale_**2

    def predict_interval(self: Any, X: Any, level: float = 0.95) -> tuple[Predictions, Predictions]:
        """The central interval (lower, upper) that holds y with probability `level`, noise included."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level!r}")
        mean, std = self.predict(X, return_std=True)
        reach = half_width(level, getattr(self, "residuals_", None)) * std
        return mean - reach, mean + reach

    def sample_y(
        self: Any, X: Any, n_samples: int = 1, random_state: int | None = 0, *, include_noise: bool = True
    ) -> Float[np.ndarray, "rows *targets draws"]:
        """Joint draws of the targets of these rows; without `include_noise`, of the latent function."""
        if n_samples < 1:
            raise ValueError(f"n_samples must be at least 1, not {n_samples!r}")
        mean, C, key = self.predict(X), self._covariance(X, include_noise), random_key(random_state)
        with self._computing():
            draws = np.asarray(_sample(key, np.zeros(len(C)), C, n_samples)).reshape(*mean.shape, n_samples)
        return mean[..., None] + np.asarray(self.y_scale_)[..., None] * draws

    def leave_one_out(self: Any) -> tuple[Predictions, Predictions]:
        """The mean and standard deviation of each labelled row's target, given the other labels, in closed form.

        The kernel stays as it is, and has seen every label: with ARD or a fine-tuned network, this flatters it.
        """
        mean, std = map(self._labels().as_given, self._in_units(self._left_out(), True))
        return mean, std

    def _in_units(self: Any, latent: gp.Moments, include_noise: bool) -> tuple[Predictions, Predictions]:
        variance = latent.variance + include_noise * self.calibration_.noise
        return self.y_mean_ + self.y_scale_ * latent.mean, self.y_scale_ * np.sqrt(variance)


_sample = jit(gp.sample, static_argnums=3)
