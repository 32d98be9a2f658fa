"""Batch selection for the best outcomes. Each row has the most `log_improvement` with those before it pending."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from drbm_gp.data.space import Space, Unit
from drbm_gp.deep_kernel.acquisition.improvement import Aim, log_improvement
from drbm_gp.deep_kernel.fitted import Fitted, Separate
from drbm_gp.engine.rows import Rows

Scores = Float[np.ndarray, " rows"]

# Rows are scored this many at a time, so that one program serves any pool.
_BLOCK = 256
# In a long batch the order matters less and less: after each this many rows, one more is taken at a time.
_ONE_BY_ONE = 32
# The climbs for each run, and their steps. More of either gained nothing on test functions.
_CLIMBS, _STEPS = 8, 5
# The lengths that each step tries, and the distance over which a slope is taken, as shares of the ranges.
_LENGTHS, _PROBE = np.geomspace(0.001, 1, 16), 0.005


def from_pool(
    fitted: Fitted | Separate, pool: Any, n: int, aim: Aim, allowed: Bool[np.ndarray, " pool"], pending: np.ndarray
) -> Int[np.ndarray, " n"]:
    """The positions of n of the `allowed` rows."""
    fitted = _never_narrowed(fitted)
    rows, left = Rows((pool,), dtype=np.float64), np.flatnonzero(allowed)
    scores, chosen = np.full(len(left), np.inf), left[:0]
    while len(chosen) < n:
        count = min(1 + len(chosen) // _ONE_BY_ONE, n - len(chosen))
        score = functools.partial(_scores, fitted, aim, np.vstack([pending, rows[chosen]]))
        best = _best(score, rows.select(left), scores, count)
        chosen = np.r_[chosen, left[best]]
        left, scores = np.delete(left, best), np.delete(scores, best)
    return chosen


def from_space(
    fitted: Fitted | Separate,
    space: Space,
    starts: Unit,
    n: int,
    aim: Aim,
    encode: Callable[[Unit], np.ndarray],
    is_new: Callable[[np.ndarray], Bool[np.ndarray, " rows"]],
    pending: np.ndarray,
) -> Unit:
    """n points of the space, each the end of a climb from the best of the `starts`, of which there are n or more."""
    fitted = _never_narrowed(fitted)
    rows, scores, chosen = encode(starts), np.full(len(starts), np.inf), starts[:0]
    rng = np.random.default_rng(0)
    for _ in range(n):
        score = functools.partial(_scores, fitted, aim, pending)

        def height(points: Unit, score: Callable = score, pending: np.ndarray = pending) -> Scores:
            at = encode(points)
            is_pending = (at[:, None] == pending).all(axis=2).any(axis=1)
            return np.where(space.allows(points) & is_new(at) & ~is_pending, score(at), -np.inf)

        best = _best(score, rows, scores, min(_CLIMBS, len(rows)))
        ends, heights = _climb(rng, height, space, starts[best], scores[best])
        point = ends[[heights.argmax()]]
        chosen, pending = np.vstack([chosen, point]), np.vstack([pending, encode(point)])
        others = np.any(rows != pending[-1], axis=1)
        starts, rows, scores = starts[others], rows[others], scores[others]
    return chosen


def _scores(fitted: Fitted | Separate, aim: Aim, pending: np.ndarray, rows: np.ndarray) -> Scores:
    full = np.pad(rows, ((0, -len(rows) % _BLOCK), (0, 0)), "edge")
    found = [log_improvement(fitted, block, aim, pending) for block in np.split(full, len(full) // _BLOCK)]
    return np.nan_to_num(np.concatenate(found)[: len(rows)], nan=-np.inf)


def _never_narrowed(fitted: Fitted | Separate) -> Fitted | Separate:
    """Calibration may widen the latent variance here, but not narrow it.

    Runs crowd about the best, so each is easy to predict from the others, which says little of places not yet tried.
    """
    if isinstance(fitted, Separate):
        return jax.tree.map(_never_narrowed, fitted, is_leaf=lambda part: isinstance(part, Fitted))
    calibration = fitted.calibration
    return fitted.replace(calibration=calibration._replace(variance_scale=np.maximum(calibration.variance_scale, 1.0)))


def _best(score: Callable[[np.ndarray], Scores], rows: Any, scores: Scores, count: int) -> Int[np.ndarray, " count"]:
    """The rows that score highest, given their earlier `scores`, which it brings up to date as far as it must.

    Another pending run can only lower a score. So a row needs no new one while its old one is behind (Minoux, 1978).
    """
    stale = np.ones(len(scores), bool)
    while stale[best := _highest(scores, count)].any():
        block = np.flatnonzero(stale)
        block = block[_highest(scores[block], _BLOCK)]
        scores[block], stale[block] = score(rows[block]), False
    return best


def _highest(scores: Scores, count: int) -> Int[np.ndarray, " count"]:
    some = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return some[np.argsort(-scores[some], kind="stable")]


def _climb(
    rng: np.random.Generator, height: Callable[[Unit], Scores], space: Space, points: Unit, heights: Scores
) -> tuple[Unit, Scores]:
    """Gradient ascent with a line search, which tries other levels of each category on the way.

    The gradient is by central differences. Those see whole numbers, steps and `where` as they are, and need no program
    but the one that scores rows: `jax.grad` would compile for seconds whenever the mixture changed.
    """

    def at(trials: Float[np.ndarray, "points trials axes"]) -> Float[np.ndarray, "points trials"]:
        return height(trials.reshape(-1, trials.shape[2])).reshape(trials.shape[:2])

    reach = np.maximum(space.resolution, _PROBE)
    for _ in range(_STEPS):
        probes = (points[:, None] + np.vstack([np.diag(reach), -np.diag(reach)])).clip(0, 1)
        is_level = np.tile(np.diag(~space.is_ordered), (2, 1))
        probes = np.where(is_level, rng.random(probes.shape), probes)
        probed = at(probes)

        up, down = np.split(np.where(np.isfinite(probed), probed, heights[:, None]), 2, axis=1)
        can_rise = np.where(up > down, up, down) > heights[:, None]  # Not so into a wall, or along a ridge's crest.
        rise = np.subtract(up, down, out=np.zeros_like(up), where=np.isfinite(up + down))
        gradient = rise / reach * (can_rise & space.is_ordered)
        direction = gradient / (np.linalg.norm(gradient, axis=1, keepdims=True) + 1e-300)
        line = (points[:, None] + _LENGTHS[:, None] * direction[:, None]).clip(0, 1)

        trials = np.concatenate([points[:, None], probes, line], axis=1)
        found = np.hstack([heights[:, None], probed, at(line)])
        if not found.argmax(axis=1).any():
            break
        points, heights = trials[np.arange(len(points)), found.argmax(axis=1)], found.max(axis=1)
    return points, heights
