"""Gibbs sampling and contrastive divergence."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp.rbm.model import Params, hidden_mean, visible_mean
from drbm_gp.rbm.noise import sample_binary
from drbm_gp.rbm.units import BERNOULLI, Units, Visible

Rows: TypeAlias = Float[Array, "rows visible"]
RowWeights: TypeAlias = Float[Array, " rows"]
State = TypeVar("State")


def gibbs_step(
    key: PRNGKeyArray, params: Params, x: Visible, units: Units = BERNOULLI, *, mean_field: bool = False
) -> Visible:
    """h ~ p(h | x), then x′ ~ p(x | h), or x′ = E[x | h] if `mean_field`."""
    hidden_key, visible_key = jax.random.split(key)
    h = sample_binary(hidden_key, hidden_mean(params, x, units))
    mean = visible_mean(params, h, units, like=x)
    return mean if mean_field else units.sample(visible_key, mean)


def gibbs_chain(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    units: Units = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
) -> Visible:
    """The state after k ≥ 1 Gibbs steps from x."""
    return repeat(key, lambda key, x: gibbs_step(key, params, x, units, mean_field=mean_field), x, k)


def repeat(key: PRNGKeyArray, step: Callable[[PRNGKeyArray, State], State], state: State, k: int) -> State:
    """Applies a random step k ≥ 1 times."""
    if k < 1:
        raise ValueError(f"a chain needs k ≥ 1 steps, not {k}")
    # The first step stands outside the loop so that the compiler shares its p(h | x) with the positive phase.
    state = step(jax.random.fold_in(key, 0), state)
    return state if k == 1 else jax.lax.fori_loop(1, k, lambda i, s: step(jax.random.fold_in(key, i), s), state)


def as_rows(x: Visible, weights: RowWeights | None) -> tuple[Rows, RowWeights]:
    """x as a matrix, with the weights 1/rows unless others are given."""
    x = jnp.reshape(x, (-1, x.shape[-1]))
    return x, jnp.full(len(x), 1 / len(x), jnp.result_type(x, 1.0)) if weights is None else weights


def statistics(params: Params, x: Rows, h: Float[Array, "rows hidden"], weights: RowWeights, units: Units) -> Params:
    """Σ weight · (−∂E/∂θ) over the rows, for an h that is already multiplied by the weights."""
    return Params(W=h.T @ units.statistic(x), b=weights @ units.bias_gradient(params.b, x), c=h.sum(axis=0))


def contrast(params: Params, data: Rows, recon: Rows, weights: RowWeights, units: Units = BERNOULLI) -> Params:
    """⟨−∂F/∂θ⟩_data − ⟨−∂F/∂θ⟩_recon, which for W is ⟨h zᵀ⟩_data − ⟨h zᵀ⟩_recon (Eqs. 10, 11 and 14)."""
    signed = jnp.concatenate([weights, -weights])
    x = jnp.concatenate([data, recon])
    h = signed[:, None] * jnp.concatenate([hidden_mean(params, v, units) for v in (data, recon)])
    return statistics(params, x, h, signed, units)


def cd_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    units: Units = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
    weights: RowWeights | None = None,
) -> Params:
    """The CD-k estimate of ∂ log p(x) / ∂θ (Eq. 11), averaged over rows, or summed with `weights`.

    It is an ascent direction. Without `mean_field` its expectation tends to the exact gradient as k grows.
    """
    x, weights = as_rows(x, weights)
    return contrast(params, x, gibbs_chain(key, params, x, units, k=k, mean_field=mean_field), weights, units)
