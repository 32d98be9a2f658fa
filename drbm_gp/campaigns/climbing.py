"""A batch from a space. Each run has the most `log_improvement`, with those before it pending."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from drbm_gp.campaigns.filling import moved
from drbm_gp.campaigns.space import Space, Unit
from drbm_gp.deep_kernel.acquisition.batches import Scores, highest_afresh, scores_of
from drbm_gp.deep_kernel.acquisition.improvement import Aim
from drbm_gp.deep_kernel.fitted import Fitted, Separate

# The climbs for each run, and their steps. The best of a thousand starts is near its top already.
_CLIMBS = 8
_STEPS = 3
# After the first step, only this many go on.
_LEADING = 4
# The lengths that each step tries, and the distance over which a slope is taken, as shares of the ranges.
_LENGTHS = np.geomspace(0.001, 1, 16)
_PROBE = 0.005
# The random moves that each step tries too. They follow the wall of a rule, where the gradient leads into it.
_MOVES = 16
# Runs are alike within this share of every range. The gain of the second rests on finer detail than any model knows.
_ALIKE = 0.025
# What such a run's score loses, so that it is taken only if the space has no other; and the least score of any run.
_LAST_RESORT = 1e9
_WORST = 1e30


def from_space(
    rng: np.random.Generator,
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
    heights, chosen = np.full(len(starts), np.inf), starts[:0]
    for _ in range(n):

        def height(points: Unit, chosen: Unit = chosen) -> Scores:
            rows, running = encode(points), np.vstack([pending, encode(chosen)])
            # A column that the model leaves out is NaN.
            is_running = np.isclose(rows[:, None], running, rtol=0, atol=0, equal_nan=True).all(axis=2).any(axis=1)
            scores = scores_of(fitted, aim, running, rows) - _LAST_RESORT * _is_alike(space, points, chosen)
            return np.where(space.allows(points) & is_new(rows) & ~is_running, scores.clip(min=-_WORST), -np.inf)

        best = highest_afresh(height, starts, heights, min(_CLIMBS, len(starts)))
        ends, reached = _climb(rng, height, space, starts[best], heights[best])
        chosen = np.vstack([chosen, ends[reached.argmax()]])
    return chosen


def _is_alike(space: Space, points: Unit, others: Unit) -> Bool[np.ndarray, " points"]:
    """Which points a laboratory would take for a repeat of one of the others."""
    a, b = (space.place(space.table(u)) for u in (points, others))
    reach = np.where(space.is_ordered, _ALIKE, 0)
    return np.all(np.abs(a[:, None] - b) <= reach, axis=2).any(axis=1)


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

        near = moved(rng, np.repeat(points, _MOVES, axis=0)).reshape(len(points), _MOVES, -1)
        further = np.concatenate([line, near], axis=1)
        trials = np.concatenate([points[:, None], probes, further], axis=1)
        found = np.hstack([heights[:, None], probed, at(further)])
        if not found.argmax(axis=1).any():
            break
        points, heights = trials[np.arange(len(points)), found.argmax(axis=1)], found.max(axis=1)
        leading = np.argsort(-heights, kind="stable")[:_LEADING]
        points, heights = points[leading], heights[leading]
    return points, heights
