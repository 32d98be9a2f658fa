"""Joining rows to their neighbours, and the smoothest functions on that graph."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import sklearn
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from drbm_gp.engine.rows import Rows, call_on_rows, thin
from drbm_gp.gp.graphs import Eigenmap, Projection, edge_weights
from drbm_gp.graph.projecting import projection

Spectrum = tuple[Float[np.ndarray, " count"], Float[np.ndarray, "n count"]]

# The search for neighbours takes quadratic time. Further rows are placed on the graph as new rows are.
MOST_NODES = 100_000
NEIGHBOURS, EIGENVECTORS = 20, 100
_LARGEST_DENSE = 1000
# Lanczos runs on this power of the lazy walk, whose products are cheaper than its own orthogonalisation.
_POWER = 12
# A graph is thin if its rows can be put in an order in which no edge spans more than this share of them, or this many.
_THIN_SHARE, _THIN_ROWS = 0.05, 2500
# Each separate piece of a graph gets a coordinate of its own, up to this many: 200 MB for the most nodes.
_MOST_PIECES = 500


def eigenmap(
    x: Any, kind: str = "table", *, neighbours: int = NEIGHBOURS, eigenvectors: int = EIGENVECTORS
) -> Eigenmap:
    """The graph of the different rows of x, which should be scaled, in memory that is linear in them.

    `kind` is "images" or "words" for those, and chooses the `projection`. A small set gets fewer neighbours, at most
    half the root of its size, and at most one eigenvector for every three rows. One of many pieces gets more.

    >>> from drbm_gp.graph import eigenmap
    >>> x = np.r_[np.linspace(0, 1, 50), np.linspace(2, 3, 50)][:, None]
    >>> (eigenmap(x).eigenvalues < 1e-6).sum().item()  # One for each cluster.
    2
    """
    if not isinstance(x, Rows):
        x = Rows((x.tocsr() if scipy.sparse.issparse(x) else np.asarray(x),))
    if x.parts[0].ndim == 2:
        x = distinct(x.select(thin(np.arange(len(x)), MOST_NODES)))[0]
    if x.parts[0].ndim != 2 or len(x) < 3 or min(neighbours, eigenvectors) < 1:
        raise ValueError("a graph needs a matrix of at least 3 different rows, one neighbour and one eigenvector")
    project = projection(x, kind)
    return joined(project, call_on_rows(project, x), neighbours, eigenvectors)


def distinct(x: Rows) -> tuple[Rows, Int[np.ndarray, " rows"]]:
    """The rows without their copies, which would be one another's only neighbours; and each row's place among those."""
    _, first, which = np.unique(x.digests(), return_index=True, return_inverse=True)
    return x.select(np.sort(first)), np.argsort(np.argsort(first))[which]


def joined(project: Projection, nodes: Float[np.ndarray, "n dims"], neighbours: int, eigenvectors: int) -> Eigenmap:
    """The graph of the nodes to which `project` has mapped some rows."""
    n, nodes = len(nodes), nodes.astype(np.float32)
    k = min(neighbours, max(round(n**0.5 / 2), 2))
    distances, nearest = sklearn.neighbors.NearestNeighbors(n_neighbors=k).fit(nodes).kneighbors()
    reach = distances[:, -1].astype(np.float32) ** 2
    weights = np.asarray(edge_weights(distances.astype(np.float32) ** 2, reach[nearest]), float)
    W = scipy.sparse.csr_array((weights.ravel(), nearest.ravel(), np.arange(0, nearest.size + 1, k)), (n, n))
    pieces = connected_components(W, directed=False)[0]
    count = max(min(eigenvectors, max(n // 3, 2)), min(pieces, _MOST_PIECES) + min(eigenvectors, n // 3) // 2)
    values, vectors = smoothest(W.maximum(W.T), count)
    vectors /= np.sqrt(np.mean(np.sum(vectors**2, axis=1)))
    return Eigenmap(project, nodes, reach, values.astype(np.float32), vectors.astype(np.float32), k)  # type: ignore[arg-type]


def smoothest(W: scipy.sparse.csr_array, count: int) -> Spectrum:
    """The least λ, and their φ with φᵀDφ = 1, that solve (D − W) φ = λ D φ for a symmetric W with row sums D."""
    n, root = W.shape[0], np.sqrt(W.sum(axis=1))
    walk = ((W / root[:, None] / root + scipy.sparse.eye_array(n)) / 2).tocsr()
    if n <= max(_LARGEST_DENSE, 3 * count):
        values, vectors = scipy.linalg.eigh(walk.toarray(), subset_by_index=(n - count, n - 1))
    else:
        values, vectors = _by_lanczos(walk, root, count)
    order = np.argsort(-values, kind="stable")
    return np.maximum(2 - 2 * values[order], 0), vectors[:, order] / root[:, None]


def _by_lanczos(walk: scipy.sparse.csr_array, root: Float[np.ndarray, " n"], count: int) -> Spectrum:
    """The walk's largest eigenvalues. Each piece has a 1, and Lanczos misses repeats, so those are written down."""
    n, rng = len(root), np.random.default_rng(0)
    pieces, piece = connected_components(walk, directed=False)
    flat = scipy.sparse.csc_array((root / np.sqrt(np.bincount(piece, root**2))[piece], (np.arange(n), piece)))
    room = min(pieces, _MOST_PIECES, count)
    # Pieces that outnumber the coordinates get random directions among them, which are nearly at right angles.
    vectors = flat @ (np.eye(room) if pieces == room else np.linalg.qr(rng.standard_normal((pieces, room)))[0])
    if count == room:
        return np.ones(room), vectors
    sharpen, dtype = (_inverse(walk), np.float64) if _is_thin(walk) else (_power(walk), np.float32)
    flat = flat.astype(dtype)

    def without_flat(v: np.ndarray) -> np.ndarray:
        return v - flat @ (flat.T @ v)

    operator = LinearOperator((n, n), lambda v: without_flat(sharpen(without_flat(v))), dtype=dtype)
    found = eigsh(operator, count - room, which="LA", v0=rng.standard_normal(n, dtype), tol=1e-3)[1].astype(float)
    return np.r_[np.sum(found * (walk @ found), axis=0), np.ones(room)], np.c_[found, vectors]


def _is_thin(walk: scipy.sparse.csr_array) -> bool:
    """A walk takes very long to cross a thin graph, and its matrix is quick to factor."""
    place, (i, j) = np.argsort(reverse_cuthill_mckee(walk, symmetric_mode=True)), walk.tocoo().coords
    return bool(np.abs(place[i] - place[j]).max() <= min(_THIN_SHARE * len(place), _THIN_ROWS))


def _inverse(walk: scipy.sparse.csr_array) -> Callable:
    shifted = (1 + 1e-9) * scipy.sparse.eye_array(walk.shape[0]) - walk
    return splu(shifted.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


def _power(walk: scipy.sparse.csr_array) -> Callable:
    single = walk.astype(np.float32)
    single.indices, single.indptr = scipy.sparse.safely_cast_index_arrays(single)  # A third faster in int32.
    return lambda v: functools.reduce(lambda v, _: single @ v, range(_POWER), v)
