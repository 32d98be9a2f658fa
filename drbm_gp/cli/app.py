"""The entry point: picks a command, parses its flags and runs it."""

import importlib
import os
import sys
from collections.abc import Sequence

from absl import flags

from drbm_gp import __version__, use_cache
from drbm_gp._names import suggest
from drbm_gp.cli import console, parsing
from drbm_gp.cli.usage import COMMANDS, check

_HELP = frozenset({"-h", "-help", "--help", "--helpfull", "--helpshort"})


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `drbm-gp` with these arguments, by default the process's, and returns the exit status."""
    try:
        with console.one_line_messages():
            _run(list(sys.argv[1:] if argv is None else argv))
            sys.stdout.flush()
    except KeyboardInterrupt:
        console.say("interrupted")
        return 130
    except BrokenPipeError:  # as with `| head`; keep the flush at exit from failing again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, FloatingPointError, MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        console.say(f"error: {console.describe(error)}")
        return 2 if isinstance(error, parsing.UsageError) else 1
    return 0


def _run(args: list[str]) -> None:
    if args[:1] == ["help"]:
        args = [*args[1:], "--help"]
    if not args or args[0] in _HELP:
        print(_overview())
        return
    name, *args = args
    if name == "--version":
        print(__version__)
        return
    if name not in COMMANDS:
        problem = "the command comes before the flags" if name.startswith("-") else f"no command {name!r}"
        raise parsing.UsageError(f"{problem}; {suggest(name, list(COMMANDS), '{}')}")
    command, values = COMMANDS[name], flags.FlagValues()
    command.define_flags(values)
    if _HELP.intersection(args):
        print(parsing.help_text(f"drbm-gp {name} {command.usage}\n\n{command.summary}", values, "--helpfull" in args))
        return
    parsing.parse(values, name, args)
    check(name, values)
    runtime = importlib.import_module("drbm_gp.cli.runtime")
    # Only process 0 writes to a compilation cache, so several need a shared folder, which only the user can name.
    if not runtime.several_processes(values):
        use_cache()
    importlib.import_module(f"drbm_gp.cli.commands.{name}").run(values)


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: drbm-gp COMMAND [--flag=value ...]\n\n"
        "Learning from few labels with restricted Boltzmann machines and Gaussian processes.\n\n"
        f"{commands}\n\n"
        "`drbm-gp COMMAND --help` lists a command's flags."
    )
