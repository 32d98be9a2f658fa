"""Coordinates on a graph of neighbouring rows, for rows that are in the graph and rows that are not."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp._pytrees import Module, namespace, static
from drbm_gp.gp.distances import Points, squared_distances
from drbm_gp.gp.linalg import product
from drbm_gp.rbm.checks import check_shapes

__all__ = ["Eigenmap", "Projection", "edge_weights"]

Edges: TypeAlias = Float[Array, "n neighbours"]
Coordinates: TypeAlias = Float[Array, "n eigenvectors"]

# An edge that only one of its ends would choose is most often one between clusters, and keeps this share.
_ONE_WAY = 0.025
_SHARPNESS = 6.0
# A row's coordinates fade once it is twice as far from the graph as the longest edges there: four times in squares.
_FARTHEST = 4.0


class Projection(Module):
    """Where neighbours are sought: (u(x) − mean) · axes, scaled to unit length if `unit`.

    u(x) is x, or √x if `root`. With `weights`, as for words, it is then weighted and scaled to unit length. A row
    that is longer than `longest` ends up off the unit sphere, so that a far row is still far.
    """

    mean: Float[Array, " columns"]
    axes: Float[Array, "columns dims"]
    weights: Float[Array, " columns"] | None = None
    root: bool = static(default=False)
    unit: bool = static(default=False)
    longest: Any = None

    def __call__(self, x: Points) -> Points:
        check_shapes("n columns, columns dims", x=x, axes=self.axes)
        centred = self.prepared(x) - self.mean
        z = product(centred, self.axes)
        return unit_length(z, self.longest) if self.unit else z

    def prepared(self, x: Points) -> Points:
        """u(x). The root is 0 at and below 0, with a slope of 0."""
        xp = namespace(x)
        x = xp.where(x > 0, xp.sqrt(xp.where(x > 0, x, 1)), 0) if self.root else x
        return x if self.weights is None else unit_length(x * self.weights)


def edge_weights(d: Edges, reach: Edges) -> Edges:
    """(1 − 2ε) min(a, b) + ε (a + b) for edges of squared length d, with ε = 0.025.

    a = exp(−6d / r) is what a row makes of the edge, r being the d of its last neighbour. b is what the other end,
    whose r is `reach`, makes of it, and is 0 beyond that.

    >>> from drbm_gp.gp.graphs import edge_weights
    >>> edge_weights(jnp.array([[0.0, 1.0]]), jnp.array([[1.0, 0.5]])).tolist()[0][0]
    1.0
    """
    xp = namespace(d, reach)
    a, b = (xp.exp(-_SHARPNESS * d / xp.maximum(r, 1e-20)) for r in (d.max(axis=1, keepdims=True), reach))
    b = xp.where(d <= 1.0001 * reach, b, 0)
    return (1 - 2 * _ONE_WAY) * xp.minimum(a, b) + _ONE_WAY * (a + b)


class Eigenmap(Module):
    """φ(x) = Σᵢ wᵢ φᵢ / Σᵢ wᵢ over the nodes nearest to x, with the `edge_weights` w. It fades to 0 far from them.

    The φᵢ solve (D − W) φ = λ D φ for the least λ, where W holds the graph's weights and D their sums.

    Attributes:
      project: maps rows to the space of the nodes.
      nodes: the rows of the graph, in that space.
      reach: each node's squared distance to its last neighbour.
      eigenvalues: λ, rising.
      eigenvectors: φ, scaled to a mean squared length of 1.
      neighbours: how many nodes a row is joined to.
    """

    project: Projection
    nodes: Float[Array, "nodes dims"]
    reach: Float[Array, " nodes"]
    eigenvalues: Float[Array, " eigenvectors"]
    eigenvectors: Float[Array, "nodes eigenvectors"]
    neighbours: int = static()

    def __call__(self, x: Points) -> Coordinates:
        graph = jax.lax.stop_gradient(jax.tree.map(jnp.asarray, self))
        z = graph.project(x)
        closeness = -squared_distances(graph.nodes, z.astype(graph.nodes.dtype)).T
        nearest = jax.lax.top_k(closeness, self.neighbours)[1]
        d, reach = jnp.sum((z[:, None] - graph.nodes[nearest]) ** 2, axis=2), graph.reach[nearest]
        beyond = d.min(axis=1) / (_FARTHEST * jnp.maximum(reach.max(axis=1), graph.reach.mean()) + 1e-20) - 1
        w = edge_weights(d, reach)
        w *= (jnp.exp(-jnp.maximum(beyond, 0)) / w.sum(axis=1))[:, None]
        return jnp.sum(w[..., None] * graph.eigenvectors[nearest], axis=1)


class Tabulated(Module):
    """An `Eigenmap` for rows that already end in their coordinates."""

    eigenvalues: Float[Array, " eigenvectors"]

    def __call__(self, x: Points) -> Coordinates:
        return x[:, -len(self.eigenvalues) :]


def unit_length(x: Points, longest: Any = None) -> Points:
    """x / ‖x‖ · max(‖x‖ / longest, 1)² for each row, and 0 for an empty one."""
    squared = (x**2).sum(axis=1, keepdims=True)
    excess = 1 if longest is None else (squared / longest**2).clip(min=1)
    return x * (squared + 1e-20) ** -0.5 * excess
