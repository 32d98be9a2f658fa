"""What to train, and what came of it."""

import dataclasses
import math
from collections.abc import Callable, Generator, Hashable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from drbm_gp._pytrees import Module, Split, needs_splitting
from drbm_gp.engine.batches import Batch
from drbm_gp.engine.epoch import Learner, Objective, Optimizer, Window


class Progress(NamedTuple):
    """The words on a progress bar: its title, and the names of the metric and of the validation loss."""

    title: str = "training"
    metric: str = "loss"
    validation: str = "validation loss"


class Result(NamedTuple):
    """The outcome of a job, with its parameters on the host.

    Attributes:
      params: those of `epoch`.
      epoch: the epoch with the lowest validation loss (0 is the start), or else the last sound one.
      metrics: the objective's mean metric in epochs 1, 2, ….
      validation: the validation loss after 0, 1, 2, … epochs.
      records: whatever `validate` returned beside each of those losses.
      diverged: whether the epoch after those in `metrics` diverged.
    """

    params: PyTree
    epoch: int = 0
    metrics: tuple[float, ...] = ()
    validation: tuple[float, ...] = ()
    records: tuple[Any, ...] = ()
    diverged: bool = False


class Loss(Module):
    """The objective of a plain scalar `function(key, params, *batches)`, by automatic differentiation.

    As a `jax.tree_util.Partial`, the function has its arguments traced, so that they can be swept.
    """

    function: Callable[..., Float[Array, ""]]

    def __post_init__(self) -> None:
        if callable(self.function):
            object.__setattr__(self, "function", as_pytree(self.function))

    def __call__(self, key: PRNGKeyArray, params: PyTree, carry: Any, *batches: Batch) -> tuple[PyTree, Any, Array]:
        if needs_splitting(params):
            split = Split.of(params)
            loss = jax.value_and_grad(lambda weights: self.function(key, split.module_with(weights), *batches))
            value, gradient = loss(split.at_weights(params))
        else:
            value, gradient = jax.value_and_grad(self.function, 1)(key, params, *batches)
        return gradient, carry, value


class Execution(NamedTuple):
    """How to run a job cheaply.

    Attributes:
      workspace: roughly the bytes that a step or validation needs besides the parameters, to size a sweep by.
      window: confines each step to part of the parameters.
      alone: builds a cheaper equivalent of the job, for when it runs by itself.
      padded: rows of no weight change nothing, so that mini-batches of nearby sizes may be padded to one.
      scheduled: the epochs of the whole schedule, if the job stops before its end. Halving gives it a share of those.
    """

    workspace: int = 0
    window: Window | None = None
    alone: Callable[["Job"], "Job"] | None = None
    padded: bool = False
    scheduled: int | None = None


@dataclasses.dataclass(frozen=True)
class Job:
    """One model to train by mini-batches.

    Attributes:
      key: drives the shuffling and the objective's sampling.
      params: the initial parameters. If some leaves are no arrays, as in an Equinox module, `train` moves only the
        arrays of floats, and not Python's floats. The optimiser then sees None for the other leaves.
      objective: maps (key, params, carry, *batches) to the gradient of the loss, the next carry, and a metric to
        report. `Loss` makes one from a scalar function.
      optimizer: an optax optimiser or `MultiSteps`, or a `jax.tree_util.Partial` that builds one from traced rates.
      sources: pytrees of arrays with a row for each example; the objective gets a `Batch` of each.
      epochs: the most passes over the longest source. The others repeat.
      batch_size: the most rows of each source in a step.
      steps: makes an epoch this many steps instead.
      validate: maps parameters to a loss, or to (loss, record). The best parameters are then returned.
      patience: stop after this many epochs without a lower validation loss.
      averaging: the decay of a moving average of the parameters, which is then what is validated and returned.
      carry: the objective's initial carry.
      limit: an epoch whose metric is above this, or not finite, has diverged.
      data_parallel: split each mini-batch over all devices, when the job runs by itself.
      progress: draws a bar on stderr.
      after_epoch: is called on the host with the parameters and the `Result` so far.
      execution: for the estimators' own use.
    """

    key: PRNGKeyArray
    params: PyTree
    objective: Objective
    optimizer: Optimizer | Callable[[], Optimizer]
    sources: tuple[PyTree, ...]
    epochs: int
    batch_size: int = 100
    _: dataclasses.KW_ONLY
    steps: int | None = None
    validate: Callable[[PyTree], Any] | None = None
    patience: int | None = None
    averaging: float | None = None
    carry: PyTree = None
    limit: float = math.inf
    data_parallel: bool = False
    progress: Progress | None = None
    after_epoch: Callable[[PyTree, Result], Any] | None = None
    execution: Execution = dataclasses.field(default_factory=Execution)


def learner_of(job: Job) -> Learner:
    """The objective and optimiser as one pytree, with their rates as float32 leaves."""
    learner = Learner(as_pytree(job.objective), as_factory(job.optimizer), job.averaging, job.execution.window)
    return jax.tree.map(lambda leaf: np.float32(leaf) if isinstance(leaf, float) else leaf, learner)


def as_factory(optimizer: Any) -> Callable[[], Optimizer]:
    """An optimiser, or a function that builds one, as a pytree that does."""
    if isinstance(optimizer, Optimizer):
        return Partial(optax.GradientTransformation, Partial(optimizer.init), Partial(optimizer.update))
    return as_pytree(optimizer)


def shared_by(job: Job, fingerprint: Callable[[Any], str]) -> Hashable:
    """Its key, data and validation. Jobs that are alike in these hold them once, and see the same mini-batches."""
    leaves, structure = jax.tree.flatten((jax.random.key_data(job.key), job.sources, as_pytree(job.validate)))
    return structure, tuple(map(fingerprint, leaves))


def finished(job: Job, result: Result) -> bool:
    """Whether to stop at this result."""
    done = len(result.metrics)
    stalled = job.patience is not None and done - result.epoch >= job.patience
    return result.diverged or stalled or done >= job.epochs


def advance(job: Job, result: Result, metric: float | None, validation: Any) -> Result:
    """The result after an epoch with this metric, or before the first epoch if there is none.

    Its parameters are left as they were: `epoch.review` keeps them on the device, by the same rule.
    """
    updated = result if metric is None else result._replace(metrics=(*result.metrics, metric))
    if validation is not None:
        loss, record = validation if isinstance(validation, tuple) else (validation, None)
        updated = updated._replace(validation=(*result.validation, float(loss)), records=(*result.records, record))
    if metric is None:
        return updated
    if not (math.isfinite(metric) and metric <= job.limit) or np.isnan(updated.validation[-1:]).any():
        return result._replace(diverged=True)
    if validation is not None and updated.validation[-1] >= updated.validation[result.epoch]:
        return updated
    return updated._replace(epoch=len(updated.metrics))


T = TypeVar("T")
# A procedure that has jobs trained along the way: `result = yield job`, or a list of each. See `drbm_gp.engine.plans`.
Plan: TypeAlias = Generator[Job | list[Job], Any, T]


def as_pytree(function: Any) -> Any:
    """A plain function as a pytree without leaves; a pytree as it is."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else function
