"""The restricted Boltzmann machine: its energy and its two conditionals."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp.rbm.checks import check_shapes
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.units import BERNOULLI, Units, Visible

Hidden: TypeAlias = Float[Array, "*batch hidden"]


class Params(NamedTuple):
    """Weights, visible biases and hidden biases."""

    W: Float[Array, "hidden visible"]
    b: Float[Array, " visible"]
    c: Float[Array, " hidden"]


def init(key: PRNGKeyArray, data_mean: Float[Array, " visible"], n_hidden: int, units: Units = BERNOULLI) -> Params:
    """W ~ N(0, 0.01²), c = 0, and the b that reproduces the mean of the data.

    >>> from drbm_gp import rbm
    >>> params = rbm.init(jax.random.key(0), jnp.array([0.25, 0.5]), n_hidden=3)
    >>> print(params.W.shape, jax.nn.sigmoid(params.b).round(2))
    (3, 2) [0.25 0.5 ]
    """
    check_shapes("visible", data_mean=data_mean)
    b = units.bias_for(jnp.asarray(data_mean))
    W = 0.01 * jax.random.normal(key, (n_hidden, len(b)), b.dtype)
    return Params(W, b, jnp.zeros(n_hidden, b.dtype))


def product(params: Params, a: Array, b: Array, multiply: Callable[..., Array] = jnp.matmul) -> Array:
    """a b. Where W alone is in bfloat16, both factors are rounded to that, and the sum is kept in the biases' dtype."""
    if jnp.result_type(params.W) != jnp.bfloat16:
        return multiply(a, b)
    # The barrier keeps a transposition out of the product, which on a CPU would fall back to float32.
    factors = jax.lax.optimization_barrier(jnp.asarray(a, jnp.bfloat16)), jnp.asarray(b, jnp.bfloat16)
    return multiply(*factors, preferred_element_type=params.c.dtype)


def hidden_input(params: Params, x: Visible, units: Units = BERNOULLI) -> Hidden:
    """c + W z(x)."""
    check_shapes("hidden visible, ... hidden?, ... visible", W=params.W, c=params.c, x=x)
    return params.c + product(params, units.statistic(x), params.W, jnp.inner)


def energy(
    params: Params, x: Visible, h: Hidden, units: Units = BERNOULLI, hidden: Family = BERNOULLI
) -> Float[Array, "*batch"]:
    """E(x, h) = A(x; b) + Σⱼ B(hⱼ) − hᵀ(c + W z(x)), as under Eq. 9 and in Eq. 13, where B = 0.

    >>> from drbm_gp.rbm import Params, energy
    >>> params = Params(W=jnp.array([[1.0, -1.0]]), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> print(energy(params, jnp.array([1.0, 0.0]), jnp.ones(1)))
    -1.0
    """
    check_shapes("hidden visible, ... visible, ... hidden |", W=params.W, x=x, h=h)
    return units.energy(params.b, x) - jnp.sum(h * hidden_input(params, x, units) - hidden.potential(h), axis=-1)


def free_energy(
    params: Params, x: Visible, units: Units = BERNOULLI, hidden: Family = BERNOULLI
) -> Float[Array, "*batch"]:
    """F(x) = −log Σₕ exp(−E(x, h)) = A(x; b) − Σⱼ ψ(c + W z(x))ⱼ, where for binary units ψ is softplus.

    >>> from drbm_gp.rbm import Params, free_energy
    >>> params = Params(W=jnp.array([[1.0, -1.0]]), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> print(f"{free_energy(params, jnp.zeros(2)):.3f}")  # −log 2
    -0.693
    """
    return units.energy(params.b, x) - jnp.sum(hidden.cumulant(hidden_input(params, x, units)), axis=-1)


def hidden_mean(params: Params, x: Visible, units: Units = BERNOULLI, hidden: Family = BERNOULLI) -> Hidden:
    """E[h | x] = ψ′(c + W z(x)). For binary units that is p(hⱼ = 1 | x) = sigm(c + W z(x))ⱼ (Eqs. 8 and 12).

    >>> from drbm_gp.rbm import Params, hidden_mean
    >>> params = Params(W=jnp.array([[1.0, -1.0]]), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> print(hidden_mean(params, jnp.ones(2)))
    [0.5]
    """
    return hidden.activation(hidden_input(params, x, units))


def hidden_sample(
    key: PRNGKeyArray, params: Params, x: Visible, units: Units = BERNOULLI, hidden: Family = BERNOULLI
) -> Hidden:
    """h ~ p(h | x)."""
    return hidden.draw(key, hidden_input(params, x, units))


def visible_mean(params: Params, h: Hidden, units: Units = BERNOULLI, like: Visible | None = None) -> Visible:
    """E[x | h] (Eqs. 7 and 12). Poisson rates sum to the length of the document `like`, or else to 1.

    >>> from drbm_gp.rbm import Params, visible_mean
    >>> params = Params(W=jnp.array([[1.0, -1.0]]), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> print(visible_mean(params, jnp.zeros(1)))
    [0.5 0.5]
    """
    check_shapes("hidden visible, ... visible?, ... hidden", W=params.W, b=params.b, h=h)
    like = jnp.ones(1, params.b.dtype) if like is None else like
    return units.mean(params.b, product(params, h, params.W), like)
