"""The posterior p(y, h | x), which is exact and costs O(nd + nC).

Everything here starts from a = c + Wx, so that the poster's oᵧⱼ is aⱼ + Uⱼᵧ. The equations are those of
binary hidden units: another family has its ψ in place of softplus, and ψ′ in place of sigm.
"""

import functools
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from drbm_gp.classrbm.model import Params, PerClass, input_rbm
from drbm_gp.rbm.contrastive import RowWeights
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Hidden, hidden_input
from drbm_gp.rbm.units import BERNOULLI, Bernoulli, Units, Visible

PerClassHidden: TypeAlias = Float[Array, "*batch classes hidden"]

# Past this |U|, a product of four exp(U) nears the range of float32.
_LARGEST_FACTORED_WEIGHT = 20.0


class Expectations(NamedTuple):
    """Expectations under p(y, h | x): log p(y | x), E[h] for each row, and a weighted sum of E[h yᵀ] over rows."""

    log_p: Float[Array, "rows classes"]
    h: Float[Array, "rows hidden"]
    hy: Float[Array, "hidden classes"]


def _offsets(params: Params, a: Hidden) -> PerClassHidden:
    return a[..., None, :] + params.U.T


def _log_posterior(params: Params, a: Hidden, hidden: Family) -> PerClass:
    # Taking off ψ(a), which is the same for all classes, keeps the sums small and so precise.
    gain = hidden.cumulant(_offsets(params, a)) - hidden.cumulant(a)[..., None, :]
    return jax.nn.log_softmax(params.d + jnp.sum(gain, axis=-1))


def log_posterior(params: Params, x: Visible, units: Units = BERNOULLI, hidden: Family = BERNOULLI) -> PerClass:
    """log p(y | x) = log softmax_y(d_y + Σⱼ softplus(cⱼ + Uⱼᵧ + Σᵢ Wⱼᵢxᵢ)).

    >>> from drbm_gp.classrbm import Params, log_posterior
    >>> params = Params(jnp.zeros((1, 2)), jnp.array([[0.0, jnp.log(5)]]), jnp.zeros(2), jnp.zeros(1), jnp.zeros(2))
    >>> print(jnp.exp(log_posterior(params, jnp.zeros(2))).round(2))  # In the ratio of 1 + 1 to 1 + 5.
    [0.25 0.75]
    """
    return _log_posterior(params, hidden_input(input_rbm(params), x, units), hidden)


def hidden_posterior(params: Params, x: Visible, units: Units = BERNOULLI, hidden: Family = BERNOULLI) -> Hidden:
    """p(hⱼ = 1 | x) = Σᵧ p(y | x) sigm(oᵧⱼ): the features of an input whose class is unknown."""
    a = hidden_input(input_rbm(params), x, units)
    p = jnp.exp(_log_posterior(params, a, hidden))
    return jnp.sum(p[..., None] * hidden.activation(_offsets(params, a)), axis=-2)


def expectations(
    params: Params, a: Float[Array, "rows hidden"], weights: RowWeights, hidden: Family = BERNOULLI
) -> Expectations:
    """E[hⱼ] = Σᵧ p(y | x) sigm(oᵧⱼ) and E[hⱼyₖ] = p(k | x) sigm(oₖⱼ), by the fastest exact route."""
    if not isinstance(hidden, Bernoulli):
        return plain_expectations(params, a, weights, hidden)
    moderate = _for_all_trials(jnp.max(jnp.abs(jax.lax.stop_gradient(params.U))) < _LARGEST_FACTORED_WEIGHT)
    return jax.lax.cond(moderate, factored_expectations, plain_expectations, params, a, weights)


def plain_expectations(
    params: Params, a: Float[Array, "rows hidden"], weights: RowWeights, hidden: Family = BERNOULLI
) -> Expectations:
    """`expectations`, as its equations are written."""
    log_p = _log_posterior(params, a, hidden)
    return _summarise(log_p, jnp.exp(log_p)[..., None] * hidden.activation(_offsets(params, a)), weights)


def factored_expectations(params: Params, a: Float[Array, "rows hidden"], weights: RowWeights) -> Expectations:
    """`expectations` without exponentials of the rows × classes × hidden array.

    With t = sigm(−a) + sigm(a) eᵁ, softplus(a + U) − softplus(a) = log t and sigm(a + U) = sigm(a) eᵁ / t.
    As t lies between 1 and eᵁ, this is exact for any a.
    """
    # The barriers stop the compiler from fusing the exponentials back into the large array.
    on, off, e = jax.lax.optimization_barrier((jax.nn.sigmoid(a), jax.nn.sigmoid(-a), jnp.exp(params.U.T)))
    log_p = jax.nn.log_softmax(params.d + _sum_of_logs(off[:, None] + on[:, None] * e))
    on, off, e, p = jax.lax.optimization_barrier((on, off, e, jnp.exp(log_p)))
    return _summarise(log_p, p[..., None] * on[:, None] * e / (off[:, None] + on[:, None] * e), weights)


def _sum_of_logs(t: Float[Array, "rows classes hidden"]) -> Float[Array, "rows classes"]:
    """Σⱼ log tⱼ, with one logarithm for every four factors."""
    t = jnp.pad(t, ((0, 0), (0, 0), (0, -t.shape[2] % 4)), constant_values=1)
    return jnp.sum(jnp.log(functools.reduce(jnp.multiply, jnp.split(t, 4, axis=2))), axis=2)


def _summarise(log_p: PerClass, joint: PerClassHidden, weights: RowWeights) -> Expectations:
    """The expectations, given p(y, hⱼ = 1 | x)."""
    rows, classes, hidden = joint.shape
    # On CPU, adding a few slices is twice as fast as reducing over a middle axis.
    h = functools.reduce(jnp.add, jnp.unstack(joint, axis=1)) if classes <= 32 else joint.sum(axis=1)
    return Expectations(log_p, h, (weights @ joint.reshape(rows, -1)).reshape(classes, hidden).T)


@jax.custom_batching.custom_vmap
def _for_all_trials(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """The flag itself; under `vmap`, whether it holds everywhere, so that a `cond` still runs one branch."""
    return flag


@_for_all_trials.def_vmap
def _for_all_trials_vmap(size: int, batched: list[bool], flags: Bool[Array, " trials"]) -> tuple[Array, bool]:
    return _for_all_trials(jnp.all(flags)), False
