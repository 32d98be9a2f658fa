"""A user's network in a model file: its arrays by name, which go back into a module that the caller supplies."""

from typing import Any

import jax
import numpy as np

from drbm_gp._names import listing
from drbm_gp._pytrees import is_array, is_key
from drbm_gp.deep_kernel.networks import Wrapped


def of(network: Any) -> dict[str, Any]:
    """Its weights and statistics, and how it was wrapped. Its keys are left out, since predictions draw nothing."""
    is_wrapped = isinstance(network, Wrapped)
    arrays = _arrays(network.module if is_wrapped else network)
    if not arrays:
        raise TypeError(f"a file holds no code, and the network, a {type(network).__name__}, shows no arrays to hold")
    return {"arrays": arrays, "is_wrapped": is_wrapped, "shape": network.shape if is_wrapped else None}


def into(module: Any, arrays: dict[str, np.ndarray], is_wrapped: bool, shape: tuple[int, ...] | None) -> Any:
    """A copy of the module with these arrays. Raises a `LookupError` unless it has just such places for them."""
    if module is None:
        raise LookupError("it holds the weights of a network of your own, and no code: give `load` one as `network`")
    own, saved = ({(name, a.shape) for name, a in each.items()} for each in (_arrays(module), arrays))
    if differing := sorted({name for name, _ in own ^ saved}):
        raise LookupError(f"its network differs from the one given, in {listing(differing)}")
    module = jax.tree.map_with_path(
        lambda path, leaf: jax.numpy.asarray(arrays[name]) if (name := jax.tree_util.keystr(path)) in arrays else leaf,
        module,
    )
    return Wrapped.of(module).replace(shape=shape) if is_wrapped else module


def _arrays(module: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(module)
    return {jax.tree_util.keystr(path): np.asarray(a) for path, a in leaves if is_array(a) and not is_key(a)}
