"""Keeping compiled programs between runs. Only programs do this; the library changes no JAX setting."""

import os

import jax

from drbm_gp.io.atomic import check_writable
from drbm_gp.io.datasets import cache_dir


def use_cache() -> None:
    """Turns on JAX's persistent compilation cache in the user's cache folder, unless they have chosen another."""
    if jax.config.jax_compilation_cache_dir or not jax.config.jax_enable_compilation_cache:
        return
    folder = cache_dir() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "probe")
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
