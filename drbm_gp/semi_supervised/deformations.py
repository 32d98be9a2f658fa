"""Small, smooth movements of a row's values between columns that are alike, learnt from the rows in any column order.

For pixels these are shifts and stretches, and for a spectrum shifts along it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from drbm_gp._pytrees import Module
from drbm_gp.deep_kernel.networks import Inputs

# A column takes from the eight that are most like it, as a pixel would, if they are at least this correlated with it.
_NEIGHBOURS, _LEAST_CORRELATION = 8, 0.1
# The fields are noise that has been averaged over neighbours this many times, so that they vary over several columns.
_FIELDS, _SMOOTHINGS = 32, 24
# The spread of a field among a column's neighbours, and the factor on the change: together, a move of about one column.
_SPREAD, _GAIN = 1.5, 1.5
# The rows of a mini-batch share this many draws of ψ. One for each would take a quarter of a student's time.
_DRAWS = 8
# Among fewer columns, a move by one is no small change. The correlations of more would take over 64 MB.
_FEWEST_COLUMNS, _MOST_COLUMNS = 100, 4096


class Deformation(Module):
    """x̃ᵢ = xᵢ + g Σⱼ (softmax(ψ)ⱼ − 1/k) xⱼ over the k `neighbours` j of column i, itself among them.

    ψ is a normal mix of the smooth `fields`. Each column thus takes its value from the side on which ψ is higher.
    """

    neighbours: Int[Any, "k columns"]
    fields: Float[Any, "fields k columns"]
    low: Any
    high: Any

    def __call__(self, key: PRNGKeyArray, x: Inputs) -> Inputs:
        psi = jnp.tensordot(jax.random.normal(key, (_DRAWS, len(self.fields)), x.dtype), self.fields, 1)
        shares = jax.nn.softmax(psi, axis=1) - 1 / len(self.neighbours)
        shares = shares[jnp.arange(len(x)) % _DRAWS]
        change = sum(shares[:, j] * x[:, columns] for j, columns in enumerate(self.neighbours))
        return jnp.clip(x + _GAIN * change, self.low, self.high)


def learn_deformation(x: Float[np.ndarray, "rows columns"]) -> Deformation | None:
    """From a sample of scaled rows; None for too few columns or too many."""
    columns, variance = x.shape[1], x.var(axis=0)
    if not _FEWEST_COLUMNS <= columns <= _MOST_COLUMNS:
        return None
    z = (x - x.mean(axis=0)) / np.sqrt(len(x) * variance + 1e-20)
    correlation = z.T @ z
    np.fill_diagonal(correlation, 2)
    nearest = np.argsort(-correlation, axis=1)[:, : _NEIGHBOURS + 1].T
    nearest = np.where(correlation[nearest[0], nearest] > _LEAST_CORRELATION, nearest, nearest[0])

    fields = np.random.default_rng(0).normal(size=(_FIELDS, columns))
    for _ in range(_SMOOTHINGS):
        fields = fields[:, nearest].mean(axis=1)
    fields = fields[:, nearest] - fields[:, nearest].mean(axis=1, keepdims=True)
    spread = np.sqrt(np.average(fields.var(axis=1).sum(axis=0), weights=variance + 1e-20))
    return Deformation(nearest.astype(np.int32), np.float32(_SPREAD * fields / (spread + 1e-20)), x.min(), x.max())
