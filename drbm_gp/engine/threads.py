"""The threads of BLAS, which are one setting for the whole process."""

import contextlib
import threading
from collections.abc import Iterator

import threadpoolctl

# OpenBLAS's idle threads spin on XLA's cores, and on matrices up to this size cost more than they gain.
_LARGEST_ON_ONE_THREAD = 3000

_held = threading.Lock()


def threads_for(rows: int) -> contextlib.AbstractContextManager:
    """The context in which to factor matrices of this many rows."""
    return one_blas_thread() if rows <= _LARGEST_ON_ONE_THREAD else contextlib.nullcontext()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Of threads that overlap, only the first sets the limit. Another would take that limit for the usual number."""
    with contextlib.ExitStack() as stack:
        if _held.acquire(blocking=False):
            stack.callback(_held.release)
            stack.enter_context(threadpoolctl.threadpool_limits(1, "blas"))
        yield
