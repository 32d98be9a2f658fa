"""The kernel's hyperparameters: started from the data, and fitted to the evidence by L-BFGS."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree
from tqdm import tqdm

from drbm_gp import gp
from drbm_gp.gp.kernels import OtherPoints, Points, kernel_from_distances
from drbm_gp.gp.linalg import Scalar, warn_if_narrowed
from drbm_gp.training.observations import Observations, Prior
from drbm_gp.training.scanning import Start, ard_starts, spherical_starts

# ARD stops once an iteration gains less than this many nats for each label.
_ARD_TOLERANCE = 1e-4
# L-BFGS's first step is the bare gradient, which over many length scales is tiny. It needs a few more.
_FEWEST_ITERATIONS = 4
_LOG_ODDS = 4.0


class Hyperparameters(NamedTuple):
    """The logarithms of α, β (a scalar, or a vector for ARD) and σ², for targets of unit variance."""

    log_alpha: Scalar
    log_beta: Float[Array, " *dims"]
    log_noise: Scalar

    @property
    def alpha(self) -> Scalar:
        return _exp(self.log_alpha)

    @property
    def beta(self) -> Float[Array, " *dims"]:
        return _exp(self.log_beta)

    @property
    def noise(self) -> Scalar:
        return _exp(self.log_noise)

    def per_dimension(self, dims: int) -> "Hyperparameters":
        """The same spherical kernel, written with one β for each dimension."""
        return self._replace(log_beta=jnp.full(dims, self.log_beta))

    def kernel(self, x: Points, z: OtherPoints | None = None) -> Float[Array, "n m"]:
        """The kernel with these hyperparameters, in their dtype."""
        warn_if_narrowed(self)
        x, z = jax.tree.map(lambda a: jnp.asarray(a, jnp.result_type(self.log_alpha)), (x, z))
        return gp.kernel(x, z, alpha=self.alpha, beta=self.beta)

    def prior(self, x: Points, inducing: OtherPoints | None = None) -> Prior:
        """The covariance of the latent values at x: whole, or through inducing inputs."""
        if inducing is None:
            return self.kernel(x)
        return gp.low_rank(self.kernel(inducing), self.kernel(inducing, x), self.alpha)

    def log_prior(self, spread: float | Scalar) -> Scalar:
        """−Σₖ (log βₖ − mean log β)² / 2·spread², which ties ARD's length scales together."""
        return -jnp.sum(((self.log_beta - self.log_beta.mean()) / spread) ** 2) / 2


def _exp(x: Any) -> Any:
    """A fitted model's values stay on the host, where float64 needs no setting of JAX."""
    return jnp.exp(x) if isinstance(x, jax.Array) else np.exp(x)


def initial(x: Float[np.ndarray, "n dims"]) -> Hyperparameters:
    """α = 1, σ² = 0.1, and β = the total variance of x, at which typical pairs have correlation 1/e."""
    spread = float(x.var(axis=0).sum())
    return Hyperparameters(*(jnp.asarray(math.log(v), x.dtype) for v in (1.0, spread or 1.0, 0.1)))


def box(start: Hyperparameters, least_noise: float = 0.0) -> tuple[Hyperparameters, Hyperparameters]:
    """Lower and upper bounds that keep α/σ², and with it the condition number, within what the dtype can factor."""
    most_alpha, resolvable, finest = (1e4, 1e-6, 24) if start.log_alpha.dtype == jnp.float64 else (1e2, 1e-4, 14)
    log_beta = float(np.mean(np.asarray(start.log_beta)))
    lower: Any = math.log(1e-4), log_beta - finest, math.log(max(least_noise, resolvable))
    upper: Any = math.log(most_alpha), log_beta + 14, math.log(10)
    return Hyperparameters(*lower), Hyperparameters(*upper)


def fit_hyperparameters(
    observations: Observations,
    x: Float[np.ndarray, "n dims"],
    y: Float[np.ndarray, "n *classes"],
    inducing: Float[np.ndarray, "m dims"] | None = None,
    *,
    ard: bool = False,
    ard_spread: float | None = None,
    max_iter: int = 50,
    verbose: bool = False,
) -> tuple[Hyperparameters, int]:
    """Maximises the evidence in the dtype of x, and counts its evaluations.

    L-BFGS sets out from the best of a few scanned starts; for ARD, one of them is the spherical fit.
    `ard_spread` is the standard deviation of a normal prior on each log β about their mean.
    """
    start, warm, evaluations = initial(x), observations.cold(jnp.asarray(y)), 0
    lower, upper = box(start)

    def value_and_grad(prior: Callable, inputs: Any, hyper: Hyperparameters) -> tuple[Scalar, Hyperparameters]:
        nonlocal warm, evaluations
        (value, warmer), gradient = _loss(hyper, prior, inputs, observations, y, warm)
        warm, evaluations = warmer if math.isfinite(value) else warm, evaluations + 1
        bar.set_postfix({"log evidence per label": f"{-float(value):.4f}"}, refresh=False)
        bar.update()
        return value, gradient

    def best(loss: Callable, first: Hyperparameters, scan: Callable[..., list[Start]]) -> Hyperparameters:
        starts = [first]
        for alpha, beta, noise in scan(x, y) if max_iter else []:
            # A classifier's latent values are log odds, which are larger than the labels that were scanned.
            found = (alpha, beta, noise) if observations.noisy else (_LOG_ODDS**2 * alpha, beta, start.noise)
            logs = (np.clip(np.log(v), a, b).astype(x.dtype) for v, a, b in zip(found, lower, upper, strict=True))
            starts.append(Hyperparameters(*jax.device_put(tuple(logs))))
        return min(starts, key=lambda h: np.nan_to_num(float(loss(h)[0]), nan=np.inf)) if starts[1:] else first

    with tqdm(desc="kernel", unit=" evaluations", disable=not verbose) as bar:
        general = functools.partial(value_and_grad, _general, jax.device_put((x, inducing, ard_spread or math.inf)))
        spherical = functools.partial(value_and_grad, _spherical, _distances(x)) if inducing is None else general
        hyper = _minimize_in_sigma(spherical, best(spherical, start, spherical_starts), lower, upper, max_iter)
        if ard:
            hyper = best(general, hyper.per_dimension(x.shape[1]), ard_starts)
            hyper = minimize(general, hyper, lower, upper, max_iter, _ARD_TOLERANCE)
    return hyper, evaluations


def _minimize_in_sigma(
    value_and_grad: Callable[[Hyperparameters], Any], start: Hyperparameters, lower: Any, upper: Any, max_iter: int
) -> Hyperparameters:
    """`minimize` over 3σ in place of log σ². The best noise is often none, which log σ² is slow to reach."""

    def encode(logs: Any) -> Any:
        return *logs[:2], 3 * np.exp(np.asarray(logs[2]) / 2)

    def decode(point: Any) -> Hyperparameters:
        return Hyperparameters(point[0], point[1], jax.device_put(2 * np.log(np.asarray(point[2]) / 3)))

    def chained(point: Any) -> tuple[Scalar, Any]:
        value, gradient = jax.device_get(value_and_grad(decode(point)))
        return value, (*gradient[:2], 2 * gradient[2] / float(point[2]))

    return decode(minimize(chained, encode(start), encode(lower), encode(upper), max_iter))


def minimize(
    value_and_grad: Callable[[PyTree], tuple[Scalar, PyTree]],
    start: PyTree,
    lower: PyTree,
    upper: PyTree,
    max_iter: int,
    tolerance: float = 0.0,
) -> PyTree:
    """L-BFGS-B over a pytree within bounds. Points where the value is not finite are stepped back from.

    It stops early once an iteration, after the first few, gains less than `tolerance`.
    """
    flat, unravel = ravel_pytree(start)
    if max_iter == 0:
        return start

    def flatten(tree: PyTree) -> np.ndarray:
        pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(start), strict=True)
        return np.concatenate([np.broadcast_to(leaf, like.shape).ravel() for leaf, like in pairs]).astype(float)

    worst = -math.inf

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal worst
        value, gradient = jax.device_get(value_and_grad(unravel(jnp.asarray(theta, flat.dtype))))
        if not (np.isfinite(value) and np.all(np.isfinite(gradient := flatten(gradient)))):
            return worst + abs(worst) + 1, np.zeros_like(theta)
        worst = max(worst, float(value))
        return float(value), gradient

    values: list[float] = []

    def stop_if_slow(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        values.append(intermediate_result.fun)
        if len(values) >= _FEWEST_ITERATIONS and values[-2] - values[-1] < tolerance * max(abs(values[-2]), 1):
            raise StopIteration

    bounds = scipy.optimize.Bounds(flatten(lower), flatten(upper))
    options = {"maxiter": max_iter, "maxfun": 2 * max_iter + 10, "ftol": 1e-7}
    found = scipy.optimize.minimize(
        evaluate, flatten(start), jac=True, method="L-BFGS-B", bounds=bounds, options=options, callback=stop_if_slow
    )
    return unravel(found.x.astype(flat.dtype))


_distances = jax.jit(gp.squared_distances)


def _spherical(hyper: Hyperparameters, distances: Float[Array, "n n"]) -> tuple[Array, Any]:
    """K and the log prior. The distances do not depend on a spherical β, so they are computed once."""
    return kernel_from_distances(distances / hyper.beta, hyper.alpha), 0.0


def _general(hyper: Hyperparameters, inputs: tuple[Points, OtherPoints | None, float]) -> tuple[Prior, Any]:
    x, inducing, spread = inputs
    return hyper.prior(x, inducing), hyper.log_prior(spread)


@functools.partial(jax.jit, static_argnames="prior")
@functools.partial(jax.value_and_grad, has_aux=True)
def _loss(
    hyper: Hyperparameters, prior: Callable, inputs: Any, observations: Observations, y: Array, warm: Any
) -> tuple[Scalar, Any]:
    K, log_prior = prior(hyper, inputs)
    if observations.noisy and isinstance(K, gp.LowRank):
        # The variational bound takes what the inducing points miss for noise, and so smooths the mean too much.
        K = K._replace(residual=0.0)
    log_evidence, warm = observations.log_evidence(K, hyper.noise, y, warm)
    return -(log_evidence + log_prior) / len(y), warm
