"""The map from raw inputs to visible units."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float

from drbm_gp import rbm
from drbm_gp.engine.rows import Rows, as_dense

Columns: TypeAlias = Float[np.ndarray, " columns"]

_UNITS: dict[str, rbm.Units] = {"bernoulli": rbm.Bernoulli(), "gaussian": rbm.Gaussian(), "poisson": rbm.Poisson()}
# Rounding, in float32 at worst, moves a value by up to this share of itself, and to only a few other values.
ROUNDING, _ROUNDED_VALUES = 4 * float(np.finfo(np.float32).eps), 8


class Scaling(NamedTuple):
    """The family of the visible units, and the map (x − shift) / scale from raw inputs to them.

    A column that is ignored, because it was constant, has an infinite scale.
    """

    visible: str
    shift: Columns
    scale: Columns

    @property
    def units(self) -> rbm.Units:
        return _UNITS[self.visible]

    def apply(self, x: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
        """Raw inputs as the visible units see them, in float32."""
        return self.rows(x if scipy.sparse.issparse(x) else np.asarray(x)).dense()

    def invert(self, x: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
        """The inverse of `apply`."""
        return x * np.where(np.isinf(self.scale), 0, self.scale) + self.shift

    def rows(self, *parts: Any, dtype: type = np.float32) -> Rows:
        """A scaled view of the matrices that are not None."""
        shift, scale = (self.shift if self.shift.any() else None, self.scale if np.any(self.scale != 1) else None)
        return Rows(tuple(part for part in parts if part is not None), shift, scale, dtype=dtype)

    def ignoring(self, columns: Bool[np.ndarray, " columns"], values: Columns) -> "Scaling":
        """The scaling that takes these columns to hold these values, whatever they do hold."""
        return self._replace(shift=np.where(columns, values, self.shift), scale=np.where(columns, np.inf, self.scale))


def uniform(visible: str, columns: int, shift: float = 0.0, scale: float = 1.0) -> Scaling:
    """One shift and one scale for all the columns."""
    return Scaling(visible, np.full(columns, float(shift)), np.full(columns, float(scale)))


def standard(rows: Rows, varies: Bool[np.ndarray, " columns"]) -> Scaling:
    """Gaussian units, on columns of zero mean and, where they vary, unit variance."""
    known = sum(np.sum(~np.isnan(block), axis=0) for block in rows.blocks())
    mean: Any = sum(np.nansum(block, axis=0) for block in rows.blocks()) / known
    variance = sum(np.nansum((block - mean) ** 2, axis=0) for block in rows.blocks()) / known
    return Scaling("gaussian", mean, np.where(varies, np.sqrt(variance), 1))


def ranges(*parts: Any) -> tuple[Columns, Columns]:
    """The least and the greatest known value of each column."""

    def ends(part: Any) -> list[Columns]:
        sparse = scipy.sparse.issparse(part)
        found = (part.nanmin(axis=0), part.nanmax(axis=0)) if sparse else (np.fmin.reduce(part), np.fmax.reduce(part))
        return [np.ravel(as_dense(row)).astype(float) for row in found]

    # In slices, because a sparse matrix is copied to be reduced over its rows.
    slices = [(part, slice(i, i + 50_000)) for part in parts for i in range(0, part.shape[0], 50_000)]
    low, high = zip(*(ends(part[rows]) for part, rows in slices), strict=True)
    return np.fmin.reduce(low), np.fmax.reduce(high)


def constant(sample: Float[np.ndarray, "rows columns"], low: Columns, high: Columns) -> Bool[np.ndarray, " columns"]:
    """Which columns hold one value up to rounding. Times and counters vary as little, but take many or whole values."""
    size = np.maximum(np.abs(low), np.abs(high))
    found = high - low <= 64 * np.finfo(float).eps * size
    for j in np.flatnonzero(~found & ((high - low <= ROUNDING * size) | (size < 1e-12))):
        values = np.unique([low[j], high[j], *sample[:, j]])
        if high[j] - low[j] <= ROUNDING * size[j]:
            found[j] = len(values) <= _ROUNDED_VALUES and np.any(values % 1)
        else:  # What rounding leaves of a zero, such as 0.1 + 0.2 − 0.3, is a multiple of a power of two.
            found[j] = not np.any(values * 2.0**64 % 1)
    return found
