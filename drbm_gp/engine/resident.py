"""Trials while they train: their data and state stay on the devices, and the host reads only what it asks for."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from drbm_gp.engine import placement as on
from drbm_gp.engine.batches import Feed, Table, fits, layout, nbytes
from drbm_gp.engine.compiling import compiled, effort_for, jit
from drbm_gp.engine.epoch import Best, Judge
from drbm_gp.engine.fingerprints import Fingerprints
from drbm_gp.engine.job import Job, Result, as_pytree, learner_of, shared_by
from drbm_gp.engine.placement import Placement
from drbm_gp.engine.rows import materialize

# A call runs as many whole epochs as make this many steps. Each validation has its place in the call's results.
_CPU_STEPS, _ACCELERATOR_STEPS, _MOST_VALIDATIONS = 256, 2048, 32
# A step reads the parameters for each row, and passes over its workspace some tens of times. If all the steps come to
# fewer bytes than this, optimising their program does not pay.
_PASSES, _LITTLE_WORK = 30, 2**30

# For each trial and epoch: the metric, NaN if the parameters are not finite, and what `validate` gave.
Logs = list[list[tuple[float, Any]]]


class Resident:
    """Jobs of one shape. Steps and shuffles fold their number into the `keys`, which never change."""

    def __init__(self, jobs: Sequence[Job], keys: np.ndarray | None = None) -> None:
        lead, fingerprint, self._trials = jobs[0], Fingerprints(), range(len(jobs))
        apart = len(jobs) > 1 and len({shared_by(job, fingerprint) for job in jobs}) > 1
        where = self._where = Placement.choose(len(jobs), lead.data_parallel, apart)

        def own(part: Any) -> Any:
            """Of each job if they are apart, and otherwise of the first."""
            return where.stack(list(map(part, jobs))) if apart else part(lead)

        self.keys = own(lambda job: np.asarray(_bits(job.key))) if keys is None else keys
        self._key = where.put(self.keys[..., 0, :], per_trial=apart)
        self._validate = where.put(own(lambda job: materialize(as_pytree(job.validate))), per_trial=apart)
        inputs = [(learner_of(job), job.params, job.carry, np.float32(job.limit)) for job in jobs]
        self._learner, params, carry, self._limit = where.put(where.stack(inputs), per_trial=True)
        self._state, self._best = on.init(where, self._learner, params, carry)
        steps, rows, *_ = layout(lead.sources, lead.batch_size, lead.steps, False)
        each = rows * nbytes(lead.params) + _PASSES * lead.execution.workspace
        quickly = (
            each * steps * sum(job.epochs for job in jobs) <= _LITTLE_WORK
            and effort_for((lead.params, lead.validate)) == "least"
        )
        self._program = compiled(
            on.epochs, "least" if quickly else "some", static_argnums=0, donate_argnames=("state", "best")
        )
        self._feed: Any
        if window := lead.execution.window:
            self._feed, self.capacity = window.feed(lead.sources, lead.batch_size, lead.steps, where.put), 1
        elif apart or fits(lead.sources):
            sources = [job.sources for job in (jobs if apart else jobs[:1])]
            self._feed = Table(sources, lead.batch_size, lead.steps, lead.execution.padded, where.put)
            most = (_CPU_STEPS if jax.default_backend() == "cpu" else _ACCELERATOR_STEPS) // self._feed.steps
            self.capacity = max(1, most if lead.validate is None else min(most, _MOST_VALIDATIONS))
        else:
            self._feed, self.capacity = Feed(lead.sources, lead.batch_size, lead.steps, where.put), 1

    def validate(self) -> Logs:
        """Before the first epoch, by the program that will run the others."""
        return self._epochs(self._blocks(0, 1) if isinstance(self._feed, Table) else None, 1, trains=False)

    def train(self, epoch: int, count: int) -> Logs:
        """The next `count` epochs, which are at most `capacity`."""
        if isinstance(self._feed, Table):
            return self._epochs(self._blocks(epoch, count), count)
        metrics = []
        for blocks in self._feed.epoch([*self.keys[1].tolist(), epoch]):
            # Waiting for the previous block keeps the host from reading ahead without bound.
            state = jax.block_until_ready(self._state)
            self._state, metric = on.scan(self._where, self._key, self._learner, state, blocks)
            metrics.append(metric)
        return self._epochs(None, 1, metric=np.concatenate(self._where.get(metrics), axis=-1).mean(axis=-1))

    def best(self) -> list[PyTree]:
        """Each trial's parameters at its best epoch, or its last sound one."""
        return self._each(self._best.model)

    def models(self) -> list[PyTree]:
        """Each trial's parameters now."""
        return self._each(self._state.model)

    def state(self) -> list[list[np.ndarray]]:
        """What `restore` takes."""
        return list(map(jax.tree.leaves, self._each(self._state)))

    def restore(self, state: list[list[np.ndarray]], results: Sequence[Result]) -> None:
        states = [jax.tree.unflatten(jax.tree.structure(self._state), leaves) for leaves in state]
        losses = np.array([r.validation[r.epoch] if r.validation else np.inf for r in results], self._best.loss.dtype)
        sound: Any = np.array([not r.diverged for r in results])
        best = [Best(r.params, losses[i], sound[i]) for i, r in enumerate(results)]
        # Copies, since these arrays are to be donated.
        copies = jax.tree.map(np.array, (self._where.stack(states), self._where.stack(best)))
        self._state, self._best = self._where.put(copies, per_trial=True)

    def _blocks(self, epoch: int, count: int) -> Any:
        where, seeds = self._where, self.keys[..., 1, :].reshape(-1, 2).tolist()
        rows = [self._feed.rows(i, seeds[i], epoch, count, self.capacity) for i in self._trials[: len(seeds)]]
        return self._feed.data, where.put(where.stack(rows) if where.apart else rows[0], per_trial=where.apart)

    def _epochs(self, blocks: Any, count: int, trains: bool = True, metric: Any = None) -> Logs:
        where = self._where
        metric = np.zeros(self._limit.shape, np.float32) if metric is None else metric.astype(np.float32)
        judge = Judge(self._validate, self._limit, where.put(metric, per_trial=True))
        given = self._key, self._learner, self._state, self._best, blocks, judge
        self._state, self._best, log = self._program(where, *given, np.int32(count), np.int32(trains))
        return [
            [(float(metrics[e]), jax.tree.map(lambda leaf, e=e: np.array(leaf[e]), validation)) for e in range(count)]
            for metrics, validation in self._each(log)
        ]

    def _each(self, tree: PyTree) -> list[PyTree]:
        host = self._where.get(tree)
        return [self._where.unstack(host, i) for i in self._trials]


_bits = jit(lambda key: jax.random.bits(key, (2, 2), np.uint32))
