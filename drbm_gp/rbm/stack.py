"""A stack of RBMs, read upward as a feature map and downward as a deep belief net."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp.rbm.contrastive import gibbs_chain
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Hidden, Params, hidden_mean, hidden_sample, visible_mean
from drbm_gp.rbm.units import BERNOULLI, Units, Visible


class Stack(NamedTuple):
    """RBMs from the bottom up. `units` is the family of the inputs, and `hidden` that of every layer above them."""

    layers: tuple[Params, ...]
    units: Units = BERNOULLI
    hidden: Family = BERNOULLI

    def units_of(self, layer: int) -> Units:
        """The visible family of a layer, counted from 0."""
        return self.units if layer == 0 else self.hidden

    def lowest(self, count: int) -> "Stack":
        """The stack of its first layers."""
        return self._replace(layers=self.layers[:count])

    def __call__(self, x: Visible) -> Float[Array, "*batch features"]:
        """Its `features`, so that it is a network for a deep kernel. A family's σ is no weight."""
        return features(Stack(self.layers, *jax.lax.stop_gradient(self[1:])), x)


def features(stack: Stack, x: Visible) -> Float[Array, "*batch features"]:
    """F(x | W) of Eq. 15: each layer's E[h | ·] is the next one's input. No layers give x itself.

    >>> from drbm_gp import rbm
    >>> layer = rbm.Params(W=jnp.array([[jnp.log(3), 0.0]]), b=jnp.zeros(2), c=jnp.zeros(1))
    >>> print(rbm.features(rbm.Stack((layer,)), jnp.array([1.0, 0.0])).round(2))  # Odds of 3 to 1.
    [0.75]
    """
    for i, layer in enumerate(stack.layers):
        x = hidden_mean(layer, x, stack.units_of(i), stack.hidden)
    return x


def reconstruct(stack: Stack, x: Visible, down: Stack | None = None) -> Visible:
    """The features of x, passed down the stack again, or one with other weights, by each layer's E[v | h].

    >>> from drbm_gp import rbm
    >>> layer = rbm.Params(W=jnp.array([[20.0, 20.0]]), b=jnp.full(2, -10.0), c=jnp.array([-10.0]))
    >>> print(rbm.reconstruct(rbm.Stack((layer,)), jnp.array([1.0, 0.0])).round(2))  # Its two bits go together.
    [1. 1.]
    """
    v = features(stack, x)
    for i in reversed(range(len(stack.layers))):
        v = visible_mean((down or stack).layers[i], v, stack.units_of(i), like=x)
    return v


def sample(
    key: PRNGKeyArray,
    stack: Stack,
    start: Visible,
    *,
    k: int = 1000,
    mean_field: bool = False,
    down: Stack | None = None,
) -> Visible:
    """A draw from the deep belief net for each row of `start` (section 3.3).

    The top RBM runs k Gibbs steps from the features of `start`; each layer below then draws from its
    p(v | h). With `mean_field` the last of these draws is replaced by its mean. Documents are as long as
    those in `start`. `down` is a stack with other weights for all but the pass up.

    >>> from drbm_gp import rbm
    >>> layer = rbm.Params(W=jnp.zeros((1, 2)), b=jnp.array([-20.0, 20.0]), c=jnp.zeros(1))
    >>> print(rbm.sample(jax.random.key(0), rbm.Stack((layer,)), start=jnp.ones((1, 2)), k=5))
    [[0. 1.]]
    """
    return _sample(key, down or stack, features(stack.lowest(-1), start), start, k, mean_field)


def sample_from(
    key: PRNGKeyArray, stack: Stack, h: Hidden, like: Visible | None = None, *, k: int = 1000, mean_field: bool = False
) -> Visible:
    """`sample` with chains that set out from E[v | h], for states h of the top layer."""
    v = visible_mean(stack.layers[-1], h, stack.units_of(len(stack.layers) - 1), like)
    return _sample(key, stack, v, like, k, mean_field)


def _sample(key: PRNGKeyArray, stack: Stack, v: Array, like: Visible | None, k: int, mean_field: bool) -> Visible:
    top = len(stack.layers) - 1
    chain_key, top_key, *keys = jax.random.split(key, top + 3)
    v = gibbs_chain(chain_key, stack.layers[top], v, stack.units_of(top), stack.hidden, k=k)
    v = hidden_sample(top_key, stack.layers[top], v, stack.units_of(top), stack.hidden)
    for i in range(top, -1, -1):
        mean = visible_mean(stack.layers[i], v, stack.units_of(i), like)
        v = stack.units_of(i).sample(keys[i], mean)
    return mean if mean_field else v
