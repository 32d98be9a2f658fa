"""How much of the variance of a model's predictions each column accounts for."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.prediction.evaluation import each_member, resident
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import Rows, thin

# Shares from this many rows are good to about a tenth of themselves.
_ROWS = 256
# A swap costs a prediction for each column and row. In a wider table only the categories get one, and all the swaps
# together get this many rows, or 32 each.
_MOST_SWAPPED, _SWAPPED_ROWS = 64, 2048
# The heaviest members say nearly all that the mixture would.
_MOST_MEMBERS = 4


def importances(rng: np.random.Generator, fitted: Fitted, rows: Rows) -> Float[np.ndarray, " columns"]:
    """Each column's share of Σⱼ E‖m(x) − m(x with xⱼ from another row)‖², over a sample of the encoded rows.

    For the numbers of a wide table, that change is taken to first order, by the slope halfway between the rows.
    """
    heaviest = np.argsort(-fitted.weights)[:_MOST_MEMBERS]
    weights = fitted.weights[heaviest] / fitted.weights[heaviest].sum()
    fitted = fitted.replace(members=tuple(fitted.members[i] for i in heaviest), weights=weights)
    assert fitted.scaling is not None
    x = rows[thin(np.arange(len(rows)), _ROWS)]
    others = rng.permutation(x)
    sources = fitted.scaling.sources
    swapped = np.unique(sources)
    effects: np.ndarray = np.zeros(x.shape[1])
    if len(swapped) > _MOST_SWAPPED:
        by_unit = _by_slopes(rng, fitted, fitted.scaling(x), fitted.scaling(others))
        effects = np.bincount(sources, by_unit[: len(sources)], x.shape[1])
        swapped = np.unique(sources[fitted.scaling.is_indicator[: len(sources)]])
    if len(swapped):
        few = thin(np.arange(len(x)), max(_SWAPPED_ROWS // len(swapped), 32))
        effects[swapped] = _by_swaps(fitted, x[few], others[few], swapped)
    return effects / (effects.sum() or 1.0)


def _by_swaps(fitted: Fitted, x: np.ndarray, others: np.ndarray, columns: np.ndarray) -> Float[np.ndarray, " columns"]:
    versions = [x, *(np.where(np.arange(x.shape[1]) == j, others, x) for j in columns)]
    mean = np.tensordot(fitted.weights, each_member(_mean, fitted, np.vstack(versions)), 1)
    before, *after = np.reshape(mean, (len(versions), len(x), -1))
    return np.sum((np.array(after) - before) ** 2, axis=2).mean(axis=1)


def _by_slopes(
    rng: np.random.Generator, fitted: Fitted, x: np.ndarray, others: np.ndarray
) -> Float[np.ndarray, " units"]:
    """A random sign for each row and output gives the sum over the outputs in one gradient."""
    signs = rng.choice([-1.0, 1.0], (len(x), *fitted.y.shape[1:]))
    slopes = np.zeros(x.shape)
    for weight, member in zip(fitted.weights, fitted.members, strict=True):
        own = _slopes(resident(member), padded((x + others) / 2), padded(signs))
        slopes += weight * np.asarray(own)[: len(x)]
    return np.mean((slopes * (others - x)) ** 2, axis=0)


def _mean(member: Member, x: Any) -> Any:
    """Without its variance, which costs as many times more as there are labels."""
    return member(x).mean


@jit
def _slopes(member: Member, x: Any, signs: Float[Array, "rows *outputs"]) -> Any:
    return jax.grad(lambda x: jnp.sum(signs * _mean(member, x)))(x)
