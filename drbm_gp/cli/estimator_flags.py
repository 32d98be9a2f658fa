"""Flags derived from estimators' constructors.

The signature gives each flag's name, type and default, and the `Args:` section of the class docstring gives
its help. A flag holds its text until the estimator is known, since two may share a name but not a type.
"""

import collections.abc
import inspect
import math
import os
import re
import sys
import textwrap
import types
import typing
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

from absl import flags

from drbm_gp.cli.parsing import UsageError, section

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_SEQUENCES = (collections.abc.Sequence, list, tuple)
_NOUNS = {bool: "true or false", int: "an integer", float: "a number", str: "text", type(None): "none"}
_PLURALS = {int: "integers", float: "numbers"}


class Argument(NamedTuple):
    """An argument of a constructor that can be written on a command line."""

    name: str
    annotation: Any
    default: Any
    help: str

    def parse(self, text: str) -> Any:
        """The value that `text` stands for."""
        try:
            return _parse(text.strip(), self.annotation)
        except ValueError:
            raise UsageError(f"--{self.name}={text} must be {_describe(self.annotation)}") from None


def arguments(estimator: type) -> dict[str, Argument]:
    """The constructor's arguments, except those that only Python can express, such as another estimator."""
    helps, found = _documented(estimator), {}
    scope = vars(sys.modules[inspect.getattr_static(estimator, "__init__").__module__])
    for name, parameter in inspect.signature(estimator).parameters.items():
        holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
        annotation = typing.get_type_hints(holder, scope)[name]
        if set(_options(annotation)) - {type(None)}:
            found[name] = Argument(name, annotation, parameter.default, helps.get(name, ""))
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
            owners.setdefault(name, {})[estimator.__name__] = argument._replace(default=default)
    for name, by_owner in owners.items():
        if name not in values:
            boolean = any(bool in _options(argument.annotation) for argument in by_owner.values())
            flag: flags.Flag[str] = flags.Flag(
                flags.ArgumentParser(), flags.ArgumentSerializer(), name, None, _help(by_owner), boolean=boolean
            )
            flags.DEFINE_flag(flag, **section(values, ", ".join(by_owner)))


def given(values: flags.FlagValues, names: Collection[str]) -> dict[str, str]:
    """The text of those of these flags that are on the command line."""
    return {name: str(values[name].value) for name in names if name in values and values[name].present}


def parse_settings(estimator: type, texts: dict[str, str]) -> dict[str, Any]:
    """Constructor arguments from those of the texts that the estimator takes."""
    known = arguments(estimator)
    return {name: known[name].parse(text) for name, text in texts.items() if name in known}


def _options(annotation: Any) -> list[Any]:
    """The members of a union that text can express, the narrowest first: "1" is 1 before it is 1.0."""
    union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if union else [annotation]
    order = [type(None), Literal, int, float, bool, *_SEQUENCES, str]
    kinds = {}
    for member in members:
        kind = typing.get_origin(member) or member
        if isinstance(kind, type) and issubclass(kind, os.PathLike):
            member = kind = str
        if kind in order and (kind not in _SEQUENCES or any(map(_options, typing.get_args(member)[:1]))):
            kinds[member] = order.index(kind)
    return sorted(kinds, key=kinds.__getitem__)


def _parse(text: str, annotation: Any) -> Any:
    for option in _options(annotation):
        try:
            return _parse_option(text, option)
        except (ValueError, KeyError):
            continue
    raise ValueError(text)


def _parse_option(text: str, option: Any) -> Any:
    origin, parts = typing.get_origin(option), typing.get_args(option)
    if option is type(None):
        return {"none": None, "": None}[text.lower()]
    if option is bool:
        return _BOOLEANS[text.lower()]
    if origin is Literal:
        return {str(choice).lower(): choice for choice in parts}[text.lower()]
    if origin in _SEQUENCES:
        items = text.strip("()[]").removesuffix(",").split(",")
        return tuple(_parse(item.strip(), parts[0]) for item in items)
    value = option(text)
    if option is float and math.isnan(value):
        raise ValueError(text)
    return value


def _describe(annotation: Any) -> str:
    words: list[str] = []
    for option in _options(annotation):
        origin, parts = typing.get_origin(option), typing.get_args(option)
        if origin is Literal:
            words += map(str, parts)
        elif origin in _SEQUENCES:
            words.append(f"{_PLURALS.get(parts[0], 'values')} separated by commas")
        else:
            words.append(_NOUNS[option])
    return " or ".join(sorted(words, key="none".__eq__))


def _documented(estimator: type) -> dict[str, str]:
    """The entries of the `Args:` sections of a class and its bases."""
    helps = {}
    for owner in reversed(estimator.__mro__):
        block = re.search(r"^Args:\n((?:[ ].*\n?|\n)+)", inspect.cleandoc(owner.__doc__ or ""), re.MULTILINE)
        entries = re.split(r"\n(?=\S)", textwrap.dedent(block[1])) if block else []
        for entry in entries:
            names, _, text = entry.partition(":")
            for name in re.sub(r"\(.*\)", "", names).split(","):
                helps[name.strip()] = " ".join(text.split())
    return helps


def _help(by_owner: dict[str, Argument]) -> str:
    """One text if the estimators that share an argument agree on it, else one for each."""
    texts: dict[str, list[str]] = {}
    for owner, (_, annotation, default, text) in by_owner.items():
        shown = ",".join(map(str, default)) if isinstance(default, tuple | list) else str(default)
        shown = shown.lower() if default is None or isinstance(default, bool) else shown
        kind = "" if annotation is bool else f"{_describe(annotation)}; "
        texts.setdefault(f"{text} ({kind}default: {shown})".strip(), []).append(owner)
    if len(texts) == 1:
        return next(iter(texts))
    return " ".join(f"{', '.join(owners)}: {text}" for text, owners in texts.items())
