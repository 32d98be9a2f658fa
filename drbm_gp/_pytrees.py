"""Small classes that are pytrees, their parameters by name, and a user's module as weights and the rest."""

import dataclasses
import difflib
import operator
import sys
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Self, cast, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

# A name that matches nothing is answered with this number of the nearest ones, which fit on a line or two.
_SUGGESTIONS = 6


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


def stacked(trees: Sequence[PyTree]) -> PyTree:
    """Pytrees of one structure as one, whose leaves have a leading axis."""
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *trees)


def unstacked(tree: PyTree) -> list[PyTree]:
    """The inverse of `stacked`."""
    return [jax.tree.map(operator.itemgetter(i), tree) for i in range(len(jax.tree.leaves(tree)[0]))]


def leaves_named(tree: PyTree, name: str) -> list[Any]:
    """The values of the fields with this name."""
    found: list[Any] = []
    map_named(tree, otherwise=None, **{name: found.append})
    return found


def leaves_of_type(tree: PyTree, kind: type) -> list[Any]:
    """Its parts that are of this class."""
    return [part for part in jax.tree.leaves(tree, lambda part: isinstance(part, kind)) if isinstance(part, kind)]


class Split(Module):
    """A user's `module`, taken apart so that JAX's transformations accept it. Each tuple has a place for every leaf.

    Attributes:
      weights: its parameters that are arrays of floats.
      state: its other arrays, such as running statistics, integers and keys, if they were traced. A structure cannot
        hold tracers, so these are leaves, whose updates must be masked.
      constants: all else. It is part of the structure, which no gradient and no optimiser can reach.
      structure: the module's own.
    """

    weights: tuple[Any, ...]
    state: tuple[Any, ...]
    constants: tuple["_Constant | None", ...] = static()
    structure: Any = static()

    @classmethod
    def of(cls, module: PyTree) -> Self:
        """The module's parts. Its weights keep their order."""
        leaves, structure = jax.tree.flatten(module)
        weights, state, constants = [], [], []
        for leaf, is_parameter in zip(leaves, are_parameters(module), strict=True):
            is_weight = is_parameter and is_array(leaf)
            is_state = not is_weight and isinstance(leaf, jax.core.Tracer)
            weights.append(leaf if is_weight else None)
            state.append(leaf if is_state else None)
            constants.append(None if is_weight or is_state else _Constant(leaf))
        return cls(tuple(weights), tuple(state), tuple(constants), structure)

    @property
    def module(self) -> Any:
        """The module, with these weights."""
        places = zip(self.weights, self.state, self.constants, strict=True)
        return jax.tree.unflatten(self.structure, (c.value if c else s if w is None else w for w, s, c in places))

    def at_weights(self, tree: PyTree) -> PyTree:
        """A tree like the module, such as its gradient, with None wherever the module has no weight."""
        places = zip(self.structure.flatten_up_to(tree), self.state, self.constants, strict=True)
        return jax.tree.unflatten(self.structure, (leaf if s is None and c is None else None for leaf, s, c in places))

    def module_with(self, weights: PyTree) -> Any:
        """The module with other weights, given as `at_weights` gives them."""
        return self.replace(weights=tuple(self.structure.flatten_up_to(weights))).module


class _Constant:
    """A leaf as part of a structure, which must be hashable. Arrays, numbers and text go by value, the rest by `id`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key: Any = id(value)
        if is_array(value):
            with jax.ensure_compile_time_eval():
                numbers = jax.random.key_data(value) if is_key(value) else value
            self._key = str(value.dtype), value.shape, np.asarray(numbers).tobytes()
        elif isinstance(value, int | float | str):
            self._key = type(value), value

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key

    def __repr__(self) -> str:
        """What a checkpoint knows it by."""
        if is_array(self.value):
            return f"array {zlib.crc32(self._key[-1])}"
        return getattr(self.value, "__name__", None) or repr(self.value)


def is_array(leaf: Any) -> bool:
    """Whether it is JAX's or NumPy's, traced or not."""
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def is_key(leaf: Any) -> bool:
    """Whether it is an array of PRNG keys."""
    return is_array(leaf) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def needs_splitting(tree: PyTree) -> bool:
    """Whether it has a leaf that cannot be trained as a number, such as a function, a key or a running statistic."""
    if any(map(_is_state, jax.tree.leaves(tree, _is_state))):
        return True
    return not all(isinstance(leaf, float) or (is_array(leaf) and not is_key(leaf)) for leaf in jax.tree.leaves(tree))


def are_parameters(tree: PyTree) -> list[bool]:
    """For each leaf, whether it is of floats, and neither a `Split`'s state nor that of Flax or Equinox."""
    found = []
    for part in jax.tree.leaves(tree, lambda node: isinstance(node, Split) or _is_state(node)):
        if isinstance(part, Split):
            found += [True] * len(jax.tree.leaves(part.weights)) + [False] * len(jax.tree.leaves(part.state))
        elif _is_state(part):
            found += [False] * len(jax.tree.leaves(part))
        else:
            found.append(jnp.issubdtype(part.dtype, jnp.inexact) if is_array(part) else isinstance(part, float))
    return found


def _is_state(node: Any) -> bool:
    nnx, equinox = sys.modules.get("flax.nnx"), sys.modules.get("equinox")  # Whoever has such a node has imported it.
    if equinox is not None and isinstance(node, equinox.nn.State | equinox.nn.StateIndex):
        return True
    return nnx is not None and isinstance(node, nnx.Variable) and not isinstance(node, nnx.Param)


def trainable(tree: PyTree, fixed: Sequence[str] = ()) -> PyTree[bool]:
    """For each leaf, whether it is a parameter that is neither at nor under one of the `fixed` names.

    A name is a path as one would write it on the model before it was split: "kernel.log_beta", "network.layers[0]",
    or "network.args[0]" for a `jax.tree_util.Partial`. One that the tree does not have is a `ValueError`.

    >>> from drbm_gp._pytrees import trainable
    >>> trainable(jax.tree_util.Partial(print, 1.0, [2.0, 3.0], 4), ["args[1][0]"]).args
    (True, [False, True], False)
    """
    wanted = [name.replace('"', "'") for name in ([fixed] if isinstance(fixed, str) else fixed)]
    names: list[str] = []

    def are_free(node: Any, path: str, free: bool) -> list[bool]:
        names.append(path.removeprefix("."))
        free = free and names[-1] not in wanted
        if isinstance(node, Split):
            inner = are_free(node.module, path, free)
            return [f for part in (node.weights, node.state) for f, a in zip(inner, part, strict=True) if a is not None]
        if jax.tree_util.all_leaves([node]):
            return [free]
        return [flag for step, child in _children(node) for flag in are_free(child, path + step, free)]

    flags = [free and kind for free, kind in zip(are_free(tree, "", True), are_parameters(tree), strict=True)]
    known = set(names) - {""}
    for name in wanted:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, _SUGGESTIONS, cutoff=0)
            raise ValueError(f"the model has no {name!r} to hold fixed; it has, among others, {', '.join(nearest)}")
    return jax.tree.unflatten(jax.tree.structure(tree), flags)


def _children(node: Any) -> list[tuple[str, Any]]:
    """The nodes one level down, each with the code that reaches it, such as ".weight" or "[0]"."""
    if isinstance(node, jax.tree_util.Partial):  # JAX only numbers its children.
        return [(".args", node.args), (".keywords", node.keywords)]
    keyed = jax.tree.leaves_with_path(node, lambda child: child is not node)
    return [(jax.tree_util.keystr(path), child) for path, child in keyed]
