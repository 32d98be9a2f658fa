"""Which jobs are trained together, as one `vmap`."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import jax

from drbm_gp.engine.batches import fits, layout, nbytes
from drbm_gp.engine.fingerprints import Fingerprints
from drbm_gp.engine.job import Job, as_pytree, learner_of, shared_by
from drbm_gp.engine.memory import available_bytes

# Parameters, optimiser moments, their average, the best so far, the gradient, and the compiler's working copies.
_COPIES_OF_PARAMS = 12
# A job with more parameters fills a CPU by itself, and gains nothing from others whose mini-batches it cannot share.
_SMALL_BYTES = 2**18

Name = TypeVar("Name")


def groups(
    jobs: Mapping[Name, Job], fingerprint: Fingerprints, merge: bool, most: int | None, one_width: bool = False
) -> list[list[list[Name]]]:
    """Groups of at most `most` trials, by default as many as fit. A trial names identical jobs, and is trained once.

    Unless it may `merge` them, jobs with different keys or data are in different groups. For `one_width`, and so one
    program, a last chunk is filled up with repeats of a trial.
    """
    if len(jobs) == 1:
        return [[list(jobs)]]
    alike: dict[Hashable, dict[Hashable, list[Name]]] = defaultdict(lambda: defaultdict(list))
    for name, job in jobs.items():
        shapes, shared, own = identity(job, fingerprint)
        alike[shapes, shared][own].append(name)
    merged: dict[Hashable, list[list[list[Name]]]] = defaultdict(list)
    for kind, trials in alike.items():
        job = jobs[next(iter(trials.values()))[0]]
        merged[(kind[0], _data_shapes(job)) if merge and _gains(job) else kind].append(list(trials.values()))  # type: ignore[index]
    found = []
    for families in merged.values():
        leads = [jobs[family[0][0]] for family in families]
        data = [job.sources for job in leads], [as_pytree(job.validate) for job in leads] * max(map(len, families))
        for group in [[trial for family in families for trial in family]] if fits(data) else families:
            found += _chunks(group, most or _fit_in_memory(leads[0]), one_width)
    return found


def identity(job: Job, fingerprint: Fingerprints) -> tuple[Hashable, Hashable, Hashable]:
    """Its shapes, its key and data, and its own numbers. Jobs that are alike in all three have the same result."""
    own = (learner_of(job), job.params, job.carry)
    numbers = tuple(map(fingerprint, jax.tree.leaves(own))), job.epochs, job.patience, job.limit, job.after_epoch
    return (_shapes(own), job.batch_size, job.steps), shared_by(job, fingerprint), numbers


def _shapes(tree: Any, first_axis: int = 0) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(
        (getattr(leaf, "shape", ())[first_axis:], getattr(leaf, "dtype", type(leaf))) for leaf in leaves
    )


def _data_shapes(job: Job) -> Hashable:
    batches = layout(job.sources, job.batch_size, job.steps, job.execution.padded)
    return _shapes(job.sources, 1), batches, _shapes(as_pytree(job.validate))


def _gains(job: Job) -> bool:
    """Whether it is worth training beside jobs with other keys or data."""
    small = jax.default_backend() != "cpu" or jax.device_count() > 1 or nbytes(job.params) <= _SMALL_BYTES
    return small and job.execution.window is None


def _fit_in_memory(job: Job) -> int:
    """How many such jobs fit in half the memory of the devices."""
    each = _COPIES_OF_PARAMS * nbytes((job.params, job.carry))
    sharing = jax.process_count() if jax.default_backend() == "cpu" else jax.device_count()
    return max(1, sharing * ((available_bytes() or 2**33) // 2 // (each + job.execution.workspace)))


def _chunks(items: list[Any], most: int, one_width: bool) -> list[list[Any]]:
    """As few chunks as possible, of nearly equal sizes."""
    size = math.ceil(len(items) / math.ceil(len(items) / most))
    items = items + items[-1:] * (-len(items) % size) if one_width else items
    return [items[start : start + size] for start in range(0, len(items), size)]
