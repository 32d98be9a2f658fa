"""Rescaling a model's predictions on labels that it did not train on."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp.gp.linalg import Scalar, Vector
from drbm_gp.training.hyperparameters import minimize
from drbm_gp.training.observations import Observations
from drbm_gp.training.rows import thin

_MOST_LABELS = 10_000
_LEVEL, _HALF_WIDTH = 0.95, 1.959964


class Calibration(NamedTuple):
    """Factors on the latent mean and variance, and the noise variance that goes with them."""

    mean_scale: float = 1.0
    variance_scale: float = 1.0
    noise: float = 0.0

    def apply(self, latent: gp.Moments) -> gp.Moments:
        return gp.Moments(self.mean_scale * latent.mean, self.variance_scale * latent.variance)


def calibrate(observations: Observations, latent: gp.Moments, y: Array) -> Calibration:
    """Maximises the predictive density of held-out labels y.

    Regression keeps its mean and refits the variance. Classification rescales the latent value, with a standard
    normal prior on the log of the factor, since a few labels are often all predicted right.
    """
    latent, y = jax.tree.map(lambda a: np.asarray(a)[thin(np.arange(len(y)), _MOST_LABELS)], (latent, y))
    if observations.noisy:
        return Calibration(1.0, *map(float, fit_variance(y - latent.mean, latent.variance)))
    logs = minimize(
        lambda logs: _loss(logs, observations, latent, y), jnp.zeros(2, y.dtype), -4.0, 4.0, max_iter=50
    ).tolist()
    return Calibration(*map(math.exp, logs))


@jax.jit
def fit_variance(error: Vector, v: Vector) -> tuple[Scalar, Scalar]:
    """The a and σ² under which N(0, a·v + σ²) gives the errors most density, while its 95% interval holds 95%.

    Errors that are mostly tiny and now and then large would otherwise get intervals that are nearly always too wide.
    The coverage may be off by its sampling error. Both terms keep a share, so that the variance still grows away
    from the data and never vanishes near it.
    """
    n, mean_v = len(error), jnp.maximum(v.mean(), 1e-8)
    share = jax.nn.sigmoid(jnp.linspace(-math.log(max(n, 200) / 2), 4, 200, dtype=v.dtype))
    shape = share[:, None] + (1 - share[:, None]) * v / mean_v
    z2 = jnp.maximum(error**2, 1e-8) / shape
    slack = max(0.01, 2 * math.sqrt(_LEVEL * (1 - _LEVEL) / n))
    least, most = jnp.quantile(z2, jnp.clip(jnp.array([_LEVEL - slack, _LEVEL + slack]), 0, 1), axis=1) / _HALF_WIDTH**2
    size = jnp.clip(z2.mean(axis=1), least, most if _LEVEL + slack < 1 else None)
    best = jnp.argmin(jnp.mean(jnp.log(size[:, None] * shape) + z2 / size[:, None], axis=1))
    # The variance of Student's t: an estimate from n labels is itself uncertain.
    size = size[best] * (n + 1) / max(n - 3, 1)
    return size * (1 - share[best]) / mean_v, size * share[best]


def fit_temperature(log_likelihood: Callable[[float], Float[np.ndarray, " labels"]]) -> float:
    """The T that maximises Σ log p(y | x; T) − (log T)²/2 on held-out labels. The prior is as in `calibrate`."""
    found = scipy.optimize.minimize_scalar(lambda t: t**2 / 2 - log_likelihood(math.exp(t)).sum(), bounds=(-4, 4))
    return math.exp(found.x)


@jax.jit
@jax.value_and_grad
def _loss(logs: Float[Array, " 2"], observations: Observations, latent: gp.Moments, y: Array) -> Scalar:
    calibration: Any = Calibration(*jnp.exp(logs))
    return (logs @ logs / 2 - jnp.sum(observations.log_predictive(calibration.apply(latent), 0.0, y))) / len(y)
