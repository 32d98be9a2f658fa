"""Pure functions that serve both inside a user's `jit` or `vmap`, and on the host. This is where the two part."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.extend.core
import numpy as np
from jaxtyping import PyTree

from drbm_gp._pytrees import unstacked
from drbm_gp.engine.compiling import compiled, effort_for
from drbm_gp.engine.rows import Rows, map_rows

Function = TypeVar("Function", bound=Callable[..., Any])
State = TypeVar("State")


def is_tracing() -> bool:
    """Whether the caller runs under `jit`, `vmap` or `grad`, even if no argument shows it."""
    current = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return current != jax.extend.core.get_opaque_trace_state()


def stage(function: Function, *, runs_long: bool = False) -> Function:
    """A pure function of pytrees as one compiled program. Outside a trace, its results come back to the host.

    Its keyword arguments are static. On a CPU, small arrays get a program that compiles quickly, unless it `runs_long`.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **settings: Any) -> Any:
        if is_tracing():
            return compiled(function, "full", static_argnames=tuple(settings))(*arguments, **settings)
        effort = effort_for(arguments, runs_long)
        return jax.device_get(compiled(function, effort, static_argnames=tuple(settings))(*arguments, **settings))

    return cast(Function, call)


def for_each(function: Callable[..., Any], count: int, *given: PyTree, **settings: Any) -> list[Any]:
    """`function(i, *given, **settings)` of a stage for each i. A trace loops, so that it compiles the stage once."""
    if is_tracing():
        return unstacked(jax.lax.map(lambda i: function(i, *given, **settings), np.arange(count)))
    given = jax.device_put(given)
    return [function(i, *given, **settings) for i in range(count)]


def repeat(step: Callable[[Any, State], State], count: int, state: State) -> State:
    """The state after `state = step(i, state)` for each i. A trace loops, so that it compiles the step once."""
    if is_tracing():
        return cast(State, jax.lax.fori_loop(0, count, step, state))
    for i in range(count):
        state = step(i, state)
    return state


def over_rows(function: Callable[[Any, Any], Any], given: PyTree, x: Any) -> Any:
    """`function(given, x)`. `Rows` are on the host, where they may be sparse or on disk, and go a block at a time."""
    return map_rows(function, given, x) if isinstance(x, Rows) else function(given, x)


def take(x: Any, index: Any) -> Any:
    """Some of the rows of an array, or a view of some `Rows`."""
    return x.select(index) if isinstance(x, Rows) else x[index]


def possibly(condition: Any) -> bool:
    """Whether a condition may hold. The host can skip what is not needed, and a trace must provide for it."""
    return isinstance(condition, jax.core.Tracer) or bool(condition)
