"""The mixture of the candidates, judged and calibrated on labels that neither they nor their weights have seen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from drbm_gp import gp
from drbm_gp.auto.stacking import Weights, stack
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel.calibration import Calibration, calibrate, with_classmates
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.validation import Score, score
from drbm_gp.deep_kernel.inference import is_held_out, where_rows
from drbm_gp.engine.stages import stage


class Weighed(NamedTuple):
    """What turns the candidates into one model."""

    weights: Weights
    usual_error: Any
    held_out: gp.Moments
    calibration: Calibration
    score: Score


@stage
def weigh(
    likelihood: Any, each: gp.Moments, noises: Weights, ridges: Weights, labels: Labels, *, grouped: bool, exact: bool
) -> Weighed:
    """`each` holds the candidates' held-out moments of the standardised labels, along its first axis."""
    y = labels.y
    counts = with_classmates(likelihood, y, labels.known)
    usual_error = jnp.nanmin(jnp.nanmean((each.mean - y).reshape(len(noises), -1) ** 2, axis=1))
    side_by_side = gp.Moments._make(jnp.moveaxis(part, 0, -1) for part in each)

    def add_fold(k: Array, held_out: gp.Moments) -> gp.Moments:
        """Fold −1 holds the labels that are in none, and so gets the weights of all."""
        without = stack(each.mean, y, ridges, counts & ((labels.fold != k) | (k < 0)))
        return where_rows(labels.fold == k, likelihood.mix(without, side_by_side, usual_error), held_out)

    weights = stack(each.mean, y, ridges, counts)
    held_out = jax.lax.fori_loop(-1, labels.fold.max() + 1, add_fold, gp.Moments(y, y))
    if not likelihood.additive:
        # Leaving one label out also lowers the share of its class, which a new row does not.
        lost_share = 0 if grouped else y / jnp.maximum(labels.known.sum(dtype=y.dtype) - 1, 1)
        as_if_new = held_out._replace(mean=held_out.mean + lost_share)
        has_skill = score(likelihood, where_rows(counts, as_if_new, jnp.nan), y).has_skill
        found_score = score(likelihood, held_out, y)._replace(has_skill=has_skill)
        return Weighed(weights, usual_error, held_out, calibrate(likelihood, as_if_new, y), found_score)
    calibration = Calibration(noise=jnp.sum(weights * noises, where=weights > 0))
    if grouped or not exact:
        found = zip(calibrate(likelihood, held_out, y), calibration, strict=True)
        is_enough = is_held_out(held_out).sum() >= FEWEST_TO_HOLD_OUT
        calibration = Calibration._make(jnp.where(is_enough, *pair).astype(y.dtype) for pair in found)
    return Weighed(weights, usual_error, held_out, calibration, score(likelihood, held_out, y))
