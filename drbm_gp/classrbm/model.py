"""The joint model of an input x, a class y and hidden units h.

Classes are given as indices. Given y, the model is an RBM with hidden biases c + U[:, y], and reuses its
functions, so that every family of units works.
"""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp.rbm.checks import check_shapes, check_values
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Hidden
from drbm_gp.rbm.units import BERNOULLI, Units, Visible

Labels: TypeAlias = Int[Array, "*batch"]
PerClass: TypeAlias = Float[Array, "*batch classes"]


class Params(NamedTuple):
    """Input weights, class weights, and the visible, hidden and class biases."""

    W: Float[Array, "hidden visible"]
    U: Float[Array, "hidden classes"]
    b: Float[Array, " visible"]
    c: Float[Array, " hidden"]
    d: Float[Array, " classes"]


def init(
    key: PRNGKeyArray,
    data_mean: Float[Array, " visible"],
    n_hidden: int,
    n_classes: int,
    units: Units = BERNOULLI,
    hidden_bias: float = 0.0,
) -> Params:
    """W, U ~ N(0, 0.01²), c = `hidden_bias`, d = 0, and the b that reproduces the mean of the data.

    >>> from drbm_gp import classrbm
    >>> params = classrbm.init(jax.random.key(0), jnp.full(5, 0.5), n_hidden=4, n_classes=3)
    >>> params.W.shape, params.U.shape
    ((4, 5), (4, 3))
    """
    input_key, class_key = jax.random.split(key)
    W, b, c = rbm.init(input_key, data_mean, n_hidden, units)
    U = 0.01 * jax.random.normal(class_key, (n_hidden, n_classes), W.dtype)
    return Params(W, U, b, c + hidden_bias, jnp.zeros(n_classes, W.dtype))


def input_rbm(params: Params, y: Labels | None = None) -> rbm.Params:
    """The RBM over x given y, with hidden biases c + U[:, y] for each row; without y, with just c."""
    check_shapes("hidden visible, hidden classes, ... visible?, ... hidden?, ... classes?", **params._asdict())
    return rbm.Params(params.W, params.b, params.c if y is None else params.c + jnp.asarray(params.U).T[y])


def given_class(params: Params, x: Visible, y: Labels) -> rbm.Params:
    """`input_rbm`, for classes y that must exist and go with the rows of x. JAX would clamp an index silently."""
    check_shapes("hidden classes, ... visible, ...", U=params.U, x=x, y=y)
    classes, y_dtype = params.U.shape[1], jnp.asarray(y).dtype
    if not jnp.issubdtype(y_dtype, jnp.integer):
        raise ValueError(f"y must hold class indices as integers, not {y_dtype}")
    check_values(y, lambda y: (y >= 0) & (y < classes), f"y must hold class indices from 0 to {classes - 1}")
    return input_rbm(params, y)


def energy(
    params: Params, x: Visible, y: Labels, h: Hidden, units: Units = BERNOULLI, hidden: Family = BERNOULLI
) -> Float[Array, "*batch"]:
    """E(y, x, h) = −hᵀWx − bᵀx − cᵀh − d_y − hᵀU[:, y], for binary units.

    >>> from drbm_gp import classrbm
    >>> params = classrbm.Params(jnp.ones((1, 1)), jnp.array([[0.0, 2.0]]), jnp.zeros(1), jnp.zeros(1), jnp.zeros(2))
    >>> print(classrbm.energy(params, x=jnp.ones(1), y=1, h=jnp.ones(1)))
    -3.0
    """
    check_shapes("... hidden |, ...", h=h, y=y)
    return rbm.energy(given_class(params, x, y), x, h, units, hidden) - jnp.asarray(params.d)[y]


def free_energy(
    params: Params, x: Visible, y: Labels, units: Units = BERNOULLI, hidden: Family = BERNOULLI
) -> Float[Array, "*batch"]:
    """F(y, x) = −log Σₕ exp(−E(y, x, h)).

    >>> from drbm_gp import classrbm
    >>> params, x = classrbm.init(jax.random.key(0), jnp.full(2, 0.5), n_hidden=1, n_classes=2), jnp.ones(2)
    >>> total = sum(jnp.exp(-classrbm.energy(params, x, 1, jnp.array([h]))) for h in (0.0, 1.0))
    >>> print(jnp.isclose(classrbm.free_energy(params, x, 1), -jnp.log(total)))
    True
    """
    return rbm.free_energy(given_class(params, x, y), x, units, hidden) - jnp.asarray(params.d)[y]


def hidden_mean(params: Params, x: Visible, y: Labels, units: Units = BERNOULLI, hidden: Family = BERNOULLI) -> Hidden:
    """E[hⱼ | y, x] = ψ′(cⱼ + Uⱼᵧ + Σᵢ Wⱼᵢxᵢ), where for binary units ψ′ is sigm.

    >>> from drbm_gp import classrbm
    >>> params = classrbm.init(jax.random.key(0), jnp.full(2, 0.5), n_hidden=1, n_classes=2)
    >>> params = params._replace(U=jnp.array([[0.0, jnp.log(3)]]))
    >>> print(classrbm.hidden_mean(params, jnp.zeros(2), y=1).round(2))  # Odds of 3 to 1.
    [0.75]
    """
    return rbm.hidden_mean(given_class(params, x, y), x, units, hidden)


def visible_mean(params: Params, h: Hidden, units: Units = BERNOULLI, like: Visible | None = None) -> Visible:
    """E[x | h]; for binary x, p(xᵢ = 1 | h) = sigm(bᵢ + Σⱼ Wⱼᵢhⱼ)."""
    return rbm.visible_mean(input_rbm(params), h, units, like)


def log_class_probabilities(params: Params, h: Hidden) -> PerClass:
    """log p(y | h) = log softmax(d + Uᵀh).

    >>> from drbm_gp import classrbm
    >>> params = classrbm.init(jax.random.key(0), jnp.full(2, 0.5), n_hidden=1, n_classes=2)
    >>> params = params._replace(U=jnp.array([[0.0, jnp.log(3)]]))
    >>> print(jnp.exp(classrbm.log_class_probabilities(params, h=jnp.ones(1))).round(2))
    [0.25 0.75]
    """
    check_shapes("hidden classes, ... classes?, ... hidden", U=params.U, d=params.d, h=h)
    return jax.nn.log_softmax(params.d + h @ params.U)
