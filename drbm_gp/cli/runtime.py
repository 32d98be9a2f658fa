"""Setting JAX up for a program: its compilation cache, and other hosts. The library itself changes no setting."""

import os

import jax
from absl import flags

from drbm_gp.cli.parsing import UsageError, section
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


def define_host_flags(values: flags.FlagValues) -> None:
    """Defines the flags of `join_hosts`."""
    here = section(values, "Several hosts")
    flags.DEFINE_boolean("distributed", False, "Join a TPU pod, or a Slurm or MPI job of one task per GPU.", **here)
    flags.DEFINE_string("coordinator", None, "Or join them by hand: HOST:PORT of process 0.", **here)
    flags.DEFINE_integer("num_processes", None, "With --coordinator: how many there are.", lower_bound=1, **here)
    flags.DEFINE_integer("process_id", None, "With --coordinator: which this is, from 0.", lower_bound=0, **here)


def several_processes(values: flags.FlagValues) -> bool:
    """Whether a command's flags make this one process of several."""
    return "distributed" in values and (values.distributed or (values.num_processes or 1) > 1)


def join_hosts(values: flags.FlagValues) -> bool:
    """Starts `jax.distributed` if the flags ask for it. Returns whether this process is the one to write results."""
    address, count, index = values.coordinator, values.num_processes, values.process_id
    if (address, count, index) != (None, None, None):
        if None in (address, count, index) or index >= count:
            raise UsageError("--coordinator and --num_processes go together, with a smaller --process_id")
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
