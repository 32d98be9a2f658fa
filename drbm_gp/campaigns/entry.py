"""A campaign's next batch as one function of arrays."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from drbm_gp import deep_kernel
from drbm_gp._pytrees import namespace
from drbm_gp.campaigns.climbing import check_goals, from_space, is_among, near_best
from drbm_gp.campaigns.coordinates import Coordinates
from drbm_gp.campaigns.filling import fill
from drbm_gp.campaigns.runs import Runs, aim_after, without_lines
from drbm_gp.campaigns.space import Space, Unit
from drbm_gp.data.goals import Goals
from drbm_gp.deep_kernel import Fitted, Separate
from drbm_gp.deep_kernel.fitted import parts_of
from drbm_gp.engine.stages import is_tracing


def propose(
    fitted: Fitted | Separate,
    space: Space,
    x: Float[Any, "runs columns"],
    n: int = 4,
    goal: Any = "maximize",
    *,
    known: Bool[Any, " runs"] | None = None,
    failed: Bool[Any, " runs"] | None = None,
    pending: Float[Any, "pending columns"] | None = None,
    seed: int = 0,
) -> Float[Any, "n columns"]:
    """The next n runs, by the search of an estimator's `propose`. It works under `jit` and `vmap`.

    Nothing can raise there, so a space that has fewer than n new conditions then gives repeats.

    Args:
      fitted: a model of the outcomes at rows like those of `space.rows`.
      space: under `jit` or `vmap`, one without a `where`.
      x: the runs so far. A column that the space gives as a list, or as one value, holds positions in that list.
      n: how many to choose.
      goal: as for `deep_kernel.aim`.
      known: which runs have an outcome; by default all that did not fail. Give it if x is padded.
      failed: which runs failed.
      pending: runs that are under way. A row that is all NaN is none.
      seed: of the starting points and the random moves, which are constants of a trace.

    >>> from drbm_gp import auto, campaigns
    >>> space, x = campaigns.Space.of({"T": (0, 60)}), np.array([[0.0], [10.0], [30.0], [40.0], [50.0], [60.0]])
    >>> fitted, _ = auto.fit(jax.random.key(0), auto.learn_views(x, "low"), x, -((x[:, 0] - 20) ** 2))
    >>> print(campaigns.propose(fitted, space, x, n=1).round(-1))
    [[20.]]
    """
    xp, rng = jax.numpy if is_tracing() else np, np.random.default_rng(seed)
    x = xp.asarray(x) * 1.0
    if x.shape[1:] != (columns := len(space.names),):
        raise ValueError(f"the space has {columns} columns, and x has shape {x.shape}")
    failed = _mask("failed", np.zeros(len(x), bool) if failed is None else failed, len(x))
    known = _mask("known", ~failed if known is None else known, len(x)) & ~failed
    x = xp.where((known | failed)[:, None], x, x[known.argmax()])
    points = _starts(rng, space, x, n)

    fitted = without_lines(fitted)
    means = deep_kernel.predict(fitted, x, include_noise=False).mean.reshape(len(x), -1)
    values, targets = xp.where(known[:, None], means, np.nan), means.shape[1]
    goals = goal if isinstance(goal, Goals) else Goals.of(goal, range(targets) if targets > 1 else None)
    check_goals(goals)
    errors = xp.resize(xp.hstack([part.usual_error for part in parts_of(fitted)]), targets)
    coordinates = Coordinates.of(space.rows(points), np.flatnonzero(~space.is_ordered))
    aim = aim_after(fitted, goals, values, errors, Runs(x, known | failed, known, failed, coordinates))

    starts = xp.vstack([points, near_best(rng, space, space.points(x), values, goals)])
    pending = x[:0] if pending is None else xp.asarray(pending) * 1.0
    return space.rows(from_space(rng, fitted, space, starts, n, aim, space.rows, lambda r: ~is_among(r, x), pending))


def _mask(name: str, given: Any, runs: int) -> Bool[Any, " runs"]:
    mask = namespace(given).asarray(given)
    if mask.shape != (runs,) or mask.dtype != bool:
        raise ValueError(f"{name} must be True or False for each of {runs} runs, not {mask.dtype}{mask.shape}")
    return mask


def _starts(rng: np.random.Generator, space: Space, x: Float[Any, "runs columns"], n: int) -> Unit:
    """Points that fill the space, which must suit the runs and have room for n more."""
    if is_tracing() and space.where is not None:
        raise ValueError("a rule `where` reads a table on the host: under jit or vmap, give a space without one")
    for name, levels in space.levels.items():
        if not is_tracing() and not np.isin(x[:, space.names.index(name)], range(len(levels))).all():
            raise ValueError(f"x must hold {name!r} as positions in its list, from 0 to {len(levels) - 1}")
    points = fill(rng, space, max(n, 0) + len(x)).points
    left = len(points) if is_tracing() else np.sum(~is_among(space.rows(points), x))
    if not 1 <= n <= left:
        raise ValueError(f"n must be at least 1, and at most the {left} new conditions that were found, not {n!r}")
    return points
