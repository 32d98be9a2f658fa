"""How much of the variance of a model's predictions each column accounts for."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from drbm_gp.deep_kernel.evaluation import each_member, resident
from drbm_gp.deep_kernel.fitted import Bounds, Fitted, Member, mixed
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import Rows, thin

# Shares from this many rows are good to about a tenth of themselves.
_ROWS = 256
# A swap costs a prediction for each column. In a wider table, only the categories get one.
_MOST_SWAPPED = 64


def importances(rng: np.random.Generator, fitted: Fitted, rows: Rows) -> Float[np.ndarray, " columns"]:
    """Each column's share of Σⱼ ½ E‖m(x) − m(x with xⱼ from another row)‖², over a sample of the encoded rows.

    For the numbers of a wide table, that is taken to first order, as E‖∂m/∂xⱼ‖² var(xⱼ).
    """
    assert fitted.scaling is not None
    x = rows[thin(np.arange(len(rows)), _ROWS)]
    columns = np.unique(fitted.scaling.sources)
    effects: np.ndarray = np.zeros(x.shape[1])
    if len(columns) > _MOST_SWAPPED:
        by_unit = _squared_slopes(rng, fitted, fitted.scaling(x))[: len(fitted.scaling.sources)]
        effects = np.bincount(fitted.scaling.sources, by_unit, x.shape[1])
        coding = fitted.scaling.coding
        columns = np.unique(coding.sources[coding.is_indicator]) if coding else columns[:0]

    def mean(x: np.ndarray) -> np.ndarray:
        return np.reshape(
            mixed(fitted.weights, each_member(operator.call, fitted, x), fitted.bounds).mean, (len(x), -1)
        )

    before = mean(x) if len(columns) else None
    for j in columns:
        swapped = x.copy()
        swapped[:, j] = rng.permutation(x[:, j])
        effects[j] = np.mean(np.sum((mean(swapped) - before) ** 2, axis=1)) / 2
    return effects / (effects.sum() or 1.0)


def _squared_slopes(rng: np.random.Generator, fitted: Fitted, x: np.ndarray) -> Float[np.ndarray, " units"]:
    """A random sign for each row and output gives the sum over the outputs in one gradient."""
    signs = rng.choice([-1.0, 1.0], (len(x), *fitted.y.shape[1:]))
    slopes = np.zeros(x.shape)
    for weight, member in zip(fitted.weights, fitted.members, strict=True):
        own = _slopes(resident(member, x.shape[1]), fitted.bounds, padded(x), padded(signs))
        slopes += weight * np.asarray(own)[: len(x)]
    return np.mean(slopes**2, axis=0) * x.var(axis=0)


@jit
def _slopes(member: Member, bounds: Bounds, x: Any, signs: Float[Array, "rows *outputs"]) -> Any:
    return jax.grad(lambda x: jnp.sum(signs * jnp.clip(member(x).mean, *bounds)))(x)
