"""Inputs whose columns are of several families, or hold categories, and the map from them to visible units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Float, Int

from drbm_gp import rbm
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._data.scaling import Columns

_FAMILIES = "gaussian", "bernoulli", "categorical"
_MOST_GUESSED_STATES, _MOST_STATES, _SMALL_CODES = 12, 1000, 32


class Coding(NamedTuple):
    """A `Scaling` with a family for each column. The units are the Gaussian, the Bernoulli, and then the categories.

    A category is one-hot over its `levels`, which for other columns are None.
    """

    visible: str
    shift: Columns
    scale: Columns
    families: list[str]
    levels: list[Any]

    @property
    def units(self) -> rbm.Units:
        gaussian, bernoulli, categorical = map(self._columns, _FAMILIES)
        sizes = tuple(len(self.levels[j]) for j in categorical)
        parts = rbm.Gaussian(np.ones(len(gaussian), np.float32)), rbm.Bernoulli(), rbm.Categorical(sizes)  # type: ignore[arg-type]
        found: list = [pair for pair in zip(parts, (len(gaussian), len(bernoulli), sum(sizes)), strict=True) if pair[1]]
        return found[0][0] if len(found) == 1 else rbm.Mixed(*zip(*found, strict=True))

    def apply(self, x: Any) -> Float[np.ndarray, "rows units"]:
        """Raw inputs as the visible units see them, in float32."""
        return self.rows(x if scipy.sparse.issparse(x) else np.asarray(x)).dense()

    def rows(self, *parts: Any, dtype: type = np.float32) -> Rows:
        """The matrices that are not None, coded. They are held sparse if most of the units are categories."""

        def coded(part: Any) -> Any:
            blocks = map(self._code, Rows((part,), dtype=np.float64).blocks(2048))
            if self.visible != "categorical":
                return np.vstack(list(blocks))
            return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, blocks)), format="csr")

        return Rows(tuple(coded(part) for part in parts if part is not None), dtype=dtype)

    def invert(self, x: Float[np.ndarray, "rows units"]) -> Float[np.ndarray, "rows columns"]:
        """The inverse of `apply`. Of probabilities, a category takes the most probable level."""
        numbers, categorical = np.r_[self._columns("gaussian"), self._columns("bernoulli")], self._columns(_FAMILIES[2])
        raw, start = np.empty((len(x), len(self.families))), len(numbers)
        raw[:, numbers] = x[:, :start] * np.nan_to_num(self.scale[numbers], posinf=0) + self.shift[numbers]
        for j in categorical:
            raw[:, j] = self.levels[j][x[:, start : (start := start + len(self.levels[j]))].argmax(axis=1)]
        return raw

    def unseen(self, *parts: Any) -> Int[np.ndarray, "values 2"]:
        """The row and column of each raw value that is none of its column's levels, and is coded as all zeros."""

        def marks(block: np.ndarray) -> np.ndarray:
            each = zip(block.T, self.levels, strict=True)
            return ~np.isnan(block) & ~np.transpose([np.isin(x, x if known is None else known) for x, known in each])

        return np.argwhere(np.vstack(list(map(marks, Rows(parts, dtype=np.float64).blocks()))))

    def _columns(self, family: str) -> Int[np.ndarray, " some"]:
        return np.flatnonzero(np.array(self.families) == family)

    def _code(self, x: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows units"]:
        blocks = [((x - self.shift) / self.scale)[:, self._columns(family)] for family in _FAMILIES[:2]]
        for j in self._columns("categorical"):
            blocks.append(np.where(np.isnan(x[:, [j]]), np.float32(np.nan), x[:, [j]] == self.levels[j]))
        return np.hstack(blocks, dtype=np.float32)


def is_coded(visible: Any) -> bool:
    """Whether an estimator's `visible` asks for a `Coding`."""
    return not isinstance(visible, str) or visible in ("categorical", "mixed")


def coding(rows: Rows, visible: str | Sequence[str]) -> Coding:
    """That of raw rows, which may have gaps.

    Under "categorical" all the columns share their levels, and small codes count from 0 with none left out. A column
    of "mixed" or "auto" is a category if it has two values, or up to 12 whole ones that repeat; or else Gaussian.
    """
    table, columns = pd.DataFrame(rows.dense()), rows.shape[1]
    families = [visible] * columns if isinstance(visible, str) else list(map(str, visible))
    if len(families) != columns:
        raise ValueError(f"visible names {len(families)} families for {columns} columns: give one for each")
    levels: list[Any] = [np.unique(column.dropna()) for _, column in table.items()]
    if isinstance(visible, str) and visible == "categorical":
        shared = np.unique(np.concatenate(levels))
        small = np.isin(shared, range(_SMALL_CODES)).all()
        levels = [np.arange(shared.max() + 1) if small else shared] * columns
    for j, (values, known) in enumerate(zip(levels, table.count(), strict=True)):
        whole = not np.any(values % 1)
        if families[j] in ("mixed", "auto"):
            few = len(values) == 2 or (whole and 2 < len(values) <= min(_MOST_GUESSED_STATES, known / 3))
            families[j] = "categorical" if few else "gaussian"
        elif families[j] == "categorical" and not (whole and len(values) <= _MOST_STATES):
            raise ValueError(
                f"categorical units take up to {_MOST_STATES:,} whole-number codes, but these columns hold "
                f"{len(values):,} values such as {values[np.argmax(values % 1)]:g}: see visible='mixed'"
            )
    real, varies = np.array(families) == "gaussian", (table.max() > table.min()).to_numpy()
    shift, scale = np.where(real, table.mean(), 0), np.where(real, np.where(varies, table.std(ddof=0), np.inf), 1)
    levels = [values if family == "categorical" else None for family, values in zip(families, levels, strict=True)]
    return Coding("categorical" if set(families) == {"categorical"} else "mixed", shift, scale, families, levels)
