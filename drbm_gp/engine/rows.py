"""Lazy views of data on the host, so that nothing larger than a block is ever dense."""

import dataclasses
import hashlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int, PyTree, UInt

from drbm_gp.engine.compiling import compiled, effort_for

BLOCK_BYTES = 2**25
# More rows repay the time that an optimised program takes to compile.
_FEW_ROWS = 20_000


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

    def followed_by(self, other: "Rows") -> "Rows":
        """These rows and then the others, which must have the same scaling."""
        offset = sum(part.shape[0] for part in self.parts)
        subset = np.r_[self.places, offset + other.places]
        return dataclasses.replace(self, parts=self.parts + other.parts, subset=subset)

    @property
    def places(self) -> Int[np.ndarray, " rows"]:
        """Where each row in view is among those of the parts."""
        return np.arange(len(self)) if self.subset is None else self.subset

    def __getitem__(self, index: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "rows columns"]:
        index = index if self.subset is None else self.subset[index]
        out: np.ndarray = np.empty((len(index), self.shape[1]), self.dtype)
        for start in range(0, len(index), step := self._block_rows()):
            out[start : start + step] = self._read(index[start : start + step])
        return out

    def sparse(self, index: Int[np.ndarray, " rows"]) -> scipy.sparse.csr_array:
        """Some rows as a CSR matrix, at the cost of their non-zeros. There must be one part."""
        if self.shift is not None:
            return scipy.sparse.csr_array(self[index])
        (part,) = self.parts
        block = scipy.sparse.csr_array(part[index if self.subset is None else self.subset[index]], dtype=self.dtype)
        if self.scale is not None:
            block.data /= self.scale[block.indices]
        return block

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
        return self[self.spread_index(rows)]

    def spread_index(self, rows: int) -> Int[np.ndarray, " fewer"]:
        """Which rows `spread` gives."""
        return thin(np.arange(len(self)), min(rows, 8 * self._block_rows()))

    def has_gaps(self) -> bool:
        """Whether any part holds NaN."""
        values = (part.data if scipy.sparse.issparse(part) else part for part in self.parts)
        return any(v.dtype.kind == "f" and np.isnan(v.min(initial=0)) for v in map(np.asarray, values))

    def digests(self, precision: type = np.float64) -> UInt[np.ndarray, " rows"]:
        """A number for each row, which is the same for rows that are equal before scaling, once so rounded."""
        blocks = Rows(self.parts, subset=self.subset, dtype=np.float64).blocks()
        rows = (row for block in blocks for row in block.astype(precision).astype(float) + 0)
        return np.frombuffer(b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows), "<u8")

    def _block_rows(self) -> int:
        return max(1, BLOCK_BYTES // (8 * self.shape[1]))

    def _read(self, index: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "rows columns"]:
        # Scale in the wider dtype: float32 would lose small differences between large raw values.
        wide = np.result_type(self.dtype, *(part.dtype for part in self.parts))
        out = self._gather(index, wide)
        if self.shift is not None:
            out -= self.shift.astype(wide)
        if self.scale is not None:
            out /= self.scale.astype(wide)
        return out

    def _gather(self, index: Int[np.ndarray, " rows"], dtype: np.dtype) -> Float[np.ndarray, "rows columns"]:
        """A copy of these rows of the parts."""
        if len(self.parts) == 1:
            return np.require(as_dense(self.parts[0][index]), dtype, "W")
        out, offset = np.empty((len(index), self.shape[1]), dtype), 0
        for part in self.parts:
            here = (offset <= index) & (index < offset + part.shape[0])
            out[here] = as_dense(part[index[here] - offset])
            offset += part.shape[0]
        return out


def as_dense(matrix: Any) -> np.ndarray:
    """A sparse matrix, or anything like an array, as an array."""
    return matrix.toarray() if scipy.sparse.issparse(matrix) else np.asarray(matrix)


def materialize(tree: PyTree) -> PyTree:
    """A pytree with its `Rows` as dense arrays."""
    return jax.tree.map(lambda leaf: leaf.dense() if isinstance(leaf, Rows) else leaf, tree)


def map_rows(function: Callable[[Any, Any], Any], given: PyTree, rows: Rows, block_rows: int = 512) -> Any:
    """`function(given, block)`, compiled, for each block of rows, joined: memory grows only with the results.

    Short blocks are padded to one of a few sizes, so that new numbers of rows seldom compile anything.
    """
    given, results = jax.device_put(given), []
    program = compiled(function, effort_for(given, runs_long=True) if len(rows) <= _FEW_ROWS else "full")
    for block in rows.blocks(block_rows):
        size = next(size for size in (8, 512, 4096, block_rows) if size >= len(block))
        size = min(size, block_rows)
        result = program(given, np.pad(block, ((0, size - len(block)), (0, 0))))
        results.append(jax.tree.map(operator.itemgetter(slice(len(block))), jax.device_get(result)))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)


def call_on_rows(function: Any, rows: Rows, block_rows: int = 512) -> Any:
    """`map_rows` for a pytree that is called on the rows."""
    return map_rows(operator.call, function, rows, block_rows)


def thin(rows: Int[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " fewer"]:
    """At most this many of the rows, evenly spaced."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]
