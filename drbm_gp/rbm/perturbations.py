"""Changes to the inputs of a training step that should leave their labels true."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from drbm_gp._pytrees import Module, static
from drbm_gp.rbm.contrastive import VisibleRows
from drbm_gp.rbm.noise import dropout
from drbm_gp.rbm.stack import Stack, sample

_REDRAWN_SHARE = 0.7


def perturb(
    key: PRNGKeyArray,
    x: VisibleRows,
    slope: Callable[[VisibleRows], VisibleRows],
    dropout_rate: float | None,
    epsilon: float | None,
) -> VisibleRows:
    """Dropout, then an adversarial step of length ε‖x‖ along `slope`, the loss's gradient in x. None skips either."""
    noisy = x if dropout_rate is None else dropout(key, x, dropout_rate)
    if epsilon is None:
        return noisy
    # The slope at a confident prediction is so small that its square underflows, so it is scaled up first.
    g = slope(noisy)
    g /= jnp.max(jnp.abs(g), axis=1, keepdims=True) + 1e-30
    length = epsilon * jnp.linalg.norm(x, axis=1, keepdims=True)
    return noisy + length * g / (jnp.linalg.norm(g, axis=1, keepdims=True) + 1e-12)


class Redraw(Module):
    """Replaces most rows by what the deep belief net `stack` draws k Gibbs steps away from them.

    The chain moves as the unlabelled data varies, and in a few steps seldom leaves its class.
    """

    stack: Stack
    k: int = static()

    def __call__(self, key: PRNGKeyArray, x: VisibleRows) -> VisibleRows:
        chain_key, choice_key = jax.random.split(key)
        chosen = jax.random.bernoulli(choice_key, jnp.float32(_REDRAWN_SHARE), (len(x), 1))
        return jnp.where(chosen, sample(chain_key, self.stack, x, k=self.k, mean_field=True), x)
