"""The threads of BLAS, which are one setting for the whole process."""

import contextlib
import threading
from collections.abc import Iterator

import threadpoolctl

_held = threading.Lock()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Of threads that overlap, only the first sets the limit. Another would take that limit for the usual number."""
    with contextlib.ExitStack() as stack:
        if _held.acquire(blocking=False):
            stack.callback(_held.release)
            stack.enter_context(threadpoolctl.threadpool_limits(1, "blas"))
        yield
