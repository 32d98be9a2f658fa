"""Finding many of the best rows of a pool, and not only the one best."""

from typing import Any

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float, Int
from scipy.special import log_ndtr, ndtr

from drbm_gp import gp
from drbm_gp.deep_kernel import Aim, Fitted, Separate
from drbm_gp.deep_kernel.acquisition.improvement import outcomes_at, place_of, warp_of
from drbm_gp.deep_kernel.prediction.evaluation import computing
from drbm_gp.deep_kernel.prediction.predicting import predict_warped
from drbm_gp.engine.rows import as_dense
from drbm_gp.gp.improvement import log_chance

# A hit is among this share of the pool. Between 1% and 5%, the order of the rows hardly depends on it.
_HITS = 0.02
# The leading rows, among which a batch is spread. A longer batch takes its other rows in their order.
_LEADING = 256


def screen(
    fitted: Fitted | Separate, pool: Any, n: int, aim: Aim, allowed: Bool[np.ndarray, " pool"]
) -> Int[np.ndarray, " n"]:
    """n allowed rows by their upper confidence bounds m + σ, and their chances to keep the bounds and not to fail.

    σ is the posterior deviation once the rows before have been measured, so a batch tries several families of rows.
    Taking the likeliest hits, which are alike, found far fewer over a campaign.
    """
    z = gp.Moments._make(np.reshape(part, (len(allowed), -1)) for part in predict_warped(fitted, pool))
    mean, deviation = aim.signs[0] * z.mean[:, aim.targets[0]], z.deviation[:, aim.targets[0]]
    ends = np.min(mean - 3 * deviation), np.max(mean + 3 * deviation)
    least_hit = scipy.optimize.brentq(lambda t: ndtr((mean - t) / deviation).mean() - _HITS, *ends)
    usual_deviation = np.median(deviation)
    log_usable = _log_usable(fitted, pool, aim, z)
    part, column = place_of(fitted, aim.targets[0])
    noises = np.ravel(part.y_scale**2 * part.calibration.noise)
    noise = noises[min(column, len(noises) - 1)]

    def score(rows: Int[np.ndarray, " rows"], variance: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
        """The bound as a log chance of a hit, which can be added to the others."""
        bound = mean[rows] + np.sqrt(variance.clip(min=0))
        return log_ndtr((bound - least_hit) / usual_deviation) + log_usable[rows]

    rows = np.flatnonzero(allowed)
    rows = rows[np.argsort(-score(rows, deviation[rows] ** 2 - noise), kind="stable")]
    leading, batch = rows[:_LEADING], rows[:0]
    C = _covariance(fitted, as_dense(pool[np.resize(leading, _LEADING)]), aim)[: len(leading), : len(leading)]
    for _ in range(min(n, len(leading))):
        left = np.flatnonzero(~np.isin(leading, batch))
        i = left[score(leading, C.diagonal())[left].argmax()]
        batch = np.r_[batch, leading[i]]
        C = C - np.outer(C[i], C[i]) / (C[i, i] + noise)
    return np.r_[batch, rows[_LEADING:n]]


def _covariance(fitted: Fitted | Separate, rows: Any, aim: Aim) -> Float[np.ndarray, "rows rows"]:
    """That of the warped objective without its noise."""
    z, correlation, _ = outcomes_at(fitted, rows, aim.replace(misfit=None), first=len(rows))
    return z.deviation[:, :1] * correlation[..., 0] * z.deviation[:, 0]


def _log_usable(fitted: Fitted | Separate, pool: Any, aim: Aim, z: gp.Moments) -> Float[np.ndarray, " pool"]:
    """The log of the chance that a row with these moments keeps the bounds, and does not fail."""
    total = np.zeros(len(z.mean)) if aim.success is None else aim.success(as_dense(pool))
    for j, lower, upper in zip(aim.targets[1:], aim.lower, aim.upper, strict=True):
        part, column = place_of(fitted, j)
        with computing(part):
            own = gp.Moments(z.mean[:, j], z.variance[:, j])
            total = total + np.asarray(log_chance(own, lower, upper, warp_of(part, column)))
    return total
