"""A batch from a pool. Each row has the most `log_improvement` with those before it pending."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from drbm_gp.deep_kernel.acquisition.improvement import Aim, log_improvement
from drbm_gp.deep_kernel.fitted import Fitted, Separate
from drbm_gp.engine.rows import Rows
from drbm_gp.engine.stages import is_tracing

Scores = Float[Any, " rows"]

# Rows are scored this many at a time, so that one program serves any pool.
_BLOCK = 128
# In a long batch the order matters less and less: after each this many rows, one more is taken at a time.
_ONE_BY_ONE = 32


def from_pool(
    fitted: Fitted | Separate, pool: Any, n: int, aim: Aim, allowed: Bool[np.ndarray, " pool"], pending: np.ndarray
) -> Int[np.ndarray, " n"]:
    """The positions of n of the `allowed` rows."""
    rows, left = Rows((pool,), dtype=np.float64), np.flatnonzero(allowed)
    scores, chosen = np.full(len(left), np.inf), left[:0]
    while len(chosen) < n:
        count = min(1 + len(chosen) // _ONE_BY_ONE, n - len(chosen))
        score = functools.partial(scores_of, fitted, aim, np.vstack([pending, rows[chosen]]))
        best, scores = highest_afresh(score, rows.select(left), scores, count)
        chosen = np.r_[chosen, left[best]]
        left, scores = np.delete(left, best), np.delete(scores, best)
    return chosen


def scores_of(fitted: Fitted | Separate, aim: Aim, pending: Any, rows: Any) -> Scores:
    """`log_improvement` of any number of rows."""
    xp = jnp if is_tracing() else np
    blocks = xp.pad(rows, ((0, -len(rows) % _BLOCK), (0, 0)), "edge").reshape(-1, _BLOCK, rows.shape[1])
    score = functools.partial(log_improvement, fitted, aim=aim, pending=pending)
    found = jax.lax.map(score, blocks) if is_tracing() else np.stack(list(map(score, blocks)))
    return xp.nan_to_num(found.ravel()[: len(rows)], nan=-np.inf)


def highest_afresh(
    score: Callable[[Any], Scores], rows: Any, scores: Scores, count: int
) -> tuple[Int[Any, " count"], Scores]:
    """The rows that score highest, and their earlier `scores` brought up to date as far as was needed.

    Another pending run can only lower a score. So a row needs no new one while its old one is behind (Minoux, 1978).
    A trace cannot skip any.
    """
    if is_tracing():
        scores = score(rows).astype(scores.dtype)
        return jax.lax.top_k(scores, count)[1], scores
    scores, stale = scores.copy(), np.ones(len(scores), bool)
    while stale[best := _highest(scores, count)].any():
        block = np.flatnonzero(stale)
        block = block[_highest(scores[block], _BLOCK)]
        scores[block], stale[block] = score(rows[block]), False
    return best, scores


def _highest(scores: Scores, count: int) -> Int[np.ndarray, " count"]:
    some = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return some[np.argsort(-scores[some], kind="stable")]
