"""The map from encoded rows to what a network or a kernel takes: one pytree, which works under `jit` and `grad`."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from drbm_gp import rbm
from drbm_gp._pytrees import Module, namespace, static
from drbm_gp.data.coding import Coding
from drbm_gp.data.gaps import Gaps
from drbm_gp.engine.rows import Rows, as_dense

PerUnit: TypeAlias = Float[np.ndarray, " units"]

_UNITS: dict[str, rbm.Units] = {"bernoulli": rbm.Bernoulli(), "gaussian": rbm.Gaussian(), "poisson": rbm.Poisson()}
# Rounding, in float32 at worst, moves a value by up to this share of itself, and to only a few other values.
ROUNDING, _ROUNDED_VALUES = 4 * float(np.finfo(np.float32).eps), 8
# Blocks are short, since a row of many categories is far wider once it is coded.
CODED_ROWS = 1024


class Scaling(Module):
    """Codes the categories, fills the gaps, and then gives (x − shift) / scale.

    Attributes:
      visible: the family of the units that suits the result.
      shift, scale: for each unit. One that is ignored, because it was constant, has an infinite scale.
      coding: from columns to units; None if they are the same.
      gaps: None leaves a gap as NaN, for a model that fills it in itself.
      dtype: that of the result.
    """

    visible: str = static()
    shift: PerUnit
    scale: PerUnit
    coding: Coding | None = None
    gaps: Gaps | None = None
    dtype: str = static(default="float32")

    def __call__(self, rows: Float[Any, "rows columns"], draw: Any = None) -> Float[Any, "rows units"]:
        """Gaps get their mean, or else the `draw` of this number."""
        return ((self._unscaled(rows, draw) - self.shift) / self.scale).astype(self.dtype)

    def rows(self, *parts: Any, draw: int | None = None) -> Rows:
        """The same for the matrices that are not None, on the host. It copies none that needs only scaling."""
        unscaled = tuple(self._unscaled_matrix(part, draw) for part in parts if part is not None)
        shift = self.shift if self.shift.any() else None
        scale = self.scale if np.any(self.scale != 1) else None
        return Rows(unscaled, shift, scale, dtype=np.dtype(self.dtype).type)

    def apply(self, rows: Any) -> Float[np.ndarray, "rows units"]:
        """Rows of numbers as the visible units see them, in float32."""
        rows = rows if scipy.sparse.issparse(rows) else np.asarray(rows)
        return self.replace(dtype="float32").rows(rows).dense()

    def invert(self, x: Float[np.ndarray, "rows units"]) -> Float[np.ndarray, "rows columns"]:
        """The inverse of `apply`."""
        x = x * np.where(np.isinf(self.scale), 0, self.scale) + self.shift
        x = x[:, : x.shape[1] - self._marks]
        return x if self.coding is None else self.coding.invert(x)

    def incomplete(self, rows: Float[Any, "rows columns"]) -> Bool[Any, " rows"]:
        """Which rows have something for `gaps` to fill."""
        xp = namespace(rows)
        if self.gaps is None:
            return xp.zeros(len(rows), bool)
        return xp.isnan(self.gaps.opened(self._coded(rows))).any(axis=1)

    def incomplete_rows(self, matrix: Any) -> Int[np.ndarray, " some"]:
        """The positions of those, on the host."""
        rows = Rows((matrix,), dtype=np.float64)
        if self.gaps is None or not (self.gaps.blocks or rows.has_gaps()):
            return np.empty(0, int)
        return np.flatnonzero(np.concatenate([self.incomplete(block) for block in rows.blocks(CODED_ROWS)]))

    def never_seen(self, matrix: Any, constants: bool) -> Bool[np.ndarray, " rows"]:
        """Which rows have an unseen category or, if `constants` count, another value in a column that was constant."""
        units, columns = self.numbers
        ignored = np.isinf(self.scale[units]) & constants
        was = self.shift[units[ignored]]

        def of_block(rows: np.ndarray) -> Any:
            changed = has_changed(was, rows[:, columns[ignored]]).any(axis=1)
            return changed if self.coding is None else changed | self.coding.unseen(rows).any(axis=1)

        return np.concatenate([of_block(block) for block in Rows((matrix,), dtype=np.float64).blocks()])

    @property
    def units(self) -> rbm.Units:
        if self.visible in _UNITS:
            return _UNITS[self.visible]
        assert self.coding is not None
        return self.coding.units(self._marks)

    @property
    def families(self) -> list[str]:
        """The family of each column."""
        if self.visible in _UNITS:
            return [self.visible] * (len(self.shift) - self._marks if self.coding is None else self.coding.width)
        assert self.coding is not None
        return list(self.coding.families)

    @property
    def sources(self) -> np.ndarray:
        """The column that each unit comes from, apart from the marks of gaps."""
        return np.arange(len(self.shift) - self._marks) if self.coding is None else self.coding.sources

    @property
    def is_indicator(self) -> Bool[np.ndarray, " units"]:
        """Which units stand for a category, or mark a gap."""
        coded = np.zeros(len(self.sources), bool) if self.coding is None else self.coding.is_indicator
        return np.r_[coded, np.ones(self._marks, bool)]

    @property
    def numbers(self) -> tuple[Int[np.ndarray, " numbers"], Int[np.ndarray, " numbers"]]:
        """The other units, and their columns."""
        units = np.flatnonzero(~self.is_indicator)
        return units, self.sources[units]

    def ignoring(self, units: Bool[np.ndarray, " units"], values: PerUnit) -> "Scaling":
        """The scaling that takes these units to hold these values, whatever they do hold."""
        return self.replace(shift=np.where(units, values, self.shift), scale=np.where(units, np.inf, self.scale))

    @property
    def _marks(self) -> int:
        return 0 if self.gaps is None else len(self.gaps.marked)

    def _coded(self, rows: Any) -> Any:
        return rows if self.coding is None else self.coding(rows)

    def _unscaled(self, rows: Any, draw: Any) -> Any:
        return self._coded(rows) if self.gaps is None else self.gaps(self._coded(rows), draw)

    def _unscaled_matrix(self, matrix: Any, draw: int | None) -> Any:
        rows = Rows((matrix,), dtype=np.float64)
        if self.coding is None and not self._marks and not (self.gaps and rows.has_gaps()):
            return matrix
        blocks = (self._unscaled(block, draw) for block in rows.blocks(CODED_ROWS))
        if scipy.sparse.issparse(matrix) or self.visible == "categorical" or len(self.shift) > 8 * rows.shape[1]:
            return scipy.sparse.vstack([scipy.sparse.csr_array(block) for block in blocks], format="csr")
        return np.vstack(list(blocks))


def has_changed(was: PerUnit, now: Float[np.ndarray, "*rows units"]) -> Bool[np.ndarray, "*rows units"]:
    """Whether values differ from a column's constant by more than rounding."""
    return np.abs(now - was) > 2 * ROUNDING * np.abs(was) + 1e-12


def uniform(visible: str, columns: int, shift: float = 0.0, scale: float = 1.0) -> Scaling:
    """One shift and one scale for all the columns."""
    return Scaling(visible, np.full(columns, float(shift)), np.full(columns, float(scale)))


def standard(rows: Rows, varies: Bool[np.ndarray, " columns"]) -> Scaling:
    """Gaussian units, on columns of zero mean and, where they vary, unit variance."""
    known = sum(np.sum(~np.isnan(block), axis=0) for block in rows.blocks())
    mean: Any = sum(np.nansum(block, axis=0) for block in rows.blocks()) / known
    variance = sum(np.nansum((block - mean) ** 2, axis=0) for block in rows.blocks()) / known
    return Scaling("gaussian", mean, np.where(varies, np.sqrt(variance), 1))


def ranges(*parts: Any) -> tuple[PerUnit, PerUnit]:
    """The least and the greatest known value of each column."""

    def ends(part: Any) -> list[PerUnit]:
        sparse = scipy.sparse.issparse(part)
        found = (part.nanmin(axis=0), part.nanmax(axis=0)) if sparse else (np.fmin.reduce(part), np.fmax.reduce(part))
        return [np.ravel(as_dense(row)).astype(float) for row in found]

    # In slices, because a sparse matrix is copied to be reduced over its rows.
    slices = [(part, slice(i, i + 50_000)) for part in parts for i in range(0, part.shape[0], 50_000)]
    low, high = zip(*(ends(part[rows]) for part, rows in slices), strict=True)
    return np.fmin.reduce(low), np.fmax.reduce(high)


def constant(sample: Float[np.ndarray, "rows columns"], low: PerUnit, high: PerUnit) -> Bool[np.ndarray, " columns"]:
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
