"""Fine-tuning that stops, and is calibrated, on labels that it does not train on.

The evidence of a deep kernel over-fits: the network soon maps the training labels onto themselves, and the
GP believes it. So the network is first fine-tuned on folds of the labels. The held-out parts choose the number
of steps and the calibration, and a last run of that length then uses every label.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drbm_gp import gp, rbm
from drbm_gp.gp.linalg import Scalar
from drbm_gp.training.conditioning import ROWS_PER_INDUCING_POINT
from drbm_gp.training.fine_tuning import DeepKernel, Evidence, optimizer
from drbm_gp.training.hyperparameters import box
from drbm_gp.training.job import Execution, Job, Plan, Progress, Result
from drbm_gp.training.memory import gp_bytes
from drbm_gp.training.observations import Observations
from drbm_gp.training.rows import Rows, thin

# The number of times in a run that the held-out labels are consulted.
ROUNDS = 10
# Held-out labels are predicted from at most this many others, and at most this many of them are used.
_VALIDATION_ROWS = 2000
# Most mini-batches have no outlier and ask for less noise. With clipped gradients they outvote the rest, without end.
_LEAST_MINI_BATCH_NOISE = 1e-3
# Weights that have moved this far on average saturate their units, though the evidence may stay finite.
_DIVERGED = 10.0


class Schedule(NamedTuple):
    """The most steps, their rate, and the rows in each; None is all of them."""

    steps: int
    rate: float
    batch_size: int | None


class FineTuned(NamedTuple):
    """The model after `steps` steps, the held-out loss after each tenth of the schedule, and held-out predictions."""

    model: DeepKernel
    steps: int
    held_out_loss: Float[np.ndarray, " rounds"]
    held_out: "HeldOut | None"


class HeldOut(NamedTuple):
    """The latent values of some rows, predicted without their labels."""

    rows: Int[np.ndarray, " held"]
    latent: gp.Moments


def fine_tune(
    key: PRNGKeyArray,
    start: DeepKernel,
    objective: Evidence,
    x: Rows,
    y: np.ndarray,
    schedule: Schedule,
    folds: Sequence[Int[np.ndarray, " held"]],
    inducing: Rows | None = None,
    verbose: bool = False,
) -> Plan[FineTuned]:
    """Fine-tunes `start`. Without `folds` it takes every step and is left uncalibrated, as in the paper."""
    observations, units = objective.observations, objective.units
    per_round = math.ceil(schedule.steps / ROUNDS)
    rounds = schedule.steps // per_round
    most_known = max(_VALIDATION_ROWS, 0 if inducing is None else ROWS_PER_INDUCING_POINT * len(inducing))
    batch_size = schedule.batch_size or len(y)
    bounds = box(start.hyper, _LEAST_MINI_BATCH_NOISE if schedule.batch_size else 0.0)
    judged = [thin(held, _VALIDATION_ROWS) for held in folds]

    def run(title: str, rows: Int[np.ndarray, " rows"], length: int, held: np.ndarray | None = None) -> Plan[Result]:
        known, validate = thin(rows, most_known), None
        if held is not None:
            validate = Partial(
                _validate, observations, units, inducing, x.select(known), y[known], x.select(held), y[held]
            )
        result = yield Job(
            key,
            jax.device_get(start),
            objective,
            Partial(optimizer, schedule.rate, 0.5, float(rounds * per_round), *bounds),
            ((x.select(rows), y[rows], rows),),
            length,
            batch_size,
            steps=per_round,
            validate=validate,
            carry=jax.device_get(observations.cold(jax.device_put(y))),
            execution=Execution(gp_bytes(y[: max(len(known), min(batch_size, len(rows)))])),
            progress=Progress(title, "-log evidence per label", "held-out loss") if verbose else None,
        )
        moved = max(np.abs(new.W - old.W).mean() for new, old in zip(result.params.layers, start.layers, strict=True))
        if result.diverged or moved > _DIVERGED:
            steps = per_round * (len(result.metrics) + result.diverged)
            raise FloatingPointError(f"fine-tuning diverged within {steps} steps: lower fine_tune_rate")
        return result._replace(params=None) if held is not None else result

    everything, held_out, loss, best = np.arange(len(y)), None, np.empty(0), rounds
    if folds:
        results = []
        for i, held in enumerate(folds):
            title = f"fold {i + 1}/{len(folds)}"
            results.append((yield from run(title, np.setdiff1d(everything, held), rounds, judged[i])))
        held_y = y[np.concatenate(judged)]
        latents = [
            jax.tree.map(lambda *parts: np.concatenate(parts), *map(gp.Moments._make, records))
            for records in zip(*(result.records for result in results), strict=True)
        ]
        losses = np.array([held_out_losses(observations, latent, held_y) for latent in latents])
        loss, best = losses.mean(axis=1), choose_round(losses)
        held_out = HeldOut(np.concatenate(judged), latents[best])
    final = yield from run("fine-tuning", everything, best)
    return FineTuned(final.params, best * per_round, loss, held_out)


def choose_round(losses: Float[np.ndarray, "rounds labels"]) -> int:
    """The last round that is better than the start, and within a standard error of the best on the same labels.

    While the rate is high the loss jumps about, and its lowest value is often a lucky early one.
    """
    mean = losses.mean(axis=1)
    excess = losses - losses[np.argmin(mean)]
    close = excess.mean(axis=1) <= excess.std(axis=1) / math.sqrt(losses.shape[1])
    return int(np.flatnonzero(close & (mean < mean[0])).max(initial=0))


@jax.jit
def held_out_losses(observations: Observations, latent: gp.Moments, y: Array) -> Float[Array, " labels"]:
    """The squared error, or Brier score, of each label."""
    return observations.loss(latent, y)


def _validate(
    observations: Observations,
    units: rbm.Units,
    inducing: Array | None,
    x: Array,
    y: Array,
    x_held: Array,
    y_held: Array,
    model: DeepKernel,
) -> tuple[Scalar, gp.Moments]:
    f, f_held, z = jax.tree.map(lambda a: model.features(units, a), (x, x_held, inducing))
    posterior, _ = observations.condition(model.hyper.prior(f, z), model.hyper.noise, y)
    latent = observations.predict(posterior, model.hyper.kernel(f if z is None else z, f_held), model.hyper.alpha)
    return observations.loss(latent, y_held).mean(), latent
