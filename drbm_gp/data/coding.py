"""From columns to units: a number is one unit, and a category has an indicator for each of its levels."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from drbm_gp import rbm
from drbm_gp._pytrees import Module, namespace, static
from drbm_gp.data.columns import MOST_CATEGORIES, Columns

# A column of more whole numbers than this is a measurement. Codes below the second count from 0, seen or not.
_MOST_GUESSED_LEVELS, _SMALL_CODES = 12, 32
_ORDER = "gaussian", "bernoulli", "categorical"


class Coding(Module):
    """The units of each column. It is all structure, and has no leaves.

    Attributes:
      families: for each column "gaussian", "bernoulli", "categorical", or "none" if it is left out.
      levels: for each column, the values that its indicators stand for; none for a number.
      by_family: whether the units come family by family, as `rbm.Mixed` needs, and not in the columns' order.
    """

    families: tuple[str, ...] = static()
    levels: tuple[tuple[float, ...], ...] = static()
    by_family: bool = static(default=False)

    @classmethod
    def one_hot(cls, columns: Columns, width: int) -> "Coding":
        """Indicators in place of each column of text."""
        families = ["categorical" if j in columns.categories else "gaussian" for j in range(width)]
        return cls._of(families, [range(len(columns.categories.get(j, ()))) for j in range(width)], columns, False)

    @classmethod
    def for_families(cls, table: pd.DataFrame, columns: Columns, visible: str | Sequence[str]) -> "Coding":
        """That for an RBM's `visible`, given all the encoded rows.

        Under "categorical" the columns of numbers share their levels. A column of "mixed" or "auto" is a category if
        it is text, has two values, or has up to 12 whole ones that repeat; or else Gaussian.
        """
        families = [visible] * table.shape[1] if isinstance(visible, str) else list(map(str, visible))
        if len(families) != table.shape[1]:
            raise ValueError(f"visible names {len(families)} families for {table.shape[1]} columns: give one for each")
        levels = [np.unique(column.dropna()) for _, column in table.items()]
        numbers = [j for j in range(len(levels)) if j not in columns.categories and j not in columns.left_out]
        if isinstance(visible, str) and visible == "categorical" and numbers:
            shared = np.unique(np.concatenate([levels[j] for j in numbers]))
            shared = np.arange(shared.max() + 1) if np.isin(shared, range(_SMALL_CODES)).all() else shared
            levels = [shared] * len(levels)
        for j in numbers:
            families[j] = _family(families[j], levels[j], table.iloc[:, j].count())
        for j, categories in columns.categories.items():
            families[j], levels[j] = "categorical", np.arange(len(categories))
        return cls._of(families, levels, columns, True)

    @classmethod
    def _of(cls, families: list[str], levels: list[Any], columns: Columns, by_family: bool) -> "Coding":
        families = ["none" if j in columns.left_out else family for j, family in enumerate(families)]
        kept = (values if family == "categorical" else () for family, values in zip(families, levels, strict=True))
        return cls(tuple(families), tuple(tuple(map(float, values)) for values in kept), by_family)

    def __call__(self, rows: Float[Any, "rows columns"]) -> Float[Any, "rows units"]:
        """A gap is NaN in all its indicators, and a value that is none of the levels sets none."""
        xp = namespace(rows)
        values = rows[:, self.sources]
        return xp.where(self.is_indicator & ~xp.isnan(values), values == self._level_of_unit, values)

    def identifying(self, rows: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows units"]:
        """The same, but with the code of an unseen category in its indicators, so that different rows stay so."""
        values = rows[:, self.sources]
        return np.where(self.is_indicator & (values < 0), values, self(rows))

    def invert(self, x: Float[np.ndarray, "rows units"]) -> Float[np.ndarray, "rows columns"]:
        """Of probabilities, a category takes the most probable level. A column that is left out is NaN."""
        rows = np.full((len(x), self.width), np.nan)
        rows[:, self.sources[~self.is_indicator]] = x[:, ~self.is_indicator]
        for start, stop in self.blocks:
            rows[:, self.sources[start]] = self._level_of_unit[start + x[:, start:stop].argmax(axis=1)]
        return rows

    def unseen(self, rows: Float[np.ndarray, "rows columns"]) -> Bool[np.ndarray, "rows columns"]:
        """Which values are none of their column's levels."""
        found = np.zeros(rows.shape, bool)
        for j in self._of_family("categorical"):
            found[:, j] = ~np.isnan(rows[:, j]) & ~np.isin(rows[:, j], self.levels[j])
        return found

    def units(self, marks: int = 0) -> rbm.Units:
        """The family of the units, when they come `by_family` and are followed by this many further bits."""
        sizes = tuple(stop - start for start, stop in self.blocks)
        sigma: Any = np.ones(self.families.count("gaussian"), np.float32)
        parts: list[tuple[Any, int]] = [
            (rbm.Gaussian(sigma), len(sigma)),
            (rbm.Bernoulli(), self.families.count("bernoulli")),
            (rbm.Categorical(sizes), sum(sizes)),
            (rbm.Bernoulli(), marks),
        ]
        families, widths = zip(*(part for part in parts if part[1]), strict=True)
        return families[0] if len(families) == 1 else rbm.Mixed(families, widths)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.families)

    @functools.cached_property
    def sources(self) -> Int[np.ndarray, " units"]:
        """The column that each unit comes from."""
        order = np.concatenate([self._of_family(family) for family in _ORDER])
        order = order if self.by_family else np.sort(order)
        return np.repeat(order, [len(self.levels[j]) or 1 for j in order])

    @functools.cached_property
    def is_indicator(self) -> Bool[np.ndarray, " units"]:
        return np.array(self.families)[self.sources] == "categorical"

    @functools.cached_property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """Where the indicators of each category start and stop."""
        starts = np.flatnonzero(self.is_indicator & (np.diff(self.sources, prepend=-1) != 0)).tolist()
        return tuple((start, start + len(self.levels[self.sources[start]])) for start in starts)

    @functools.cached_property
    def _level_of_unit(self) -> Float[np.ndarray, " units"]:
        levels = np.zeros(len(self.sources))
        for start, stop in self.blocks:
            levels[start:stop] = self.levels[self.sources[start]]
        return levels

    def _of_family(self, family: str) -> Int[np.ndarray, " some"]:
        return np.flatnonzero(np.array(self.families) == family)


def is_coded(visible: Any) -> bool:
    """Whether an RBM's `visible` gives each column a family of its own, or asks for categories."""
    return not isinstance(visible, str) or visible in ("categorical", "mixed")


def _family(asked: str, values: Float[np.ndarray, " levels"], known: int) -> str:
    whole = not np.any(values % 1)
    if asked in ("mixed", "auto"):
        few = len(values) == 2 or (whole and 2 < len(values) <= min(_MOST_GUESSED_LEVELS, known / 3))
        return "categorical" if few else "gaussian"
    if asked == "categorical" and not (whole and len(values) <= MOST_CATEGORIES):
        raise ValueError(
            f"categorical units take up to {MOST_CATEGORIES:,} whole-number codes, but these columns hold "
            f"{len(values):,} values such as {values[np.argmax(values % 1)]:g}: see visible='mixed'"
        )
    return asked
