"""Averaging over the hyperparameters, under normal priors on their logarithms."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import map_named
from drbm_gp.deep_kernel import inference
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.objectives import bounds
from drbm_gp.deep_kernel.inference import Known, Prior
from drbm_gp.deep_kernel.initialising import plain_targets, with_defaults
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.gp.marginalising import mixture
from drbm_gp.gp.sampling import importance_weights, langevin

# The priors' standard deviations, for standardised inputs and targets. Noise and length scales range most widely
# between tables. A graph's eigenvalues are no parameters. Any other leaf gets 1.
_SPREADS = {
    "log_noise": 2.0,
    "log_beta": 2.0,
    "log_alpha": 1.5,
    "log_variances": 1.5,
    "log_shares": 1.5,
    "eigenvalues": 1e-9,
}
# A chain crosses the posterior in about five steps, so only every fifth is kept.
_THINNING = 5
# On real tables, three times as many steps predict no better.
CHAINS = 4
STEPS = 40
# Their mean settles sooner than their spread.
_STEPS_FOR_MEAN = 25
# The cost of a step grows as the cube of its labels, and a chain takes dozens.
MOST_LABELS = 256


def sample_hyperparameters(
    key: PRNGKeyArray,
    centre: DeepKernel,
    x: Any,
    y: Any,
    chains: int = CHAINS,
    steps: int = STEPS,
    start: DeepKernel | None = None,
    known: Known | None = None,
    bounds: Any = None,
) -> DeepKernel:
    """Draws from p(θ | x, y) ∝ p(y | x, θ) N(θ | centre, spread²), for a model without a network.

    Each leaf gets a leading axis of chains · steps / 5 draws. The chains set out from `start`, or from the centre.
    Rows that are not `known` are ignored. `bounds` are two models, between which the draws are held.
    """
    middle, as_model = ravel_pytree(centre)
    spreads = {name: functools.partial(_filled, value=spread) for name, spread in _SPREADS.items()}
    spread = ravel_pytree(map_named(centre, otherwise=jnp.ones_like, **spreads))[0]
    prepared = centre.kernel.prepare(x)

    def model_at(u: Array) -> DeepKernel:
        model = as_model(middle + spread * u)
        return model if bounds is None else jax.tree.map(jnp.clip, model, *bounds)

    def log_evidence(u: Array) -> Array:
        model = model_at(u)
        prior = Prior(model.kernel.among(prepared), model.mean_at(x))
        return inference.log_evidence(model.likelihood, prior, y, known, model.likelihood.cold_start(y))[0]

    first = jnp.zeros_like(middle) if start is None else (ravel_pytree(start)[0] - middle) / spread
    draws = langevin(key, log_evidence, jnp.tile(first, (chains, 1)), steps)
    return jax.vmap(model_at)(draws[_THINNING - 1 :: _THINNING].reshape(-1, len(middle)))


def posterior_mean(key: PRNGKeyArray, model: DeepKernel, f: Features, labels: Labels) -> tuple[DeepKernel, gp.Moments]:
    """One model for all the draws, where a kernel has too many parameters for the best ones to be trusted."""
    y, known = labels.y, labels.once().known
    centre = with_defaults(model, f, plain_targets(model.likelihood, y, known), known)
    limits = bounds(centre, jnp.float32)  # A `Table` keeps its terms in float32.
    draws = sample_hyperparameters(key, centre, f, y, chains=2, steps=_STEPS_FOR_MEAN, known=known, bounds=limits)
    return _mean_of(draws), left_out_over(draws, f, y, known)


def left_out_over(draws: DeepKernel, f: Features, y: Any, known: Known | None = None) -> gp.Moments:
    """Each label's latent moments without it, over all the draws, by their `importance_weights`."""
    prepared = jax.tree.map(lambda leaf: leaf[0], draws.kernel).prepare(f)

    def of_draw(model: DeepKernel) -> tuple[gp.Moments, Array]:
        left_out = inference.infer(model.likelihood, Prior(model.kernel.among(prepared)), y, known)[1].left_out
        return left_out, model.likelihood.log_predictive(left_out, y)

    each, log_predictive = jax.lax.map(of_draw, draws)
    weights = importance_weights(log_predictive).reshape(*log_predictive.shape, *(1,) * (each.mean.ndim - 2))
    return mixture(weights, each)


def _mean_of(draws: DeepKernel) -> DeepKernel:
    """Variances and shares are averaged as they are, since the covariance is linear in them; the rest as logarithms."""

    def of_variances(logs: Array) -> Array:
        return jnp.log(jnp.mean(jnp.exp(logs), axis=0))

    return map_named(
        draws,
        log_variances=of_variances,
        log_noise=of_variances,
        log_shares=lambda logs: of_variances(jax.nn.log_softmax(logs)),
        otherwise=lambda leaf: leaf.mean(axis=0),
    )


def _filled(leaf: Any, value: float) -> Any:
    return None if leaf is None else jnp.full_like(leaf, value)
