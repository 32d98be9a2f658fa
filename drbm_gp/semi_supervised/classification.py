"""The classification RBM as a student."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PRNGKeyArray
from scipy.special import log_softmax

from drbm_gp._pytrees import Module
from drbm_gp.classrbm.gradients import marginal
from drbm_gp.classrbm.model import Params
from drbm_gp.engine import Batch, Job
from drbm_gp.engine.batches import steps_per_epoch
from drbm_gp.gp.linalg import Scalar
from drbm_gp.semi_supervised.lesson import Lesson
from drbm_gp.training.classification import Chains, ClassifierObjective
from drbm_gp.training.soft_labels import SoftLabels

# The weight is against 1 for the labelled rows, which the model soon knows by heart. Drawn classes are noisy, and
# less so from a sharpened teacher.
_WEIGHT, _SHARPNESS = 30.0, 2.0


class Taught(Module):
    """The `usual` objective, plus `extra` on the unlabelled rows with classes that are drawn from their soft labels."""

    usual: ClassifierObjective
    extra: ClassifierObjective
    labels: SoftLabels

    def __call__(self, key: PRNGKeyArray, params: Params, carry: Any, *batches: Batch) -> tuple[Params, Any, Scalar]:
        (labelled, ((x, teacher), weights)), (chains, progress), keys = batches, carry, jax.random.split(key, 3)
        gradient, chains, log_loss = self.usual(keys[0], params, chains, labelled, Batch(x, weights))
        own = jax.nn.log_softmax(marginal(params, x, weights, self.usual.units)[1])
        t, progress = self.labels(progress, teacher, own, weights)
        more = self.extra(keys[1], params, Chains(), Batch((x, jax.random.categorical(keys[2], jnp.log(t))), weights))[
            0
        ]
        return optax.tree.add(gradient, more), (chains, progress), log_loss


def taught(job: Job, lesson: Lesson) -> Job:
    """An `RBMClassifier`'s job, with the lesson's rows as its unlabelled ones, for as many steps."""
    usual: Any = job.objective
    steps = steps_per_epoch(job.sources, job.batch_size)
    labels = lesson.soft_labels(job.epochs * steps)
    extra = ClassifierObjective(usual.units, _WEIGHT, dropout=lesson.dropout, adversarial=lesson.adversarial)
    return dataclasses.replace(
        job,
        objective=Taught(usual, extra, labels),
        sources=(job.sources[0], (lesson.x, log_softmax(_SHARPNESS * lesson.teacher.log_p[:, 0], axis=1))),
        steps=steps,
        carry=(job.carry, jax.device_get(labels.start())),
        progress=job.progress and job.progress._replace(title="RBM as a student"),
    )
