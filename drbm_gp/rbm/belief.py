"""A stack of RBMs as one model of x: bounds on its likelihood, and up-down fine-tuning (Hinton, Osindero and Teh 2006).

The states s₀ = x, s₁, …, sₙ lie under the top RBM, whose visible units are sₙ. The model and its recognition net are

    p(s) = p_top(sₙ) Πₗ p(sₗ | sₗ₊₁)   and   q(s | x) = Πₗ q(sₗ₊₁ | sₗ).
"""

import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp.rbm.contrastive import (
    HiddenRows,
    RowWeights,
    VisibleRows,
    as_rows,
    contrast,
    emit,
    gibbs_chain,
    persistent_chain,
)
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Params, free_energy, hidden_input, product
from drbm_gp.rbm.units import BERNOULLI, Units

States: TypeAlias = tuple[Float[Array, "rows _units"], ...]
PerRow: TypeAlias = Float[Array, " rows"]


class BeliefNet(NamedTuple):
    """The top RBM and the layers under it, from the bottom up. p takes their W and b, and q their W and c."""

    top: Params
    generative: tuple[Params, ...] = ()
    recognition: tuple[Params, ...] = ()


def belief_net(layers: tuple[Params, ...]) -> BeliefNet:
    """That of a stack's `layers`, whose generative and recognition weights are still the same."""
    return BeliefNet(layers[-1], tuple(layers[:-1]), tuple(layers[:-1]))


def top_units(net: BeliefNet, units: Units, hidden: Family) -> Units:
    """The visible family of the top RBM."""
    return hidden if net.generative else units


def recognise(
    key: PRNGKeyArray, net: BeliefNet, x: VisibleRows, units: Units = BERNOULLI, hidden: Family = BERNOULLI
) -> States:
    """s ~ q(s | x): the pass up."""
    states = [x]
    for i, layer in enumerate(net.recognition):
        a = hidden_input(layer, states[-1], hidden if i else units)
        states.append(hidden.draw(jax.random.fold_in(key, i), a))
    return tuple(states)


def generate(
    key: PRNGKeyArray,
    net: BeliefNet,
    v: VisibleRows,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    like: VisibleRows | None = None,
) -> States:
    """s ~ p(s | sₙ = v): the pass down. Documents are as long as those in `like`."""
    states = [v]
    for i, layer in reversed(list(enumerate(net.generative))):
        states.insert(0, emit(jax.random.fold_in(key, i), layer, states[0], hidden if i else units, like, False))
    return tuple(states)


def log_generative(net: BeliefNet, states: States, units: Units = BERNOULLI, hidden: Family = BERNOULLI) -> PerRow:
    """Σₗ log p(sₗ | sₗ₊₁), where log p(v | h) = hᵀW z(v) − A(v; b) − log Σᵥ exp(hᵀW z(v) − A(v; b))."""
    total = jnp.zeros(len(states[0]), net.top.b.dtype)
    for i, layer in enumerate(net.generative):
        family, v, field = hidden if i else units, states[i], product(layer, states[i + 1], layer.W)
        total += jnp.sum(field * family.statistic(v), axis=1) - family.energy(layer.b, v)
        total -= family.log_normalizer(layer.b, field, v.sum(axis=1))
    return total


def log_recognition(net: BeliefNet, states: States, units: Units = BERNOULLI, hidden: Family = BERNOULLI) -> PerRow:
    """log q(s | x) = Σₗ log q(sₗ₊₁ | sₗ)."""
    total = jnp.zeros(len(states[0]), net.top.b.dtype)
    for i, layer in enumerate(net.recognition):
        a = hidden_input(layer, states[i], hidden if i else units)
        total += hidden.log_density(states[i + 1], a).sum(axis=1)
    return total


def log_weights(
    key: PRNGKeyArray, net: BeliefNet, x: VisibleRows, units: Units, hidden: Family, samples: int
) -> Float[Array, "samples rows"]:
    """log w = log Z p(s) / q(s | x) for draws s ~ q(s | x), where Z is the top RBM's. The mean of w is Z p(x)."""

    def one(key: PRNGKeyArray) -> PerRow:
        states = recognise(key, net, x, units, hidden)
        directed = log_generative(net, states, units, hidden) - log_recognition(net, states, units, hidden)
        return directed - free_energy(net.top, states[-1], top_units(net, units, hidden), hidden)

    return jax.lax.map(one, jax.random.split(key, samples))


def variational_bound(
    key: PRNGKeyArray,
    net: BeliefNet,
    x: VisibleRows,
    log_Z: float | Array,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    samples: int = 10,
) -> PerRow:
    """log p(x) ≥ E_q[log p(s) − log q(s | x)], as a mean over draws. `log_Z` is that of the top RBM.

    >>> from drbm_gp import rbm
    >>> lower = rbm.Params(W=jnp.zeros((1, 2)), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> top = rbm.Params(W=jnp.zeros((1, 1)), b=jnp.zeros(1), c=jnp.zeros(1))
    >>> net, x = rbm.belief_net((lower, top)), jnp.ones((1, 2))
    >>> print(jnp.exp(rbm.variational_bound(jax.random.key(0), net, x, rbm.log_partition(top))).round(2))
    [0.25]
    """
    return log_weights(key, net, x, units, hidden, samples).mean(axis=0) - log_Z


def importance_weighted_bound(
    key: PRNGKeyArray,
    net: BeliefNet,
    x: VisibleRows,
    log_Z: float | Array,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    samples: int = 100,
) -> PerRow:
    """log p(x) ≥ E log (1/K) Σₖ p(sₖ) / q(sₖ | x), from one set of K draws.

    With one draw it is the `variational_bound`, and with more it rises to log p(x).
    """
    return logsumexp(log_weights(key, net, x, units, hidden, samples), axis=0) - math.log(samples) - log_Z


def up_down_gradient(
    key: PRNGKeyArray,
    net: BeliefNet,
    x: VisibleRows,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
    weights: RowWeights | None = None,
    chains: HiddenRows | None = None,
) -> tuple[BeliefNet, States, HiddenRows | None]:
    """The ascent direction of up-down, the states of its pass up, and the next hidden states of any `chains`.

    With s ~ q(s | x), the generative weights get ∂ log p(s)/∂θ, whose mean is the gradient of the variational bound.
    For the top RBM that is estimated by k Gibbs steps: from sₙ, or from persistent `chains`. From where those end, a
    pass down draws s′, and the recognition weights get ∂ log q(s′ | x′)/∂θ.
    """
    x, weights = as_rows(x, weights)
    up_key, chain_key, down_key = jax.random.split(key, 3)
    awake, family = recognise(up_key, net, x, units, hidden), top_units(net, units, hidden)
    if chains is None:
        v = gibbs_chain(chain_key, net.top, awake[-1], family, hidden, k=k)
    else:
        v, chains = persistent_chain(chain_key, net.top, chains, family, hidden, like=x, k=k)
    asleep = generate(down_key, net, v, units, hidden, like=x)

    def directed(net: BeliefNet) -> Float[Array, ""]:
        return weights @ (log_generative(net, awake, units, hidden) + log_recognition(net, asleep, units, hidden))

    return jax.grad(directed)(net)._replace(top=contrast(net.top, awake[-1], v, weights, family, hidden)), awake, chains
