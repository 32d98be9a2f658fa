"""How unlike the known rows a row is."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.utils.extmath import randomized_svd

from drbm_gp._pytrees import Module, namespace
from drbm_gp.engine.rows import Rows

Matrix = Float[Any, "rows units"]

# A row is compared with this many of its nearest known rows: one could be a stray.
_NEIGHBOURS = 3
# Half of these rows are compared with, and half say what is usual: a 95% quantile is then good to 1%.
_MOST_ROWS = 1000
# Fewer rows than that take turns in this many folds, so that all of them do both.
_FOLDS = 5
# The axes hold this share of the variance, within this number: what is left is noise, in which a spike stands out.
_EXPLAINED, _MOST_AXES = 0.995, 32
# A few labels have no quantiles to speak of.
_FEWEST_ROWS = 5


class Typical(NamedTuple):
    """Some known rows: their `mean`, leading `axes`, `coordinates` on those, and the `spread` of what those miss."""

    mean: Float[Any, " units"]
    axes: Float[Any, "units axes"]
    coordinates: Float[Any, "known axes"]
    spread: Float[Any, " units"]

    def strangeness(self, x: Matrix) -> Float[Any, "rows 3"]:
        """Three logarithms: of how a row is far from its neighbours, off the rows' plane, or off it in one unit."""
        xp = namespace(self, x)
        u = (x - self.mean) @ self.axes
        residual = x - self.mean - u @ self.axes.T
        d = xp.sum(u**2, axis=1)[:, None] + xp.sum(self.coordinates**2, axis=1) - 2 * u @ self.coordinates.T
        nearest = xp.maximum(xp.sort(d, axis=1)[:, :_NEIGHBOURS].mean(axis=1), 0)
        # Where the axes miss nothing, what is left is rounding.
        off_plane = xp.sum(residual**2, axis=1) + xp.sum(self.spread**2) / 100
        spike = xp.max((residual / self.spread) ** 2, axis=1) + 0.01
        return xp.log(xp.stack([nearest + off_plane, off_plane, spike], axis=1) + 1e-12)


class Novelty(Module):
    """The share of rows like the known ones that are less strange than x, by the strangest of its signs.

    Attributes:
      typical: what rows are compared with.
      middle, width: put the signs on one scale, on which known rows have a median of 0 and a 90% quantile of 1.
      known: on that scale, the sorted strangeness of known rows, each by a `Typical` that had not seen it.
    """

    typical: Typical
    middle: Float[Any, " 3"]
    width: Float[Any, " 3"]
    known: Float[Any, " known"]

    def __call__(self, x: Matrix) -> Float[Any, " rows"]:
        """For scaled rows without gaps."""
        xp = namespace(self, x)
        strangeness = xp.max((self.typical.strangeness(x) - self.middle) / self.width, axis=1)
        # Equal rows are no less strange, whatever rounding does to them.
        return xp.searchsorted(self.known, strangeness - 1e-4) / len(self.known)


def fit_novelty(rows: Rows, together: Any = ()) -> Novelty | None:
    """For scaled rows without gaps; None if they are too few. The first rows may have a group in `together`."""
    if len(rows) < _FEWEST_ROWS:
        return None
    typical, signs = left_out_strangeness(rows, together)
    middle, high = np.quantile(signs, [0.5, 0.9], axis=0)
    width = np.maximum(high - middle, 0.1)
    return Novelty(typical, middle, width, np.sort(np.max((signs - middle) / width, axis=1)))


def left_out_strangeness(rows: Rows, together: Any = ()) -> tuple[Typical, Float[np.ndarray, "some 3"]]:
    """What is typical of the rows, and the strangeness of some, each by a `Typical` that had not seen its group."""
    chosen = np.random.default_rng(0).permutation(rows.spread_index(_MOST_ROWS))
    x, group = rows[chosen], pd.factorize(np.r_[together, -1 - np.arange(len(together), len(rows))][chosen])[0]
    if group.max() + 1 < _FEWEST_ROWS:  # New rows will be of the same few groups.
        group = np.arange(len(x))
    if len(x) == _MOST_ROWS or len(rows) > len(x):
        typical = _typical(x[group % 2 == 0])
        return typical, typical.strangeness(x[group % 2 == 1])
    fold = group % _FOLDS
    return _typical(x), np.vstack([_typical(x[fold != k]).strangeness(x[fold == k]) for k in range(_FOLDS)])


def _typical(x: Matrix) -> Typical:
    mean = x.mean(axis=0)
    x = x - mean
    _, values, axes = randomized_svd(x, min(_MOST_AXES, len(x) // 4 + 1, x.shape[1]), n_iter=2, random_state=0)
    total = np.sum(x**2)
    axes = axes[: 1 + np.sum(np.cumsum(values**2) < _EXPLAINED * total)].T
    coordinates = x @ axes
    variance = np.mean((x - coordinates @ axes.T) ** 2, axis=0)
    # A unit that these few rows happened to leave alone, such as a rare word, is not expected to stay so.
    spread = np.sqrt(variance + variance.mean() + 1e-8 * total / x.size + 1e-30)
    return Typical(mean, axes, coordinates, spread)
