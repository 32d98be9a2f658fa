"""The noise of a new label, where it is not the same everywhere.

It is normal, with a variance that may vary with the inputs or with the target. Near an outlier it has a second part,
since that may have been real.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp._pytrees import Module, namespace
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel.inference import Known
from drbm_gp.deep_kernel.networks import Features, Inputs, apply
from drbm_gp.engine.stages import stage
from drbm_gp.gp.linalg import matmul, product

# The noise may step at any of these quantiles of a feature, or of the predicted target.
_QUANTILES = np.arange(1, 8) / 8
# Its variance on either side, as a share of the mean squared error.
_LEVELS = np.geomspace(0.003, 30, 21)
# The prior probability of a step along the target, and that of one along some feature.
_ALONG_TARGET = 0.25
_ALONG_FEATURES = 0.25
# The prior deviation of the log of its ratio.
_CONTRAST = 2.0
# Errors have the tails of Student's t with these degrees of freedom, so that a large one is not taken for a step.
_DEGREES = 8.0
# Among more features than this, such as pixels, no single one sets the noise.
_MOST_FEATURES = 256


class Outliers(Module):
    """Labels that were taken for outliers. If one is right after all, the target is off by its `size` near it.

    x holds their features under the `network`.
    """

    x: Float[Any, "outliers features"]
    squared_reach: Float[Any, " outliers"]
    size: Float[Any, "outliers *targets"]
    network: Any = None

    def __call__(self, x: Inputs) -> Float[Any, "rows *targets"]:
        """Σⱼ sizeⱼ · max(1 − ‖F(x) − xⱼ‖² / reachⱼ², 0)², at scaled rows."""
        f = apply(self.network, x)
        d = jax.lax.map(lambda own: jnp.sum((f - own) ** 2, axis=1), self.x).T
        return matmul(jnp.maximum(1 - d / self.squared_reach, 0) ** 2, self.size)


@stage
def locate_outliers(x: Features, sizes: Float[Array, "outliers *targets"], f: Features, known: Known) -> Outliers:
    """Each reaches as far as the nearest other label among those with the features f, which showed nothing of it."""
    reach = jax.lax.map(lambda own: jnp.sum((f - own) ** 2, axis=1).min(where=known, initial=jnp.inf), x)
    return Outliers(x, jnp.maximum(reach, 1e-12), sizes)


class Steps(Module):
    """Σⱼₖ heightⱼₖ · [uⱼ > placeⱼₖ] for each target, where u are the features under the `network`."""

    places: Float[Any, "features steps"]
    heights: Float[Any, "features steps *targets"]
    network: Any = None

    def __call__(self, x: Inputs) -> Float[Any, "rows *targets"]:
        is_past = apply(self.network, x)[..., None] > self.places
        heights = self.heights.reshape(self.places.size, *self.heights.shape[2:])
        return product(is_past.reshape(len(is_past), -1).astype(heights.dtype), heights)


class UnevenNoise(Module):
    """The variance of the noise over the model's usual one: base + along_features(x) + Σₖ heightₖ · [m(x) > placeₖ].

    That is its posterior mean, over one step along any feature or along the latent mean m, and over none.
    """

    base: Float[Any, "*targets"]
    places: Float[Any, "steps *targets"]
    heights: Float[Any, "steps *targets"]
    along_features: Steps | None = None

    def along_target(self, mean: Float[Any, "rows *targets"]) -> Float[Any, "rows *targets"]:
        """All but the part along the features."""
        return self.base + (self.heights * (mean[:, None] > self.places)).sum(axis=1)


def fit_noise(f: Features, errors: Float[Any, "rows *targets"], latent: gp.Moments, noise: Any) -> UnevenNoise:
    """From the errors of labels with these features and held-out moments. An error of NaN is ignored.

    On average over the labels, it is never less than the model's usual `noise`.
    """
    xp, shape = namespace(f, errors, latent), errors.shape[1:]
    errors, means, variances = (part.reshape(len(f), -1).T for part in (errors, *latent))
    noises = xp.broadcast_to(noise, len(errors))
    f = f if f.shape[1] <= _MOST_FEATURES else f[:, :0]
    places = _places(f, ~xp.isnan(errors).all(axis=0))
    each = [_steps(f, places, *parts) for parts in zip(errors, means, variances, noises, strict=True)]
    base, own, heights = (xp.stack(part, -1).reshape(part[0].shape + shape) for part in zip(*each, strict=True))
    return UnevenNoise(base, own, heights[0], Steps(places, heights[1:]) if f.shape[1] else None)


def _steps(f: Features, places: Any, error: Any, mean: Any, variance: Any, noise: Any) -> tuple[Any, Any, Any]:
    """For one target: the base, the places along its mean, and the heights along that and along each feature."""
    xp, known = namespace(f, error), error == error
    squares, count = xp.where(known, error, 0) ** 2, xp.maximum(known.sum(), 1)
    usual = xp.maximum(squares.sum() / count, np.finfo(error.dtype).tiny ** 0.5)
    # The GP's own variance explains a part of each error, but no more than half of them all.
    own = xp.where(known, variance, 0) / usual
    total = own[:, None] / xp.maximum(2 * own.sum() / count, 1) + _LEVELS.astype(error.dtype)
    log_p = -xp.log(total) / 2 - (_DEGREES + 1) / 2 * xp.log1p(squares[:, None] / usual / total / _DEGREES)
    log_p = xp.where(known[:, None], log_p, 0)

    along = _places(mean[:, None], known)
    is_past = (xp.hstack([mean[:, None], f])[..., None] > xp.vstack([along, places])) & known[:, None, None]
    is_past = is_past.reshape(len(f), -1).T.astype(error.dtype)
    above = product(is_past, log_p)
    below = log_p.sum(axis=0) - above
    # The axes are the step, the level below it and the level above it.
    contrast = np.log(_LEVELS / _LEVELS[:, None]).astype(error.dtype)
    log_pairs = -((contrast / _CONTRAST) ** 2) / 2
    log_pairs -= np.log(np.exp(log_pairs).sum())
    shares = np.repeat([_ALONG_TARGET, *[_ALONG_FEATURES / max(f.shape[1], 1)] * f.shape[1]], len(_QUANTILES))
    log_prior = np.log(shares / len(_QUANTILES)).astype(error.dtype)
    with_step = log_prior[:, None, None] + log_pairs + below[:, :, None] + above[:, None]
    without = log_p.sum(axis=0) + float(np.log((1 - _ALONG_TARGET - _ALONG_FEATURES) / len(_LEVELS)))
    best = xp.maximum(with_step.max(), without.max())
    p, p_even = xp.exp(with_step - best), xp.exp(without - best)

    variances = _LEVELS.astype(error.dtype) * _DEGREES / (_DEGREES - 2) / (p.sum() + p_even.sum())
    base = xp.sum((p.sum(axis=(0, 2)) + p_even) * variances)
    heights = xp.sum(p * (variances - variances[:, None]), axis=(1, 2))
    average = base + xp.sum(heights * is_past.sum(axis=1)) / count
    factor = xp.maximum(xp.where(known.sum() >= FEWEST_TO_HOLD_OUT, usual / noise, 0), 1 / average)
    return factor * base, along[0], factor * heights.reshape(-1, len(_QUANTILES))


def _places(u: Float[Any, "rows features"], known: Known) -> Float[Any, "features steps"]:
    """Each is halfway between the values on either side of a quantile."""
    xp, count = namespace(u, known), known.sum()
    ordered = xp.sort(xp.where(known[:, None], u, xp.inf), axis=0)
    at = ordered[(_QUANTILES.astype(u.dtype) * xp.maximum(count - 1, 0)).astype(int)]
    following = xp.where(ordered > at[:, None], ordered, xp.inf).min(axis=1)
    return (at + following).T / 2
