"""Rescaling a GP's predictions on labels that it did not train on."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from drbm_gp import gp
from drbm_gp.gp.linalg import Scalar
from drbm_gp.training.hyperparameters import minimize
from drbm_gp.training.observations import Observations


class Calibration(NamedTuple):
    """Factors on the latent mean and variance, and the noise variance that goes with them."""

    mean_scale: float = 1.0
    variance_scale: float = 1.0
    noise: float = 0.0

    def apply(self, latent: gp.Moments) -> gp.Moments:
        return gp.Moments(self.mean_scale * latent.mean, self.variance_scale * latent.variance)


def calibrate(observations: Observations, latent: gp.Moments, y: Array) -> Calibration:
    """Maximises the predictive density of held-out labels y.

    Regression keeps its mean and refits the variance as a·v + σ². Classification rescales the latent value,
    with a standard normal prior on the log of the factor, since a few labels are often all predicted right.
    """
    if observations.noisy:
        error = max(float(jnp.mean(observations.loss(latent, y))), 1e-8)
        start = Calibration(1.0, error / 2 / max(float(latent.variance.mean()), 1e-8), error / 2)
    else:
        start = Calibration(1.0, 1.0, 1.0)
    logs = jax.tree.map(lambda value: jnp.asarray(math.log(value), y.dtype), start)
    # A box of ±4 keeps both terms of the variance in play, so that it can still grow away from the data.
    reach = Calibration(0, 4, 4) if observations.noisy else Calibration(4, 4, 0)
    lower, upper = (jax.tree.map(lambda a, b, s=sign: a + s * b, logs, reach) for sign in (-1, 1))
    logs = minimize(lambda logs: _loss(logs, observations, latent, y), logs, lower, upper, max_iter=50)
    found = jax.tree.map(math.exp, logs)
    if not observations.noisy:
        return found._replace(noise=0.0)
    # The variance of Student's t: an estimate from n labels is itself uncertain.
    widen = (len(y) + 1) / max(len(y) - 3, 1)
    return found._replace(variance_scale=widen * found.variance_scale, noise=widen * found.noise)


@jax.jit
@jax.value_and_grad
def _loss(logs: Calibration, observations: Observations, latent: gp.Moments, y: Array) -> Scalar:
    calibration = jax.tree.map(jnp.exp, logs)
    penalty = 0.0 if observations.noisy else (logs.mean_scale**2 + logs.variance_scale**2) / 2
    return (penalty - jnp.sum(observations.log_predictive(calibration.apply(latent), calibration.noise, y))) / len(y)
