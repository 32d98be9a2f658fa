"""Joining rows to their neighbours, and the smoothest functions on that graph."""

import functools
from typing import Any

import jax
import numpy as np
import scipy.linalg
import scipy.sparse
import sklearn
from jaxtyping import Float
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh

from drbm_gp.engine.rows import Rows, call_on_rows, thin
from drbm_gp.gp.graphs import Eigenmap, edge_weights
from drbm_gp.graph.projecting import projection

# The search for neighbours takes quadratic time. Further rows are placed on the graph as new rows are.
MOST_NODES = 100_000
_LARGEST_DENSE = 1000
# Lanczos runs on this power of the lazy walk, whose products are cheaper than its own orthogonalisation.
_POWER = 12


def eigenmap(x: Any, kind: str = "table", *, neighbours: int = 20, eigenvectors: int = 100) -> Eigenmap:
    """The graph of the rows of x, which should be scaled, in memory that is linear in them.

    `kind` is "images" or "words" for those, and chooses the `projection`. A small set gets fewer neighbours, at most
    half the root of its size, and at most one eigenvector for every three rows.

    >>> x = np.r_[np.linspace(0, 1, 50), np.linspace(2, 3, 50)][:, None]
    >>> (eigenmap(x).eigenvalues < 1e-6).sum().item()  # One for each cluster.
    2
    """
    if not isinstance(x, Rows):
        x = Rows((x.tocsr() if scipy.sparse.issparse(x) else np.asarray(x),))
    if x.parts[0].ndim != 2 or len(x) < 3 or min(neighbours, eigenvectors) < 1:
        raise ValueError("a graph needs a matrix of at least 3 rows, and at least one neighbour and one eigenvector")
    x = x.select(thin(np.arange(len(x)), MOST_NODES))
    project = projection(x, kind)
    nodes, k = call_on_rows(project, x).astype(np.float32), min(neighbours, max(round(len(x) ** 0.5 / 2), 2))
    distances, nearest = sklearn.neighbors.NearestNeighbors(n_neighbors=k).fit(nodes).kneighbors()
    reach = distances[:, -1].astype(np.float32) ** 2
    weights = np.asarray(jax.jit(edge_weights)(distances.astype(np.float32) ** 2, reach[nearest]), float)
    W = scipy.sparse.csr_array((weights.ravel(), nearest.ravel(), np.arange(0, nearest.size + 1, k)), (len(x),) * 2)
    values, vectors = smoothest(W.maximum(W.T), min(eigenvectors, max(len(x) // 3, 2)))
    vectors /= np.sqrt(np.mean(np.sum(vectors**2, axis=1)))
    return Eigenmap(project, nodes, reach, values.astype(np.float32), vectors.astype(np.float32), k)  # type: ignore[arg-type]


def smoothest(
    W: scipy.sparse.csr_array, count: int
) -> tuple[Float[np.ndarray, " count"], Float[np.ndarray, "n count"]]:
    """The least λ, and their φ with φᵀDφ = 1, that solve (D − W) φ = λ D φ for a symmetric W with row sums D."""
    n, root = W.shape[0], np.sqrt(W.sum(axis=1))
    walk = ((W / root[:, None] / root + scipy.sparse.eye_array(n)) / 2).tocsr()
    if n <= max(_LARGEST_DENSE, 3 * count):
        values, vectors = scipy.linalg.eigh(walk.toarray(), subset_by_index=(n - count, n - 1))
    else:
        # Each piece of the graph has λ = 0, and Lanczos misses repeated values. So those are written down.
        pieces, piece = connected_components(W, directed=False)
        flat = scipy.sparse.csc_array((root / np.sqrt(np.bincount(piece, root**2))[piece], (np.arange(n), piece)))
        largest = np.argsort(-np.bincount(piece), kind="stable")[: min(pieces, max(count // 2, 1))]
        values, vectors = np.ones(len(largest)), flat[:, largest].toarray()
        if count > len(largest):
            single, flat = walk.astype(np.float32), flat.astype(np.float32)
            single.indices, single.indptr = scipy.sparse.safely_cast_index_arrays(single)  # A third faster in int32.

            def power(v: np.ndarray) -> np.ndarray:
                return functools.reduce(lambda v, _: single @ v, range(_POWER), v - flat @ (flat.T @ v))

            start = np.random.default_rng(0).standard_normal(n, np.float32)
            operator = LinearOperator((n, n), power, dtype=np.float32)
            found = eigsh(operator, count - len(largest), which="LA", v0=start, tol=1e-3)[1].astype(float)
            values, vectors = np.r_[np.sum(found * (walk @ found), axis=0), values], np.c_[found, vectors]
    order = np.argsort(-values, kind="stable")
    return np.maximum(2 - 2 * values[order], 0), vectors[:, order] / root[:, None]
