"""A graph kernel in a fit: rows are placed on the graph once, and not each time that the kernel is evaluated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from drbm_gp import gp
from drbm_gp._pytrees import Module, leaves_of_type
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features, Then
from drbm_gp.gp.graphs import Eigenmap, Tabulated
from drbm_gp.gp.kernels import Columns, Graph, Product, Sum


class WithCoordinates(Module):
    """The features, and after them their coordinates on a graph."""

    eigenmap: Eigenmap

    def __call__(self, f: Features) -> Features:
        return jnp.hstack([f, self.eigenmap(f)])


def graphs_in(kernel: gp.Kernel) -> list[Graph]:
    """The graph kernels among its parts."""
    return leaves_of_type(kernel, Graph)


def with_eigenmap(kernel: gp.Kernel, eigenmap: Eigenmap) -> gp.Kernel:
    """The kernel with this graph wherever it had none."""
    return _map_parts(kernel, lambda graph: graph.replace(eigenmap=graph.eigenmap or eigenmap), lambda k: k)


def tabulated(model: DeepKernel) -> DeepKernel:
    """The same prior, with the graph moved from the kernel to the end of the network."""
    eigenmap: Any = graphs_in(model.kernel)[0].eigenmap
    if not isinstance(eigenmap, Eigenmap) or any(g.eigenmap is not eigenmap for g in graphs_in(model.kernel)):
        raise ValueError("the graph kernels of a fit must share one graph: write Graph(drbm_gp.graph.eigenmap(rows))")
    table, count = Tabulated(eigenmap.eigenvalues), len(eigenmap.eigenvalues)

    def widened(kernel: gp.Kernel) -> gp.Kernel:
        padded = jax.tree.map(lambda a: jnp.pad(a, (0, count), "mean") if jnp.size(a) > 1 else a, kernel)
        return Columns(padded, stop=-count)

    kernel = _map_parts(model.kernel, lambda graph: graph.replace(eigenmap=table), widened)
    if model.mean is not None:
        raise ValueError("a mean function does not go with a graph kernel, which adds its coordinates to the features")
    return model._replace(network=Then(model.network, WithCoordinates(eigenmap)), kernel=kernel)


def _map_parts(kernel: gp.Kernel, graph: Callable[[Graph], gp.Kernel], other: Callable) -> gp.Kernel:
    if isinstance(kernel, Sum | Product):
        return type(kernel)(*(_map_parts(part, graph, other) for part in (kernel.first, kernel.second)))
    if graphs_in(kernel) and not isinstance(kernel, Graph):
        raise ValueError(f"a graph kernel can be fitted in sums and products, not inside a {type(kernel).__name__}")
    return graph(kernel) if isinstance(kernel, Graph) else other(kernel)
