"""Any callable pytree as a network: whether it takes a matrix or one row, and whatever else its leaves are."""

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp import rbm
from drbm_gp._pytrees import Module, Split, are_parameters, is_array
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
    """A user's `module` as a network whose leaves are all arrays, and in which only the `weights` have a gradient."""

    def __call__(self, x: Inputs) -> Features:
        return apply(self.replace(state=jax.lax.stop_gradient(self.state)).module, x)


def apply(network: Any, x: Float[Any, "rows columns"]) -> Features:
    """The features of each row. None is the identity.

    A user's network sees one row at a time, under `vmap`, so that a row's features cannot depend on the other rows.
    """
    if network is None:
        return x
    if _is_ours(network):
        return network(x)
    rows = x if _takes_a_row(network, x.shape[1], x.dtype) else x[:, None]
    features = jax.vmap(lambda row: network(row))(rows)
    return features.reshape(len(x), math.prod(features.shape[1:]))


def as_network(network: Any, trained: bool = False) -> Any:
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
    return network if _is_ours(network) and is_plain else wrapped


def as_given(network: Any) -> Any:
    """A user's own module again, if its leaves are all weights, so that a transformation takes it as it is."""
    is_all_weights = isinstance(network, Wrapped) and all(weight is not None for weight in network.weights)
    return network.module if is_all_weights else network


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


def _takes_a_row(network: Any, columns: int, dtype: Any) -> bool:
    """Whether to give it a vector, and not a matrix of one row. Raises a `ValueError` if it takes neither."""
    of_row = _output_shape(network, (columns,), dtype)
    if isinstance(of_row, Exception):
        if isinstance(of_matrix := _output_shape(network, (1, columns), dtype), Exception):
            raise ValueError(
                f"the network fails on a row of {columns} columns ({of_row!r}), "
                f"and on a matrix of one such row ({of_matrix!r})"
            ) from of_row
        return False
    rows = columns + 1  # A square matrix could pass for a row that has been multiplied from the left.
    of_matrix = _output_shape(network, (rows, columns), dtype)
    if isinstance(of_matrix, Exception) or len(of_matrix) != 2 or of_matrix[0] != rows:
        return True
    # Code for matrices, such as `x.reshape(len(x), -1)`, may take a vector for a column. The widths then disagree.
    return of_row == of_matrix[1:]


def _output_shape(network: Any, shape: tuple[int, ...], dtype: Any) -> tuple[int, ...] | Exception:
    try:
        return jax.eval_shape(lambda x: network(x), jax.ShapeDtypeStruct(shape, dtype)).shape
    except Exception as error:  # A wrong rank may be an IndexError, an assertion, or a library's own error.
        return error
