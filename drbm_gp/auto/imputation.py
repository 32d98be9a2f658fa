"""Filling in missing values from the other columns."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.utils.extmath import randomized_svd

Matrix = Float[np.ndarray, "rows columns"]
Columns = Float[np.ndarray, " columns"]

_FACTORS, _ROUNDS, _FITTED_ROWS = 20, 4, 2000


class Factors(NamedTuple):
    """x = mean + scale · (L z + ε), with z ~ N(0, I) and ε ~ N(0, diag ψ), within the range `low` to `high`."""

    mean: Columns
    scale: Columns
    loadings: Float[np.ndarray, "columns factors"]
    noise: Columns
    low: Columns
    high: Columns

    def fill(self, x: Matrix, rng: np.random.Generator | None = None) -> Matrix:
        """x with each NaN replaced by its mean given the rest of its row or, with `rng`, by a draw.

        Given the known columns o, z has precision A = I + Lₒᵀ ψₒ⁻¹ Lₒ and mean A⁻¹ Lₒᵀ ψₒ⁻¹ xₒ.
        """
        x, L = np.array(x, float), self.loadings
        for row in np.flatnonzero(np.isnan(x).any(axis=1)):
            lost = np.isnan(x[row])
            weighted = L[~lost].T / self.noise[~lost]
            covariance = np.linalg.inv(np.eye(L.shape[1]) + weighted @ L[~lost])
            u = L[lost] @ covariance @ weighted @ ((x[row] - self.mean) / self.scale)[~lost]
            if rng is not None:
                u += L[lost] @ np.linalg.cholesky(covariance) @ rng.standard_normal(L.shape[1])
                u += rng.normal(0, np.sqrt(self.noise[lost]))
            x[row, lost] = np.clip(self.mean[lost] + self.scale[lost] * u, self.low[lost], self.high[lost])
        return x


def fit_factors(x: Matrix) -> Factors:
    """Probabilistic PCA of the standardised columns, alternating with filling them in. An empty column becomes 0."""
    x = np.where(np.isnan(x).all(axis=0), 0, x)
    mean, scale, bounds = np.nanmean(x, axis=0), np.nanstd(x, axis=0), (np.nanmin(x, axis=0), np.nanmax(x, axis=0))
    scale, x, rng = np.where(scale > 0, scale, 1), x[:_FITTED_ROWS], np.random.default_rng(0)
    filled, count = np.where(np.isnan(x), mean, x), max(min(_FACTORS, x.shape[1] - 1, len(x) // 3), 1)
    for _ in range(_ROUNDS if np.isnan(x).any() else 1):
        u = (filled - mean) / scale
        _, values, axes = randomized_svd(u / np.sqrt(len(u)), count, random_state=0)
        rest = (np.mean(u**2, axis=0).sum() - np.sum(values**2)) / max(x.shape[1] - count, 1)
        L = axes.T * np.sqrt(np.maximum(values**2 - rest, 0))
        factors = Factors(mean, scale, L, np.maximum(np.mean(u**2, axis=0) - np.sum(L**2, axis=1), 1e-3), *bounds)
        filled = factors.fill(x, rng)
    return factors
