"""Conditioning and predicting on rows that stay on the host, a block at a time."""

import warnings
from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import Float

from drbm_gp import gp
from drbm_gp.deep_kernel import padding
from drbm_gp.deep_kernel.model import DeepKernel, Fitted
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import available_bytes, padded, real_rows
from drbm_gp.engine.rows import Rows, call_on_rows, map_rows, thin
from drbm_gp.gp import inducing
from drbm_gp.gp.likelihoods import Inference
from drbm_gp.gp.linalg import matmul

# Where a sample of the labels will do, it has this many for each inducing point.
ROWS_PER_INDUCING_POINT = 5
# The N×N arrays that are alive at once while the evidence is differentiated, and the N×M ones with inducing points.
_SQUARE_ARRAYS, _TALL_ARRAYS = 8, 3


def embed(network: Any, x: Rows, dtype: Any) -> Float[np.ndarray, "rows features"]:
    """F(x | W) on the host, in this dtype."""
    return (x.dense() if network is None else call_on_rows(network, x)).astype(dtype, copy=False)


def choose_inducing(rng: np.random.Generator, network: Any, x: Rows, n: int) -> Rows:
    """n inputs that are spread over the data, by k-means++ on their features; or all the rows, if there are no more.

    Under a network they are the seeds, which are rows. Otherwise they are the centres.
    """
    if n >= len(x):
        return x
    x_few = x.select(thin(np.arange(len(x)), ROWS_PER_INDUCING_POINT * n))
    f = embed(network, x_few, np.float64)
    f -= f.mean(axis=0)
    norms, nearest, seeds = np.sum(f**2, axis=1), np.full(len(f), np.inf), [int(rng.integers(len(f)))]
    while len(seeds) < n:
        nearest = np.clip(norms + norms[seeds[-1]] - 2 * f @ f[seeds[-1]], 0, nearest)
        if nearest.max() <= 1e-12 * norms.max():
            break
        seeds.append(rng.choice(len(f), p=nearest / nearest.sum()))
    if network is not None:
        return x_few.select(np.unique(seeds))
    with warnings.catch_warnings(action="ignore"):  # A centre that loses its rows stays where it is.
        return Rows(
            (scipy.cluster.vq.kmeans2(x.spread(10 * n), x_few[np.unique(seeds)], 5, minit="matrix")[0],), dtype=x.dtype
        )


def condition_rows(model: DeepKernel, x: Rows, y: np.ndarray, z: Rows | None) -> tuple[Fitted, Inference]:
    """`condition`, with its results on the host."""
    basis: Any = embed(model.network, x if z is None else z, y.dtype)
    if z is None:
        given = padded(basis), padded(y), real_rows(len(y))
        posterior, inference = padding.trimmed(_condition(model.kernel, model.likelihood, *given), len(y))
    else:
        whitening = _whiten(model.kernel, basis)
        Phi, residual = map_rows(_project, (model, basis, whitening), x)
        posterior, inference = _infer(model.likelihood, gp.LowRank(Phi, residual, whitening), y)
    if not np.isfinite(inference.log_evidence):
        raise FloatingPointError(
            "the kernel matrix is not positive definite: use precision='float64', or a lower fine_tune_rate"
        )
    return jax.device_get((Fitted(model, basis, posterior), inference))


def explained(kernel: gp.Kernel, basis: Any, root: Any, f: Float[np.ndarray, "rows features"]) -> np.ndarray:
    """root · k*, with rows of zeros below. Stacked roots become one that explains as much as they do on average."""
    if root.ndim > 2:
        root = np.linalg.qr(root.reshape(-1, root.shape[-1]) / len(root) ** 0.5, mode="r")
    return map_rows(
        _explained, (kernel, padded(basis), padded(root, 0, 1, mode="constant")), Rows((f,), dtype=f.dtype.type)
    ).T


def _explained(given: Any, f: jax.Array) -> jax.Array:
    kernel, basis, root = given
    return matmul(root, kernel(basis, f)).T


def padded_fit(fitted: Fitted) -> Fitted:
    """The same predictions from programs that nearby numbers of labels share."""
    return Fitted(fitted.model, *padding.widened(fitted.basis, fitted.posterior), *fitted[3:])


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
    (model, basis, whitening), f = given, given[0].features(x)
    return inducing.project(whitening, model.kernel(basis, f), model.kernel.diagonal(f))[:2]


_condition = jit(lambda kernel, likelihood, f, y, real: padding.condition(likelihood, kernel(f), y, real))
_whiten = jit(lambda kernel, basis: inducing.whiten(kernel(basis)))
_infer = jit(lambda likelihood, K, y: likelihood.condition(K, y))
