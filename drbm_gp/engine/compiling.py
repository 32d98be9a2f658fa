"""Compiling small programs quickly. On a CPU, optimising one takes several times as long as all its calls.

The choice follows sizes alone, never a clock, so that a fit rounds the same way every time.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

_QUICK = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
}
_MOST_ROWS, _MOST_VALUES = 512, 2**18


@functools.cache
def compiled(function: Callable, quickly: bool, **options: Any) -> Any:
    """`jax.jit(function, **options)`, which on a CPU may spend less on the program."""
    spare = _quick_options() if quickly and jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=spare, **options)


def jit(function: Callable, **options: Any) -> Callable[..., Any]:
    """`jax.jit` for calls from the host, with positional arguments. It compiles `quickly` if every array is small."""

    def call(*arguments: Any) -> Any:
        return compiled(function, is_small(arguments), **options)(*arguments)

    return call


def is_small(tree: Any) -> bool:
    """Whether a GP on these arrays would be."""
    leaves = jax.tree.leaves(tree)
    shapes = [leaf.shape for leaf in leaves if len(getattr(leaf, "shape", ())) > 1]
    sized = (math.prod(shape) <= _MOST_VALUES and shape[0] <= _MOST_ROWS for shape in shapes)
    return all(sized) and not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


@functools.cache
def _quick_options() -> dict[str, Any] | None:
    """XLA's options come and go between its releases, and it refuses one that it does not know."""
    for count in range(len(_QUICK), 0, -1):
        try:
            jax.jit(lambda: 0, compiler_options=(options := dict(list(_QUICK.items())[:count]))).lower().compile()
        except jax.errors.JaxRuntimeError:
            continue
        return options
    return None
