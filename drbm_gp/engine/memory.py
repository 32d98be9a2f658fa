"""How much memory there is, and the sizes to which small arrays are padded."""

import contextlib
import os
import pathlib
from typing import Any

import jax
import numpy as np

# Up to this many rows, compiling a program takes longer than running it on a few rows more.
_STEP, _LARGEST_PADDED = 64, 2048
_MEMBERSHIP, _CGROUPS = pathlib.Path("/proc/self/cgroup"), pathlib.Path("/sys/fs/cgroup")
# Its first number is the pages that this process has mapped. Only Linux has it.
_PAGES = pathlib.Path("/proc/self/statm")


def available_bytes() -> int | None:
    """The accelerator's memory, or else the host's within any container limit and `ulimit -v`; None if unknown."""
    if limit := _device_bytes():
        return limit
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(limits + _cgroup_limits() + _address_space_left(), default=None)


def require_bytes(needed: int, what: str, remedy: str) -> None:
    """Raises a `MemoryError` with both figures and the `remedy` if `what` needs more than the `available_bytes`."""
    available = available_bytes()
    if available is not None and needed > available:
        raise MemoryError(
            f"{what} needs about {_gibibytes(needed)} GiB, and there are {_gibibytes(available)}: {remedy}"
        )


def resident_bytes() -> int:
    """Data up to this size is put on the device once. Larger data streams from the host in blocks.

    That is a quarter of an accelerator's memory. On a CPU, where streaming costs little, it is a 32nd of the host's,
    or a fixed size if there are several hosts, which must agree.
    """
    if limit := _device_bytes():
        return limit // 4
    return (available_bytes() or 2**34) // 32 if jax.process_count() == 1 else 2**29


def bucket(rows: int) -> int:
    """The size to pad this many rows to, so that nearby sizes share their compiled programs.

    >>> from drbm_gp.engine.memory import bucket
    >>> [bucket(n) for n in (1, 100, 128, 130, 5001)]
    [64, 128, 128, 192, 5001]
    """
    return rows if rows > _LARGEST_PADDED else rows + -rows % _STEP


def padded(array: Any, *axes: int, mode: Any = "edge") -> Any:
    """An array with these axes, by default the first, filled up to their `bucket`: by repeats, or by a NumPy `mode`."""
    array = np.asarray(array)
    chosen = {axis % array.ndim for axis in axes or (0,)}
    widths = [(0, (bucket(n) - n) * (axis in chosen)) for axis, n in enumerate(array.shape)]
    return np.pad(array, widths, mode) if np.any(widths) else array


def real_rows(rows: int) -> np.ndarray:
    """Which of the `padded` rows are no padding."""
    return np.arange(bucket(rows)) < rows


def _gibibytes(size: int) -> str:
    """To three significant digits, or to the unit, and never with an exponent."""
    gibibytes = size / 2**30
    if gibibytes >= 100:
        return f"{gibibytes:,.0f}"
    return np.format_float_positional(gibibytes, precision=3, fractional=False, trim="-")


def _address_space_left() -> list[int]:
    """What `ulimit -v` still lets this process map, if it is set."""
    try:
        import resource
    except ImportError:  # Windows has no such limit.
        return []
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return []
    with contextlib.suppress(OSError):
        limit -= int(_PAGES.read_text().split()[0]) * resource.getpagesize()
    return [max(limit, 1)]  # Callers take 0 for unknown.


def _device_bytes() -> int:
    return int((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0))


def _cgroup_limits() -> list[int]:
    """Those of this process's control group and of all above it, in either version. A container sees its own on top."""
    files = [_CGROUPS / "memory.max"]
    with contextlib.suppress(ValueError, OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = pathlib.PurePosixPath(name.lstrip("/"))
            for level in (group, *group.parents):
                if not controllers:
                    files.append(_CGROUPS / level / "memory.max")
                elif "memory" in controllers.split(","):
                    files.append(_CGROUPS / controllers / level / "memory.limit_in_bytes")
    limits = []
    for file in files:
        with contextlib.suppress(ValueError, OSError):  # A group without a limit says "max".
            limits.append(int(file.read_text()))
    return limits
