"""The linear functions of some rows that change least between neighbours.

Neighbours are mostly of one class, so their differences show the scatter within the classes without any label. These
axes are to that scatter what Fisher's discriminants are to the true one: locality preserving projections (He and
Niyogi, 2003).
"""

import numpy as np
import scipy.linalg
import sklearn
from jaxtyping import Float

# From 5 to 20 made no difference.
_NEIGHBOURS = 10
# This share of the mean scatter is added on every axis, so that one with little variance is not taken for smooth.
_SHRINKAGE = 0.1


def smooth_axes(z: Float[np.ndarray, "rows dims"]) -> tuple[Float[np.ndarray, " dims"], Float[np.ndarray, "dims dims"]]:
    """The ratios r and the axes a that solve T a = r S a, with aᵀS a = 1, the smoothest first.

    T is the covariance of the rows, and S half that of the differences between neighbours.

    >>> from drbm_gp.graph.smoothness import smooth_axes
    >>> z = np.random.default_rng(0).normal(size=(200, 8)) * [0.1, *[1] * 7]
    >>> z[:100, 0] += 3  # Two clusters, apart along the first column.
    >>> print(abs(smooth_axes(z)[1][:, 0]).argmax())
    0
    """
    nearest = sklearn.neighbors.NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(z).kneighbors(return_distance=False)
    differences = (z[:, None] - z[nearest]).reshape(-1, z.shape[1])
    scatter = differences.T @ differences / (2 * len(differences))
    total = np.cov(z, rowvar=False)
    # Rows with many near copies have next to no scatter.
    least = _SHRINKAGE * max(np.trace(scatter), 1e-6 * np.trace(total)) / len(scatter)
    ratios, axes = scipy.linalg.eigh(total, scatter + least * np.eye(len(scatter)))
    return np.maximum(ratios[::-1], 0), axes[:, ::-1]
