"""Small classes that are pytrees, and their parameters by name."""

import dataclasses
from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
from jaxtyping import PyTree


@dataclass_transform(frozen_default=True)
class Module:
    """Each subclass is a frozen dataclass and a pytree. A field with `metadata={"static": True}` is no leaf."""

    def __init_subclass__(cls) -> None:
        # `register_dataclass` would not do: it takes two classes with the same number of fields for one structure,
        # and `jit` then now and again runs the program of the other.
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        fixed, free = ([f.name for f in fields if f.metadata.get("static", False) is want] for want in (True, False))

        def flatten(node: Any) -> tuple[list, tuple]:
            keyed = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in free]
            return keyed, tuple(getattr(node, name) for name in fixed)

        jax.tree_util.register_pytree_with_keys(
            cls, flatten, lambda constants, leaves: cls(**dict(zip(fixed + free, [*constants, *leaves], strict=True)))
        )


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
