"""Setting JAX up for a program: its compilation cache, and other hosts. The library itself changes no setting."""

import os

import jax
from absl import flags

from drbm_gp.io.datasets import cache_dir
from drbm_gp.storage.atomic import check_writable


def use_cache() -> None:
    """Turns on JAX's persistent compilation cache in the user's cache folder, unless they have chosen another."""
    if jax.config.values["jax_compilation_cache_dir"] or not jax.config.values["jax_enable_compilation_cache"]:
        return
    folder = cache_dir() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "probe")
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def several_processes(values: flags.FlagValues) -> bool:
    """Whether a command's flags make this one process of several."""
    return "distributed" in values and (values.distributed or (values.num_processes or 1) > 1)


def join_hosts(values: flags.FlagValues) -> bool:
    """Starts `jax.distributed` if the flags ask for it. Returns whether this process is the one to write results."""
    address, count, index = values.coordinator, values.num_processes, values.process_id
    if address is not None:
        local = address.startswith(("127.", "localhost:", "[::1]:"))
        jax.distributed.initialize(
            address,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address if local else None,
        )
    elif values.distributed:
        jax.distributed.initialize()
    return jax.process_index() == 0
