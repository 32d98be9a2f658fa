"""Refusing work that cannot fit in memory, before it starts."""

import contextlib
import os
import pathlib

import jax
import numpy as np

# The N×N arrays that are alive at once while the evidence is differentiated, and the N×M ones with inducing points.
_SQUARE_ARRAYS, _TALL_ARRAYS = 8, 3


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


def gp_bytes(y: np.ndarray, n_inducing: int | None = None) -> int:
    """About what a GP on these targets needs; they have a column for each latent function, if there are several."""
    n, functions = len(y), y.size // len(y)
    m = min(n_inducing or n, n)
    return y.itemsize * m * ((_SQUARE_ARRAYS + 2 * functions - 2) * m + (_TALL_ARRAYS * n if n_inducing else 0))


def check_gp_fits(y: np.ndarray, n_inducing: int | None) -> None:
    """Raises `MemoryError` with the estimate and the alternative."""
    needed, available = gp_bytes(y, n_inducing), available_bytes()
    if available is not None and needed > available:
        model = f"a GP with {n_inducing:,} inducing points" if n_inducing else "an exact GP"
        remedy = "lower n_inducing" if n_inducing else "set n_inducing=1000"
        raise MemoryError(
            f"{model} on {len(y):,} labels needs about {needed / 2**30:,.0f} GiB, and there are "
            f"{available / 2**30:,.0f}: {remedy}, or use fewer labels"
        )
