"""Drawing hyperparameters from their posterior, where the labels are too few for the best ones to be the only ones."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp.gp.linalg import Scalar

__all__ = ["importance_weights", "langevin"]

Chains = Float[Array, "chains dims"]

# A step, in posterior deviations. At 2 the integrator would diverge, and a few directions are stiffer than their axes.
_STEP = 0.45
# The share of its momentum that a chain keeps in a step, so that it crosses the posterior before it turns.
_PERSISTENCE = math.exp(-0.6 * _STEP)
# The weight of the past in the running estimate of the posterior's precision.
_MEMORY = 0.85
# A gradient beyond this many of its usual sizes comes from a wall, and would throw the chain far away.
_MOST_FORCE = 5.0
# Far from the posterior a gradient is large, and says nothing of its width. So the first steps are at least this long,
# in prior deviations, which crosses the prior.
_FIRST_STRIDE = 0.3


def langevin(
    key: PRNGKeyArray,
    log_likelihood: Callable[[Float[Array, " dims"]], Scalar],
    start: Chains,
    steps: int,
) -> Float[Array, "steps chains dims"]:
    """Draws from p(u) ∝ N(u | 0, I) exp L(u), by Langevin dynamics with momentum, on all the chains at once.

    A step is p ← p + h ∇log p / √M, u ← u + h p / 2√M, p ← a p + √(1 − a²) ξ, u ← u + h p / 2√M, which leaves a
    normal posterior exact. `steps` steps first estimate its precision M as E[(∇log p)²], and as many are returned.
    """
    gradient = jax.vmap(jax.grad(lambda u: log_likelihood(u) - u @ u / 2))

    def step(state: tuple[Chains, Chains, Array], inputs: tuple[Chains, Array, Array]) -> tuple[Any, Chains]:
        (u, p, precision), (noise, memory, stride) = state, inputs
        g = gradient(u)
        g = jnp.where(jnp.isfinite(g), g, -u)  # Where the evidence has no value, the prior leads back.
        precision = memory * precision + (1 - memory) * jnp.mean(g**2, axis=0)
        width = jnp.maximum(precision, 1) ** -0.5  # The posterior is no wider than the prior.
        p += _STEP * jnp.clip(width * g, -_MOST_FORCE, _MOST_FORCE)
        fresh = _PERSISTENCE * p + math.sqrt(1 - _PERSISTENCE**2) * noise
        u += _STEP * jnp.maximum(width, stride) * (p + fresh) / 2
        return (u, fresh, precision), u

    time = jnp.arange(2 * steps)
    memory = jnp.where(time < steps, jnp.minimum(time / (time + 1), _MEMORY), 1).astype(start.dtype)
    stride = (_FIRST_STRIDE * jnp.maximum(1 - 2 * time / steps, 0)).astype(start.dtype)
    noise = jax.random.normal(key, (2 * steps, *start.shape), start.dtype)
    return jax.lax.scan(step, (start, 0 * start, 0 * start[0]), (noise, memory, stride))[1][steps:]


def importance_weights(log_predictive: Float[Array, "draws labels"]) -> Float[Array, "draws labels"]:
    """For each label, the weights that turn draws given all the labels into draws without it: ∝ 1 / p(yᵢ | y₋ᵢ, θ).

    None is above √draws times their mean, which bounds their variance (Ionides, 2008).
    """
    weights = jnp.minimum(jax.nn.softmax(-log_predictive, axis=0), len(log_predictive) ** -0.5)
    return weights / weights.sum(axis=0)
