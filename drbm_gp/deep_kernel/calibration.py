"""Rescaling a model's predictions on labels that it did not train on."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel.inference import Known, Targets, filled, is_held_out, where_rows
from drbm_gp.engine.lbfgs import minimize
from drbm_gp.engine.memory import padded
from drbm_gp.engine.stages import is_tracing, stage
from drbm_gp.gp.linalg import Scalar

# The interval whose coverage calibration keeps, and its half width in normal deviations.
_LEVEL = 0.95
_HALF_WIDTH = 1.959964
# The log of a factor lies within this: four deviations of its prior.
_MOST_LOG_FACTOR = 4.0
# The shares of the variance that are tried for the noise. Their log odds are about a tenth apart.
_SHARES = 64
# A temperature is narrowed down eightfold, on a grid of 17, this many times: to a ten-thousandth.
_REFINEMENTS = 5


class Calibration(NamedTuple):
    """Factors on the latent mean and variance, and the noise variance that goes with them; one for each target."""

    mean_scale: Any = 1.0
    variance_scale: Any = 1.0
    noise: Any = 0.0

    def apply(self, latent: gp.Moments) -> gp.Moments:
        return gp.Moments(self.mean_scale * latent.mean, self.variance_scale * latent.variance)


def calibrate(likelihood: gp.Likelihood, latent: gp.Moments, y: Targets) -> Calibration:
    """Maximises the predictive density of held-out labels y. Rows whose `latent` moments are NaN are ignored.

    Where y is f plus noise, the mean stays and each target's variance is refitted. Otherwise the latent moments are
    rescaled, with a standard normal prior on the log of each factor, since a few labels are often all predicted right.
    The only label of a class is ignored: without it, no model could know that class.

    >>> from drbm_gp.deep_kernel import calibrate
    >>> from drbm_gp import gp
    >>> y = np.random.default_rng(0).normal(0, 2, 5000)
    >>> found = calibrate(gp.likelihoods.Gaussian(), gp.Moments(0 * y, 1 + 0 * y), y)
    >>> print(f"{found.variance_scale + found.noise:.0f}")
    4
    """
    if not likelihood.additive:
        return Calibration(*_factors(likelihood, *with_padding(latent, y)))
    xp, y = namespace(latent, y), where_rows(is_held_out(latent), y, np.nan)
    errors = likelihood.residuals(latent, y)
    columns = zip(*(part.reshape(len(y), -1).T for part in (errors, latent.variance)), strict=True)
    scale, noise = xp.reshape(xp.array([fit_variance(*column) for column in columns]).T, (2, *errors.shape[1:]))
    has_enough = xp.sum(~xp.isnan(errors), axis=0) >= FEWEST_TO_HOLD_OUT
    return Calibration(1.0, xp.where(has_enough, scale, 1), xp.where(has_enough, noise, likelihood.usual_noise(y)))


def with_classmates(likelihood: gp.Likelihood, y: Targets, among: Known) -> Known:
    """Which of these labels have another of their class among them; all, if they are no classes."""
    if (classes := likelihood.classes(y)) is None:
        return among
    xp = namespace(y, among)
    is_of_class = (classes[:, None] == xp.arange(max(y[0].size, 2))) & among[:, None]
    return among & (is_of_class.sum(axis=0)[classes] > 1)


def with_padding(latent: gp.Moments, y: Targets) -> tuple[gp.Moments, Targets]:
    """On the host, more rows that were not held out, so that nearby numbers of labels share their programs."""
    if is_tracing():
        return latent, y
    return where_rows(padded(is_held_out(latent), mode="constant"), jax.tree.map(padded, latent), np.nan), padded(y)


def temperature(log_odds: Float[Any, "n classes"], targets: Float[Any, "n classes"]) -> Any:
    """The T that maximises Σᵢₖ tᵢₖ log softmax(sᵢ / T)ₖ − (log T)²/2. The prior is for a few labels, all right."""
    xp = namespace(log_odds, targets)
    below_best = log_odds - log_odds.max(axis=1, keepdims=True)
    best = 0.0
    for refinement in range(_REFINEMENTS):
        grid = best + _MOST_LOG_FACTOR / 8**refinement * xp.linspace(-1, 1, 17, dtype=log_odds.dtype)
        normalisers = xp.log(xp.exp(below_best * xp.exp(-grid)[:, None, None]).sum(axis=2))
        fit = xp.exp(-grid) * xp.sum(targets * below_best) - xp.sum(normalisers * targets.sum(axis=1), axis=1)
        best = grid[xp.argmax(fit - grid**2 / 2)]
    return xp.exp(best)


def half_width(level: float, residuals: Float[np.ndarray, " n"] | None = None) -> float:
    """The standard deviations on each side of the mean that hold `level` of the targets.

    That is a normal quantile; or, given held-out |errors| in standard deviations, the ⌈(n + 1)·level⌉th smallest.

    >>> from drbm_gp.deep_kernel.calibration import half_width
    >>> round(half_width(0.95), 2), float(half_width(0.5, np.array([0.1, 0.2, 9.0])))
    (1.96, 0.2)
    """
    normal = float(scipy.special.ndtri((1 + level) / 2))
    if residuals is None:
        return normal
    rank, xp = math.ceil((len(residuals) + 1) * level), namespace(residuals)
    return xp.sort(residuals)[rank - 1] if rank <= len(residuals) else xp.maximum(normal, residuals.max())


def fit_variance(error: Float[Any, " n"], v: Float[Any, " n"], narrow: bool = True) -> tuple[Any, Any]:
    """The a and σ² under which N(0, a·v + σ²) gives the errors most density, while its 95% interval holds 95%.

    Errors that are mostly tiny and now and then large would otherwise get intervals that are nearly always too wide.
    The coverage may be higher by its sampling error, or by any amount unless it is to be `narrow`. A GP can be very
    sure of a wrong answer, too seldom for a few labels to show it, so σ² keeps a share of 10/n. And a ≥ 1, since
    labels that are easy to predict say nothing of rows far from them. An error of NaN is ignored.
    """
    xp = namespace(error, v)
    known = ~xp.isnan(error)
    n = xp.maximum(known.sum(), 1)
    mean_v = xp.maximum(xp.sum(xp.where(known, v, 0)) / n, 1e-8)
    log_odds = xp.linspace(-xp.log(xp.maximum(n, 100) / 10), _MOST_LOG_FACTOR, _SHARES)
    share = 1 / (1 + xp.exp(-log_odds[:, None]))
    shape = xp.where(known, share + (1 - share) * v / mean_v, 1)
    z2 = xp.where(known, xp.maximum(error**2, 1e-8), 0) / shape

    slack = xp.maximum(0.01, 2 * xp.sqrt(_LEVEL * (1 - _LEVEL) / n))
    # The ignored errors are the smallest, so a level among the others is a higher one among all.
    levels = 1 - (1 - xp.minimum(xp.array([_LEVEL - 0.005, _LEVEL + slack]), 1)) * (n - 1) / max(len(error) - 1, 1)
    least, most = xp.quantile(z2, levels, axis=1) / _HALF_WIDTH**2
    size = xp.clip(z2.sum(axis=1) / n, least, xp.where(narrow & (_LEVEL + slack < 1), most, xp.inf)) + 1e-30
    size = xp.maximum(size, mean_v / (1 - share[:, 0]))
    best = xp.argmin(n * xp.log(size) + xp.sum(xp.log(shape) + z2 / size[:, None], axis=1))
    # The size is uncertain, and summed over it gives Student's t, whose variance this is.
    size = size[best] * (n + 1) / xp.maximum(n - 3, 1)
    return size * (1 - share[best, 0]) / mean_v, size * share[best, 0]


@stage
def _factors(likelihood: gp.Likelihood, latent: gp.Moments, y: Targets) -> Float[Array, " 2"]:
    held = is_held_out(latent)
    latent = gp.Moments._make(filled(part, held) for part in latent)
    counts = with_classmates(likelihood, y, held)

    def loss(logs: Float[Array, " 2"], _: None) -> tuple[Scalar, None]:
        each = likelihood.log_predictive(Calibration(*jnp.exp(logs)).apply(latent), y)
        return (logs @ logs / 2 - each.sum(where=counts)) / held.sum(), None

    start = jnp.zeros((1, 2), latent.mean.dtype)
    return jnp.exp(minimize(loss, start, -_MOST_LOG_FACTOR, _MOST_LOG_FACTOR, max_iter=50).parameters)
