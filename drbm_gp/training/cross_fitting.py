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
from drbm_gp.training.calibration import Calibration, calibrate
from drbm_gp.training.fine_tuning import DeepKernel, Evidence, held_out_latents, optimizer
from drbm_gp.training.job import Job, Plan, Progress, Result
from drbm_gp.training.memory import exact_gp_bytes
from drbm_gp.training.observations import Observations
from drbm_gp.training.rows import Rows

# The number of times in a run that the held-out labels are consulted.
ROUNDS = 10
# Held-out labels are predicted from at most this many others, and at most this many of them are used.
_VALIDATION_ROWS = 2000


class Schedule(NamedTuple):
    """The most steps, their rate, the rows in each, and the dropout on their inputs."""

    steps: int
    rate: float
    batch_size: int
    dropout: float


class FineTuned(NamedTuple):
    """The model after `steps` steps, its calibration, and the held-out loss after each tenth of the schedule."""

    model: DeepKernel
    steps: int
    calibration: Calibration | None
    held_out_loss: Float[np.ndarray, " rounds"]


def fine_tune(
    key: PRNGKeyArray,
    start: DeepKernel,
    units: rbm.Units,
    observations: Observations,
    x: Rows,
    y: np.ndarray,
    schedule: Schedule,
    folds: Sequence[Int[np.ndarray, " held"]],
    verbose: bool = False,
) -> Plan[FineTuned]:
    """Fine-tunes `start`. Without `folds` it takes every step and is left uncalibrated, as in the paper."""
    per_round = math.ceil(schedule.steps / ROUNDS)
    rounds = schedule.steps // per_round

    def run(title: str, rows: Int[np.ndarray, " rows"], length: int, held: np.ndarray | None = None) -> Plan[Result]:
        known, validate = _thin(rows), None
        if held is not None:
            validate = Partial(_validate, observations, units, x.select(known), y[known], x.select(held), y[held])
        result = yield Job(
            key,
            jax.device_get(start),
            Evidence(observations, units, schedule.dropout),
            Partial(optimizer, schedule.rate, 0.5, float(rounds * per_round)),
            ((x.select(rows), y[rows], rows),),
            length,
            schedule.batch_size,
            steps=per_round,
            validate=validate,
            carry=jax.device_get(observations.cold(y)),
            workspace=exact_gp_bytes(max(len(known), min(schedule.batch_size, len(rows))), y.itemsize),
            progress=Progress(title, "-log evidence per label", "held-out loss") if verbose else None,
        )
        if result.diverged:
            raise FloatingPointError(
                f"fine-tuning diverged within {per_round * (len(result.metrics) + 1)} steps: lower fine_tune_rate"
            )
        return result._replace(params=None) if held is not None else result

    everything, calibration, loss, best = np.arange(len(y)), None, np.empty(0), rounds
    if folds:
        results = []
        for i, held in enumerate(folds):
            title = f"fold {i + 1}/{len(folds)}"
            results.append((yield from run(title, np.setdiff1d(everything, held), rounds, _thin(held))))
        loss = np.average([result.validation for result in results], axis=0, weights=[len(f) for f in folds])
        best = int(np.argmin(loss))
        latent = gp.Moments(*map(np.concatenate, zip(*(result.records[best] for result in results), strict=True)))
        calibration = calibrate(observations, latent, np.concatenate([y[_thin(held)] for held in folds]))
    final = yield from run("fine-tuning", everything, best)
    return FineTuned(final.params, best * per_round, calibration, loss)


def _thin(rows: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " fewer"]:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), _VALIDATION_ROWS)).astype(int)]


def _validate(
    observations: Observations,
    units: rbm.Units,
    x: Array,
    y: Array,
    x_held: Array,
    y_held: Array,
    model: DeepKernel,
) -> tuple[Scalar, gp.Moments]:
    latent = held_out_latents(observations, units, x, y, x_held, model)
    return observations.loss(latent, y_held).mean(), latent
