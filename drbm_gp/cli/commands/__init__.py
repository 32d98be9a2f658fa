"""One module to a command, whose `run(values)` takes flags that `drbm_gp.cli.usage` has defined and checked."""
