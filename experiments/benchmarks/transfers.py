"""Counting what is copied to a device, from the log of JAX's transfer guard."""

import contextlib
import math
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax

from experiments.benchmarks import jobs
from experiments.benchmarks.worker import Work


class Transfers(NamedTuple):
    """The shapes of the arrays `sent` from the host and of those `moved` between devices; the ids of the `targets`."""

    sent: list[tuple[int, ...]]
    moved: list[tuple[int, ...]]
    targets: list[int]


@contextlib.contextmanager
def recording() -> Iterator[Transfers]:
    """The lists are filled at the end. The guard writes to the standard error from C++, so that is diverted.

    JAX's fast path for calls logs no shapes, so it is turned off.
    """
    jax.clear_caches()
    found = Transfers([], [], [])
    with tempfile.TemporaryFile("w+") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            with jax.transfer_guard("log_explicit"), mock.patch("jax._src.pjit._get_fastpath_data", return_value=None):
                yield found
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        for source, text in re.findall(r"(host|device)-to-device transfer:(.*)", log.read()):
            if not (sizes := re.search(r"\[([\d,]*)\]", text)):
                raise ValueError(f"the guard logged a transfer without its shape: {text!r}")
            shape = tuple(map(int, re.findall(r"\d+", sizes[1])))
            (found.sent if source == "host" else found.moved).append(shape)
            found.targets[:] = sorted({*found.targets, *map(int, re.findall(r"\bid=(\d+)", text))})


def counted(job: str) -> Work:
    """One of the `jobs`, with the arrays that it sends to the device. Most are single numbers."""
    work = getattr(jobs, job)(tiny=job == "student")  # The full student is for an accelerator.

    def counting() -> dict[str, Any]:
        with recording() as found:
            work()
        return {"sent": len(found.sent), "values": sum(map(math.prod, found.sent))}

    return counting
