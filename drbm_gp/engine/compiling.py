"""Compiling small programs quickly. On a CPU, optimising one takes several times as long as all its calls.

The choice follows sizes alone, never a clock, so that a fit rounds the same way every time.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, Literal

import jax

Effort = Literal["least", "little", "some", "most", "full"]

# XLA's options for each effort. A training step runs as fast after "some" as after "full", and compiles a third sooner.
# A large GP runs as fast after "most", and compiles in half the time.
_OPTIONS: dict[str, dict[str, Any]] = {
    "least": {
        "xla_backend_optimization_level": 0,
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_cpu_use_fusion_emitters": False,
    },
    "little": {
        "xla_backend_optimization_level": 1,
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_cpu_use_fusion_emitters": False,
    },
    "some": {"xla_backend_optimization_level": 1},
    "most": {"xla_cpu_use_fusion_emitters": False},
    "full": {},
}
_MOST_ROWS, _MOST_VALUES = 512, 2**18
# On a CPU a program holds about 2 MB and 25 memory mappings, and Linux ends a process at 65,530 of those. The largest
# fits use about a hundred programs.
_MOST_PROGRAMS = 400
# The programs that `compiled` functions have traced since they were last dropped.
_programs = 0


@functools.cache
def compiled(function: Callable, effort: Effort, **options: Any) -> Any:
    """`jax.jit(function, **options)`, which on a CPU spends this effort on the program. Only "full" can be nested."""
    spare = _known_options(effort) if jax.default_backend() == "cpu" else None

    # JAX keeps a program for as long as its function lives. This one lives only until `make_room` forgets it.
    @functools.wraps(function, updated=())
    def counted(*arguments: Any, **named: Any) -> Any:
        global _programs
        _programs += 1
        return function(*arguments, **named)

    return jax.jit(counted, compiler_options=spare, **options)


def initialiser(function: Callable, size: int, **options: Any) -> Any:
    """`compiled` for a function that is called once, to draw this many parameters."""
    return compiled(function, "least" if size <= _MOST_VALUES else "some", **options)


def jit(function: Callable, **options: Any) -> Callable[..., Any]:
    """`jax.jit` for calls from the host, with positional arguments. Small arrays get the least effort."""

    def call(*arguments: Any) -> Any:
        return compiled(function, effort_for(arguments), **options)(*arguments)

    return call


def make_room() -> None:
    """Drops the programs of `compiled` once they are too many, and no others. Those still in use compile again."""
    global _programs
    if _programs > _MOST_PROGRAMS:
        _programs = 0
        compiled.cache_clear()


def effort_for(tree: Any, runs_long: bool = False) -> Effort:
    """That which a GP on these arrays repays. It is more for a kernel that works `by_element`, if it `runs_long`."""
    leaves = jax.tree.leaves(tree)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return "full"
    shapes = [leaf.shape for leaf in leaves if len(getattr(leaf, "shape", ())) > 1]
    by_element = any(map(_works_by_element, jax.tree.leaves(tree, _works_by_element)))
    if any(math.prod(shape) > _MOST_VALUES or shape[0] > _MOST_ROWS for shape in shapes):
        return "full" if by_element else "most"
    return "little" if runs_long and by_element else "least"


def _works_by_element(node: Any) -> bool:
    return getattr(node, "by_element", False)


def _known_options(effort: str) -> dict[str, Any] | None:
    """Those of this effort that XLA has. XLA_FLAGS wins."""
    names = [
        name for name in _OPTIONS[effort] if name in _known_names() and name not in os.environ.get("XLA_FLAGS", "")
    ]
    return {name: _OPTIONS[effort][name] for name in names} or None


@functools.cache
def _known_names() -> list[str]:
    """XLA's options come and go between its releases, and it refuses one that it does not know."""
    options = dict(_OPTIONS["least"])
    while options:
        try:
            jax.jit(lambda: 0, compiler_options=options).lower().compile()
            break
        except jax.errors.JaxRuntimeError:
            options.popitem()
    return list(options)
