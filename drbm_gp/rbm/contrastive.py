"""Gibbs sampling and contrastive divergence."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp.rbm.checks import check_shapes
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Hidden, Params, free_energy, hidden_mean, hidden_sample, product, visible_mean
from drbm_gp.rbm.units import BERNOULLI, Units, Visible

VisibleRows: TypeAlias = Float[Array, "rows visible"]
HiddenRows: TypeAlias = Float[Array, "rows hidden"]
RowWeights: TypeAlias = Float[Array, " rows"]
State = TypeVar("State")


def gibbs_step(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    mean_field: bool = False,
) -> Visible:
    """h ~ p(h | x), then x′ ~ p(x | h), or x′ = E[x | h] if `mean_field`."""
    hidden_key, visible_key = jax.random.split(key)
    h = hidden_sample(hidden_key, params, x, units, hidden)
    return emit(visible_key, params, h, units, x, mean_field)


def emit(key: PRNGKeyArray, params: Params, h: Hidden, units: Units, like: Visible | None, mean_field: bool) -> Visible:
    """x ~ p(x | h), or E[x | h] if `mean_field`."""
    mean = visible_mean(params, h, units, like)
    return mean if mean_field else units.sample(key, mean)


def gibbs_chain(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
) -> Visible:
    """The state after k ≥ 1 Gibbs steps from x.

    >>> from drbm_gp import rbm
    >>> params = rbm.Params(W=jnp.zeros((1, 1)), b=jnp.log(jnp.array([4.0])), c=jnp.zeros(1))
    >>> x = rbm.gibbs_chain(jax.random.key(0), params, jnp.zeros((2000, 1)), k=2)
    >>> print(f"{x.mean():.1f}")  # Odds of 4 to 1.
    0.8
    """
    return repeat(key, lambda key, x: gibbs_step(key, params, x, units, hidden, mean_field=mean_field), x, k)


def persistent_chain(
    key: PRNGKeyArray,
    params: Params,
    h: Hidden,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    like: Visible | None = None,
    k: int = 1,
    mean_field: bool = False,
) -> tuple[Visible, Hidden]:
    """The x and h after k steps of x ~ p(x | h), h ~ p(h | x). Documents are as long as those in `like`.

    Persistent CD takes this x for its negative phase, and keeps h for the next update.
    """

    def down(key: PRNGKeyArray, h: Hidden) -> Visible:
        return emit(key, params, h, units, like, mean_field)

    return persist(key, down, lambda key, x: hidden_sample(key, params, x, units, hidden), h, k)


def persist(
    key: PRNGKeyArray,
    down: Callable[[PRNGKeyArray, Hidden], State],
    up: Callable[[PRNGKeyArray, State], Hidden],
    h: Hidden,
    k: int,
) -> tuple[State, Hidden]:
    """k round trips from h, where `down` draws the visible state and `up` the next h."""

    def step(key: PRNGKeyArray, state: tuple[Any, Hidden]) -> tuple[Any, Hidden]:
        down_key, up_key = jax.random.split(key)
        visible = down(down_key, state[1])
        return visible, up(up_key, visible)

    start: tuple[Any, Hidden] = None, h
    return repeat(key, step, start, k)


def repeat(key: PRNGKeyArray, step: Callable[[PRNGKeyArray, State], State], state: State, k: int) -> State:
    """Applies a random step k ≥ 1 times."""
    if k < 1:
        raise ValueError(f"a chain needs k ≥ 1 steps, not {k}")
    # The first step stands outside the loop so that the compiler shares its p(h | x) with the positive phase.
    state = step(jax.random.fold_in(key, 0), state)
    return state if k == 1 else jax.lax.fori_loop(1, k, lambda i, s: step(jax.random.fold_in(key, i), s), state)


def as_rows(x: Visible, weights: RowWeights | None) -> tuple[VisibleRows, RowWeights]:
    """x as a matrix, with the weights 1/rows unless others are given."""
    x = jnp.reshape(x, (-1, x.shape[-1]))
    check_shapes("rows visible, rows", x=x, weights=weights)
    return x, jnp.full(len(x), 1 / len(x), jnp.result_type(x, 1.0)) if weights is None else weights


def statistics(params: Params, x: VisibleRows, h: HiddenRows, weights: RowWeights, units: Units) -> Params:
    """Σ weight · (−∂E/∂θ) over the rows, for an h that is already multiplied by the weights."""
    W = product(params, h.T, units.statistic(x))
    return Params(W, b=weights @ units.bias_gradient(params.b, x), c=h.sum(axis=0))


def contrast(
    params: Params,
    data: VisibleRows,
    recon: VisibleRows,
    weights: RowWeights,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
) -> Params:
    """⟨−∂F/∂θ⟩_data − ⟨−∂F/∂θ⟩_recon, which for W is ⟨h zᵀ⟩_data − ⟨h zᵀ⟩_recon (Eqs. 10, 11 and 14)."""

    def paired(first: Array, second: Array) -> Array:
        """Interleaved, so that rows that are spread over devices stay where they are."""
        return jnp.stack([first, second], axis=1).reshape(-1, *first.shape[1:])

    signed, h = paired(weights, -weights), paired(*(hidden_mean(params, v, units, hidden) for v in (data, recon)))
    return statistics(params, paired(data, recon), signed[:, None] * h, signed, units)


def variance_gradient(
    params: Params, data: VisibleRows, recon: VisibleRows, weights: RowWeights, units: Units, hidden: Family = BERNOULLI
) -> Units:
    """`contrast` for the log σ of Gaussian units, in place of their σ: −∂F/∂log σᵢ = (xᵢ − bᵢ)²/σᵢ² − zᵢ(Wᵀh)ᵢ."""

    def gain(units: Units) -> Float[Array, ""]:
        return weights @ (free_energy(params, recon, units, hidden) - free_energy(params, data, units, hidden))

    return jax.tree.map(jnp.multiply, jax.grad(gain)(units), units)


def cd_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
    weights: RowWeights | None = None,
    with_sample: bool = False,
) -> Any:
    """The CD-k estimate of ∂ log p(x) / ∂θ (Eq. 11), averaged over rows, or summed with `weights`.

    It is an ascent direction. Without `mean_field` its expectation tends to the exact gradient as k grows.
    `with_sample` gives a pair: the gradient, and the rows at which the chains ended.

    >>> from drbm_gp.rbm import Params, cd_gradient
    >>> params = Params(W=jnp.array([[1.0, -1.0]]), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> cd_gradient(jax.random.key(0), params, jnp.ones((5, 2))).W.shape
    (1, 2)
    """
    x, weights = as_rows(x, weights)
    recon = gibbs_chain(key, params, x, units, hidden, k=k, mean_field=mean_field)
    gradient = contrast(params, x, recon, weights, units, hidden)
    return (gradient, recon) if with_sample else gradient


def persistent_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: VisibleRows,
    chains: HiddenRows,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
    weights: RowWeights | None = None,
) -> tuple[Params, HiddenRows]:
    """The persistent CD estimate of ∂ log p(x) / ∂θ, and the next hidden states of the chains, one for each row.

    >>> from drbm_gp import rbm
    >>> params = rbm.Params(W=jnp.zeros((1, 1)), b=jnp.zeros(1), c=jnp.zeros(1))
    >>> x, chains = jnp.ones((2000, 1)), jnp.zeros((2000, 1))
    >>> gradient, chains = rbm.persistent_gradient(jax.random.key(0), params, x, chains)
    >>> print(f"{gradient.b[0]:.1f}")  # The data's mean of 1, less the model's of ½.
    0.5
    """
    x, weights = as_rows(x, weights)
    check_shapes("rows visible, rows hidden", x=x, chains=chains)
    fantasies, chains = persistent_chain(key, params, chains, units, hidden, like=x, k=k, mean_field=mean_field)
    return contrast(params, x, fantasies, weights, units, hidden), chains
