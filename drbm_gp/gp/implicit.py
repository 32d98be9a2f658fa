"""Derivatives of what a loop has converged to, by the implicit function theorem.

Each rule calls its own function again, so it holds to any order, in forward and in reverse mode. A function that is
passed here must take every traced array through `parameters`, and is traced only for a derivative that calls on it.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.sparse.linalg import gmres
from jaxtyping import Array, Float, PyTree

from drbm_gp.gp.linalg import Scalar

State: TypeAlias = Float[Array, "*state"]
Update: TypeAlias = Callable[[State, PyTree], State]
# The tangent of a value, from that value, its parameters and their tangents, which may be symbolic zeros.
Derivative: TypeAlias = Callable[[PyTree, PyTree, PyTree], PyTree]

# GMRES keeps this many directions: more than a loop that converges well needs, and little memory beside K.
_DIRECTIONS = 30
# It restarts at most this often, which allows more products than the loops are allowed updates.
_RESTARTS = 10


def fixed_point(update: Update, solution: State, parameters: PyTree) -> State:
    """A `solution` of x = T(x, θ), found by any means, with the derivative dx = (I − ∂T/∂x)⁻¹ (∂T/∂θ) dθ.

    The derivative is as accurate as the solution, and NaN where the linear system cannot be solved.

    >>> from drbm_gp.gp.implicit import fixed_point
    >>> def root(a):  # Heron's iteration, which has reached √4.
    ...     return fixed_point(lambda x, a: (x + a / x) / 2, jnp.array(2.0), a)
    >>> print(f"{jax.grad(root)(4.0):.2f}")
    0.25
    """
    return with_derivative(functools.partial(fixed_point_tangent, update), solution, parameters)


def fixed_point_tangent(update: Update, x: State, parameters: PyTree, tangents: PyTree) -> State:
    """The dx that solves dx = (∂T/∂x) dx + (∂T/∂θ) dθ."""
    direct = partial_jvp(functools.partial(update, x), parameters, tangents)[1]
    feedback = jax.linearize(lambda x: update(x, parameters), x)[1]
    return jax.lax.custom_linear_solve(lambda dx: dx - feedback(dx), direct, _solve, transpose_solve=_solve)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_derivative(derivative: Derivative, value: PyTree, parameters: PyTree) -> PyTree:
    """The `value`, as a function of the `parameters` that has this `derivative`."""
    # Reverse mode through `lax.scan` or `lax.map` inlines a `custom_jvp`, so a second derivative would take the value
    # for a constant. It leaves what is inside a `checkpoint` alone, so the rule is there once more.
    return jax.checkpoint(functools.partial(_ruled, derivative))(value, parameters)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _ruled(derivative: Derivative, value: PyTree, parameters: PyTree) -> PyTree:
    return value


def _rule(derivative: Derivative, primals: tuple, tangents: tuple) -> tuple[PyTree, PyTree]:
    value = with_derivative(derivative, *primals)
    return value, derivative(value, primals[1], tangents[1])


with_derivative.defjvp(_rule, symbolic_zeros=True)
_ruled.defjvp(_rule, symbolic_zeros=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def envelope(
    objective: Callable[[Any, PyTree], Scalar], optimum: Callable[[PyTree], Any], parameters: PyTree
) -> Scalar:
    """F(x(θ), θ), where ∂F/∂x = 0 at the `optimum` x(θ). By the envelope theorem, its derivative is ∂F/∂θ.

    So x(θ) is differentiated only from the second order on.
    """
    return objective(optimum(parameters), parameters)


@functools.partial(envelope.defjvp, symbolic_zeros=True)
def _envelope_jvp(objective: Callable, optimum: Callable, primals: tuple, tangents: tuple) -> tuple[Scalar, Scalar]:
    return partial_jvp(functools.partial(objective, optimum(*primals)), *primals, *tangents)


def varies(tangents: PyTree) -> bool:
    """Whether any of the tangents that a rule was given is more than a symbolic zero."""
    return not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents))


def partial_jvp(function: Callable[[PyTree], PyTree], primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    """`jax.jvp` in those leaves that vary. Zeros for the others would cost time, and 0 · ∞ is NaN."""
    (leaves, structure), slopes = jax.tree.flatten(primals), jax.tree.leaves(tangents)
    free = [i for i, slope in enumerate(slopes) if varies(slope)]

    def of_free(*values: Array) -> PyTree:
        replaced = dict(zip(free, values, strict=True))
        return function(jax.tree.unflatten(structure, [replaced.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_free, [leaves[i] for i in free], [slopes[i] for i in free])


def _solve(product: Callable[[State], State], b: State) -> State:
    """A⁻¹b from products with A, so that a low-rank prior never meets an N×N matrix; or NaN."""
    eps = float(jnp.finfo(b.dtype).eps)
    # GMRES takes a vector shorter than ε for zero, so it is given one of size 1.
    size = jnp.maximum(jnp.abs(b).max(), jnp.finfo(b.dtype).tiny)
    unit = b / size
    # The aim of ε^⅔ leaves room for rounding in the products. A residual over ε^⅓ is a failure, as in `cholesky`.
    x, _ = gmres(product, unit, tol=eps ** (2 / 3), restart=_DIRECTIONS, maxiter=_RESTARTS, solve_method="incremental")
    solved = jnp.abs(product(x) - unit).max() < eps ** (1 / 3)
    return jnp.where(solved, size * x, jnp.nan)
