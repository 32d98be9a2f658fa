"""Full-batch minimisation of a few parameters within bounds, as a pure function.

The directions are those of optax's L-BFGS. Its line searches are not used: they compile the objective two or three
times, know no bounds, and cannot hand a warm start from one evaluation to the next.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PyTree

Point = Float[Array, " parameters"]

# Armijo's condition: a step must gain this share of what its slope promised.
_SUFFICIENT_DECREASE = 1e-4
# A step that fails is shortened by this factor.
_BACKTRACK = 0.3
# The parameters are mostly logarithms, and the curvature of one place says little of another that is e³ away.
_LONGEST_STEP = 3.0
# The first steps have no curvature to go by, and may gain little although much is left.
_FEWEST_ITERATIONS = 4


class Minimum(NamedTuple):
    """The best parameters that were found, and the number of evaluations."""

    parameters: PyTree
    evaluations: Int[Array, ""]


class _State(NamedTuple):
    point: Point
    value: Float[Array, ""]
    gradient: Point
    carry: Any
    step: Point
    memory: Any
    iterations: Int[Array, ""]
    evaluations: Int[Array, ""]
    done: Bool[Array, ""]


def minimize(
    loss: Callable[[PyTree, Any], tuple[Any, Any]],
    starts: PyTree,
    lower: PyTree,
    upper: PyTree,
    max_iter: Any,
    tolerance: float = 1e-7,
    carry: Any = None,
) -> Minimum:
    """Projected L-BFGS from the best of the `starts`, whose leaves have a leading axis.

    `loss(parameters, carry)` gives a value and the next carry. It stops once a step gains, or promises, less than
    `tolerance` times the larger of the value and 1. A point whose value is not finite is stepped back from.
    """
    first = jax.tree.map(lambda leaf: leaf[0], starts)
    if not jax.tree.leaves(first):
        return Minimum(first, jnp.int32(0))
    as_tree = ravel_pytree(first)[1]
    low, high = (ravel_pytree(jax.tree.map(jnp.full_like, first, bound))[0] for bound in (lower, upper))
    points = jnp.clip(jax.vmap(lambda start: ravel_pytree(start)[0])(starts), low, high)
    lbfgs = optax.scale_by_lbfgs()
    no_memory = lbfgs.init(points[0])
    evaluate = jax.value_and_grad(lambda point, carry: loss(as_tree(point), carry), has_aux=True)

    def next_step(point: Point, gradient: Point, memory: Any) -> tuple[Point, Any]:
        is_free = jnp.where(gradient > 0, point > low, point < high)
        gradient *= is_free
        direction, later = lbfgs.update(gradient, memory, point)
        direction *= is_free
        # Where the loss curves downwards, the memory is of no use, and a step of unit length starts it again.
        curves_up = (memory.count > 0) & ((gradient - memory.updates) @ (point - memory.params) > 0)
        is_sound = curves_up & (direction @ gradient > 0)
        afresh = no_memory._replace(count=no_memory.count + 1, params=point, updates=gradient)
        direction = jnp.where(is_sound, direction, gradient / (jnp.linalg.norm(gradient) + 1e-30))
        direction /= jnp.maximum(jnp.abs(direction).max() / _LONGEST_STEP, 1)
        return -direction, optax.tree.where(is_sound, later, afresh)

    def evaluate_next(state: _State) -> _State:
        is_start = state.evaluations < len(points)
        start = points[jnp.minimum(state.evaluations, len(points) - 1)]
        point = jnp.where(is_start, start, jnp.clip(state.point + state.step, low, high))
        (value, carry), gradient = evaluate(point, state.carry)
        value = value.astype(point.dtype)

        gain = state.value - value
        promised = jnp.where(is_start, 0, jnp.maximum(state.gradient @ (state.point - point), 0))
        is_better = jnp.isfinite(value) & jnp.isfinite(gradient).all() & (gain > _SUFFICIENT_DECREASE * promised)
        step, memory = next_step(point, gradient, optax.tree.where(is_start, no_memory, state.memory))
        moved = _State(point, value, gradient, carry, step, memory, state.iterations + ~is_start, *state[-2:])
        stayed = state._replace(step=jnp.where(is_start, 1, _BACKTRACK) * state.step)

        enough = tolerance * jnp.maximum(jnp.abs(state.value), 1)
        has_levelled = (gain < enough) & (moved.iterations >= _FEWEST_ITERATIONS)
        is_stuck = ~(-state.gradient @ stayed.step > enough / 10)
        done = ~is_start & jnp.where(is_better, has_levelled, is_stuck)
        return optax.tree.where(is_better, moved, stayed)._replace(evaluations=state.evaluations + 1, done=done)

    def goes_on(state: _State) -> Bool[Array, ""]:
        return ~state.done & ((state.evaluations < len(points)) | (state.iterations < max_iter))

    zeros, none, worst = jnp.zeros_like(low), jnp.int32(0), jnp.array(jnp.inf, low.dtype)
    state = _State(points[0], worst, zeros, carry, zeros, no_memory, none, none, jnp.array(False))
    state = jax.lax.while_loop(goes_on, evaluate_next, state)
    return Minimum(as_tree(state.point), state.evaluations)
