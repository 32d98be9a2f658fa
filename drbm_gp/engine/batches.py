"""How an epoch is cut into mini-batches, and how those reach the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from drbm_gp.engine.rows import BLOCK_BYTES, materialize

# Data up to this size is put on the device once. Larger data streams from the host in blocks.
RESIDENT_BYTES = 2**29


class Batch(NamedTuple):
    """Rows of one source. The weights average over its real rows, and are zero on padding."""

    data: PyTree
    weights: Float[Array, " rows"]

    def first(self, rows: int | None) -> "Batch":
        """A batch of at most this many of the rows."""
        if rows is None or rows >= len(self.weights):
            return self
        weights = self.weights[:rows]
        return Batch(jax.tree.map(lambda column: column[:rows], self.data), weights / weights.sum())


class Block(NamedTuple):
    """A run of consecutive mini-batches from one source: which rows of `data` each takes, −1 for padding."""

    data: PyTree
    rows: Int[Array | np.ndarray, "steps rows"]

    @classmethod
    def in_order(cls, data: PyTree, index: Int[np.ndarray, "steps rows"]) -> "Block":
        """The block whose `data` already holds the rows of `index`, one after another."""
        return cls(data, np.where(index >= 0, np.arange(index.size, dtype=np.int32).reshape(index.shape), -1))

    def batch(self, step: Int[Array, ""]) -> Batch:
        index = self.rows[step]
        real = (index >= 0).astype(jnp.float32)
        data = jax.tree.map(lambda column: column[jnp.maximum(index, 0)], self.data)
        return Batch(data, real / jnp.maximum(real.sum(), 1))


def n_rows(source: PyTree) -> int:
    """The length of the first axis that the leaves of a source share."""
    return jax.tree.leaves(source)[0].shape[0]


def steps_per_epoch(sources: Sequence[PyTree], batch_size: int) -> int:
    """An epoch passes once over the longest source."""
    return math.ceil(max(map(n_rows, sources)) / batch_size)


def batch_rows(source: PyTree, batch_size: int) -> int:
    """The rows in each mini-batch from a source, padding included."""
    return math.ceil(n_rows(source) / steps_per_epoch([source], batch_size))


def plan(rng: np.random.Generator, rows: int, batch_size: int, steps: int) -> Int[np.ndarray, "steps rows"]:
    """Shuffled mini-batches, reshuffling whenever the rows run out.

    A pass uses every row once, in batches whose sizes differ by at most one: 13 rows in batches of 10 come as
    7 and 6, so that no update rests on a handful of rows.
    """
    per_pass = math.ceil(rows / batch_size)
    padding = np.full(-rows % per_pass, -1)
    passes = [
        np.concatenate([rng.permutation(rows), padding]).reshape(-1, per_pass).T
        for _ in range(math.ceil(steps / per_pass))
    ]
    return np.concatenate(passes)[:steps].astype(np.int32)


def epoch_plans(
    seed: Sequence[int], sources: Sequence[PyTree], batch_size: int, steps: int
) -> list[Int[np.ndarray, "steps rows"]]:
    """A `plan` for each source."""
    return [plan(np.random.default_rng([*seed, i]), n_rows(s), batch_size, steps) for i, s in enumerate(sources)]


class Feed:
    """Serves epochs of mini-batches from sources: pytrees of arrays or `Rows` that share their first axis.

    Resident and streamed data give the same mini-batches, and so the same results.
    """

    def __init__(
        self, sources: Sequence[PyTree], batch_size: int, steps: int | None = None, put: Callable = jax.device_put
    ) -> None:
        self._put = put
        self._batch_size = batch_size
        self._steps = steps or steps_per_epoch(sources, batch_size)
        sizes = [sum(leaf.nbytes for leaf in jax.tree.leaves(source)) for source in sources]
        self._resident = sum(sizes) <= RESIDENT_BYTES
        self._sources = put(materialize(sources)) if self._resident else sources
        batch_bytes = batch_size * sum(size / n_rows(source) for size, source in zip(sizes, sources, strict=True))
        self._block_steps = self._steps if self._resident else max(1, int(BLOCK_BYTES / batch_bytes))

    def epoch(self, seed: Sequence[int]) -> Iterator[tuple[Block, ...]]:
        """One block of each source at a time: a single one if the data is resident."""
        plans = epoch_plans(seed, self._sources, self._batch_size, self._steps)
        for start in range(0, self._steps, self._block_steps):
            yield tuple(
                self._block(source, index[start : start + self._block_steps])
                for source, index in zip(self._sources, plans, strict=True)
            )

    def _block(self, source: PyTree, index: Any) -> Block:
        if self._resident:
            return Block(source, self._put(index))
        data = jax.tree.map(lambda leaf: leaf[np.maximum(index, 0).ravel()], source)
        return self._put(Block.in_order(data, index))
