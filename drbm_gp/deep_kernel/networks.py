"""Any callable pytree as a network: of a batch or of one example, of any shape, and whatever its leaves are."""

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp._pytrees import Module, Split, are_parameters, is_array, static
from drbm_gp.deep_kernel import modules
from drbm_gp.engine.rows import Rows, call_on_rows

Inputs: TypeAlias = Float[Array, "rows columns"]
Features: TypeAlias = Float[Array, "rows features"]


class Then(Module):
    """A network with a `head` on top. Either may be None."""

    network: Any
    head: Any

    def __call__(self, x: Inputs) -> Features:
        return apply(self.head, apply(self.network, x))


class Divided(Module):
    """A network's output over a `scale`."""

    network: Any
    scale: Any

    def __call__(self, x: Inputs) -> Features:
        return apply(self.network, x) / self.scale


class Wrapped(Split):
    """A user's `module` as a network whose leaves are all arrays, and in which only the `weights` have a gradient.

    `shape` is that of an example, if it is no vector. The network then takes examples that are flattened into rows.
    """

    shape: tuple[int, ...] | None = static(default=None)

    def __call__(self, x: Inputs, key: PRNGKeyArray | None = None) -> Features:
        module = self.replace(state=jax.lax.stop_gradient(self.state)).module
        return _of_examples(module, x if self.shape is None else x.reshape(len(x), *self.shape), key)


class Training(Module):
    """A `Wrapped` network with its dropout on."""

    network: Wrapped
    key: PRNGKeyArray

    def __call__(self, x: Inputs) -> Features:
        return self.network(x, self.key)


def in_training(network: Any, key: PRNGKeyArray) -> Any:
    """The network for one step of training."""
    return Training(network, key) if isinstance(network, Wrapped) else network


def apply(network: Any, x: Float[Any, "rows *shape"]) -> Features:
    """The features of each row. None is the identity."""
    if network is None:
        return x
    return network(x) if _is_ours(network) else _of_examples(network, x, None)


def _of_examples(module: Any, x: Float[Any, "rows *shape"], key: PRNGKeyArray | None) -> Features:
    """A user's module sees one example at a time, under `vmap`, so that its features cannot depend on the others."""
    examples = x if _takes_one(module, x.shape[1:], x.dtype) else x[:, None]
    keys = None if key is None else jax.random.split(key, len(x))
    features = jax.vmap(lambda example, key: modules.call(module, example, key))(examples, keys)
    return features.reshape(len(x), math.prod(features.shape[1:]))


def flattened(x: Any, shape: tuple[int, ...] | None) -> Any:
    """Examples of this shape as rows. A matrix stays as it is."""
    if shape is None or np.ndim(x) == 2:
        return x
    if np.shape(x)[1:] != shape:
        raise ValueError(f"the network was fitted to examples of shape {shape}, and these have {np.shape(x)[1:]}")
    return x.reshape(len(x), -1) if is_array(x) else np.reshape(x, (len(x), -1))


def example_shape(network: Any, x: Any) -> tuple[int, ...] | None:
    """That of the examples x, if they are no vectors and are for a network of the user's own."""
    is_theirs = callable(network) and (isinstance(network, Wrapped) or not _is_ours(network))
    return np.shape(x)[1:] if is_theirs and np.ndim(x) > 2 else None


def as_network(network: Any, trained: bool = False, shape: tuple[int, ...] | None = None) -> Any:
    """The network as a pytree of arrays that maps matrices. Raises a `ValueError` if it has no weights to be `trained`.

    A user's is always `Wrapped`, so that no caller can hand it several rows at once.
    """
    if network is None:
        return None
    wrapped = network if isinstance(network, Wrapped) else Wrapped.of(network)
    if trained and not jax.tree.leaves(wrapped.weights):
        raise ValueError(
            f"no weights were found in the network, a {type(network).__name__}, so it cannot be fine-tuned: give the "
            "module itself and not a function that holds it, such as its jax.vmap; or set fine_tune=False"
        )
    leaves = zip(jax.tree.leaves(network), are_parameters(network), strict=True)
    is_plain = all(is_parameter or (is_array(leaf) and not trained) for leaf, is_parameter in leaves)
    return network if _is_ours(network) and is_plain else wrapped.replace(shape=shape or wrapped.shape)


def as_given(network: Any) -> Any:
    """A user's own module again, if its leaves are all weights, so that a transformation takes it as it is."""
    is_all_weights = isinstance(network, Wrapped) and all(weight is not None for weight in network.weights)
    return network.module if is_all_weights and network.shape is None else network


def embed(network: Any, x: Any, dtype: Any) -> Any:
    """F(x | W) in this dtype. Those of `Rows` are computed a block at a time, and stay on the host."""
    if not isinstance(x, Rows):
        return apply(network, x).astype(dtype)
    return (x.dense() if network is None else call_on_rows(network, x)).astype(dtype, copy=False)


def width_of(network: Any, columns: int) -> int:
    """The number of features that a network makes of this many columns."""
    if network is None:
        return columns
    return jax.eval_shape(apply, network, jax.ShapeDtypeStruct((1, columns), jnp.float32)).shape[1]


def _is_ours(network: Any) -> bool:
    return isinstance(network, Module | rbm.Stack)


def _takes_one(network: Any, shape: tuple[int, ...], dtype: Any) -> bool:
    """Whether to give it an example, and not a batch of one. Raises a `ValueError` if it takes neither."""
    of_row = _output_shape(network, shape, dtype)
    if isinstance(of_row, Exception):
        if isinstance(of_matrix := _output_shape(network, (1, *shape), dtype), Exception):
            what = f"a row of {shape[0]} columns" if len(shape) == 1 else f"an example of shape {shape}"
            raise ValueError(
                f"the network fails on {what} ({of_row!r}), and on a batch of one such ({of_matrix!r})"
            ) from of_row
        return False
    rows = max(shape) + 1  # A square matrix could pass for a row that has been multiplied from the left.
    of_matrix = _output_shape(network, (rows, *shape), dtype)
    if isinstance(of_matrix, Exception) or len(of_matrix) < 2 or of_matrix[0] != rows:
        return True
    # Flax's modules are written for batches. Its layers take a lone image too, and then pool the wrong axes.
    if len(shape) > 1 and modules.has_flax(network):
        return False
    # Code for matrices, such as `x.reshape(len(x), -1)`, may take a vector for a column. The widths then disagree.
    return of_row == of_matrix[1:]


def _output_shape(network: Any, shape: tuple[int, ...], dtype: Any) -> tuple[int, ...] | Exception:
    try:
        return jax.eval_shape(lambda x: modules.call(network, x, None), jax.ShapeDtypeStruct(shape, dtype)).shape
    except Exception as error:  # A wrong rank may be an IndexError, an assertion, or a library's own error.
        return error
