"""Binary noise: the stochastic units, and dropout."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


@jax.jit
def sample_binary(key: PRNGKeyArray, p: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Independent draws of 0 or 1 with P(1) = p, in the dtype of p."""
    return (jax.random.uniform(key, p.shape, p.dtype) < p).astype(p.dtype)


def dropout(key: PRNGKeyArray, x: Float[Array, "*shape"], rate: float | Array) -> Float[Array, "*shape"]:
    """x ⊙ m / (1 − rate) with mᵢ ~ Bernoulli(1 − rate), which keeps the mean."""
    return x * sample_binary(key, jnp.full_like(x, 1 - rate)) / (1 - rate)
