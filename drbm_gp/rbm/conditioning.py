"""The visible units that are missing, given the others. NaN marks them; a category is missing as a whole."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from drbm_gp.rbm.contrastive import gibbs_step, repeat
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Params, hidden_mean, hidden_sample, visible_mean
from drbm_gp.rbm.units import BERNOULLI, Poisson, Units, Visible


def mean_field_fill(
    params: Params, x: Visible, start: Visible, units: Units = BERNOULLI, hidden: Family = BERNOULLI, *, k: int = 10
) -> Visible:
    """x with its gaps set to `start`, such as the data's mean, and then k times to E[x | h = E[h | x]]."""

    def step(_: int, v: Visible) -> Visible:
        return _clamp(x, visible_mean(params, hidden_mean(params, v, units, hidden), units))

    if isinstance(units, Poisson):
        raise ValueError("counts are modelled given their total, which a row with gaps lacks: use Gaussian units")
    return jax.lax.fori_loop(0, k, step, _clamp(x, start))


def conditional_chain(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    start: Visible,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
) -> Visible:
    """A draw from p(x_missing | x_known), by k Gibbs steps from `start` that leave what is known as it is."""
    v = mean_field_fill(params, x, start, units, hidden, k=0)
    return repeat(key, lambda key, v: _clamp(x, gibbs_step(key, params, v, units, hidden)), v, k)


def impute(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    start: Visible,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 100,
) -> Visible:
    """E[x | x_known] ≈ (1/k) Σₜ E[x | hₜ] along a clamped chain, which sets out from the `mean_field_fill`.

    >>> from drbm_gp import rbm
    >>> alike = rbm.Params(W=jnp.array([[20.0, 20.0]]), b=jnp.full(2, -10.0), c=jnp.array([-20.0]))
    >>> x = jnp.array([[1.0, jnp.nan], [0.0, jnp.nan]])
    >>> print(rbm.impute(jax.random.key(0), alike, x, start=jnp.full(2, 0.5))[:, 1].round(1))
    [1. 0.]
    """

    def step(key: PRNGKeyArray, state: tuple[Visible, Visible]) -> tuple[Visible, Visible]:
        (v, total), (up_key, down_key) = state, jax.random.split(key)
        mean = visible_mean(params, hidden_sample(up_key, params, v, units, hidden), units)
        return _clamp(x, units.sample(down_key, mean)), total + mean

    v = mean_field_fill(params, x, start, units, hidden)
    _, total = jax.lax.fori_loop(0, k, lambda i, s: step(jax.random.fold_in(key, i), s), (v, jnp.zeros_like(v)))
    return _clamp(x, total / k)


def _clamp(x: Visible, guess: Visible) -> Visible:
    return jnp.where(jnp.isnan(x), guess, x)
