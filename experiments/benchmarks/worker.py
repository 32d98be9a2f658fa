"""One contestant in a process of its own, so that its memory and threads are its own too.

A contestant is a function that prepares, and returns the work to time. The work returns figures to report; its
own "seconds", if any, replaces the time measured here. This module needs only NumPy, as peers run it too.
"""

import contextlib
import importlib
import json
import os
import pathlib
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

Work: TypeAlias = Callable[[], dict[str, Any]]


def peak_memory_gib() -> float:
    """The most memory that this process has held so far."""
    with contextlib.suppress(OSError):  # On Linux, ru_maxrss starts from the peak of the parent process.
        return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


@contextlib.contextmanager
def start(python: str, contestant: str, **arguments: Any) -> Iterator[Work]:
    """Runs `module.function` of this package under `python`. The argument `data` names an npz file to pass on."""
    command = [python, "-m", __name__, contestant, json.dumps(arguments)]
    root = pathlib.Path(__file__).parents[2]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root) as process:

        def work() -> dict[str, Any]:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise ChildProcessError(f"{contestant} ended with status {process.wait()}")
            return json.loads(line)

        try:
            yield work
        finally:
            process.kill()


def _serve(contestant: str, arguments: dict[str, Any]) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if "data" in arguments:
        arguments |= np.load(arguments.pop("data"))
    module, name = contestant.split(".")
    work = getattr(importlib.import_module(f"{__package__}.{module}"), name)(**arguments)
    for _ in sys.stdin:
        began = time.perf_counter()
        figures = work()
        figures = {"seconds": time.perf_counter() - began, "peak_gib": peak_memory_gib()} | figures
        print(json.dumps(figures, default=float), file=answers, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], json.loads(sys.argv[2]))
