"""The optimisers behind the estimators. Wrapped in `jax.tree_util.Partial`, all their rates are traced."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

Rate = float | Array


def annealed(rate: Rate, anneal: Rate, steps: Rate) -> optax.Schedule:
    """A constant rate that falls linearly to zero over the last fraction `anneal` of `steps`."""
    return lambda step: rate * jnp.clip((steps - step) / jnp.maximum(anneal * steps, 1), 0, 1)


def sgd(rate: Rate, weight_decay: Rate, anneal: Rate, steps: Rate) -> optax.GradientTransformation:
    """Δθ = −rate·(g + weight_decay·W)."""
    return optax.chain(_decay(weight_decay), optax.scale_by_learning_rate(annealed(rate, anneal, steps)))


def momentum(rate: Rate, weight_decay: Rate, anneal: Rate, steps: Rate) -> optax.GradientTransformation:
    """`sgd` with momentum, 0.5 over the first sixth of the steps, while gradients are large, and then 0.9."""
    trace = optax.inject_hyperparams(optax.trace)(decay=lambda step: jnp.where(step < steps / 6, 0.5, 0.9))
    return optax.chain(_decay(weight_decay), trace, optax.scale_by_learning_rate(annealed(rate, anneal, steps)))


def adam(rate: Rate, weight_decay: Rate, anneal: Rate, steps: Rate) -> optax.GradientTransformation:
    """Adam with decoupled weight decay."""
    schedule = annealed(rate, anneal, steps)
    return optax.chain(optax.scale_by_adam(), _decay(weight_decay), optax.scale_by_learning_rate(schedule))


def _decay(weight_decay: Rate) -> optax.GradientTransformation:
    """Adds weight_decay·W to the update of each matrix; biases are left alone."""
    return optax.add_decayed_weights(weight_decay, lambda params: jax.tree.map(lambda p: p.ndim == 2, params))


OPTIMIZERS = {"sgd": sgd, "momentum": momentum, "adam": adam}
