"""Using a fitted RBM as a model of the data: filling gaps, and finding out whether its chains mix."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp._pytrees import Module
from drbm_gp._warnings import warn
from drbm_gp.engine.rows import Rows, map_rows
from drbm_gp.rbm.contrastive import VisibleRows
from drbm_gp.rbm.likelihood import growth
from drbm_gp.rbm.units import VisibleBias

_LAG, _STUCK, _DRAWS = 200, 0.8, 50


class _Imputer(Module):
    key: PRNGKeyArray
    stack: rbm.Stack
    mean: VisibleBias
    steps: int

    def __call__(self, x: VisibleRows) -> VisibleRows:
        return rbm.impute(self.key, self.stack.layers[0], x, self.mean, *self.stack[1:], k=self.steps)

    def log_density(self, x: VisibleRows) -> jax.Array:
        def draw(v: VisibleRows, key: PRNGKeyArray) -> tuple[VisibleRows, jax.Array]:
            v = rbm.conditional_chain(key, params, x, v, *families)
            return v, _log_density(self.stack, v)

        params, families = self.stack.layers[0], self.stack[1:]
        start = rbm.mean_field_fill(params, x, self.mean, *families)
        return jax.lax.scan(draw, start, jax.random.split(self.key, _DRAWS))[1].mean(axis=0)


def imputed(key: PRNGKeyArray, stack: rbm.Stack, mean: Any, rows: Rows, steps: int) -> Float[np.ndarray, "rows units"]:
    """`rbm.impute` under the lowest RBM, a block at a time."""
    return map_rows(_Imputer.__call__, _Imputer(key, stack, mean, steps), rows)


def log_densities(key: PRNGKeyArray, stack: rbm.Stack, mean: Any, rows: Rows) -> Float[np.ndarray, " rows"]:
    """−F(x) under the lowest RBM; for a row with gaps, its mean over draws of them."""
    if rows.has_gaps():
        return map_rows(_Imputer.log_density, _Imputer(key, stack, mean, _DRAWS), rows)
    return map_rows(_log_density, stack.lowest(1), rows)


def _log_density(stack: rbm.Stack, x: VisibleRows) -> jax.Array:
    return -rbm.free_energy(stack.layers[0], x, stack.units, stack.hidden)


def check_normalisable(params: rbm.Params, units: rbm.Units, hidden: rbm.Family) -> None:
    """Raises a `ValueError` for an RBM that is no distribution. Its features are still of use."""
    factor = 0.0 if isinstance(hidden, rbm.Bernoulli) else float(growth(jax.random.key(0), params, units, hidden))
    if not factor < 1:
        raise ValueError(
            f"this RBM is no distribution: its units are unbounded on both sides, and each Gibbs step would take a far "
            f"state {factor:.3g} times further. Train it with persistent=True or more weight_decay"
        )


def warn_if_stuck(key: PRNGKeyArray, alone: rbm.Stack, x: VisibleRows, temperatures: int, layer: int) -> None:
    """Runs chains like those of training in one RBM, from the rows x, and warns if they keep to where they began."""
    if (kept := float(_memory(key, alone, x, temperatures))) > _STUCK:
        remedy = "more temperatures" if temperatures > 1 else "temperatures=10"
        warn(
            f"the chains of layer {layer + 1} have stopped mixing: after {_LAG} steps their autocorrelation is "
            f"{kept:.2f}, so the model may weigh its modes wrongly. Try {remedy}, or more weight_decay"
        )


@functools.partial(jax.jit, static_argnames="temperatures")
def _memory(key: PRNGKeyArray, alone: rbm.Stack, x: VisibleRows, temperatures: int) -> jax.Array:
    """The autocorrelation of E[h | x], after as many steps again to settle."""
    (params,), units, hidden = alone
    h = rbm.hidden_sample(key, params, x, units, hidden)
    base = units.bias_for(x.mean(axis=0))

    def run(h: jax.Array, key: PRNGKeyArray) -> tuple[jax.Array, jax.Array]:
        v, h = rbm.tempered_chain(key, params, h, base, units, hidden, like=x, k=_LAG)
        return h, rbm.hidden_mean(params, v, units, hidden)

    return rbm.autocorrelation(*jax.lax.scan(run, h[None].repeat(temperatures, axis=0), jax.random.split(key))[1])
