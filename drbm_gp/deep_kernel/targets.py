"""What a fit needs to know of regression targets, which each likelihood lays out in its own way."""

from typing import Any

import numpy as np
from jaxtyping import Float

from drbm_gp import gp
from drbm_gp.deep_kernel.calibration import Calibration, calibrate
from drbm_gp.deep_kernel.splitting import FEWEST_TO_HOLD_OUT
from drbm_gp.gp.multitarget import Correlated
from drbm_gp.gp.noise import KnownNoise, StudentT, split

Targets = Float[np.ndarray, "labels *columns"]

# A normal sample has a standard deviation of this many times the 80% quantile of its distances from the median.
_ROBUST, _TAME = 0.78, 4.0


def location(likelihood: gp.Likelihood, y: Targets) -> tuple[Any, Any]:
    """The mean and standard deviation of each target; for Student's t, ones that wild labels do not move."""
    if not isinstance(likelihood, gp.likelihoods.Gaussian):
        return 0.0, 1.0
    if isinstance(likelihood, Correlated):
        return np.nanmean(y, axis=0), np.where(np.nanmax(y, axis=0) > np.nanmin(y, axis=0), np.nanstd(y, axis=0), 1)
    y = _tamed(likelihood, split(y)[0] if isinstance(likelihood, KnownNoise) else y)
    return float(y.mean()), float(y.std()) if np.ptp(y) else 1.0


def standardized(likelihood: gp.Likelihood, y: Targets, mean: Any, scale: Any) -> Targets:
    """(y − mean) / scale, with any known variances in the same units."""
    known = isinstance(likelihood, KnownNoise) and y.ndim == 2
    return (y - [mean, 0]) / [scale, scale**2] if known else (y - mean) / scale


def log_units(y: Targets, scale: Any) -> float:
    """What standardising added to the log density of the labels."""
    return float(np.sum(np.log(scale) * (np.sum(~np.isnan(y), axis=0) if np.ndim(scale) else len(y))))


def plain(likelihood: gp.Likelihood, y: Targets) -> Targets:
    """Finite and tame stand-ins for the labels, for what is chosen by least squares."""
    if isinstance(likelihood, Correlated):
        return np.nan_to_num(standardized(likelihood, y, *location(likelihood, y))).astype(y.dtype)
    return _tamed(likelihood, split(y)[0]) if isinstance(likelihood, KnownNoise) else y


def usual_noise(likelihood: Any, y: Targets) -> Any:
    """The noise variance of a new label, whose known variance is taken to be the median one."""
    if isinstance(likelihood, Correlated):
        return np.diag(likelihood.Sigma)
    noise = float(
        getattr(likelihood, "noise", 0) + (np.median(split(y)[1]) if isinstance(likelihood, KnownNoise) else 0)
    )
    return noise * likelihood.degrees / (likelihood.degrees - 2) if isinstance(likelihood, StudentT) else noise


def calibrated(likelihood: Any, latent: gp.Moments, y: Targets) -> Calibration:
    """`calibrate` for each target by itself, on errors as they would be for a usual label."""
    (mean, v), gaussian, usual = map(np.asarray, latent), gp.likelihoods.Gaussian(), usual_noise(likelihood, y)
    if isinstance(likelihood, Correlated):
        each = [
            calibrate(gaussian, gp.Moments(mean[known, j], v[known, j]), y[known, j])
            if known.sum() >= FEWEST_TO_HOLD_OUT
            else Calibration(noise=usual[j])
            for j, known in enumerate(~np.isnan(y.T))
        ]
        return Calibration(*np.array(each, y.dtype).T)
    if not isinstance(likelihood, KnownNoise):
        return calibrate(likelihood, latent, y)
    values, known = split(y)
    error = (values - mean) * np.sqrt((v + usual) / (v + usual + known - np.median(known)))
    tame = error == _tamed(likelihood, error)
    return calibrate(gaussian, gp.Moments(0 * v[tame], v[tame]), error[tame])


def _tamed(likelihood: gp.Likelihood, y: Float[np.ndarray, " labels"]) -> Float[np.ndarray, " labels"]:
    """For Student's t, with the median in place of any value that is far from the bulk."""
    if not isinstance(likelihood, StudentT):
        return y
    distance = np.abs(y - np.median(y))
    reach = _TAME * _ROBUST * np.quantile(distance, 0.8)
    return np.where((distance > reach) & (reach > 0), np.median(y), y)
