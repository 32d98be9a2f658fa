"""Flags derived from estimators' constructors.

The signature gives each flag's name, type and default, and the `Args:` section of the class docstring gives
its help. A flag holds its text until the estimator is known, since two may share a name but not a type.
"""

import contextlib
import inspect
import re
import textwrap
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from absl import flags

from drbm_gp._arguments.annotations import Option, describe, parameters
from drbm_gp.cli.parsing import UsageError, section


class Argument(NamedTuple):
    """An argument of a constructor that can be written on a command line."""

    name: str
    options: list[Option]
    default: Any
    help: str

    def parse(self, text: str) -> Any:
        """The value that `text` stands for. Any text is a `str`, so that is tried last. Fitting checks the range."""
        for option in sorted(self.options, key=lambda option: option.parse is str):
            with contextlib.suppress(ValueError, KeyError):
                if option.parse and (value := option.parse(text.strip())) == value:
                    return value
        raise UsageError(f"--{self.name}={text} must be {describe(self.options)}")


def arguments(estimator: type) -> dict[str, Argument]:
    """The constructor's arguments, except those that only Python can express, such as another estimator."""
    helps, found = _documented(estimator), {}
    for name, (options, default) in parameters(estimator).items():
        if any(option.parse and not option.accepts(None) for option in options):
            found[name] = Argument(name, [option for option in options if option.parse], default, helps.get(name, ""))
    return found


def define_estimator_flags(
    values: flags.FlagValues, estimators: Sequence[type], defaults: dict[str, Any] | None = None
) -> None:
    """Defines a flag for each argument of these estimators that is not a flag yet.

    Args:
        values: Where the flags go.
        estimators: The classes.
        defaults: Values that the caller uses in place of the constructors' defaults, for the help.
    """
    owners: dict[str, dict[str, Argument]] = {}
    for estimator in estimators:
        for name, argument in arguments(estimator).items():
            default = (defaults or {}).get(name, argument.default)
            owners.setdefault(name, {})[title(estimator)] = argument._replace(default=default)
    for name, by_owner in owners.items():
        if name not in values:
            boolean = any(option.accepts(True) for argument in by_owner.values() for option in argument.options)
            flag: flags.Flag[str] = flags.Flag(
                flags.ArgumentParser(), flags.ArgumentSerializer(), name, None, _help(by_owner), boolean=boolean
            )
            flags.DEFINE_flag(flag, **section(values, ", ".join(by_owner)))


def title(estimator: type) -> str:
    """The name of an estimator, given its class or that of its arguments."""
    return estimator.__name__.removesuffix("Arguments")


def given(values: flags.FlagValues, names: Collection[str]) -> dict[str, str]:
    """The text of those of these flags that are on the command line."""
    return {name: str(values[name].value) for name in names if name in values and values[name].present}


def parse_settings(estimator: type, texts: dict[str, str]) -> dict[str, Any]:
    """Constructor arguments from those of the texts that the estimator takes."""
    known = arguments(estimator)
    return {name: known[name].parse(text) for name, text in texts.items() if name in known}


def _documented(estimator: type) -> dict[str, str]:
    """The entries of the `Args:` section of a class."""
    block = re.search(r"^Args:\n((?:[ ].*\n?|\n)+)", inspect.cleandoc(estimator.__doc__ or ""), re.MULTILINE)
    entries = re.split(r"\n(?=\S)", textwrap.dedent(block[1])) if block else []
    return {name: " ".join(text.split()) for name, _, text in (entry.partition(":") for entry in entries)}


def _help(by_owner: dict[str, Argument]) -> str:
    """One text if the estimators that share an argument agree on it, else one for each."""
    texts: dict[str, list[str]] = {}
    for owner, (_, options, default, text) in by_owner.items():
        shown = ",".join(map(str, default)) if isinstance(default, tuple | list) else str(default)
        shown = shown.lower() if default is None or isinstance(default, bool) else shown
        kind = "" if isinstance(default, bool) else f"{describe(options)}; "
        texts.setdefault(f"{text} ({kind}default: {shown})".strip(), []).append(owner)
    if len(texts) == 1:
        return next(iter(texts))
    return " ".join(f"{', '.join(owners)}: {text}" for text, owners in texts.items())
