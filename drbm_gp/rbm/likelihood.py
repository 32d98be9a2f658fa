"""The likelihood of an RBM, log p(x) = −F(x) − log Z: exact, by annealed importance sampling, and a cheap stand-in.

For counts, Z and p(x) are those of documents of one `length`.
"""

import functools
import math
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drbm_gp.rbm.checks import check_shapes
from drbm_gp.rbm.contrastive import VisibleRows, gibbs_step
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Params, free_energy, hidden_input, hidden_mean, visible_mean
from drbm_gp.rbm.tempering import tempered
from drbm_gp.rbm.units import BERNOULLI, Bernoulli, Units, VisibleBias, exactly_sampled

_MOST_TO_ENUMERATE, _CHUNK_BITS = 30, 10
# `growth` follows these chains for these steps, at a length beside which biases and bounded units are nothing.
_FAR_CHAINS = 8
_FAR_STEPS = 200
_FAR = 1e6


class Estimate(NamedTuple):
    """An estimate of log Z, its standard error, and the effective number of chains behind it.

    With only a few effective chains the standard error is itself too small: take more steps.
    """

    log_Z: Float[Array, ""]
    standard_error: Float[Array, ""]
    effective_chains: Float[Array, ""]


def binary_states(numbers: Int[Array, " states"], bits: int) -> Int[Array, "states bits"]:
    """The binary digits of each number, lowest first."""
    return (numbers[:, None] >> jnp.arange(bits)) & 1


@jax.jit
def log_partition(
    params: Params, units: Units = BERNOULLI, length: float = 1.0, hidden: Family = BERNOULLI
) -> Float[Array, ""]:
    """log Z = log Σₕ exp(cᵀh) Σₓ exp(−A(x; b) + hᵀW z(x)), by listing the states of the smaller binary layer.

    >>> from drbm_gp.rbm import Params, log_partition
    >>> params = Params(W=jnp.zeros((1, 2)), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> print(f"{jnp.exp(log_partition(params)):.3f}")  # Eight states, each of energy 0.
    8.000
    """
    check_shapes("hidden visible, visible?, hidden, ?", **params._asdict(), length=length)
    if (bits := fewest_bits(params, units, hidden)) > _MOST_TO_ENUMERATE:
        raise ValueError("this RBM has too many states to list; estimate log Z with `ais`")
    is_over_hidden = isinstance(hidden, Bernoulli) and bits == len(params.c)

    def chunk(numbers: Int[Array, " states"]) -> Float[Array, ""]:
        s = binary_states(numbers, bits).astype(params.W.dtype)
        return logsumexp(
            _log_weight(params, s, units, length) if is_over_hidden else -free_energy(params, s, units, hidden)
        )

    size = 2 ** min(bits, _CHUNK_BITS)
    return logsumexp(jax.lax.map(lambda i: chunk(i * size + jnp.arange(size)), jnp.arange(2**bits // size)))


def fewest_bits(params: Params, units: Units, hidden: Family) -> int:
    """The units of its smaller binary layer; more than any could list if it has none."""
    sides = (units, params.b), (hidden, params.c)
    return min((len(bias) for family, bias in sides if isinstance(family, Bernoulli)), default=sys.maxsize)


def mean_field_bound(
    params: Params,
    a: Float[Array, "rows hidden"],
    units: Units = BERNOULLI,
    length: float = 1.0,
    hidden: Family = BERNOULLI,
) -> Float[Array, " rows"]:
    """log Z ≥ log Σₓ exp(μᵀ(c + W z(x)) − A(x; b)) + Σⱼ (ψ(aⱼ) − aⱼμⱼ), for any inputs a and their means μ = ψ′(a)."""
    mean = hidden.activation(a)
    return _log_weight(params, mean, units, length) + jnp.sum(hidden.cumulant(a) - a * mean, axis=1)


@jax.jit
def growth(key: PRNGKeyArray, params: Params, units: Units = BERNOULLI, hidden: Family = BERNOULLI) -> Float[Array, ""]:
    """The most by which a pass x → E[h | x] → E[x | h] lengthens a state far out, by power iteration.

    If that is 1 or more, the energy falls without end and Z is infinite. With Gaussian units on both sides it is ‖W‖²,
    and with a bounded side 0.
    """

    def step(_: Array, x: VisibleRows) -> VisibleRows:
        far = _FAR * x / (jnp.linalg.norm(x, axis=1, keepdims=True) + 1 / _FAR)
        return visible_mean(params, hidden_mean(params, far, units, hidden), units)

    x = jax.lax.fori_loop(0, _FAR_STEPS, step, jax.random.normal(key, (_FAR_CHAINS, len(params.b)), params.b.dtype))
    return jnp.linalg.norm(x, axis=1).max() / _FAR


def _log_weight(params: Params, h: Float[Array, "rows hidden"], units: Units, length: float) -> Float[Array, " rows"]:
    """log Σₓ exp(hᵀ(c + W z(x)) − A(x; b))."""
    return h @ params.c + units.log_normalizer(params.b, h @ params.W, length)


@functools.partial(jax.jit, static_argnames=("chains", "steps"))
def ais(
    key: PRNGKeyArray,
    params: Params,
    base: VisibleBias,
    units: Units = BERNOULLI,
    length: float = 1.0,
    hidden: Family = BERNOULLI,
    *,
    chains: int = 100,
    steps: int = 10_000,
) -> Estimate:
    """log Z ≈ log Z₀ + log mean Πₖ exp(Fₖ₋₁(xₖ) − Fₖ(xₖ)), which tends to fall short.

    The chains anneal from independent units with the biases `base`, best taken from `units.bias_for` of the
    data's mean, through the models with parameters (1 − βₖ)θ₀ + βₖθ.

    >>> from drbm_gp import rbm
    >>> params = rbm.Params(W=jnp.array([[1.0, -1.0]]), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> estimate = rbm.ais(jax.random.key(0), params, base=jnp.zeros(2), steps=200)
    >>> print(f"{estimate.log_Z:.1f} {rbm.log_partition(params):.1f}")
    2.2 2.2
    """
    check_shapes("hidden visible, visible?, hidden, visible, ?", **params._asdict(), base=base, length=length)
    start_key, key = jax.random.split(key)
    field = jnp.zeros((chains, len(base)), base.dtype)
    x = exactly_sampled(units).sample(start_key, units.mean(base, field, jnp.full(1, length, base.dtype)))
    log_ratio, *spread = _anneal(key, params, base, x, units, hidden, _temperatures(steps))
    return Estimate(_base_log_partition(params, base, units, hidden, length) + log_ratio, *spread)


@functools.partial(jax.jit, static_argnames="steps")
def reverse_ais(
    key: PRNGKeyArray,
    params: Params,
    base: VisibleBias,
    start: VisibleRows,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    steps: int = 10_000,
) -> Estimate:
    """`ais` from the model back to the base, with a chain for each row of `start`.

    If those rows are draws from the model, this tends to overshoot, and the two estimates bracket log Z.
    """
    check_shapes("hidden visible, visible?, hidden, visible, rows visible", **params._asdict(), base=base, start=start)
    log_ratio, *spread = _anneal(key, params, base, start, units, hidden, _temperatures(steps)[::-1])
    return Estimate(_base_log_partition(params, base, units, hidden, start[0].sum()) - log_ratio, *spread)


def pseudo_log_likelihood(
    key: PRNGKeyArray, params: Params, x: VisibleRows, hidden: Family = BERNOULLI
) -> Float[Array, " rows"]:
    """An unbiased estimate of Σᵢ log p(xᵢ | x₋ᵢ) for binary x, from one random i in each row.

    log p(xᵢ | x₋ᵢ) = log sigm(F(x with bit i flipped) − F(x)), in which Z cancels.

    >>> from drbm_gp import rbm
    >>> coins = rbm.Params(W=jnp.zeros((1, 3)), b=jnp.zeros(3), c=jnp.zeros(1))
    >>> print(f"{jnp.exp(rbm.pseudo_log_likelihood(jax.random.key(0), coins, jnp.ones((1, 3)))[0]):.3f}")
    0.125
    """
    check_shapes("hidden visible, visible, rows visible", W=params.W, b=params.b, x=x)
    rows, columns = x.shape
    i = jax.random.randint(key, (rows,), 0, columns)
    flip, a = 1 - 2 * jnp.asarray(x)[jnp.arange(rows), i], hidden_input(params, x)
    gain = hidden.cumulant(a + flip[:, None] * jnp.asarray(params.W).T[i]) - hidden.cumulant(a)
    return columns * jax.nn.log_sigmoid(-flip * jnp.asarray(params.b)[i] - gain.sum(axis=1))


def _temperatures(steps: int) -> Float[Array, " steps+1"]:
    """β from 0 to 1, closer together near 1, where the chains mix worst."""
    return jnp.sin(jnp.linspace(0, jnp.pi / 2, steps + 1))


def _base_log_partition(
    params: Params, base: VisibleBias, units: Units, hidden: Family, length: float | Array
) -> Float[Array, ""]:
    return units.log_normalizer(base, jnp.zeros_like(base), length) + hidden.cumulant(jnp.zeros_like(params.c)).sum()


def _anneal(
    key: PRNGKeyArray,
    params: Params,
    base: VisibleBias,
    x: VisibleRows,
    units: Units,
    hidden: Family,
    betas: Float[Array, " steps+1"],
) -> Estimate:
    """The log of the ratio of the last model's Z to the first's."""

    def step(k: Int[Array, ""], state: tuple[VisibleRows, Array]) -> tuple[VisibleRows, Array]:
        (x, log_w), before, after = state, tempered(params, base, betas[k]), tempered(params, base, betas[k + 1])
        log_w += free_energy(before, x, units, hidden) - free_energy(after, x, units, hidden)
        return gibbs_step(jax.random.fold_in(key, k), after, x, exactly_sampled(units), hidden), log_w

    betas = betas.astype(base.dtype)
    _, log_w = jax.lax.fori_loop(0, len(betas) - 1, step, (x, jnp.zeros(len(x), x.dtype)))
    n, share = len(x), jax.nn.softmax(log_w)
    return Estimate(logsumexp(log_w) - math.log(n), math.sqrt(n) * jnp.std(share, ddof=1), 1 / jnp.sum(share**2))
