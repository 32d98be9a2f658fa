"""The classification RBM as a student."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PRNGKeyArray
from scipy.special import log_softmax

from drbm_gp._pytrees import Module
from drbm_gp.classrbm.gradients import marginal
from drbm_gp.classrbm.model import Params
from drbm_gp.data.folds import partition
from drbm_gp.data.labels import Labels
from drbm_gp.data.scaling import Scaling
from drbm_gp.engine import Batch, Job
from drbm_gp.engine.batches import steps_per_epoch
from drbm_gp.engine.job import Plan, Result
from drbm_gp.gp.linalg import Scalar
from drbm_gp.semi_supervised.report import Report, too_few
from drbm_gp.semi_supervised.teacher import Classes
from drbm_gp.semi_supervised.training_set import FOLDS, PartlyLabelled, TrainingSet, make_training_set
from drbm_gp.training.classification import Chains, ClassifierObjective
from drbm_gp.training.soft_labels import SoftLabels

# The weight is against 1 for the labelled rows, which the model soon knows by heart. Drawn classes are noisy, and
# less so from a sharpened teacher.
_WEIGHT, _SHARPNESS = 30.0, 2.0


class WithSoftLabels(Module):
    """The `usual` objective, plus `extra` on the unlabelled rows with classes that are drawn from their soft labels."""

    usual: ClassifierObjective
    extra: ClassifierObjective
    labels: SoftLabels

    def __call__(self, key: PRNGKeyArray, params: Params, carry: Any, *batches: Batch) -> tuple[Params, Any, Scalar]:
        labelled, ((x, teacher), weights) = batches
        chains, progress = carry
        keys = jax.random.split(key, 3)
        gradient, chains, log_loss = self.usual(keys[0], params, chains, labelled, Batch(x, weights))
        own = jax.nn.log_softmax(marginal(params, x, weights, self.usual.units)[1])
        t, progress = self.labels(progress, teacher, own, weights)
        drawn = jax.random.categorical(keys[2], jnp.log(t))
        more, *_ = self.extra(keys[1], params, Chains(), Batch((x, drawn), weights))
        return optax.tree.add(gradient, more), (chains, progress), log_loss


def try_student(
    rng: np.random.Generator, job: Job, supervised: Result, kind: str, scaling: Scaling, validation_rows: int
) -> Plan[tuple[Result, Report]]:
    """Trains an `RBMClassifier`'s job again on soft labels, given its `supervised` result.

    The student is kept unless it has more validation errors than chance explains.
    """
    (x, y), unlabelled = job.sources
    if report := too_few(len(y), len(unlabelled)):
        return supervised, report
    fold = partition(rng, Labels.one_each(y), y, FOLDS)
    data = PartlyLabelled(x, y, fold, False, unlabelled, kind, scaling)
    training = make_training_set(job.key, data, Classes(np.eye(len(job.params.d))[y]))
    report = Report(
        False, "the classes do not follow the shape of the rows", training.teacher.gain, training.teacher.shares
    )
    if not training.teacher.sound:
        return supervised, report
    student = yield _student_job(job, training)
    if student.diverged:
        return supervised, report._replace(reason="the student diverged")
    if validation_rows:
        before, after = (result.validation[result.epoch] for result in (supervised, student))
        report = report._replace(supervised_loss=before, student_loss=after)
        if after - before > math.sqrt(after / validation_rows):
            return supervised, report._replace(reason="validation labels were predicted better without soft labels")
    return student, report._replace(used=True, reason="the classes follow the shape of the rows")


def _student_job(job: Job, training: TrainingSet) -> Job:
    """The job with the teacher's rows as its unlabelled ones, for as many steps."""
    usual: Any = job.objective
    steps = steps_per_epoch(job.sources, job.batch_size)
    labels = training.soft_labels(job.epochs * steps)
    extra = ClassifierObjective(usual.units, _WEIGHT, dropout=training.dropout, adversarial=training.adversarial)
    return dataclasses.replace(
        job,
        objective=WithSoftLabels(usual, extra, labels),
        sources=(job.sources[0], (training.x, log_softmax(_SHARPNESS * training.teacher.log_p[:, 0], axis=1))),
        steps=steps,
        carry=(job.carry, jax.device_get(labels.start())),
        progress=job.progress and job.progress._replace(title="RBM as a student"),
    )
