"""A batch from a space. Each run has the most `log_improvement`, with those before it pending."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from drbm_gp._pytrees import namespace
from drbm_gp.campaigns.filling import moved, walked
from drbm_gp.campaigns.space import Space, Unit
from drbm_gp.data.columns import Encoded
from drbm_gp.data.goals import Goals
from drbm_gp.deep_kernel.acquisition.batches import Scores, highest_afresh, scores_of
from drbm_gp.deep_kernel.acquisition.improvement import Aim
from drbm_gp.deep_kernel.fitted import Fitted, Separate
from drbm_gp.engine.stages import repeat

# The best is usually near the best so far, where points that fill a space of many columns seldom fall. So a search also
# starts from points that are a few moves from the leading runs.
_NEAR_POINTS = 256
_NEAR_MOVES = 3
_LEADING_RUNS = 4
# The climbs for each run, and their steps. The best of a thousand starts is near its top already.
_CLIMBS = 4
_STEPS = 3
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
# A compiled program rounds a condition differently from the host, in its last bit or two.
_ULPS = 4


def check_goals(goals: Goals) -> None:
    """Raises a `ValueError` unless a space can be searched for them."""
    if goals.screens:
        raise ValueError("screening counts the best rows of a pool: in a space, maximize or minimize")


def near_best(
    rng: np.random.Generator, space: Space, runs: Unit, values: Float[Any, "runs targets"], goals: Goals
) -> Unit:
    """Points about the leading runs in each objective, of those that keep the bounds if any does."""
    xp, is_met = namespace(runs, values), goals.are_met(values)
    gains = goals.signs * goals.objectives(values)
    leading = xp.concatenate([xp.lexsort((-gain, ~is_met))[:_LEADING_RUNS] for gain in gains.T])
    return walked(rng, space, runs[leading[rng.integers(len(leading), size=_NEAR_POINTS)]], _NEAR_MOVES)


def from_space(
    rng: np.random.Generator,
    fitted: Fitted | Separate,
    space: Space,
    starts: Unit,
    n: int,
    aim: Aim,
    encode: Callable[[Unit], Encoded],
    is_new: Callable[[Encoded], Bool[Any, " rows"]],
    pending: Encoded,
) -> Unit:
    """n points of the space, each the end of a climb from the best of the `starts`, of which there are n or more."""
    xp = namespace(starts)

    def add_run(i: Any, state: tuple[Unit, Scores]) -> tuple[Unit, Scores]:
        batch, heights = state
        is_chosen = np.arange(n) < i
        running = xp.vstack([pending, xp.where(is_chosen[:, None], encode(batch), np.nan)])

        def height(points: Unit) -> Scores:
            rows, is_alike = encode(points), (_are_alike(space, points, batch) & is_chosen).any(axis=1)
            scores = scores_of(fitted, aim, running, rows) - _LAST_RESORT * is_alike
            is_open = space.allows(points) & is_new(rows) & ~is_among(rows, running)
            return xp.where(is_open, scores.clip(min=-_WORST), -np.inf).astype(starts.dtype)

        best, heights = highest_afresh(height, starts, heights, min(_CLIMBS, len(starts)))
        ends, reached = repeat(lambda _, at: _step(rng, height, space, *at), _STEPS, (starts[best], heights[best]))
        return xp.where(np.arange(n)[:, None] == i, ends[reached.argmax()], batch), heights

    return repeat(add_run, n, (starts[:n], xp.full(len(starts), np.inf, starts.dtype)))[0]


def is_among(rows: Encoded, others: Encoded) -> Bool[Any, " rows"]:
    """Which rows equal one of the others, but for rounding. A column that the model leaves out is NaN in both."""
    rounding = _ULPS * max(np.finfo(part.dtype).eps for part in (rows, others))
    are_equal = namespace(rows, others).isclose(rows[:, None], others, rtol=rounding, atol=0, equal_nan=True)
    return are_equal.all(axis=2).any(axis=1)


def _are_alike(space: Space, points: Unit, others: Unit) -> Bool[Any, "points others"]:
    """Which pairs a laboratory would take for repeats."""
    a, b = (space.points(space.rows(u)) for u in (points, others))
    return (abs(a[:, None] - b) <= _ALIKE * space.is_ordered).all(axis=2)


def _step(
    rng: np.random.Generator, height: Callable[[Unit], Scores], space: Space, points: Unit, heights: Scores
) -> tuple[Unit, Scores]:
    """One of gradient ascent with a line search, which tries other levels of each category on the way.

    The gradient is by central differences, which see whole numbers, steps and `where` as they are. They need no program
    but those that score rows, whereas that of `jax.grad` takes 6 to 12 s to compile whenever the mixture changes.
    """
    xp, (count, axes) = namespace(points), points.shape

    def at(trials: Float[Any, "points trials axes"]) -> Float[Any, "points trials"]:
        return height(trials.reshape(-1, axes)).reshape(count, -1)

    reach = np.maximum(space.resolution, _PROBE)
    probes = (points[:, None] + np.vstack([np.diag(reach), -np.diag(reach)])).clip(0, 1)
    is_level = np.tile(np.diag(~space.is_ordered), (2, 1))
    probes = xp.where(is_level, rng.random(probes.shape), probes)
    probed = at(probes)

    # A slope counts only if it rises: not so into a wall, or across a ridge's crest.
    here = heights[:, None].clip(min=-_WORST)
    up, down = xp.split(xp.where(xp.isfinite(probed), probed, here), 2, axis=1)
    gradient = (up - down) / reach * ((xp.maximum(up, down) > here) & space.is_ordered)
    direction = gradient / (abs(gradient).max(axis=1, keepdims=True) + np.finfo(points.dtype).tiny)
    line = (points[:, None] + _LENGTHS[:, None] * direction[:, None]).clip(0, 1)

    near = moved(rng, points.repeat(_MOVES, axis=0)).reshape(count, _MOVES, axes)
    further = xp.concatenate([line, near], axis=1)
    trials = xp.concatenate([points[:, None], probes, further], axis=1)
    found = xp.hstack([heights[:, None], probed, at(further)])
    return trials[np.arange(count), found.argmax(axis=1)].astype(points.dtype), found.max(axis=1)
