"""What a model may have missed where nothing has been run.

A campaign's labels are not a random sample. They crowd about the best, so that its model is fitted to one hill and is
too sure of the rest. The search therefore adds a small second function with a fixed prior, which the labels pin to 0.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp._pytrees import Module
from drbm_gp.data.columns import Encoded
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import thin
from drbm_gp.engine.stages import stage
from drbm_gp.gp.linalg import matmul

# Its variance is this many times the model's held-out squared error, so an outcome that is a plain line has none.
_OF_ERROR = 3.0
# It is at most this share of the labels' variance. A share of 0.5 did no better on test functions.
_MOST_VARIANCE = 0.15
# The noise of a label, as a share of that. It only keeps near copies from being singular.
_NOISE = 1e-4
# More labels than this leave no room for it to matter.
_MOST_LABELS = 512


class Misfit(Module):
    """A GP with a Matérn 5/2 kernel of unit length on `coordinates` of the rows, given that it is 0 at the labels.

    Each target has its own prior `variance`, in standardised units.
    """

    coordinates: Any
    basis: Float[Any, "labels features"]
    root: Float[Any, "labels labels"]
    variance: Float[Any, " targets"]

    @classmethod
    def of(cls, coordinates: Any, labelled: Encoded, errors: Float[np.ndarray, " targets"]) -> "Misfit":
        """For a model with these held-out squared errors, as shares of the labels' variances."""
        basis = coordinates(labelled[thin(np.arange(len(labelled)), _MOST_LABELS)])
        known = padded(np.ones(len(basis), bool), mode="constant")
        basis, root = jax.device_put((padded(basis), _root(padded(basis), known)))  # Each step of a search reads them.
        return cls(coordinates, basis, root, np.fmin(_OF_ERROR * errors, _MOST_VARIANCE))

    def __call__(self, rows: Encoded, first: int) -> tuple[Float[Any, " rows"], Float[Any, "rows first"]]:
        """For a prior variance of 1: its variance at these rows, and its covariance with the first of them."""
        return _moments(self.replace(coordinates=None, variance=None), self.coordinates(rows), first=first)


@stage
def _root(basis: Float[Array, "labels features"], known: Any) -> Float[Array, "labels labels"]:
    K = jnp.where(known[:, None] & known, gp.kernels.Matern52()(basis), 0)
    return gp.condition(gp.linalg.add_diagonal(K, _NOISE), 0 * basis[:, 0]).root * known


@stage
def _moments(misfit: Misfit, f: Float[Array, "rows features"], *, first: int) -> tuple[Array, Array]:
    kernel = gp.kernels.Matern52()
    explained = matmul(misfit.root, kernel(misfit.basis, f))
    variance = jnp.maximum(1 - jnp.sum(explained**2, axis=0), 0)
    covariance = kernel(f, f[:first]) - matmul(explained.T, explained[:, :first])
    return variance, covariance
