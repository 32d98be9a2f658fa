"""Running plans, alone or side by side.

Fitting a model takes several training runs with other work between them: one for each layer, fold and so on.
Such a procedure is written once, as a generator that yields each `Job` and is sent its `Result`. Run alone it is
an ordinary function. In a sweep, the jobs that many plans yield are grouped and trained as one `vmap`. To resume,
the plan is replayed and the results of finished jobs are read back.
"""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from drbm_gp.engine.fingerprints import Fingerprints, digest
from drbm_gp.engine.job import Job, Plan, Result, T, as_pytree, learner_of
from drbm_gp.engine.loop import train_together
from drbm_gp.engine.placement import available_bytes
from drbm_gp.storage.checkpoints import Stage, open_run

# Parameters, optimiser moments, their average, the gradient, and the compiler's working copies of them.
_COPIES_OF_PARAMS = 12


def train(job: Job, *, checkpoint_dir: str | os.PathLike[str] | None = None) -> Result:
    """Trains a job, each epoch one compiled scan. A run that was killed resumes from its `checkpoint_dir`.

    >>> import optax
    >>> from drbm_gp.engine import Loss
    >>> loss = Loss(lambda key, mean, batch: batch.weights @ (batch.data - mean) ** 2)
    >>> print(train(Job(jax.random.key(0), np.float32(0), loss, optax.sgd(0.5), (np.arange(5),), epochs=1)).params)
    2.0
    """
    return train_many([job], checkpoint_dir=checkpoint_dir)[0]


def train_many(
    jobs: Sequence[Job], *, checkpoint_dir: str | os.PathLike[str] | None = None, max_together: int | None = None
) -> list[Result]:
    """`train` for each job. Those that share their key, data, functions and shapes run as one `vmap`, over all devices.

    A checkpoint is refused if the jobs' data, lengths or traced numbers have changed. What a function holds cannot be
    seen, and that includes the rate of `optax.adam(0.1)`: write `Partial(optax.adam, 0.1)`.
    """

    def plan(job: Job) -> Plan[Result]:
        return (yield job)

    def numbers(job: Job) -> Any:
        lengths = job.epochs, job.batch_size, job.steps, job.patience
        return jax.random.key_data(job.key), job.params, job.sources, learner_of(job), as_pytree(job.validate), lengths

    data = {f"job {i}": digest(numbers(job)) for i, job in enumerate(jobs) if checkpoint_dir is not None}
    return run_together(list(map(plan, jobs)), checkpoints(checkpoint_dir, {}, data), max_together)


def checkpoints(
    folder: Any, settings: Mapping[str, Any], data: Mapping[str, Any], **options: Any
) -> Iterator[Stage] | None:
    """`open_run` for these settings and arrays, if there is a folder."""
    if folder is None:
        return None
    fingerprint = Fingerprints()
    data = {name: fingerprint(value) for name, value in data.items() if value is not None}
    settings = {name: _spell(value) for name, value in settings.items()}
    return open_run(folder, settings, data, jax.process_index(), jax.process_count(), **options)


def run(plan: Plan[T], checkpoints: Iterator[Stage] | None = None) -> T:
    """Carries out a plan. Each job takes the next of the `checkpoints`."""
    return run_together([plan], checkpoints)[0]


def run_together(
    plans: Sequence[Plan[T]], checkpoints: Iterator[Stage] | None = None, max_together: int | None = None
) -> list[T]:
    """Carries out plans side by side, and trains at most `max_together` jobs at once: by default, as many as fit."""
    stores = checkpoints or iter(())
    fingerprint = Fingerprints()
    outcomes: dict[int, T] = {}
    waiting: dict[int, Job] = {}

    def resume(i: int, result: Any) -> None:
        try:
            waiting[i] = plans[i].send(result)
        except StopIteration as stop:
            outcomes[i] = stop.value

    for i in range(len(plans)):
        resume(i, None)
    while waiting:
        # Jobs of one kind can share a vmap. Identical ones, such as the same pretraining, are trained once.
        groups: dict[Hashable, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
        for i, job in sorted(waiting.items()):
            kind, identity = _describe(job, fingerprint) if len(plans) > 1 else (None, None)
            groups[kind][identity].append(i)
        for group in groups.values():
            twins = list(group.values())
            for chunk in _chunks(twins, max_together or _fit_in_memory(waiting[twins[0][0]])):
                results = train_together([waiting[same[0]] for same in chunk], next(stores, None))
                for same, result in zip(chunk, results, strict=True):
                    for i in same:
                        del waiting[i]
                        resume(i, result)
    return [outcomes[i] for i in range(len(plans))]


def within(context: Callable[[], contextlib.AbstractContextManager], plan: Plan[T]) -> Plan[T]:
    """`plan` inside a context. A `with` around a `yield` would leak it into the other plans."""
    result: Result | None = None
    while True:
        with context():
            try:
                job = plan.send(result)  # type: ignore[arg-type]
            except StopIteration as stop:
                return stop.value
        result = yield job


def _spell(value: Any) -> str:
    """The same text for the same setting, whether it came as a list, a tuple or NumPy numbers."""
    return ",".join(map(_spell, value)) if isinstance(value, list | tuple | np.ndarray) else str(value)


def _describe(job: Job, fingerprint: Fingerprints) -> tuple[Hashable, Hashable]:
    """What jobs must share to be trained together, and what else tells them apart."""
    own, structure = jax.tree.flatten((learner_of(job), job.params, job.carry))
    shared, shared_structure = jax.tree.flatten((jax.random.key_data(job.key), job.sources, as_pytree(job.validate)))
    shapes = tuple((np.shape(leaf), np.asarray(leaf).dtype) for leaf in own)
    kind = structure, shapes, shared_structure, tuple(map(fingerprint, shared)), job.batch_size, job.steps
    return kind, (tuple(map(fingerprint, own)), job.epochs, job.patience, job.limit, job.after_epoch)


def _fit_in_memory(job: Job) -> int:
    """How many such jobs fit in half the memory of the devices."""
    each = _COPIES_OF_PARAMS * sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves((job.params, job.carry)))
    sharing = jax.process_count() if jax.default_backend() == "cpu" else jax.device_count()
    return max(1, sharing * ((available_bytes() or 2**33) // 2 // (each + job.execution.workspace)))


def _chunks(items: list[Any], most: int) -> list[list[Any]]:
    """As few chunks as possible, of nearly equal sizes."""
    size = math.ceil(len(items) / math.ceil(len(items) / most))
    return [items[start : start + size] for start in range(0, len(items), size)]
