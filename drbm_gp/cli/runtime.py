"""Setting JAX up for a program on several hosts."""

import jax
from absl import flags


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
