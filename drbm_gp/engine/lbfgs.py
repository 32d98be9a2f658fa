"""Full-batch minimisation of a few parameters, on the host."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.optimize
from jaxtyping import PyTree

# L-BFGS's first step is the bare gradient, which over many parameters is tiny. It needs a few more.
_FEWEST_ITERATIONS = 4


def minimize(
    value_and_grad: Callable[[PyTree], tuple[Any, PyTree]],
    start: PyTree,
    lower: PyTree,
    upper: PyTree,
    max_iter: int,
    tolerance: float = 0.0,
) -> PyTree:
    """L-BFGS-B over a pytree of arrays within bounds. Points where the value is not finite are stepped back from.

    It stops early once an iteration, after the first few, gains less than `tolerance`.
    """
    (leaves, structure), worst, values = jax.tree.flatten(start), -math.inf, []

    def flatten(tree: PyTree) -> np.ndarray:
        pairs = zip(jax.tree.leaves(tree), leaves, strict=True)
        return np.concatenate([np.broadcast_to(leaf, like.shape).ravel() for leaf, like in pairs]).astype(float)

    def unflatten(theta: np.ndarray) -> PyTree:
        pairs = zip(np.split(theta, np.cumsum([like.size for like in leaves])), leaves, strict=False)
        return jax.tree.unflatten(structure, [part.reshape(like.shape).astype(like.dtype) for part, like in pairs])

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal worst
        value, gradient = jax.device_get(value_and_grad(unflatten(theta)))
        if not (np.isfinite(value) and np.all(np.isfinite(gradient := flatten(gradient)))):
            return worst + abs(worst) + 1, np.zeros_like(theta)
        worst = max(worst, float(value))
        return float(value), gradient

    def stop_if_slow(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        values.append(intermediate_result.fun)
        if len(values) >= _FEWEST_ITERATIONS and values[-2] - values[-1] < tolerance * max(abs(values[-2]), 1):
            raise StopIteration

    if not leaves:
        return start
    bounds = scipy.optimize.Bounds(flatten(lower), flatten(upper))
    options = {"maxiter": max_iter, "maxfun": 2 * max_iter + 10, "ftol": 1e-7}
    found = scipy.optimize.minimize(
        evaluate, flatten(start), jac=True, method="L-BFGS-B", bounds=bounds, options=options, callback=stop_if_slow
    )
    return unflatten(found.x)
