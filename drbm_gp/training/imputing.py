"""Filling gaps by an RBM whose visible units, given the hidden ones, are correlated.

An RBM takes them for independent, and so misses what a pixel's known neighbours say of it. One Gaussian sees that, and
misses what the row as a whole says. Here the RBM gives each unit a mean and a spread, and a Gaussian does the rest.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from drbm_gp import rbm
from drbm_gp._pytrees import Module, namespace
from drbm_gp.data.scaling import Scaling
from drbm_gp.engine.rows import Rows, map_rows

Matrix = Float[Any, "rows units"]

# A precision matrix of more units would outweigh the network in its file: 16 MB.
_MOST_UNITS = 2000
# The rows that a covariance is learnt from. With gaps each round solves for every row, so they are fewer.
_ROWS, _ROWS_WITH_GAPS = 20_000, 6000
# Rounds of stochastic EM, and steps of conjugate gradients. More of either fill no better.
_ROUNDS, _STEPS = 8, 30
# Added to the variance of a Bernoulli unit, which the RBM may put at 0.
_LEAST_VARIANCE = 0.01


class Normal(NamedTuple):
    """N(mean, precision⁻¹)."""

    mean: Float[Any, " units"]
    precision: Float[Any, "units units"]

    def fill(self, x: Matrix) -> Matrix:
        """x with each NaN replaced by E[xₘ | xₒ] = μₘ − Λₘₘ⁻¹ Λₘₒ (xₒ − μₒ).

        Conjugate gradients solve for all the rows at once, whatever their gaps.
        """
        xp, missing = namespace(self, x), namespace(x).isnan(x)
        u = xp.where(missing, 0, x - self.mean)
        residual = -(u @ self.precision) * missing
        direction, last = 0 * u, 1.0
        for _ in range(min(_STEPS, x.shape[1])):
            scaled = residual / xp.diagonal(self.precision)
            size = xp.sum(residual * scaled, axis=1, keepdims=True)
            direction, last = scaled + size / (last + 1e-20) * direction, size
            change = (direction @ self.precision) * missing
            step = size / (xp.sum(direction * change, axis=1, keepdims=True) + 1e-20)
            u, residual = u + step * direction, residual - step * change
        return self.mean + u


class Imputer(Module):
    """x = m + s ⊙ r, for the mean m and spread s that the lowest RBM gives a row, and normal `residuals` r.

    The RBM is shown the row as the `plain` normal completes it. Results stay between `low` and `high`.
    """

    plain: Normal
    residuals: Normal
    low: Float[Any, " units"]
    high: Float[Any, " units"]

    def __call__(self, stack: rbm.Stack, x: Matrix) -> Matrix:
        """x with each NaN replaced by its mean given the rest of its row."""
        m, s = _expected(stack, jnp.clip(self.plain.fill(x), self.low, self.high))
        guess = m + s * self.residuals.fill((x - m) / s)
        return jnp.where(jnp.isnan(x), jnp.clip(guess, self.low, self.high), x)


def fit_imputer(stack: rbm.Stack, rows: Rows, mean: Float[np.ndarray, " units"], scaling: Scaling) -> Imputer | None:
    """For scaled rows, which may have gaps, and their mean. None unless they hold numbers or bits."""
    if scaling.visible in ("poisson", "categorical") or rows.shape[1] > _MOST_UNITS:
        return None
    x = rows.spread(_ROWS_WITH_GAPS if rows.has_gaps() else _ROWS)
    complete = np.where(np.isnan(x), mean, x).astype(np.float32)
    low, high = complete.min(axis=0), complete.max(axis=0)
    plain = _fit_normal(x, complete)
    complete = plain.fill(x).clip(low, high) if rows.has_gaps() else x
    m, s = map_rows(_expected, stack, Rows((complete,)))
    return Imputer(plain, _fit_normal((x - m) / s, (complete - m) / s), low, high)


def _expected(stack: rbm.Stack, x: Matrix) -> tuple[Matrix, Matrix]:
    """E[x | h] at h = p(h | x), and the standard deviation of x about it, up to a factor for each unit."""
    m = rbm.reconstruct(stack.lowest(1), x)
    return m, jnp.sqrt(m * (1 - m) + _LEAST_VARIANCE) if isinstance(stack.units, rbm.Bernoulli) else jnp.ones_like(m)


def _fit_normal(x: Matrix, complete: Matrix) -> Normal:
    """By stochastic EM from a `complete` version of x: the gaps are drawn, and the moments taken again."""
    rng, (n, units) = np.random.default_rng(0), x.shape
    rounds = _ROUNDS if np.isnan(x).any() else 0
    while True:
        covariance = np.atleast_2d(np.cov(complete.T, bias=True, dtype=np.float32)).astype(float)
        # The ridge grows as the rows become too few for the units.
        covariance += ((1e-3 + units / (4 * n)) * np.trace(covariance) / units + 1e-9) * np.eye(units)
        normal = Normal(complete.mean(axis=0), np.linalg.inv(covariance).astype(np.float32))
        if not rounds:
            return normal
        # Matheron's rule: a draw from the whole normal, moved so as to agree with the known values.
        noise = rng.standard_normal(x.shape, np.float32) @ np.linalg.cholesky(covariance).T.astype(np.float32)
        complete, rounds = noise + normal.fill(x - noise), rounds - 1
