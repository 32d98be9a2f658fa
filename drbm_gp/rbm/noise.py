"""Binary noise: the stochastic units, and dropout."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def uniform(key: PRNGKeyArray, like: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Uniform numbers in [0, 1) with the shape and dtype of `like`, equal to those of `jax.random.uniform`.

    On CPU, JAX runs its Threefry generator as a loop with a pass over memory in each turn. Written out, the
    twenty rounds fuse with whatever consumes them, and CD runs about a third faster.
    """
    if like.dtype != jnp.float32 or like.size >= 2**32 or jax.random.key_impl(key) != "threefry2x32":
        return jax.random.uniform(key, like.shape, like.dtype)
    k0, k1 = jax.random.key_data(key)
    keys = k0, k1, k0 ^ k1 ^ jnp.uint32(0x1BD11BDA)
    x, y = k0, jnp.arange(like.size, dtype=jnp.uint32).reshape(like.shape) + k1
    for i in range(1, 6):
        for r in _ROTATIONS[(i - 1) % 2]:
            x = x + y
            y = x ^ ((y << r) | (y >> (32 - r)))
        x, y = x + keys[i % 3], y + keys[(i + 1) % 3] + i
    return ((x ^ y) >> 9).astype(like.dtype) * 2.0**-23


@jax.jit
def sample_binary(key: PRNGKeyArray, p: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Independent draws of 0 or 1 with P(1) = p, in the dtype of p."""
    return (uniform(key, p) < p).astype(p.dtype)


def dropout(key: PRNGKeyArray, x: Float[Array, "*shape"], rate: float | Array) -> Float[Array, "*shape"]:
    """x ⊙ m / (1 − rate) with mᵢ ~ Bernoulli(1 − rate), which keeps the mean."""
    return x * sample_binary(key, jnp.full_like(x, 1 - rate)) / (1 - rate)
