"""Features that are padded with columns of zeros to one of a few widths, so that tables share their programs.

The zeros go in front, since a graph's coordinates and a table's codes are at the end. Only the kernels that are known
to ignore such columns get any.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from drbm_gp import gp
from drbm_gp._pytrees import Module, map_named, namespace, static
from drbm_gp.engine.memory import column_bucket
from drbm_gp.gp import kernels
from drbm_gp.gp.graphs import Tabulated

# A subclass of one of these may count its columns, as `Laplace` does, so types are compared exactly.
_INDIFFERENT = (
    kernels.Gaussian, kernels.Matern12, kernels.Matern32, kernels.Matern52, kernels.Linear, kernels.Tanimoto
)  # fmt: skip
# The logarithm of a share that is 0 in any dtype. It is finite, as a sampler takes differences of it.
_NO_SHARE = -1e4


class Zeros(Module):
    """Puts zeros in front of the features, up to this `width`."""

    width: int = static()

    def __call__(self, f: Float[Any, "rows features"]) -> Float[Any, "rows width"]:
        return namespace(f).pad(f, ((0, 0), (self.width - f.shape[1], 0)))


def width_for(kernel: gp.Kernel, columns: int) -> int | None:
    """The width to pad to; None if the rows are wide, or if the kernel could tell."""
    return column_bucket(columns) if _ignores_zeros(kernel, columns) else None


def widened(kernel: gp.Kernel, *features: Float[Any, "_rows features"]) -> tuple[Any, ...]:
    """The kernel and each of the features, padded on the host. They give the covariances that they gave."""
    columns = features[0].shape[1]
    width = width_for(kernel, columns) or columns
    if width == columns:
        return kernel, *features
    return with_more_columns(kernel, columns, width), *(Zeros(width)(np.asarray(f)) for f in features)


def with_more_columns(tree: PyTree, columns: int, width: int) -> PyTree:
    """The kernels in a pytree, for padded features. A new log β is the mean of the others, which ARD's prior likes."""
    more = width - columns

    def for_table(part: Any) -> Any:
        if not isinstance(part, kernels.Table):
            return part
        shares = np.asarray(part.log_shares)
        categorical = tuple(column + more for column in part.categorical)
        return part.replace(log_shares=np.pad(shares, (more, 0), constant_values=_NO_SHARE), categorical=categorical)

    if not more:
        return tree
    tree = jax.tree.map(for_table, tree, is_leaf=lambda part: isinstance(part, kernels.Table))
    return map_named(tree, log_beta=lambda b: np.pad(np.asarray(b), (more, 0), "mean") if np.size(b) > 1 else b)


def narrowed(tree: PyTree, like: PyTree) -> PyTree:
    """Padded parameters, their gradient or their draws, on the host and without what `like` lacks."""
    pairs = zip(jax.device_get(jax.tree.leaves(tree)), jax.tree.leaves(like), strict=True)
    leaves = [leaf[..., -np.shape(own)[-1] :] if np.ndim(own) else leaf for leaf, own in pairs]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def real_parameters(tree: PyTree, like: PyTree) -> Bool[np.ndarray, " parameters"]:
    """Which of the padded parameters, laid end to end, `like` has too."""
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(like), strict=True)
    return np.concatenate([np.arange(np.size(leaf))[::-1] < np.size(own) for leaf, own in pairs])


def _ignores_zeros(kernel: Any, columns: int) -> bool:
    """Parameters of the wrong shape are left as they are, so that the error names the user's own sizes."""
    kind = type(kernel)
    if kind in (kernels.Sum, kernels.Product):
        return _ignores_zeros(kernel.first, columns) and _ignores_zeros(kernel.second, columns)
    if kind is kernels.Amplified:
        return _ignores_zeros(kernel.kernel, columns)
    if kind is kernels.Graph:
        return isinstance(kernel.eigenmap, Tabulated)
    if kind is kernels.Table:
        return kernel.log_shares is not None and np.shape(kernel.log_shares) == (columns,)
    if kind in _INDIFFERENT:
        return np.shape(kernel.log_beta) in ((), (1,), (columns,))
    return kind is kernels.Constant
