"""The mixture of the candidates, judged and calibrated on labels that neither they nor their weights have seen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp.auto.stacking import Weights, stack
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel.calibration import Calibration, calibrate, temperature
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.validation import Score, score
from drbm_gp.deep_kernel.inference import is_held_out, where_rows
from drbm_gp.engine.stages import stage

# Least squares on ±1 gives log odds that are about this many times too small. The temperature's prior is about it.
_SHARPNESS = 3.0
# The odds fade for a row whose variance is far beyond that of this share of the labels.
_USUAL_SHARE = 0.9


class Weighed(NamedTuple):
    """What turns the candidates into one model. `link` holds the fields that a likelihood of classes is given."""

    weights: Weights
    usual_error: Any
    held_out: gp.Moments
    calibration: Calibration
    link: dict[str, Any]
    score: Score


@stage
def weigh(
    likelihood: Any, each: gp.Moments, noises: Weights, ridges: Weights, labels: Labels, mean: Any, *, calibrated: bool
) -> Weighed:
    """`each` holds the candidates' held-out moments of labels whose `mean` was taken off, along its first axis."""
    y = labels.y
    weights = stack(each.mean, y, ridges)
    usual_error = jnp.nanmin(jnp.nanmean((each.mean - y).reshape(len(weights), -1) ** 2, axis=1))
    side_by_side = gp.Moments._make(jnp.moveaxis(part, 0, -1) for part in each)

    def add_fold(k: Array, held_out: gp.Moments) -> gp.Moments:
        """Fold −1 holds the labels that are in none, and so gets the weights of all."""
        without = stack(each.mean, where_rows((labels.fold == k) & (k >= 0), jnp.full_like(y, jnp.nan), y), ridges)
        return where_rows(labels.fold == k, likelihood.mix(without, side_by_side, usual_error), held_out)

    held_out = jax.lax.fori_loop(-1, labels.fold.max() + 1, add_fold, gp.Moments(y, y))
    calibration, link = Calibration(), {}
    if likelihood.additive:
        calibration = Calibration(noise=jnp.sum(weights * noises, where=weights > 0))
    else:
        link = _link(likelihood, held_out, y, mean)
    if calibrated and likelihood.additive:
        found = zip(calibrate(likelihood, held_out, y), calibration, strict=True)
        is_enough = is_held_out(held_out).sum() >= FEWEST_TO_HOLD_OUT
        calibration = Calibration._make(jnp.where(is_enough, *pair).astype(y.dtype) for pair in found)
    return Weighed(weights, usual_error, held_out, calibration, link, score(likelihood, held_out, y))


def _link(likelihood: Any, held_out: gp.Moments, y: Float[Array, "labels *classes"], mean: Any) -> dict[str, Any]:
    """The fields of `LeastSquaresClasses` that turn its latent moments into probabilities."""
    held, scale = is_held_out(held_out), likelihood.location(y)[1]
    latent = gp.Moments(mean + scale * held_out.mean, scale**2 * held_out.variance)
    variance = latent.variance.reshape(len(y), -1).mean(axis=1)
    usual_variance = jnp.nanquantile(variance, _USUAL_SHARE) + 4e-6
    link = {"usual_variance": usual_variance, "prior_means": mean if y.ndim == 2 else None}
    log_odds = likelihood.replace(sharpness=_SHARPNESS, **link).log_odds(latent)
    truth = jax.nn.one_hot(likelihood.classes(mean + scale * y), log_odds.shape[1], dtype=y.dtype)
    sharpness = _SHARPNESS / temperature(*where_rows(held, (log_odds, truth), 0))
    return link | {"sharpness": sharpness}
