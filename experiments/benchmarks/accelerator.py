"""`make accelerator`: whole jobs that check their answers, and then the races' work, on the default device.

It needs no network and no data. All runs in one process, as a TPU admits only one.
"""

import functools
import os
import statistics
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from absl import flags
from sklearn.metrics.pairwise import rbf_kernel

from experiments.benchmarks import jobs, ours
from experiments.benchmarks.worker import Work
from experiments.common import program
from experiments.common.program import FLAGS, Record

JOBS = ("automatic", "student", "propose", "sweep", "learning_curve")
RACES = ("evidence", "cd", "cd_bfloat16", "hdrbm", "student_steps", "ep", "classes")
# The runs of a race after its first. A whole job is run only once, as its user waits for the first.
_REPEATS = 3


def define_flags() -> None:
    program.define_subset("parts", JOBS + RACES, "What to run, in this order.")
    flags.DEFINE_bool("tiny", False, "Try the command itself, at the smallest sizes and on any device.")
    flags.DEFINE_float("deadline", 540, "The seconds after which to stop, whatever is running.", lower_bound=0)


def main() -> None:
    watchdog = threading.Timer(FLAGS.deadline, _give_up)
    watchdog.daemon = True
    watchdog.start()
    if jax.default_backend() == "cpu" and not FLAGS.tiny:
        raise ValueError('JAX sees no accelerator: install ".[cuda]" or ".[tpu]"')
    jax.config.update("jax_enable_compilation_cache", False)  # A first run includes its compilation.
    record = Record("accelerator_tiny" if FLAGS.tiny else "accelerator")
    record.cells = {name: cell for name, cell in record.cells.items() if "failure" not in cell["metrics"]}
    failed = [name for name in FLAGS.parts if "failure" in record.cell(name, None, functools.partial(_measured, name))]
    if failed:
        raise ValueError(f"these failed: {', '.join(failed)}")


def _give_up() -> None:
    """A call to a device cannot be interrupted. The record is replaced atomically, so it stays whole."""
    print("out of time: what has finished is saved, and another run goes on from there", file=sys.stderr, flush=True)
    os._exit(1)


def _measured(name: str) -> dict[str, Any]:
    """The figures of one part, or why it failed, so that the next still runs."""
    device = program.environment()["device"]["name"]
    was_wide = jax.config.values["jax_enable_x64"]
    try:
        if name in JOBS:
            return {"device": device} | _timed(getattr(jobs, name)(FLAGS.tiny), 0)
        return {"device": device} | _timed(_races(FLAGS.tiny)[name](), _REPEATS)
    except Exception as error:
        traceback.print_exc()
        return {"device": device, "failure": f"{type(error).__name__}: {error}".splitlines()[0]}
    finally:
        jax.config.update("jax_enable_x64", was_wide)  # The races of GPs turn it on.


def _timed(work: Work, repeats: int) -> dict[str, Any]:
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        figures = jax.tree.map(float, work())  # This waits for the device.
        seconds.append(time.perf_counter() - began)
    if not np.isfinite(jax.tree.leaves(figures)).all():
        raise FloatingPointError(f"it gave {figures}")
    return figures | {"first": seconds[0]} | ({"later": statistics.median(seconds[1:])} if repeats else {})


def _races(tiny: bool) -> dict[str, Callable[[], Work]]:
    """Our side of the races against peers, at their sizes, on noisy copies of ten patterns in place of MNIST."""
    rows, columns, hidden = (200, 20, 8) if tiny else (10_000, 784, 1500)
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=rows)
    x = ((rng.random((10, columns)) < 0.2)[y] ^ (rng.random((rows, columns)) < 0.05)).astype(np.float32)
    W, U = (0.01 * rng.standard_normal((hidden, width), np.float32) for width in (columns, 10))
    points = rng.normal(size=(3 * rows // 10, 100))
    tenth, fifth = slice(rows // 10), slice(rows // 5)
    return {
        "evidence": lambda: ours.evidence(points, np.sin(points[:, 0]), np.full(100, 100.0), noise=0.1),
        "cd": lambda: ours.cd(x, epochs=8),
        "cd_bfloat16": lambda: ours.cd(x, epochs=8, bfloat16=True),
        "hdrbm": lambda: ours.classifier(x=x, y=y, W=W, U=U, objective="hybrid", epochs=3),
        "student_steps": lambda: ours.student(x, y, steps=rows // 100),
        "ep": lambda: ours.ep(10 * rbf_kernel(x[tenth].astype(float), gamma=0.01), 2.0 * (y[tenth] % 2) - 1, 1e-3),
        "classes": lambda: ours.classes(x[fifth].astype(float), 2 * np.eye(10)[y[fifth]] - 1, rows // 50, 50.0),
    }


if __name__ == "__main__":
    program.run(main, define_flags)
