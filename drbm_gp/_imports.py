"""Importing JAX, SciPy, pandas and scikit-learn, which takes most of the time of a small fit."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Imports make many objects and next to no garbage, and searching them for it takes a fifth of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # These two move the new objects to the oldest generation, unsearched.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
