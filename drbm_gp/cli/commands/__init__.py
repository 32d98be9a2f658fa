"""One module to a command, each with `USAGE`, `define_flags(values)` and `run(values)`.

A new command is a module here and a line in `drbm_gp.cli.app.COMMANDS`.
"""
