"""Refusing work that cannot fit in memory, before it starts."""

import contextlib
import os
import pathlib

import jax

# The N×N arrays that are alive at once while the evidence is differentiated, as measured on CPU.
_SQUARE_ARRAYS = 8


def available_bytes() -> int | None:
    """The accelerator's memory, or else the host's within any container limit; None if unknown."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return int(limit)
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(ValueError, OSError):
        limits.append(int(pathlib.Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits, default=None)


def exact_gp_bytes(n_labels: int, itemsize: int) -> int:
    """About what an exact GP needs."""
    return _SQUARE_ARRAYS * itemsize * n_labels**2


def check_exact_gp_fits(n_labels: int, itemsize: int) -> None:
    """Raises `MemoryError` with the estimate and the alternative."""
    needed, available = exact_gp_bytes(n_labels, itemsize), available_bytes()
    if available is not None and needed > available:
        raise MemoryError(
            f"an exact GP on {n_labels:,} labels needs about {needed / 2**30:,.0f} GiB, and there are "
            f"{available / 2**30:,.0f}: set n_inducing=1000, or use fewer labels"
        )
