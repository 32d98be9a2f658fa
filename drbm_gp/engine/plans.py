"""Running plans, alone or side by side.

Fitting a model takes several training runs with other work between them: one for each layer, fold and so on.
Such a procedure is written once, as a generator that yields each `Job` and is sent its `Result`. Run alone it is
an ordinary function. In a sweep, the jobs that many plans yield are grouped and trained as one `vmap`. To resume,
the plan is replayed and the results of finished jobs are read back.
"""

import contextlib
import contextvars
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from drbm_gp.engine.fingerprints import Fingerprints, digest
from drbm_gp.engine.grouping import groups
from drbm_gp.engine.job import Job, Plan, Result, T, as_pytree, learner_of
from drbm_gp.engine.loop import train_together
from drbm_gp.engine.parameters import on_weights
from drbm_gp.storage.checkpoints import Stage, format_version, open_run

# A job is known by the place of its plan, and by its own among the jobs that the plan yielded together.
Name: TypeAlias = tuple[int, int]
Trainer: TypeAlias = Callable[[Mapping[Name, Job]], Iterator[tuple[Name, Result]]]
# Within `programs.as_plan`, what takes the jobs away to be trained beside those of other programs.
SHARED_TRAINER: contextvars.ContextVar[Trainer | None] = contextvars.ContextVar("shared trainer", default=None)


def train(job: Job, *, checkpoint_dir: str | os.PathLike[str] | None = None) -> Result:
    """Trains a job, many epochs to a compiled call. A run that was killed resumes from its `checkpoint_dir`.

    >>> from drbm_gp.engine import Job, train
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
    """`train` for each job. Those that share their functions and shapes run as one `vmap`, over all devices.

    A checkpoint is refused if the jobs' data, lengths or traced numbers have changed. What a function holds cannot be
    seen, and that includes the rate of `optax.adam(0.1)`: write `Partial(optax.adam, 0.1)`.
    """

    def plan(job: Job, with_module: Callable[[Result], Result]) -> Plan[Result]:
        return with_module((yield job))

    def numbers(job: Job) -> Any:
        lengths = job.epochs, job.batch_size, job.steps, job.patience
        return jax.random.key_data(job.key), job.params, job.sources, learner_of(job), as_pytree(job.validate), lengths

    pairs = list(map(on_weights, jobs))
    data = {f"job {i}": digest(numbers(job)) for i, (job, _) in enumerate(pairs) if checkpoint_dir is not None}
    return run_together([plan(*pair) for pair in pairs], checkpoints(checkpoint_dir, {}, data), max_together)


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
    # x64 is a setting of this thread, which jobs that are trained elsewhere would lose.
    if (shared := SHARED_TRAINER.get()) and checkpoints is None and not jax.enable_x64.value:
        return side_by_side(plans, shared)
    stores, ahead = itertools.tee(checkpoints or ())
    # Runs from before version 3 trained each fold, and each seed, by itself, and their stages are in that order.
    merge = not (stage := next(ahead, None)) or format_version(stage.path.parent) >= 3
    return side_by_side(plans if merge else list(map(in_turn, plans)), trainer(stores, max_together, merge=merge))


def trainer(
    checkpoints: Iterator[Stage] | None, max_together: int | None, *, merge: bool = True, one_width: bool = False
) -> Trainer:
    """Trains jobs in their `groups`. Each group takes the next of the `checkpoints`."""
    fingerprint = Fingerprints()

    def train_groups(jobs: Mapping[Name, Job]) -> Iterator[tuple[Name, Result]]:
        for twins in groups(jobs, fingerprint, merge, max_together, one_width):
            stage = next(checkpoints, None) if checkpoints else None
            results = train_together([jobs[same[0]] for same in twins], stage, str(twins))
            yield from {name: result for same, result in zip(twins, results, strict=True) for name in same}.items()

    return train_groups


def side_by_side(plans: Sequence[Plan[T]], train_jobs: Trainer) -> list[T]:
    """Carries out plans in step: the jobs that all of them wait for are trained at once."""
    outcomes: dict[int, T] = {}
    waiting: dict[Name, Job] = {}
    answers: dict[int, Any] = {}

    def resume(i: int, result: Any) -> None:
        try:
            jobs = plans[i].send(result)
        except StopIteration as stop:
            outcomes[i] = stop.value
            return
        answers[i] = [None] * len(jobs) if isinstance(jobs, list) else None
        waiting.update({(i, j): job for j, job in enumerate(jobs if isinstance(jobs, list) else [jobs])})
        if answers[i] == []:
            resume(i, [])

    def answer(i: int, j: int, result: Result) -> None:
        del waiting[i, j]
        if answers[i] is None:
            return resume(i, result)
        answers[i][j] = result
        if all(answers[i]):
            resume(i, answers[i])

    for i in range(len(plans)):
        resume(i, None)
    while waiting:
        for (i, j), result in train_jobs(dict(sorted(waiting.items()))):
            answer(i, j, result)
    return [outcomes[i] for i in range(len(plans))]


def in_turn(plan: Plan[T]) -> Plan[T]:
    """`plan`, with the jobs that it yields together trained one after another."""
    result: Any = None
    while True:
        try:
            jobs = plan.send(result)
        except StopIteration as stop:
            return stop.value
        found = []
        for job in jobs if isinstance(jobs, list) else [jobs]:
            found.append((yield job))
        result = found if isinstance(jobs, list) else found[0]


def within(context: Callable[[], contextlib.AbstractContextManager], plan: Plan[T]) -> Plan[T]:
    """`plan` inside a context. A `with` around a `yield` would leak it into the other plans."""
    result: Any = None
    while True:
        with context():
            try:
                job = plan.send(result)
            except StopIteration as stop:
                return stop.value
        result = yield job


def _spell(value: Any) -> str:
    """The same text for the same setting, whether it came as a list, a tuple or NumPy numbers."""
    return ",".join(map(_spell, value)) if isinstance(value, list | tuple | np.ndarray) else str(value)
