"""Missing values: filled in from the other columns, and marked, since that a value is missing may say something."""

import functools
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from drbm_gp._pytrees import Module, namespace, static
from drbm_gp.gp.linalg import factor, inverse

Matrix: TypeAlias = Float[Any, "rows units"]
PerUnit: TypeAlias = Float[Any, " units"]

# The draws from which a prediction learns what a row's gaps leave open. More would cost as many predictions.
DRAWS = 8


class Factors(NamedTuple):
    """x = mean + scale · (L z + ε), with z ~ N(0, I) and ε ~ N(0, diag ψ), within the range `low` to `high`."""

    mean: PerUnit
    scale: PerUnit
    loadings: Float[Any, "units factors"]
    noise: PerUnit
    low: PerUnit
    high: PerUnit

    def fill(self, x: Matrix, normals: Float[Any, "#rows factors+units"] | None = None) -> Matrix:
        """x with each NaN replaced by its mean given the rest of its row or, given standard `normals`, by a draw.

        Given the known columns o, z has precision A = I + Lₒᵀ ψₒ⁻¹ Lₒ and mean A⁻¹ Lₒᵀ ψₒ⁻¹ xₒ.
        """
        xp, L = namespace(x, self, normals), self.loadings
        invert: Any = np.linalg.inv if xp is np else jax.vmap(inverse)
        root_of: Any = np.linalg.cholesky if xp is np else jax.vmap(factor)
        count = L.shape[1]
        known = ~xp.isnan(x)
        weights = known / self.noise
        u = (xp.where(known, x, self.mean) - self.mean) / self.scale
        outer_products = (L[:, :, None] * L[:, None, :]).reshape(len(L), -1)
        covariance = invert(xp.eye(count) + (weights @ outer_products).reshape(-1, count, count))
        z = covariance @ ((weights * u) @ L)[:, :, None]
        epsilon = 0
        if normals is not None:
            z = z + root_of(covariance) @ normals[:, :count, None]
            nth_gap = xp.maximum(xp.cumsum(~known, axis=1) - 1, 0)
            epsilon = xp.sqrt(self.noise) * xp.take_along_axis(normals[:, count:], nth_gap, axis=1)
        guess = self.mean + self.scale * (z[:, :, 0] @ L.T + epsilon)
        return xp.where(known, x, xp.clip(guess, self.low, self.high))


class Gaps(Module):
    """Completes rows, and appends a bit for each `marked` unit that says whether it was missing.

    Each of the `blocks` holds the indicators of one category. If none of them is set, the category is unseen, and
    could act like any of the others: so it is a gap too.
    """

    factors: Factors
    blocks: tuple[tuple[int, int], ...] = static(default=())
    marked: tuple[int, ...] = static(default=())

    def __call__(self, x: Matrix, draw: Any = None) -> Float[Any, "rows units+marked"]:
        """Gaps get their mean, or else the `draw` of this number. A row's result does not depend on the other rows."""
        xp = namespace(x, self, draw)
        marks = xp.isnan(x[:, np.array(self.marked, int)])
        x = self.opened(x)
        if xp is np and not np.isnan(x).any():
            return np.hstack([x, marks])
        normals = None if draw is None else xp.asarray(_normals(sum(self.factors.loadings.shape)))[draw][None]
        filled = self.factors.fill(x, normals)
        if self.blocks:
            shares = filled if draw is None else self.factors.fill(x)
            filled = xp.where(xp.isnan(x) & self._is_indicator, self._categories(shares, draw), filled)
        return xp.hstack([filled, marks])

    def opened(self, x: Matrix) -> Matrix:
        """x with NaN for each unseen category."""
        if not self.blocks:
            return x
        xp = namespace(x)
        total = self._running_sums(xp.nan_to_num(x))[1]
        return xp.where(self._is_indicator & (total < 0.5), xp.nan, x)

    def _categories(self, shares: Matrix, draw: Any) -> Matrix:
        """Shares that sum to 1 in each block; or for a draw, the indicator of the level at its quantile of them."""
        xp = namespace(shares, draw)
        shares = shares + 1e-9
        running, total = self._running_sums(shares)
        total = xp.where(self._is_indicator, total, 1)
        if draw is None:
            return shares / total
        # The draws are spread evenly over the quantiles, in an order of its own for each category.
        offset = np.random.default_rng(0).random(shares.shape[1])[self._ends[0]]
        point = total * ((draw / DRAWS + offset) % 1)
        return (running - shares <= point) & (point < running)

    def _running_sums(self, x: Matrix) -> tuple[Matrix, Matrix]:
        """For each indicator, the sum of its block up to and with it, and that of the whole block."""
        xp = namespace(x)
        first, last = self._ends
        x = xp.where(self._is_indicator, x, 0)
        running = xp.cumsum(x, axis=1)
        before = (running - x)[:, first]
        return running - before, running[:, last] - before

    @property
    def _is_indicator(self) -> np.ndarray:
        return _layout(self.blocks, len(self.factors.mean))[0]

    @property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        return _layout(self.blocks, len(self.factors.mean))[1:]


@functools.lru_cache(maxsize=8)
def _layout(blocks: tuple[tuple[int, int], ...], units: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each unit, whether it lies in a block, and the first and last unit of that."""
    inside, first, last = np.zeros(units, bool), np.arange(units), np.arange(units)
    for start, stop in blocks:
        inside[start:stop], first[start:stop], last[start:stop] = True, start, stop - 1
    return inside, first, last


def _normals(size: int) -> Float[np.ndarray, "draws size"]:
    return np.array([np.random.default_rng(draw).standard_normal(size) for draw in range(DRAWS)])
