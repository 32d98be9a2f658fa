"""Calling a user's module as its library expects, with dropout on or off and with its batch statistics frozen.

Statistics of the batch would make a row's features depend on its company, and a few labels estimate them badly.
"""

import sys
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray


def call(module: Any, x: Array, key: PRNGKeyArray | None) -> Array:
    """module(x). With a key, any dropout that the user has left on draws from it; without one there is none.

    A module that takes a `key` or Flax's `rngs` gets them. The state that Equinox's return is dropped.
    """
    module = _in_mode(module, key)
    key = jax.random.key(0) if key is None else key
    errors = []
    for name, make in _sources_of_noise().items():
        try:
            result = module(x, **({name: make(key)} if name else {}))
        except TypeError as error:
            errors += [] if name and f"unexpected keyword argument '{name}'" in str(error) else [error]
        else:
            return result[0] if isinstance(result, tuple) else result
    raise errors[0]


def _sources_of_noise() -> dict[str, Callable[[PRNGKeyArray], Any]]:
    """By the name of their argument, in the order in which to try them; "" is none."""
    nnx = sys.modules.get("flax.nnx")  # Whoever has a module of a library has imported it.
    return {"key": lambda key: key} | ({"rngs": nnx.Rngs} if nnx else {}) | {"": lambda key: None}


def has_flax(module: Any) -> bool:
    """Whether it is a Flax module, or holds one."""
    return any(map(_is_flax, jax.tree.leaves(module, _is_flax)))


def _is_flax(node: Any) -> bool:
    return "flax.nnx" in sys.modules and isinstance(node, sys.modules["flax.nnx"].Module)


def _in_mode(module: Any, key: PRNGKeyArray | None) -> Any:
    """A copy in which each part of either library is in the right mode."""
    nnx, equinox = sys.modules.get("flax.nnx"), sys.modules.get("equinox")
    if has_flax(module):
        module = jax.tree.map(lambda node: _flax(nnx, node, key) if _is_flax(node) else node, module, is_leaf=_is_flax)
    if equinox is None:
        return module
    frozen = equinox.Module if key is None else equinox.nn.BatchNorm | equinox.nn.SpectralNorm
    return jax.tree.map(
        lambda node: equinox.nn.inference_mode(node) if isinstance(node, frozen) else node,
        module,
        is_leaf=lambda node: isinstance(node, frozen),
    )


def _flax(nnx: Any, module: Any, key: PRNGKeyArray | None) -> Any:
    module = nnx.clone(module)
    if key is None:
        module.eval()
        return module
    module.set_attributes(use_running_average=True, raise_if_not_found=False)
    streams = (node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngStream))
    for i, stream in enumerate(streams):
        stream.key[...] = jax.random.fold_in(key, i)
    return module
