"""Parallel tempering, and how well chains mix."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp.rbm.checks import check_shapes
from drbm_gp.rbm.contrastive import HiddenRows, RowWeights, VisibleRows, as_rows, contrast, repeat
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Params, hidden_input
from drbm_gp.rbm.noise import sample_binary
from drbm_gp.rbm.units import BERNOULLI, Units, VisibleBias, exactly_sampled

Replicas: TypeAlias = Float[Array, "temperatures rows hidden"]


def tempered(params: Params, base: VisibleBias, beta: float | Array) -> Params:
    """(1 − β)θ₀ + βθ, where θ₀ has the visible biases `base` and nothing else."""
    return Params(beta * params.W, base + beta * (params.b - base), beta * params.c)


def tempered_chain(
    key: PRNGKeyArray,
    params: Params,
    h: Replicas,
    base: VisibleBias,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    betas: Float[Array, " temperatures"] | None = None,
    like: VisibleRows | None = None,
    k: int = 1,
) -> tuple[VisibleRows, Replicas]:
    """k rounds of parallel tempering: the x of the first replicas, and the next h of all.

    Replica t samples the `tempered` model at βₜ, by default falling evenly from 1 to 0. In a round, every other pair
    of neighbours swaps with probability min(1, pₛ(hₜ) pₜ(hₛ) / pₛ(hₛ) pₜ(hₜ)), and then each takes a Gibbs step.
    """
    check_shapes("hidden visible, temperatures rows hidden, visible, temperatures", W=params.W, h=h, base=base, b=betas)
    beta = (jnp.linspace(1, 0, len(h)) if betas is None else jnp.asarray(betas)).astype(h.dtype)[:, None, None]
    like, units, t = jnp.ones(1, h.dtype) if like is None else like, exactly_sampled(units), jnp.arange(len(h))
    b = base + beta * (params.b - base)

    def step(key: PRNGKeyArray, state: tuple[VisibleRows | None, Replicas]) -> tuple[VisibleRows | None, Replicas]:
        (pair_key, swap_key, down_key, up_key), h = jax.random.split(key, 4), state[1]
        field, bias = h @ params.W, h @ params.c

        def log_p(of: Array) -> Float[Array, "temperatures rows"]:
            return beta[..., 0] * bias[of] + units.log_normalizer(b, beta * field[of], like.sum(axis=-1))

        partner = jnp.clip(t + 1 - 2 * ((t + jax.random.bernoulli(pair_key)) % 2), 0, len(t) - 1)
        gain = log_p(partner) - log_p(t)
        swapped = sample_binary(swap_key, jnp.exp(gain + gain[partner]))[jnp.minimum(t, partner), :, None] > 0
        x = units.sample(down_key, units.mean(b, beta * jnp.where(swapped, field[partner], field), like))
        return x[0], hidden.draw(up_key, beta * hidden_input(params, x, units))

    return repeat(key, step, (None, h), k)  # type: ignore[return-value, arg-type]


def tempered_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: VisibleRows,
    chains: Replicas,
    base: VisibleBias,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    betas: Float[Array, " temperatures"] | None = None,
    k: int = 1,
    weights: RowWeights | None = None,
) -> tuple[Params, Replicas]:
    """∂ log p(x) / ∂θ ≈ ⟨−∂F/∂θ⟩_data − ⟨−∂F/∂θ⟩_chains by `tempered_chain`, and the next replicas of each row."""
    x, weights = as_rows(x, weights)
    check_shapes("rows visible, temperatures rows hidden", x=x, chains=chains)
    fantasies, chains = tempered_chain(key, params, chains, base, units, hidden, betas=betas, like=x, k=k)
    return contrast(params, x, fantasies, weights, units, hidden), chains


def autocorrelation(before: HiddenRows, after: HiddenRows) -> Float[Array, ""]:
    """Σⱼ cov(hⱼ, h′ⱼ) / Σⱼ sd(hⱼ) sd(h′ⱼ) over the chains: 0 if they have forgotten their start, and 1 if stuck.

    >>> from drbm_gp import rbm
    >>> h = jnp.array([[0.0], [1.0], [0.0], [1.0]])
    >>> print(f"{rbm.autocorrelation(h, h):.1f} {rbm.autocorrelation(h, h.sort(axis=0)):.1f}")
    1.0 0.0
    """
    check_shapes("rows hidden, rows hidden", before=before, after=after)
    covariance = jnp.mean((before - before.mean(axis=0)) * (after - after.mean(axis=0)), axis=0).sum()
    spread = before.std(axis=0) @ after.std(axis=0)
    return covariance / jnp.where(spread > 0, spread, 1)
