"""The one training loop, for every model and for any number of trials at once."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from drbm_gp.engine.job import Job, Progress, Result, advance, finished
from drbm_gp.engine.resident import Resident
from drbm_gp.storage.checkpoints import Stage

# While progress or checkpoints are wanted, a call to the device grows to about this long.
_WATCHED_SECONDS = 1.0


def train_together(jobs: Sequence[Job], checkpoint: Stage | None = None, names: str = "") -> list[Result]:
    """Trains jobs that share their functions and shapes as one `vmap`. Each stops, or diverges, by itself.

    `names` tells these jobs from the others of their run, whose checkpoints they must not take.
    """
    wide = any(np.asarray(leaf).dtype == np.float64 for leaf in jax.tree.leaves(jobs[0].params))
    with jax.enable_x64(True) if wide else contextlib.nullcontext():
        saved = checkpoint.load() if checkpoint else None
        if saved and len(saved["results"]) != len(jobs):
            raise ValueError(
                f"the checkpoint trained {len(saved['results'])} trials together, and this run would train "
                f"{len(jobs)}: resume with as much memory, or delete it and set max_together"
            )
        if saved and saved.get("names", names) != names:
            raise ValueError(
                "the checkpoint trained its trials in another order: resume on as many devices, of the same kind"
            )
        if saved and saved["state"] is None:
            return _restore(jobs, saved)
        if len(jobs) == 1 and (alone := jobs[0].execution.alone):
            jobs = [alone(jobs[0])]
        return _train(jobs, checkpoint, saved, names)


def _train(jobs: Sequence[Job], checkpoint: Stage | None, saved: Any, names: str) -> list[Result]:
    """A result's parameters are read from the device only when it is finished, or is to be saved or shown."""
    lead, run, epoch = jobs[0], Resident(jobs, saved["keys"] if saved else None), 0
    results = _restore(jobs, saved) if saved else [Result(jax.device_get(job.params)) for job in jobs]
    if saved:
        epoch = saved["epoch"]
        run.restore(saved["state"], results)
    elif lead.validate is not None:
        results = [advance(job, r, None, log[0][1]) for job, r, log in zip(jobs, results, run.validate(), strict=True)]

    def with_params(wanted: Sequence[bool]) -> list[Result]:
        best = run.best() if any(wanted) else wanted
        return [r._replace(params=p) if want else r for r, p, want in zip(results, best, wanted, strict=True)]

    def save(with_state: bool) -> None:
        if checkpoint:
            listed = [r._replace(params=jax.tree.leaves(r.params))._asdict() for r in results]
            state = run.state() if with_state else None
            checkpoint.save({"epoch": epoch, "keys": run.keys, "results": listed, "state": state, "names": names})

    words, hooked = lead.progress or Progress(), any(job.after_epoch for job in jobs)
    title = words.title if len(jobs) == 1 else f"{words.title} ×{len(jobs)}"
    # Several processes must take the same steps, so that their pace cannot follow a clock.
    timed = bool(lead.progress or checkpoint) and jax.process_count() == 1
    pace = 1 if timed or hooked or checkpoint else run.capacity
    quiet = lead.progress is None or jax.process_index() > 0
    with tqdm(total=max(job.epochs for job in jobs), initial=epoch, desc=title, unit="epoch", disable=quiet) as bar:
        while any(active := [not finished(job, r) for job, r in zip(jobs, results, strict=True)]):
            if checkpoint and epoch and checkpoint.due():
                results = with_params(active)
                save(with_state=True)
            running = [i for i, on in enumerate(active) if on]
            count = min(pace, *(_fewest_left(jobs[i], results[i]) for i in running))
            began, logs = time.monotonic(), run.train(epoch, count)
            for i in running:
                for metric, validation in logs[i]:
                    results[i] = results[i] if results[i].diverged else advance(jobs[i], results[i], metric, validation)
            results = with_params([a and (hooked or finished(jobs[i], results[i])) for i, a in enumerate(active)])
            for i, model in enumerate(run.models() if hooked else ()):
                if active[i] and (hook := jobs[i].after_epoch):
                    hook(model, results[i])
            if timed and not hooked and time.monotonic() - began < _WATCHED_SECONDS:
                pace = min(2 * pace, run.capacity)
            epoch += count
            bar.set_postfix(_postfix(words, results), refresh=False)
            bar.update(count)
    save(with_state=False)
    return results


def _fewest_left(job: Job, result: Result) -> int:
    """The epochs that it will take in any case, unless it diverges."""
    done = len(result.metrics)
    stalls = math.inf if job.patience is None or job.validate is None else result.epoch + job.patience
    return int(min(job.epochs, stalls)) - done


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
