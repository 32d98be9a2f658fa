"""Training a classification RBM on wide, sparse inputs at a cost that follows their non-zeros.

A step works on the columns that its mini-batches use and on a uniform sample of the others, weighted by
importance. Only those columns of the parameters and of the optimiser's state are read and written. W is held
transposed meanwhile, so that each column is contiguous.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from drbm_gp import classrbm
from drbm_gp.engine import epoch
from drbm_gp.engine.batches import Batch, Block, epoch_plans, steps_per_epoch
from drbm_gp.engine.epoch import Learner, State
from drbm_gp.engine.rows import Rows
from drbm_gp.rbm.subsampling import Subsampled

_TRIAL_STEPS = 20
# Each call maps its working memory afresh, which costs about half a step, so that a block should hold several.
_BLOCK_BYTES = 2**26


def sample_columns(
    rng: np.random.Generator, used: Int[np.ndarray, " used"], width: int, size: int, spare: int
) -> tuple[Int[np.ndarray, " size"], Float[np.ndarray, " size"]]:
    """`size` sorted columns of `width`, with the inverse of the probability that each was chosen.

    They are the sorted columns `used` and at least `spare` others; if that is too many, `used` is sampled too.
    """
    n_unused = width - len(used)
    n_others = min(max(size - len(used), spare), n_unused)
    kept = rng.choice(used, size - n_others, replace=False)
    # The jth unused column lies past the used ones that have at most j unused ones before them.
    others = rng.choice(n_unused, n_others, replace=False)
    others += np.searchsorted(used - np.arange(len(used)), others, side="right")
    weights = np.repeat([len(used) / max(len(kept), 1), n_unused / max(n_others, 1)], [len(kept), n_others])
    columns = np.concatenate([kept, others])
    order = np.argsort(columns)
    return columns[order].astype(np.int32), weights[order].astype(np.float32)


class ColumnFeed:
    """A `Feed` that cuts each step's rows down to its columns. A last source holds those and their weights."""

    def __init__(
        self, extra: int, sources: Sequence[PyTree], batch_size: int, steps: int | None, put: Callable
    ) -> None:
        self._sources, self._batch_size, self._put = sources, batch_size, put
        self._steps = steps or steps_per_epoch(sources, batch_size)
        self._inputs: list[Rows] = [jax.tree.leaves(source)[0] for source in sources]
        self._width = self._inputs[0].shape[1]
        trial = zip(*epoch_plans([0], sources, batch_size, _TRIAL_STEPS), strict=True)
        typical = np.mean([len(self._used(self._read(indices))) for indices in trial])
        self._size, self._spare = min(int(typical) + extra, self._width), max(extra // 4, 1)
        self._block_steps = max(1, _BLOCK_BYTES // (4 * self._size * batch_size * len(sources)))

    def epoch(self, seed: Sequence[int]) -> Iterator[tuple[Block, ...]]:
        rng = np.random.default_rng([*seed, len(self._sources)])
        plans = epoch_plans(seed, self._sources, self._batch_size, self._steps)
        for start in range(0, self._steps, self._block_steps):
            indices = [plan[start : start + self._block_steps] for plan in plans]
            steps = [self._step(rng, rows) for rows in zip(*indices, strict=True)]
            data = jax.tree.map(lambda *leaves: np.concatenate(leaves), *steps)
            yield self._put(tuple(map(Block.in_order, data, [*indices, np.zeros((len(steps), 1), int)])))

    def _step(self, rng: np.random.Generator, indices: Sequence[Int[np.ndarray, " rows"]]) -> list[PyTree]:
        """One step's part of each source."""
        matrices, parts = self._read(indices), []
        columns, weights = sample_columns(rng, self._used(matrices), self._width, self._size, self._spare)
        for source, index, x in zip(self._sources, indices, matrices, strict=True):
            (_, *targets), structure = jax.tree.flatten(source)
            leaves = [x[:, columns].toarray(), *(y[np.maximum(index, 0)] for y in targets)]
            parts.append(jax.tree.unflatten(structure, leaves))
        return [*parts, (columns[None], weights[None])]

    def _read(self, indices: Sequence[Int[np.ndarray, " rows"]]) -> list[Any]:
        return [rows.sparse(np.maximum(index, 0)) for rows, index in zip(self._inputs, indices, strict=True)]

    @staticmethod
    def _used(matrices: Sequence[Any]) -> Int[np.ndarray, " used"]:
        return np.unique(np.concatenate([x.indices for x in matrices]))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class ColumnSampling:
    """The `Window` that adds about `extra` sampled columns to those that each step's rows use."""

    extra: int

    def feed(self, sources: Sequence[PyTree], batch_size: int, steps: int | None, put: Callable) -> ColumnFeed:
        return ColumnFeed(self.extra, sources, batch_size, steps, put)

    def step(
        self, key: PRNGKeyArray, learner: Learner, state: State, *batches: Batch
    ) -> tuple[State, Float[Array, ""]]:
        columns, weights = (part[0] for part in batches[-1].data)
        full: Any = learner.objective
        sampled = dataclasses.replace(full, units=Subsampled(full.units, weights))

        def objective(key: PRNGKeyArray, params: Any, carry: Any, *batches: Batch) -> tuple[Any, Any, Array]:
            gradient, carry, metric = sampled(key, transposed(params), carry, *batches)
            return transposed(gradient), carry, metric

        def read(node: Any) -> Any:
            return node._replace(W=node.W[columns], b=node.b[columns]) if _is_params(node) else node

        def write(old: Any, new: Any) -> Any:
            if not _is_params(new):
                return new
            W, b = (a.at[columns].set(part, unique_indices=True) for a, part in ((old.W, new.W), (old.b, new.b)))
            return new._replace(W=W, b=b)

        part = jax.tree.map(read, state, is_leaf=_is_params)
        part, metric = epoch.step(key, learner._replace(objective=objective), part, *batches[:-1])
        return jax.tree.map(write, state, part, is_leaf=_is_params), metric


def transposed(params: classrbm.Params) -> classrbm.Params:
    """The parameters in the layout of this module, or back out of it."""
    return params._replace(W=params.W.T)


def _is_params(node: Any) -> bool:
    return isinstance(node, classrbm.Params)
