"""Conditioning on rows that stay on the host. The kernel and the inference are programs apart, so few are compiled."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Float, Int

from drbm_gp import gp
from drbm_gp.deep_kernel import padding, widths
from drbm_gp.deep_kernel.fitted import latent_moments
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import available_bytes, padded, real_rows
from drbm_gp.engine.rows import Rows, call_on_rows, map_rows, thin
from drbm_gp.gp import inducing
from drbm_gp.gp.inference import Inference, Prior, Targets

Points = Float[np.ndarray, "rows features"]

# Where a sample of the labels will do, it has this many for each inducing point.
ROWS_PER_INDUCING_POINT = 5
# The N×N arrays that are alive at once while the evidence is differentiated, and the N×M ones with inducing points.
_SQUARE_ARRAYS, _TALL_ARRAYS = 8, 3


def embed(network: Any, x: Rows, dtype: Any) -> Points:
    """F(x | W) on the host, in this dtype."""
    return (x.dense() if network is None else call_on_rows(network, x)).astype(dtype, copy=False)


def choose_inducing(rng: np.random.Generator, network: Any, x: Rows, n: int) -> Rows:
    """n inputs that are spread over the data, by k-means++ on their features; or all the rows, if there are no more.

    Under a network they are the seeds, which are rows. Otherwise they are the centres.
    """
    if n >= len(x):
        return x
    x_few = x.select(thin(np.arange(len(x)), ROWS_PER_INDUCING_POINT * n))
    seeds = _spread_out(rng, embed(network, x_few, np.float64), n)
    if network is not None:
        return x_few.select(seeds)
    with warnings.catch_warnings(action="ignore"):  # A centre that loses its rows stays where it is.
        centres, _ = scipy.cluster.vq.kmeans2(x.spread(10 * n), x_few[seeds], 5, minit="matrix")
    return Rows((centres,), dtype=x.dtype)


def _spread_out(rng: np.random.Generator, f: Points, n: int) -> Int[np.ndarray, " seeds"]:
    """Each seed is drawn in proportion to its squared distance from the nearest one before it."""
    f = f - f.mean(axis=0)
    norms = np.sum(f**2, axis=1)
    nearest = np.full(len(f), np.inf)
    seeds = [int(rng.integers(len(f)))]
    while len(seeds) < n:
        nearest = np.clip(norms + norms[seeds[-1]] - 2 * f @ f[seeds[-1]], 0, nearest)
        if nearest.max() <= 1e-12 * norms.max():
            break
        seeds.append(rng.choice(len(f), p=nearest / nearest.sum()))
    return np.unique(seeds)


def gram(kernel: gp.Kernel, f: Points) -> Prior:
    """The kernel among these features, padded."""
    return _gram(*widths.widened(kernel, padded(f)))


def low_rank(model: DeepKernel, x: Rows, basis: Points) -> gp.LowRank:
    """The prior of the rows through inducing points with the features `basis`."""
    whitening = _whiten(model.kernel, basis)
    features, residual = map_rows(_project, (model, basis, whitening), x)
    return gp.LowRank(features, residual, whitening)


def prior_of(model: DeepKernel, x: Rows, z: Rows | None, dtype: Any) -> tuple[Points, Prior]:
    """The basis, and the prior of the rows: a `gram`, or `low_rank` through the inducing inputs z."""
    basis = embed(model.network, x if z is None else z, dtype)
    return basis, gram(model.kernel, basis) if z is None else low_rank(model, x, basis)


def infer(
    likelihood: gp.Likelihood, K: Prior, y: Targets, held: Int[np.ndarray, " held"] | None = None
) -> tuple[gp.Posterior, Inference]:
    """`likelihood.condition` on all the labels but those that are `held` out, with its results on the host."""
    known = real_rows(len(y))
    known[[] if held is None else held] = False
    if isinstance(K, gp.LowRank):
        rows = slice(None) if held is None else np.flatnonzero(known)
        fewer = gp.LowRank(K.features[rows], K.residual[rows], K.whitening)
        posterior, inference = jax.device_get(_condition(likelihood, fewer, y[rows], None))
    else:
        posterior, inference = padding.trimmed(_condition(likelihood, K, padded(y), known), len(y))
    if not np.isfinite(inference.log_evidence):
        raise FloatingPointError(
            "the kernel matrix is not positive definite: use precision='float64', or a lower fine_tune_rate"
        )
    return posterior, inference


def predict_held(
    likelihood: gp.Likelihood, K: Prior, y: Targets, held: Int[np.ndarray, " held"]
) -> tuple[gp.Moments, float]:
    """The latent moments of the `held` labels given the others, and the mean variance of those, each left out."""
    if isinstance(K, gp.LowRank):
        # In whitened coordinates, the kernel between the inducing points and a row is the row's features.
        whitened = K._replace(whitening=jnp.eye(len(K.whitening), dtype=y.dtype))
        posterior, inference = infer(likelihood, whitened, y, held)
        k_star = padded(K.features[held]).T
        latent = _moments(likelihood, posterior, k_star, np.sum(k_star**2, axis=0) + padded(K.residual[held]))
        others = np.asarray(inference.left_out.variance)
    else:
        posterior, inference = infer(likelihood, K, y, held)
        latent = _moments_among(likelihood, padding.widened(y, posterior)[1], K, padded(held))
        others = np.delete(inference.left_out.variance, held, axis=0)
    return gp.Moments._make(np.asarray(part)[: len(held)] for part in latent), float(others.mean())


def gp_bytes(y: np.ndarray, n_inducing: int | None = None) -> int:
    """About what a GP on these targets needs; they have a column for each latent function, if there are several."""
    n, functions = len(y), y.size // len(y)
    m = min(n_inducing or n, n)
    return y.itemsize * m * ((_SQUARE_ARRAYS + 2 * functions - 2) * m + (_TALL_ARRAYS * n if n_inducing else 0))


def check_gp_fits(y: np.ndarray, n_inducing: int | None) -> None:
    """Raises `MemoryError` with the estimate and the alternative."""
    needed, available = gp_bytes(y, n_inducing), available_bytes()
    if available is not None and needed > available:
        model = f"a GP with {n_inducing:,} inducing points" if n_inducing else "an exact GP"
        remedy = "lower n_inducing" if n_inducing else "set n_inducing=1000"
        raise MemoryError(
            f"{model} on {len(y):,} labels needs about {needed / 2**30:,.0f} GiB, and there are "
            f"{available / 2**30:,.0f}: {remedy}, or use fewer labels"
        )


def _project(given: tuple[DeepKernel, Any, Any], x: Any) -> Any:
    model, basis, whitening = given
    f = model.features(x)
    return inducing.project(whitening, model.kernel(basis, f), model.kernel.diagonal(f))[:2]


@jit
def _moments_among(likelihood: gp.Likelihood, posterior: gp.Posterior, K: Any, rows: Any) -> gp.Moments:
    return latent_moments(likelihood, posterior, K[:, rows], jnp.diagonal(K)[rows])


_gram = jit(lambda kernel, f: kernel(f))
_whiten = jit(lambda kernel, basis: inducing.whiten(kernel(basis)))
_condition = jit(padding.condition)
_moments = jit(latent_moments)
