"""The log-likelihood of data under a fitted RBM, or a bound on it under a belief net."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp._warnings import warn
from drbm_gp.engine.rows import Rows
from drbm_gp.rbm.belief import recognise, top_units
from drbm_gp.rbm.likelihood import fewest_bits, mean_field_bound
from drbm_gp.rbm.model import hidden_input
from drbm_gp.rbm.noise import sample_binary
from drbm_gp.training.density import check_normalisable

_MOST_EXACT_UNITS, _SCOUTS = 20, 16


class LogLikelihood(NamedTuple):
    """The mean log p(x) by forward annealing, which tends to flatter, and by reverse annealing.

    The reverse figure errs the other way only if its chains reached the model's modes, so it is no bound.
    The standard errors are those of log Z. If log Z is exact, the two are equal and their errors are zero.
    """

    forward: float
    forward_error: float
    reverse: float
    reverse_error: float


def log_likelihood(
    key: PRNGKeyArray,
    net: rbm.BeliefNet,
    units: rbm.Units,
    hidden: rbm.Family,
    rows: Rows,
    *,
    chains: int,
    steps: int,
    samples: int,
) -> LogLikelihood:
    """`DBN.log_likelihood` of rows that are checked and scaled, in those units."""
    if isinstance(units, rbm.Poisson):
        raise ValueError("counts have a partition function for each length of document: use rbm.ais with a length")
    if chains < 2 or steps < 1 or samples < 1:
        raise ValueError(f"it takes at least 2 chains, 1 step and 1 sample, not {chains}, {steps} and {samples}")
    net = jax.device_put(net)
    check_normalisable(net.top, top_units(net, units, hidden), hidden)
    unnormalised = unnormalised_bound(key, net, units, hidden, rows, samples if net.generative else 1)
    log_Z = top_log_partition(key, net, units, hidden, rows, chains, steps)
    return LogLikelihood(*(float(figure) for found in log_Z for figure in (unnormalised - found[0], found[1])))


def unnormalised_bound(
    key: PRNGKeyArray, net: rbm.BeliefNet, units: rbm.Units, hidden: rbm.Family, rows: Rows, samples: int
) -> float:
    """The mean of `rbm.importance_weighted_bound` over the rows, plus log Z."""
    bounds = []
    for i, x in enumerate(rows.blocks(512)):
        data_key, draw_key = jax.random.split(jax.random.fold_in(key, i))
        bounds.append(_bound(draw_key, net, _drawn(data_key, units, x), 0.0, units, hidden, samples=samples))
    return float(np.concatenate(bounds).mean(dtype=float))


def top_log_partition(
    key: PRNGKeyArray, net: rbm.BeliefNet, units: rbm.Units, hidden: rbm.Family, rows: Rows, chains: int, steps: int
) -> list[tuple[float, float]]:
    """The top RBM's log Z and its standard error, by forward and by reverse annealing."""
    params, family = net.top, top_units(net, units, hidden)
    if fewest_bits(params, family, hidden) <= _MOST_EXACT_UNITS:
        return [(float(rbm.log_partition(params, family, hidden=hidden)), 0.0)] * 2
    data_key, forward_key, burn_key, reverse_key = jax.random.split(key, 4)
    base = family.bias_for(rbm.Stack(net.recognition, units, hidden)(jax.device_put(rows.spread(10_000))).mean(axis=0))
    forward = rbm.ais(forward_key, params, base, family, hidden=hidden, chains=chains, steps=steps)
    x = _drawn(data_key, units, np.resize(rows.spread(chains), (chains, rows.shape[1])))
    start = recognise(data_key, net, x, units, hidden)[-1]
    # Scouts set out from hidden states of every density, to look for modes that the data do not lead to.
    scouts = rbm.visible_mean(params, _scattered(burn_key, len(params.c)), family)
    burn_in = max(steps // 5, 1)
    start, scouts = (rbm.gibbs_chain(burn_key, params, v, family, hidden, k=burn_in) for v in (start, scouts))
    reverse = rbm.reverse_ais(reverse_key, params, base, start, family, hidden, steps=steps)
    # Annealing can pass by a mode altogether, but log Z cannot be less than the mass of one that a scout has found.
    least = float(mean_field_bound(params, hidden_input(params, scouts, family), family, hidden=hidden).max())
    _warn_of_disagreement(forward, reverse, least, chains)
    return [(max(float(found.log_Z), least), float(found.standard_error)) for found in (forward, reverse)]


def _drawn(key: PRNGKeyArray, units: rbm.Units, x: Any) -> Array:
    """x with a bit drawn for each Bernoulli unit."""
    if isinstance(units, rbm.Mixed):
        blocks = jax.numpy.split(x, np.cumsum(units.widths[:-1]), axis=1)
        return jax.numpy.hstack([_drawn(key, *pair) for pair in zip(units.parts, blocks, strict=True)])
    return sample_binary(key, x) if isinstance(units, rbm.Bernoulli) else x


def _scattered(key: PRNGKeyArray, n_hidden: int) -> Array:
    return sample_binary(key, np.tile(np.linspace(0, 1, _SCOUTS, dtype=np.float32)[:, None], n_hidden))


def _warn_of_disagreement(forward: rbm.Estimate, reverse: rbm.Estimate, least: float, chains: int) -> None:
    """`least` is a lower bound on log Z."""
    gap, error = abs(float(forward.log_Z - reverse.log_Z)), math.hypot(forward.standard_error, reverse.standard_error)
    missed = least - float(max(forward.log_Z, reverse.log_Z))
    signs = {
        f"the two directions differ by {gap:.1f} nats": gap > max(1, 3 * error),
        "a few chains carry all the weight": min(forward.effective_chains, reverse.effective_chains) < chains / 20,
        f"a mode far from the data has lowered them by {missed:.0f} nats, and there may be others": missed > 1,
    }
    if found := [sign for sign, seen in signs.items() if seen]:
        warn(f"both estimates of the log-likelihood may flatter the model: {'; '.join(found)}")


_bound = jax.jit(rbm.importance_weighted_bound, static_argnames="samples")
