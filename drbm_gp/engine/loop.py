"""The one training loop, for every model and for any number of trials at once."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from drbm_gp.engine import placement as on
from drbm_gp.engine.batches import Feed
from drbm_gp.engine.epoch import State
from drbm_gp.engine.job import Job, Progress, Result, advance, as_pytree, finished, learner_of
from drbm_gp.engine.placement import Placement
from drbm_gp.engine.rows import materialize
from drbm_gp.storage.checkpoints import Stage


def train_together(jobs: Sequence[Job], checkpoint: Stage | None = None) -> list[Result]:
    """Trains jobs that share their key, data and shapes as one `vmap`. Each stops, or diverges, by itself."""
    wide = any(np.asarray(leaf).dtype == np.float64 for leaf in jax.tree.leaves(jobs[0].params))
    with jax.enable_x64(True) if wide else contextlib.nullcontext():
        saved = checkpoint.load() if checkpoint else None
        if saved and len(saved["results"]) != len(jobs):
            raise ValueError(
                f"the checkpoint trained {len(saved['results'])} trials together, and this run would train "
                f"{len(jobs)}: resume with as much memory, or delete it and set max_together"
            )
        if saved and saved["state"] is None:
            return _restore(jobs, saved)
        if len(jobs) == 1 and (alone := jobs[0].execution.alone):
            jobs = [alone(jobs[0])]
        return _train(jobs, checkpoint, saved)


def _train(jobs: Sequence[Job], checkpoint: Stage | None, saved: Any) -> list[Result]:
    lead, window = jobs[0], jobs[0].execution.window
    where = Placement.choose(len(jobs), lead.data_parallel)
    feed = (Feed if window is None else window.feed)(lead.sources, lead.batch_size, lead.steps, where.put)
    validate = where.put(materialize(as_pytree(lead.validate)))
    inputs = where.stack([(learner_of(job), job.params, job.carry) for job in jobs])
    learner, params, carry = where.put(inputs, per_trial=True)
    state = on.init(where, learner, params, carry)
    # Steps and shuffles fold their number into these keys, so the keys themselves never change.
    keys = saved["keys"] if saved else np.asarray(jax.random.bits(lead.key, (2, 2), jnp.uint32))
    step_key = where.put(keys[0])

    def review(results: list[Result], metrics: np.ndarray | None) -> list[Result]:
        finite, validation = where.get(on.assess(where, validate, state.model))
        model = functools.cache(lambda: where.get(state.model))

        def one(i: int) -> Result:
            metric = None
            if metrics is not None:
                metric = float(where.unstack(metrics, i).mean()) if where.unstack(finite, i) else math.nan
            found = advance(
                jobs[i], results[i], metric, where.unstack(validation, i), lambda: where.unstack(model(), i)
            )
            if (hook := jobs[i].after_epoch) and metric is not None:
                hook(where.unstack(model(), i), found)
            return found

        return [r if metrics is not None and finished(jobs[i], r) else one(i) for i, r in enumerate(results)]

    if saved:
        results, epoch = _restore(jobs, saved), saved["epoch"]
        states = [jax.tree.unflatten(jax.tree.structure(state), leaves) for leaves in saved["state"]]
        state = where.put(where.stack(states), per_trial=True)
    else:
        results, epoch = review([Result(jax.device_get(job.params)) for job in jobs], None), 0

    words = lead.progress or Progress()
    title = words.title if len(jobs) == 1 else f"{words.title} ×{len(jobs)}"
    quiet = lead.progress is None or jax.process_index() > 0
    with tqdm(total=max(job.epochs for job in jobs), initial=epoch, desc=title, unit="epoch", disable=quiet) as bar:
        while not all(map(finished, jobs, results)):
            if checkpoint and epoch and checkpoint.due():
                checkpoint.save(_snapshot(results, epoch, keys, where, state))
            metrics = []
            for blocks in feed.epoch([*keys[1].tolist(), epoch]):
                # Waiting for the previous block keeps the host from reading ahead without bound.
                state, metric = on.scan(where, step_key, learner, jax.block_until_ready(state), blocks)
                metrics.append(metric)
            results, epoch = review(results, np.concatenate(where.get(metrics), axis=-1)), epoch + 1
            bar.set_postfix(_postfix(words, results), refresh=False)
            bar.update()
    if checkpoint:
        checkpoint.save(_snapshot(results, epoch, keys, where, None))
    return results


def _snapshot(results: list[Result], epoch: int, keys: np.ndarray, where: Placement, state: State | None) -> Any:
    """A checkpoint's content. That of a finished run has no state."""
    host = where.get(state)
    return {
        "epoch": epoch,
        "keys": keys,
        "results": [result._replace(params=jax.tree.leaves(result.params))._asdict() for result in results],
        "state": None if state is None else [jax.tree.leaves(where.unstack(host, i)) for i in range(len(results))],
    }


def _restore(jobs: Sequence[Job], saved: Any) -> list[Result]:
    structure = jax.tree.structure(jobs[0].params)
    return [
        Result(**fields | {"params": jax.tree.unflatten(structure, fields["params"])}) for fields in saved["results"]
    ]


def _postfix(words: Progress, results: Sequence[Result]) -> dict[str, str]:
    """The latest figures; of several trials, the best."""
    latest = {
        words.metric: [result.metrics[-1] for result in results if result.metrics],
        words.validation: [result.validation[-1] for result in results if result.validation],
    }
    return {name: f"{min(values):.4g}" for name, values in latest.items() if values}
