"""The labels of a fit with their masks: which are known, the fold of each, and the order in which to sample them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp.data.folds import ENOUGH_GROUPS, ENOUGH_LABELS, FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel.inference import Known, Targets

Numbers = Int[Any, " rows"]


class Labels(NamedTuple):
    """Labels, laid out as their likelihood takes them.

    Attributes:
      y: the targets. A row that is not known has a copy of a known one.
      known: which rows count.
      fold: the fold in which each is held out; −1 if none.
      rank: each row's place in a random order, which starts with the known rows.
      samples: a number that is equal for rows that share one measurement; None if no two do.
    """

    y: Targets
    known: Known
    fold: Numbers
    rank: Numbers
    samples: Numbers | None = None

    def sample(self, count: int) -> Int[Any, " fewer"]:
        """The positions of this many rows, as many as possible of them known; or of all, if there are no more."""
        xp = namespace(self.rank)
        return xp.arange(len(self.y)) if len(self.y) <= count else xp.argsort(self.rank)[:count]

    def select(self, rows: Int[Any, " fewer"]) -> "Labels":
        return jax.tree.map(lambda part: part[rows], self)

    @property
    def sources(self) -> Numbers:
        """For each known row, the first known row of its sample. Any other row is its own."""
        rows = jnp.arange(len(self.y))
        if self.samples is None:
            return rows
        number = jnp.unique(self.samples, return_inverse=True, size=len(rows))[1]
        first = jax.ops.segment_min(jnp.where(self.known, rows, len(rows)), number, len(rows))
        return jnp.where(self.known, first[number], rows)

    def once(self) -> "Labels":
        """With one row of each sample. Those can choose hyperparameters, where twins would show no noise."""
        if self.samples is None:
            return self
        return self._replace(known=self.known & (self.sources == jnp.arange(len(self.y))))

    def without(self, fold: Any) -> "Labels":
        """With the labels of this fold hidden."""
        return self._replace(known=self.known & (self.fold != fold))


def random_rank(key: PRNGKeyArray, known: Known) -> Numbers:
    """A random order of the rows: the known ones, and then the rest.

    A label's draw goes by its place among the known rows, so the other rows change nothing.
    """
    draw = jax.random.uniform(key, known.shape, jnp.float32)[jnp.cumsum(known) - 1]
    return _places(jnp.argsort(jnp.where(known, draw, 2)))


def random_folds(
    likelihood: gp.Likelihood, y: Targets, known: Known, rank: Numbers, groups: Numbers | None, fraction: Any
) -> Numbers:
    """Folds of about `fraction` of the known labels each: stratified by class, or else made of whole groups.

    Each fold costs a fit. So once enough labels and groups are held out, the rest are in none.
    """
    rows = len(y)
    if groups is None:
        classes = likelihood.classes(y)
        unit = _places(jnp.lexsort((rank, jnp.zeros(rows) if classes is None else classes, ~known)))
    else:
        number = jnp.unique(jnp.asarray(groups), return_inverse=True, size=rows)[1]
        first_rank = jax.ops.segment_min(jnp.where(known, rank, rows), number, rows)
        unit = _places(jnp.argsort(first_rank))[number]
    units, labels = unit.max(where=known, initial=0) + 1, known.sum()
    count = jnp.maximum(jnp.minimum(jnp.round(1 / fraction).astype(int), units), 2)
    share_needed = jnp.maximum(ENOUGH_LABELS / labels, ENOUGH_GROUPS / units)
    fold = unit % count
    is_held = known & (fold < share_needed * count) & (labels >= FEWEST_TO_HOLD_OUT) & (units > 1) & (fraction > 0)
    return jnp.where(is_held, fold, -1)


def _places(order: Int[Array, " rows"]) -> Numbers:
    """The inverse of a permutation."""
    return jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
