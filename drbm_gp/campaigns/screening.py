"""Finding many of the best rows of a pool, and not only the one best."""

from typing import Any

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Int
from scipy.special import log_ndtr, ndtr

from drbm_gp import gp
from drbm_gp.deep_kernel import Aim, Fitted, Separate
from drbm_gp.deep_kernel.acquisition.improvement import place_of, warp_of
from drbm_gp.deep_kernel.prediction.evaluation import computing
from drbm_gp.deep_kernel.prediction.predicting import predict_warped
from drbm_gp.engine.rows import as_dense
from drbm_gp.gp.improvement import log_chance

# A hit is among this share of the pool. Between 1% and 5%, the order of the rows hardly depends on it.
_HITS = 0.02


def screen(
    fitted: Fitted | Separate, pool: Any, n: int, aim: Aim, allowed: Bool[np.ndarray, " pool"]
) -> Int[np.ndarray, " n"]:
    """The n allowed rows that are likeliest to be hits, to keep the bounds and not to fail.

    The hits to expect of a batch are the sum of its rows' chances, so no row depends on the others.
    """
    z = gp.Moments._make(np.reshape(part, (len(allowed), -1)) for part in predict_warped(fitted, pool))
    mean, deviation = aim.signs[0] * z.mean[:, aim.targets[0]], z.deviation[:, aim.targets[0]]
    ends = np.min(mean - 3 * deviation), np.max(mean + 3 * deviation)
    least_hit = scipy.optimize.brentq(lambda t: ndtr((mean - t) / deviation).mean() - _HITS, *ends)
    scores = log_ndtr((mean - least_hit) / deviation)

    for j, lower, upper in zip(aim.targets[1:], aim.lower, aim.upper, strict=True):
        part, column = place_of(fitted, j)
        with computing(part):
            scores = scores + log_chance(
                gp.Moments(z.mean[:, j], z.variance[:, j]), lower, upper, warp_of(part, column)
            )
    if aim.success is not None:
        scores = scores + aim.success(as_dense(pool))
    rows = np.flatnonzero(allowed)
    return rows[np.argsort(-np.asarray(scores)[rows], kind="stable")[:n]]
