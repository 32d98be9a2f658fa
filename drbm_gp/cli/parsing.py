"""Parsing a command's flags, and listing them."""

import difflib
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from drbm_gp.storage.atomic import check_writable

_INPUT_FILES = ("train", "unlabeled", "validation", "labels", "network", "model_file", "data", "space")
# What most people need of a command that trains, under the headings of its short help.
_COMMON = {
    "Data": ("train", "target", "ignore", "unlabeled", "groups"),
    "Model": ("model", "effort", "network", "hidden_sizes", "n_hidden", "kernel", "ard", "recipe"),
    "Search": ("grid", "trials"),
    "Output": ("out", "figure"),
}


class UsageError(ValueError):
    """The command line itself is wrong."""


def section(values: flags.FlagValues, title: str) -> dict[str, Any]:
    """The keywords of `flags.DEFINE_*` that put a flag in `values`, under this heading of the help."""
    return {"flag_values": values, "module_name": title}


def parse(values: flags.FlagValues, command: str, args: Sequence[str]) -> None:
    """Parses the arguments that follow a command's name, flag files included."""
    try:
        _, *rest = values([command, *args])
    except flags.UnrecognizedFlagError as error:
        known = [*values, *(f"no{name}" for name in values if values[name].boolean), "flagfile"]
        nearest = difflib.get_close_matches(error.flagname, known, n=1)
        hint = f"did you mean --{nearest[0]}?" if nearest else f"see drbm-gp {command} --help"
        raise UsageError(f"{command} has no flag --{error.flagname}; {hint}") from None
    except flags.Error as error:
        raise UsageError(str(error).removeprefix("ERROR:: ")) from None
    if rest:
        raise UsageError(f"unexpected argument {rest[0]!r}; flags are written --name=value")


def require(values: flags.FlagValues, *names: str) -> None:
    """Refuses a command line that lacks any of these flags."""
    if missing := [f"--{name}" for name in names if not values[name].value]:
        raise UsageError(f"{' and '.join(missing)} must be given")


def output_path(values: flags.FlagValues, flag: str = "out") -> Path:
    """`--out`, or the like, once it is known to be writable and not to be one of the command's inputs."""
    require(values, flag)
    out = Path(typed := str(values[flag].value))
    if flag != "out" and values.out and out.resolve() == Path(values.out).resolve():
        raise UsageError(f"--{flag} would overwrite --out")
    for name in _INPUT_FILES:
        path = values[name].value if name in values else None
        if path and out.is_file() and os.path.exists(path) and out.samefile(path):
            raise UsageError(f"--{flag} would overwrite {path}, which is the input --{name}")
    check_writable(typed)
    return out


def help_text(usage: str, values: flags.FlagValues, full: bool = True) -> str:
    """The usage, then the flags by section: every one, or for a command that trains only the common ones."""
    lines, sections = [f"usage: {usage}"], values.flags_by_module_dict()
    if short := not full and "recipe" in values:
        sections = {title: [values[name] for name in names if name in values] for title, names in _COMMON.items()}
    for title, members in filter(lambda item: item[1], sections.items()):
        lines += ["", f"{title}:"]
        for flag in members:
            default = f" Default: {flag.default}." if flag.default not in (None, []) else ""
            text = flag.help.split(";\n    repeat")[0] + default
            lines.append(f"  --{'[no]' * flag.boolean}{flag.name}")
            lines += textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    lines += ["", *["--helpfull lists every flag: those for reading files, and each argument of the models."] * short]
    return "\n".join([*lines, "--flagfile=FILE reads more flags from a file, one to a line."])
