"""Where a run lies among those that could be made, in units that suit every campaign."""

from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from drbm_gp._pytrees import Module, namespace
from drbm_gp.data.columns import Encoded

# The knots of a rank.
_QUANTILES = 17
# Two runs at random are about this many length scales apart in their numbers, so that a few dozen cover the space.
_SPAN = 2.0
# A change of one category moves a run this far, at which it says little of the other level.
_CHANGE = 1.5


class Coordinates(Module):
    """Each number's rank among the options, so that a log scale is one; and an indicator for each category's level.

    Attributes:
      numbers: the positions of the columns of numbers.
      quantiles, ranks: of the options in each.
      categories, levels: for each indicator, its column and the code that sets it.
    """

    numbers: Int[Any, " numbers"]
    quantiles: Float[Any, "numbers knots"]
    ranks: Float[Any, "numbers knots"]
    categories: Int[Any, " indicators"]
    levels: Float[Any, " indicators"]

    @classmethod
    def of(cls, options: Encoded, categorical: Collection[int], left_out: Collection[int] = ()) -> "Coordinates":
        """For encoded rows like these, on the host."""
        options = np.nan_to_num(options)
        varying = [j for j in np.flatnonzero(np.ptp(options, axis=0)) if j not in left_out]
        numbers = np.array([j for j in varying if j not in categorical], int)
        quantiles = np.quantile(options[:, numbers], np.linspace(0, 1, _QUANTILES), axis=0).T
        # Ties take the middle of their ranks.
        ranks = np.sign(quantiles[..., None] - quantiles[:, None]).mean(axis=2)
        ranks *= _SPAN / np.sqrt(2 * ranks.var(axis=1).sum() + 1e-30)
        pairs = [(j, level) for j in varying if j in categorical for level in np.unique(options[:, j])]
        categories, levels = np.reshape(pairs, (-1, 2)).T
        return cls(numbers, quantiles, ranks, categories.astype(int), levels)

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.categories)

    def of_numbers(self) -> "Coordinates":
        """Those of the numbers alone."""
        return self.replace(categories=self.categories[:0], levels=self.levels[:0])

    def __call__(self, rows: Encoded) -> Float[Any, "rows features"]:
        xp = namespace(self, rows)
        rows = xp.nan_to_num(rows)
        each = zip(rows[:, self.numbers].T, self.quantiles, self.ranks, strict=True)
        indicators = (rows[:, self.categories] == self.levels) * _CHANGE / 2**0.5
        return xp.column_stack([*(xp.interp(*column) for column in each), indicators]).astype(rows.dtype)
