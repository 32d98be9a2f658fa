"""A network that learns soft labels, and to keep them under perturbation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import Module
from drbm_gp.deep_kernel.networks import Features, Inputs, in_training
from drbm_gp.engine import Batch, Job, Progress
from drbm_gp.engine.optimizers import Rate, annealed
from drbm_gp.gp.linalg import Scalar
from drbm_gp.rbm.perturbations import perturb
from drbm_gp.semi_supervised.deformations import Deformation
from drbm_gp.semi_supervised.training_set import TrainingSet
from drbm_gp.training import soft_labels

# The rows of a step, the checkpoints of a run, and the steps over which the rate rises.
_BATCH, _ROUNDS, _WARM_UP = 200, 20, 100
# Adam's rate for a network of 1,000 features, and the most that a narrower one gets.
_RATE, _MOST_RATE = 0.0014, 0.005


class Head(Module):
    """softmax(f W + b); or, for a number, the mean and standard deviation of its `levels` under that."""

    W: Float[Array, "features classes"]
    b: Float[Array, " classes"]
    levels: Float[Array, " classes"] | None = None

    def __call__(self, f: Features) -> Features:
        return summary(jax.nn.softmax(f @ self.W + self.b), self.levels)


def summary(p: Any, levels: Any) -> Any:
    """What a `Head` makes of its probabilities."""
    if levels is None:
        return p
    mean = jnp.sum(p * levels, axis=1, keepdims=True)
    return jnp.hstack([mean, jnp.sqrt(jnp.sum(p * (levels - mean) ** 2, axis=1, keepdims=True) + 1e-8)])


class OwnVariance(gp.Kernel):
    """α s(x)² between a row and itself, and otherwise 0, for the standard deviation s that a `Head` gives last."""

    log_alpha: float | Scalar = 0.0

    def __call__(self, x: Features, z: Features | None = None) -> Float[Array, "n m"]:
        return jnp.diag(self.diagonal(x)) if z is None else jnp.zeros((len(x), len(z)), x.dtype)

    def diagonal(self, x: Features) -> Float[Array, " n"]:
        return jnp.exp(self.log_alpha) * x[:, -1] ** 2


def top_kernel(levels: Any) -> gp.Kernel:
    """For a `Head`. It is linear, since a kernel that bends would bend to the few labels that the student got wrong."""
    return gp.kernels.Linear() if levels is None else gp.kernels.Columns(gp.kernels.Linear(), stop=1) + OwnVariance()


class Student(NamedTuple):
    """A network with a head for each of the teacher's, so that one run predicts every label without knowing it."""

    network: Any
    W: Float[Any, "features heads classes"]
    b: Float[Any, "heads classes"]

    def __call__(self, x: Inputs) -> Float[Array, "rows heads classes"]:
        """log p(y | x)."""
        return jax.nn.log_softmax(jnp.tensordot(self.network(x), self.W, 1) + self.b)


class Consistency(Module):
    """The engine's objective: −Σₖ tₖ(x) log pₖ(x̃), for soft labels t of the clean rows and perturbed rows x̃.

    No label enters but through the teacher, or the network would learn it by heart, for all the heads.
    """

    labels: soft_labels.SoftLabels
    dropout: float | None
    adversarial: float | None
    deformation: Deformation | None

    def __call__(self, key: PRNGKeyArray, params: Student, carry: Any, *batches: Batch) -> tuple[Student, Any, Scalar]:
        (((x, teacher), weights),) = batches
        t, carry = self.labels(carry, teacher, params(x), weights)

        def loss(student: Student, x: Inputs) -> Scalar:
            student = student._replace(network=in_training(student.network, jax.random.fold_in(key, 2)))
            return -weights @ jnp.sum(t * student(x), axis=2).mean(axis=1)

        if self.deformation is not None:
            x = self.deformation(jax.random.fold_in(key, 1), x)
        x = perturb(key, x, lambda x: jax.grad(loss, 1)(params, x), self.dropout, self.adversarial)
        value, gradient = jax.value_and_grad(loss)(params, x)
        return gradient, carry, value


def student_job(key: PRNGKeyArray, network: Any, training: TrainingSet, steps: int, verbose: bool) -> Job:
    """Trains a `Student` on this network. In a narrow one each weight has further to go, and the rate is higher."""
    network = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), network)
    width = jax.eval_shape(lambda x: network(x), training.x.spread(1)).shape[1]
    heads, classes = training.teacher.log_p.shape[1:]
    start = Student(network, np.zeros((width, heads, classes), np.float32), np.zeros((heads, classes), np.float32))
    labels = training.soft_labels(steps, heads)
    rate = min(_RATE * (1000 / width) ** 0.75, _MOST_RATE)
    rounds = min(_ROUNDS, steps)
    return Job(
        key,
        start,
        Consistency(labels, training.dropout, training.adversarial, training.deformation),
        Partial(_optimizer, rate, float(steps // rounds * rounds)),
        sources=((training.x, training.teacher.log_p),),
        epochs=rounds,
        batch_size=_BATCH,
        steps=steps // rounds,
        carry=jax.device_get(labels.start()),
        progress=Progress("student", "log loss") if verbose else None,
    )


def _optimizer(rate: Rate, steps: Rate) -> optax.GradientTransformation:
    """Adam's first steps are all of full length, and would saturate the units."""
    schedule = annealed(rate, 0.5, steps)
    return optax.adam(lambda step: schedule(step) * jnp.minimum((step + 1) / jnp.minimum(_WARM_UP, steps / 5), 1))
