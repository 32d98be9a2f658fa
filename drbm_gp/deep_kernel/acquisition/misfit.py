"""What a model may have missed where nothing has been run.

A campaign's labels are not a random sample. They crowd about the best, so that its model is fitted to one hill and is
too sure of the rest. The search therefore adds a small second function with a fixed prior, which the labels pin to 0.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp._pytrees import Module, namespace
from drbm_gp.data.columns import Encoded
from drbm_gp.deep_kernel.inference import Known
from drbm_gp.engine.stages import stage
from drbm_gp.gp.linalg import matmul

# Its variance is this many times the model's held-out squared error, so an outcome that is a plain line has none.
_OF_ERROR = 3.0
# It is at most half the labels' variance. With 0.15 more campaigns stayed on their first hill, and 1 did no better.
_MOST_VARIANCE = 0.5
# The noise of a label, as a share of that. It only keeps near copies from being singular.
_NOISE = 1e-4


class Misfit(Module):
    """A GP with a Matérn 5/2 kernel of unit length on `coordinates` of the rows, given that it is 0 at the labels.

    Each target has its own prior `variance`, in standardised units.
    """

    coordinates: Any
    basis: Float[Any, "labels features"]
    root: Float[Any, "labels labels"]
    variance: Float[Any, " targets"]

    @classmethod
    def of(cls, coordinates: Any, runs: Encoded, known: Known, errors: Float[Any, " targets"]) -> "Misfit":
        """For a model of the `known` runs with these held-out squared errors, as shares of the labels' variances."""
        basis = coordinates(runs)
        basis, root = jax.device_put((basis, _root(basis, known)))  # Each step of a search reads them.
        return cls(coordinates, basis, root, namespace(errors).fmin(_OF_ERROR * errors, _MOST_VARIANCE))

    def __call__(self, rows: Encoded, first: int) -> tuple[Float[Any, " rows"], Float[Any, "rows first"]]:
        """For a prior variance of 1: its variance at these rows, and its covariance with the first of them."""
        return _moments(self.replace(coordinates=None, variance=None), self.coordinates(rows), first=first)


@stage
def _root(basis: Float[Array, "labels features"], known: Known) -> Float[Array, "labels labels"]:
    K = jnp.where(known[:, None] & known, gp.kernels.Matern52()(basis), 0)
    return gp.condition(gp.linalg.add_diagonal(K, _NOISE), 0 * basis[:, 0]).root * known


@stage
def _moments(misfit: Misfit, f: Float[Array, "rows features"], *, first: int) -> tuple[Array, Array]:
    kernel = gp.kernels.Matern52()
    explained = matmul(misfit.root, kernel(misfit.basis, f))
    variance = jnp.maximum(1 - jnp.sum(explained**2, axis=0), 0)
    covariance = kernel(f, f[:first]) - matmul(explained.T, explained[:, :first])
    return variance, covariance
