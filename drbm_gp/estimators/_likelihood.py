"""The log-likelihood of data under a fitted RBM."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp.estimators._inputs import Scaling
from drbm_gp.rbm.noise import sample_binary
from drbm_gp.training.rows import Rows, map_blocks

_MOST_EXACT_UNITS = 20


class LogLikelihood(NamedTuple):
    """The mean log p(x) by forward annealing, which tends to flatter, and by reverse annealing, which does not.

    The standard errors are those of log Z. If log Z is exact, the two are equal and their errors are zero.
    """

    forward: float
    forward_error: float
    reverse: float
    reverse_error: float


def log_likelihood(
    key: PRNGKeyArray, params: rbm.Params, scaling: Scaling, rows: Rows, chains: int, steps: int
) -> LogLikelihood:
    """`DBN.log_likelihood` for rows that are checked and scaled."""
    if scaling.visible == "poisson":
        raise ValueError("counts have a partition function for each length of document: use rbm.ais with a length")
    if chains < 2 or steps < 1:
        raise ValueError(f"annealing needs at least 2 chains and 1 step, not {chains} and {steps}")
    params, units, binary = jax.device_put(params), scaling.units, scaling.visible == "bernoulli"
    data_key, forward_key, burn_key, reverse_key = jax.random.split(key, 4)

    def observed(x: np.ndarray) -> Array:
        nonlocal data_key
        data_key, key = jax.random.split(data_key)
        return sample_binary(key, x) if binary else jax.numpy.asarray(x)

    unnormalised = -map_blocks(lambda x: _free_energy(params, observed(x), units), rows).mean(dtype=float)
    unnormalised -= 0 if binary else np.log(scaling.scale).sum()
    if len(params.c) <= _MOST_EXACT_UNITS:
        exact = float(unnormalised - rbm.log_partition(params, units))
        return LogLikelihood(exact, 0.0, exact, 0.0)
    base = units.bias_for(rows.spread(10_000).mean(axis=0))
    forward = rbm.ais(forward_key, params, base, units, chains=chains, steps=steps)
    start = observed(np.resize(rows.spread(chains), (chains, len(base))))
    start = rbm.gibbs_chain(burn_key, params, start, units, k=max(steps // 5, 1))
    reverse = rbm.reverse_ais(reverse_key, params, base, start, units, steps=steps)
    return LogLikelihood(*(float(v) for e in (forward, reverse) for v in (unnormalised - e.log_Z, e.standard_error)))


_free_energy = jax.jit(rbm.free_energy)
