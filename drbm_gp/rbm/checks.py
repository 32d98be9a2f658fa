"""Refusing arguments that would broadcast into a wrong answer. The checks add nothing to compiled code."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

Shape: TypeAlias = tuple[int, ...]


def check_shapes(patterns: str, /, **arrays: Any) -> None:
    """Raises a `ValueError` unless each array, other than None, fits its pattern: `check_shapes("n n, n", K=K, y=y)`.

    A name stands for one size throughout. `...` is any leading axes, which must broadcast between the arrays.
    `|` separates alternatives, and a final `?` also admits a single number.
    """
    shapes = {name: np.shape(array) for name, array in arrays.items() if array is not None}
    sizes = {"1": 1}
    batches: dict[str, Shape] = {}

    def refuse(problem: str) -> ValueError:
        return ValueError(f"{problem}; the shapes are {', '.join(f'{name} {s}' for name, s in shapes.items())}")

    for name, pattern in zip(arrays, patterns.split(","), strict=True):
        if name not in shapes or (pattern.endswith("?") and shapes[name] in ((), (1,))):
            continue
        options = [option.split() for option in pattern.removesuffix("?").split("|")]
        batch = next((b for axes in options if (b := _bind(axes, shapes[name], sizes)) is not None), None)
        if batch is None:
            wanted = " or ".join(f"({', '.join(axes)})" for axes in options if axes)
            number = pattern.endswith("?") or [] in options
            raise refuse(f"{name} must be {' or '.join(['a number'] * number + [f'of shape {wanted}'] * bool(wanted))}")
        batches[name] = batch
        for other, theirs in batches.items():
            if any(1 != a != b != 1 for a, b in zip(batch[::-1], theirs[::-1], strict=False)):
                raise refuse(f"the leading axes of {other} and {name} do not match")
            for column, vector in ((name, theirs), (other, batch)):
                if shapes[column] == batches[column] == (*vector, 1) and math.prod(vector) > 1:
                    raise refuse(f"{column} is a column: ravel it, or to pair all with all, give both as many axes")


def _bind(axes: list[str], shape: Shape, sizes: dict[str, int]) -> Shape | None:
    """The leading axes of a shape that fits, whose named sizes are then added to `sizes`; or else None."""
    names = [axis for axis in axes if axis != "..."]
    spare, found = len(shape) - len(names), dict(sizes)
    if spare < 0 or (spare > 0 and "..." not in axes):
        return None
    if any(found.setdefault(name, size) != size for name, size in zip(names, shape[spare:], strict=True)):
        return None
    sizes.update(found)
    return shape[:spare]


def check_values(array: Any, valid: Callable[[Any], Any], message: str) -> None:
    """Raises a `ValueError` unless `valid` holds for every element. A traced array has no values yet, and passes."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(array)):
        return
    with jax.ensure_compile_time_eval():
        if not valid(array if isinstance(array, jax.Array) else np.asarray(array)).all():
            raise ValueError(message)
