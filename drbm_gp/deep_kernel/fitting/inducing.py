"""Placing inducing points, and the prior of many rows through them."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drbm_gp import gp
from drbm_gp.deep_kernel.inference import Known, Prior
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.engine.stages import over_rows, stage
from drbm_gp.gp import inducing
from drbm_gp.gp.linalg import matmul

# Where a sample of the labels will do, it has this many for each inducing point.
ROWS_PER_INDUCING_POINT = 5
# The centres have all but stopped after this many of Lloyd's iterations.
_ITERATIONS = 5


@stage
def spread_out(key: PRNGKeyArray, f: Features, known: Known, *, count: int) -> Int[Array, " count"]:
    """This many of the known rows, by k-means++.

    Each is drawn in proportion to its squared distance from the nearest one before it.
    """
    f = f - f.mean(axis=0, where=known[:, None])
    norms = jnp.sum(f**2, axis=1)

    def draw(nearest: Float[Array, " rows"], i: Array) -> tuple[Array, Array]:
        total = jnp.cumsum(known * (nearest + jnp.finfo(f.dtype).tiny))
        seed = jnp.argmax(total > total[-1] * jax.random.uniform(jax.random.fold_in(key, i), dtype=f.dtype))
        return jnp.clip(norms + norms[seed] - 2 * matmul(f, f[seed]), 0, nearest), seed

    return jax.lax.scan(draw, jnp.full_like(norms, 4 * norms.max()), jnp.arange(count))[1]


@stage
def centred(centres: Features, f: Features, known: Known) -> Features:
    """The centres after Lloyd's iterations of k-means. One that loses its rows stays where it is."""

    def step(_: Any, centres: Features) -> Features:
        nearest = gp.squared_distances(f, centres).argmin(axis=1)
        counts = jax.ops.segment_sum(known.astype(f.dtype), nearest, len(centres))[:, None]
        sums = jax.ops.segment_sum(f * known[:, None], nearest, len(centres))
        return jnp.where(counts > 0, sums / counts, centres)

    return jax.lax.fori_loop(0, _ITERATIONS, step, centres)


def low_rank(model: DeepKernel, x: Any, basis: Features) -> Prior:
    """The prior of the rows x through inducing points with the features `basis`."""
    whitening = _whiten(model.kernel, basis)
    features, residual, mean = over_rows(_project, (model, basis, whitening), x)
    return Prior(gp.LowRank(features, residual, whitening), mean)


@stage
def _whiten(kernel: gp.Kernel, basis: Features) -> Float[Array, "m m"]:
    return inducing.whiten(kernel(basis))


def _project(given: tuple[DeepKernel, Any, Any], x: Any) -> Any:
    model, basis, whitening = given
    f = model.features(x)
    K = inducing.project(whitening, model.kernel(basis, f), model.kernel.diagonal(f))
    return K.features, K.residual, model.mean_at(f)
