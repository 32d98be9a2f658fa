"""Lazy views of data on the host, so that nothing larger than a block is ever dense."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int, PyTree

BLOCK_BYTES = 2**25


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """The rows of one or more matrices, end to end, read and scaled on demand.

    Attributes:
      parts: arrays, memory-mapped arrays or CSR matrices of one width.
      shift: subtracted from each row.
      scale: then divides it.
      subset: the rows in view, or None for all of them.
      dtype: that of the blocks handed out.
    """

    parts: tuple[Any, ...]
    shift: Float[np.ndarray, " columns"] | None = None
    scale: Float[np.ndarray, " columns"] | None = None
    subset: Int[np.ndarray, " rows"] | None = None
    dtype: type = np.float32

    def __len__(self) -> int:
        return sum(part.shape[0] for part in self.parts) if self.subset is None else len(self.subset)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.parts[0].shape[1]

    @property
    def nbytes(self) -> int:
        """The size that all the rows would have as one dense array."""
        return len(self) * self.shape[1] * np.dtype(self.dtype).itemsize

    def select(self, index: Int[np.ndarray, " rows"]) -> "Rows":
        """A view of some of the rows."""
        return dataclasses.replace(self, subset=index if self.subset is None else self.subset[index])

    def __getitem__(self, index: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "rows columns"]:
        index = index if self.subset is None else self.subset[index]
        out = np.empty((len(index), self.shape[1]), self.dtype)
        for start in range(0, len(index), step := self._block_rows()):
            out[start : start + step] = self._read(index[start : start + step])
        return out

    def blocks(self, rows: int | None = None) -> Iterator[Float[np.ndarray, "rows columns"]]:
        """All the rows in order, at most `rows` at a time."""
        step = min(rows or len(self), self._block_rows())
        for start in range(0, len(self), step):
            yield self[np.arange(start, min(start + step, len(self)))]

    def dense(self) -> Float[np.ndarray, "rows columns"]:
        """All the rows as one array."""
        return self[np.arange(len(self))]

    def spread(self, rows: int) -> Float[np.ndarray, "rows columns"]:
        """At most `rows` rows, evenly spaced: a cheap, repeatable stand-in for the whole."""
        rows = min(rows, len(self), 8 * self._block_rows())
        return self[np.linspace(0, len(self) - 1, rows).astype(int)]

    def _block_rows(self) -> int:
        return max(1, BLOCK_BYTES // (8 * self.shape[1]))

    def _read(self, index: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "rows columns"]:
        # Scale in the wider dtype: float32 would lose small differences between large raw values.
        wide = np.result_type(self.dtype, *(part.dtype for part in self.parts))
        out, offset = np.empty((len(index), self.shape[1]), wide), 0
        for part in self.parts:
            here = (offset <= index) & (index < offset + part.shape[0])
            block = part[index[here] - offset]
            out[here] = block.toarray() if scipy.sparse.issparse(block) else block
            offset += part.shape[0]
        if self.shift is not None:
            out -= self.shift.astype(wide)
        if self.scale is not None:
            out /= self.scale.astype(wide)
        return out


def materialize(tree: PyTree) -> PyTree:
    """A pytree with its `Rows` as dense arrays."""
    return jax.tree.map(lambda leaf: leaf.dense() if isinstance(leaf, Rows) else leaf, tree)
