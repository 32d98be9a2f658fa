"""A campaign's next batch as one function of arrays."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from drbm_gp import deep_kernel
from drbm_gp.campaigns.climbing import from_space, is_among, near_best
from drbm_gp.campaigns.coordinates import Coordinates
from drbm_gp.campaigns.filling import fill
from drbm_gp.campaigns.runs import Runs, aim_after, without_lines
from drbm_gp.campaigns.space import Space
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
    seed: int = 0,
) -> Float[Any, "n columns"]:
    """The next n runs, found as an estimator's `propose` finds them. It works under `jit` and `vmap`.

    Args:
      fitted: a model of the outcomes at rows like those of `space.rows`, where a category is its position in its list.
      space: under `jit` or `vmap`, one without a `where`.
      x: the runs so far, which may be padded.
      n: how many to choose.
      goal: as for `deep_kernel.aim`.
      known: which runs have an outcome; by default all that did not fail.
      failed: which runs failed.
      seed: of the points from which the search starts, which are constants of a trace.

    >>> from drbm_gp import auto, campaigns
    >>> space, x = campaigns.Space.of({"T": (0, 60)}), np.array([[0.0], [10.0], [30.0], [40.0], [50.0], [60.0]])
    >>> fitted, _ = auto.fit(jax.random.key(0), auto.learn_views(x, "low"), x, -((x[:, 0] - 20) ** 2))
    >>> print(campaigns.propose(fitted, space, x, n=1).round(-1))
    [[20.]]
    """
    if is_tracing() and space.where is not None:
        raise ValueError("a rule `where` reads a table on the host: under jit or vmap, give a space without one")
    xp, rng = jax.numpy if is_tracing() else np, np.random.default_rng(seed)
    x = xp.asarray(x, float)
    if x.shape[1:] != (columns := len(space.names),):
        raise ValueError(f"the space has {columns} columns, and x has shape {x.shape}")
    failed = np.zeros(len(x), bool) if failed is None else xp.asarray(failed)
    known = ~failed if known is None else xp.asarray(known) & ~failed
    x = xp.where((known | failed)[:, None], x, x[known.argmax()])

    fitted = without_lines(fitted)
    means = deep_kernel.predict(fitted, x, include_noise=False).mean.reshape(len(x), -1)
    values = xp.where(known[:, None], means, np.nan)
    goals = goal if isinstance(goal, Goals) else Goals.of(goal, range(values.shape[1]) if values.shape[1] > 1 else None)
    errors = xp.hstack([part.usual_error + 0 * part.y_scale for part in parts_of(fitted)])

    points = fill(rng, space, n + len(x)).points
    if len(points) < n + len(x):
        raise ValueError(f"{len(points)} conditions may be too few for {n} more runs: choose from a pool of them all")
    coordinates = Coordinates.of(space.rows(points), np.flatnonzero(~space.is_ordered))
    aim = aim_after(fitted, goals, values, errors, Runs(x, known, failed, coordinates))
    starts = xp.vstack([points, near_best(rng, space, space.points(x), values, goals)])
    return space.rows(from_space(rng, fitted, space, starts, n, aim, space.rows, lambda r: ~is_among(r, x), x[:0]))
