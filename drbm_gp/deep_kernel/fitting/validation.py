"""Conditioning on the labels, and judging the result on labels that it has not seen."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from drbm_gp import gp
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel.calibration import Calibration, calibrate
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.inference import Prior, Targets, cross_validate, infer, is_held_out, log_evidence, where_rows
from drbm_gp.engine.stages import stage
from drbm_gp.gp.inference import Inference
from drbm_gp.gp.linalg import Scalar

# By chance, a model beats a constant by a share of its loss of about this many labels over all; and at least this.
_CHANCE_LABELS = 4
_LEAST_SKILL = 0.01


class Score(NamedTuple):
    """The mean `Likelihood.loss` of the held-out labels, or ∞ if there are none; and whether it beats a constant's."""

    loss: Scalar
    has_skill: Bool[Array, ""]


class Validated(NamedTuple):
    """A posterior, with each label's uncalibrated latent moments without it, which are NaN if it was never held out."""

    posterior: gp.Posterior
    inference: Inference
    held_out: gp.Moments
    calibration: Calibration
    is_calibrated: Any
    score: Score


@stage
def validate(
    likelihood: gp.Likelihood,
    prior: Prior,
    labels: Labels,
    held_out: gp.Moments | None,
    *,
    grouped: bool = False,
    calibrated: bool = False,
) -> Validated:
    """Unless their `held_out` moments are given, labels are left out one at a time, or if `grouped` by folds."""
    y, known = labels.y, labels.known
    if labels.samples is not None:
        prior = prior._replace(repeats=jnp.bincount(labels.sources, length=len(y))[labels.sources])
    posterior, inference = infer(likelihood, prior, y, known)
    if labels.samples is not None:
        of_samples = log_evidence(likelihood, prior, y, labels.once().known, likelihood.cold_start(y))[0]
        inference = inference._replace(log_evidence=of_samples)
    if held_out is None:
        held_out = inference.left_out
        if grouped:  # Too few labels have no folds.
            by_folds = cross_validate(likelihood, prior, y, known, labels.fold)
            held_out = where_rows(known & (labels.fold.max() >= 0), by_folds, held_out)
    held_out = where_rows(known, gp.Moments(*held_out), jnp.nan)
    noise = likelihood.usual_noise(where_rows(known, y, jnp.nan)) + inference.jitter
    calibration = Calibration(noise=noise)
    is_calibrated = calibrated and is_held_out(held_out).sum() >= FEWEST_TO_HOLD_OUT
    if calibrated:
        found = zip(calibrate(likelihood, held_out, y), calibration, strict=True)
        calibration = Calibration._make(jnp.where(is_calibrated, *pair).astype(y.dtype) for pair in found)
    found_score = score(likelihood, calibration.apply(held_out), y)
    return Validated(posterior, inference, held_out, calibration, is_calibrated, found_score)


@stage
def score(likelihood: gp.Likelihood, held_out: gp.Moments, y: Targets) -> Score:
    """A constant is the average of the held-out predictions. A few labels, or equal ones, are given the benefit."""
    held = is_held_out(held_out)
    count, (mean, variance) = held.sum(), held_out
    spread = jnp.nanvar(mean, axis=0) + jnp.nanmean(variance, axis=0)
    constant = gp.Moments(0 * mean + jnp.nanmean(mean, axis=0), 0 * mean + spread)
    loss, baseline = (likelihood.loss(latent, y).mean(where=held) for latent in (held_out, constant))
    # A label of many classes is that many values, less one, and chance averages out over them.
    values = 1 if likelihood.additive else max(y[0].size - 1, 1)
    margin = jnp.abs(baseline) * jnp.maximum(_CHANCE_LABELS / count / values**0.5, _LEAST_SKILL)
    targets = where_rows(held, y, jnp.nan)
    is_moot = (count < FEWEST_TO_HOLD_OUT) | (jnp.nanmax(targets) == jnp.nanmin(targets))
    return Score(jnp.where(count > 0, loss, jnp.inf), is_moot | (baseline - loss >= margin))
