"""A GP's posterior on the features of a network, exact or through inducing points, and predictions from it."""

import warnings
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float
from scipy.cluster.vq import kmeans2
from sklearn.cluster import kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning

from drbm_gp import gp, rbm
from drbm_gp.gp import inducing
from drbm_gp.training.calibration import Calibration
from drbm_gp.training.hyperparameters import Hyperparameters
from drbm_gp.training.observations import Diagnostics, Observations
from drbm_gp.training.pretraining import features
from drbm_gp.training.rows import Rows, map_blocks, thin

# Where a sample of the labels will do, it has this many for each inducing point.
ROWS_PER_INDUCING_POINT = 5


def embed(stack: rbm.Stack, x: Rows, dtype: Any) -> Float[np.ndarray, "rows features"]:
    """F(x | W) on the host, in this dtype. Without layers it is x as it is."""
    if not stack.layers:
        return x.dense()
    return map_blocks(Partial(features, jax.device_put(stack)), x).astype(dtype, copy=False)


def choose_inducing(rng: np.random.Generator, stack: rbm.Stack, x: Rows, n: int) -> Rows:
    """n inputs that are spread over the data, by k-means++ on their features; or all the rows, if there are no more.

    Under a network they are the seeds, which are rows. Otherwise they are the centres.
    """
    if n >= len(x):
        return x
    candidates = thin(np.arange(len(x)), ROWS_PER_INDUCING_POINT * n)
    f = embed(stack, x.select(candidates), np.float64)
    _, chosen = kmeans_plusplus(f - f.mean(axis=0), n, n_local_trials=1, random_state=int(rng.integers(2**31)))
    if stack.layers:
        return x.select(candidates[np.unique(chosen)])
    with warnings.catch_warnings(action="ignore"):  # A centre that loses its rows stays where it is.
        return Rows(
            (kmeans2(x.spread(10 * n), f[np.unique(chosen)].astype(x.dtype), 5, minit="matrix")[0],), dtype=x.dtype
        )


def condition(
    observations: Observations, stack: rbm.Stack, hyper: Hyperparameters, x: Rows, y: np.ndarray, z: Rows | None
) -> tuple[Float[np.ndarray, "basis features"], gp.Posterior, Diagnostics]:
    """The features of the inducing inputs z, or else of x, and the posterior expressed on them.

    Raises or warns of whatever the diagnostics report.
    """
    basis = embed(stack, x if z is None else z, y.dtype)
    K: Any = _kernel(hyper, basis)
    if z is not None:
        whitening = jax.jit(inducing.whiten)(K)
        projection = Partial(_project, *jax.device_put((stack, hyper, basis)), whitening)
        Phi, residual = jax.device_put(map_blocks(projection, x))
        K = gp.LowRank(Phi, residual, whitening)
    posterior, diagnostics = jax.device_get(_condition(observations, K, hyper, y))
    if not np.isfinite(diagnostics.log_evidence):
        raise FloatingPointError(
            "the kernel matrix is not positive definite: use precision='float64', or a lower fine_tune_rate"
        )
    if not diagnostics.converged:
        warnings.warn("expectation propagation did not converge", ConvergenceWarning, stacklevel=2)
    if diagnostics.jitter > 0:
        message = f"the kernel matrix was singular; {diagnostics.jitter:.2g} was added to its diagonal"
        warnings.warn(message, stacklevel=2)
    return basis, posterior, diagnostics


@jax.jit
def latents(
    observations: Observations,
    stack: rbm.Stack,
    hyper: Hyperparameters,
    basis: Float[Array, "basis features"],
    posterior: gp.Posterior,
    calibration: Calibration,
    x: Float[Array, "rows visible"],
) -> gp.Moments:
    """The calibrated latent moments at x."""
    return calibration.apply(observations.predict(posterior, hyper.kernel(basis, rbm.features(stack, x)), hyper.alpha))


_kernel = jax.jit(Hyperparameters.kernel)


@jax.jit
def _project(stack: rbm.Stack, hyper: Hyperparameters, basis: Array, whitening: Array, x: Array) -> tuple[Array, Array]:
    return inducing.project(whitening, hyper.kernel(basis, rbm.features(stack, x)), hyper.alpha)[:2]


@jax.jit
def _condition(
    observations: Observations, K: Any, hyper: Hyperparameters, y: Array
) -> tuple[gp.Posterior, Diagnostics]:
    return observations.condition(K, hyper.noise, y)
