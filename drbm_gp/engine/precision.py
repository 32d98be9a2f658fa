"""Computing in a chosen precision, whatever JAX's own setting is."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np


def current_dtype() -> type:
    """float64 if x64 is enabled, and otherwise float32."""
    return jax.dtypes.canonicalize_dtype(float).type


def dtype_of(precision: str) -> type:
    """That of this name. "auto" is float64, or float32 on a TPU."""
    automatic = "float32" if jax.default_backend() == "tpu" else "float64"
    return np.dtype(automatic if precision == "auto" else precision).type


@contextlib.contextmanager
def computing_in(dtype: Any) -> Iterator[None]:
    """Enables x64 for float64, and disables it otherwise. A TPU has no float64, so its host does that."""
    wide = np.dtype(dtype) == np.float64
    on_host = wide and jax.default_backend() == "tpu"
    host = jax.default_device(jax.local_devices(backend="cpu")[0]) if on_host else contextlib.nullcontext()
    with jax.enable_x64(wide), host:
        yield
