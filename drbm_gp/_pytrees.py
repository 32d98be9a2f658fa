"""Small classes that are pytrees, and their parameters by name."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, cast, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """A field of a `Module` that is part of its structure, and no leaf."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Module:
    """Each subclass is a frozen dataclass and a pytree. A `static` field is no leaf."""

    def __init_subclass__(cls) -> None:
        # `register_dataclass` would not do: it takes two classes with the same number of fields for one structure,
        # and `jit` then now and again runs the program of the other.
        frozen: Any = dataclasses.dataclass(frozen=True)(cls)
        fixed = [field.name for field in dataclasses.fields(frozen) if field.metadata.get("static")]
        free = [field.name for field in dataclasses.fields(frozen) if not field.metadata.get("static")]

        def flatten(node: Any) -> tuple[list, tuple]:
            keyed = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in free]
            return keyed, tuple(getattr(node, name) for name in fixed)

        jax.tree_util.register_pytree_with_keys(
            cls, flatten, lambda constants, leaves: cls(**dict(zip(fixed + free, [*constants, *leaves], strict=True)))
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return dataclasses.replace(cast(Any, self), **changes)


def namespace(*trees: PyTree) -> Any:
    """`jax.numpy` if any leaf is JAX's, and else NumPy: so one formula is traced, and on the host compiles nothing."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def map_named(tree: PyTree, *others: PyTree, otherwise: Callable[..., Any] | None = None, **named: Callable) -> PyTree:
    """`jax.tree.map` with a function for each name of a field, which also sees those that are None."""

    def apply(path: tuple, leaf: Any, *rest: Any) -> Any:
        function = named.get(getattr(path[-1], "name", ""), None if leaf is None else otherwise)
        return function(leaf, *rest) if function else leaf

    return jax.tree.map_with_path(apply, tree, *others, is_leaf=lambda leaf: leaf is None)


def leaves_named(tree: PyTree, name: str) -> list[Any]:
    """The values of the fields with this name."""
    found: list[Any] = []
    map_named(tree, otherwise=None, **{name: found.append})
    return found


def leaves_of_type(tree: PyTree, kind: type) -> list[Any]:
    """Its parts that are of this class."""
    return [part for part in jax.tree.leaves(tree, lambda part: isinstance(part, kind)) if isinstance(part, kind)]
