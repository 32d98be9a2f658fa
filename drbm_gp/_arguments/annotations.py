"""An estimator's arguments, read from their annotations: what each accepts, in words, from Python and from text."""

import contextlib
import dataclasses
import functools
import inspect
import math
import numbers
import os
import pkgutil
import sys
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers from `low` up to but excluding `high`, and the words for them."""

    words: str
    low: float
    high: float = math.inf


@dataclasses.dataclass(frozen=True)
class Instance:
    """An object of the class at this dotted path, which is imported only to check one."""

    path: str

    def accepts(self, value: Any) -> bool:
        return value is not None and isinstance(value, pkgutil.resolve_name(self.path))


Count: TypeAlias = Annotated[int, Range("a whole number ≥ 1", 1)]
Natural: TypeAlias = Annotated[int, Range("a whole number ≥ 0", 0)]
Positive: TypeAlias = Annotated[float, Range("a number > 0", math.ulp(0))]
Weight: TypeAlias = Annotated[float, Range("a number ≥ 0", 0)]
Fraction: TypeAlias = Annotated[float, Range("a number in [0, 1)", 0, 1)]
Share: TypeAlias = Annotated[float, Range("a number in (0, 1]", math.ulp(0), math.nextafter(1, 2))]
# The lowest and the highest value of a target, or such a pair for each.
Bounds: TypeAlias = Sequence[float | None] | Sequence[Sequence[float | None]] | None
# Columns, by name or by position.
Features: TypeAlias = Sequence[float | str] | None
# An argument whose value is left to `recipe`.
Auto: TypeAlias = Literal["auto"]
KindOfData: TypeAlias = Literal["auto", "table", "words", "images", "signals"]
Family: TypeAlias = (
    Literal["auto", "bernoulli", "gaussian", "poisson", "categorical", "mixed"]
    | Sequence[Literal["auto", "bernoulli", "gaussian", "categorical"]]
)

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Option(NamedTuple):
    """One kind of value that an argument takes. `parse` reads it from text, if text can express it."""

    words: str
    accepts: Callable[[Any], bool]
    parse: Callable[[str], Any] | None = None


def options(hint: Any) -> list[Option]:
    """What an annotation admits, in the order in which it is written."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [option for part in parts for option in options(part)]
    if origin is Literal:
        return [_word(repr(word), word, word) for word in parts]
    if origin is Sequence:
        item = _any_of(options(parts[0]))
        is_flat = item.parse and typing.get_origin(parts[0]) is not Sequence
        parse = functools.partial(_each, item) if is_flat else None
        return [Option(f"a list with each item {item.words}", functools.partial(_all, item), parse)]
    if origin is Annotated and isinstance(parts[1], Instance):
        return [Option(f"a {kind.path.rpartition('.')[2]}", kind.accepts) for kind in parts[1:]]
    if origin is Annotated or hint in (int, float):
        kind, limits = parts or (hint, Range("a whole number" if hint is int else "a number", -sys.float_info.max))
        number = numbers.Integral if kind is int else numbers.Real
        return [
            Option(
                limits.words,
                lambda v: isinstance(v, number) and v is not bool(v) and limits.low <= v < limits.high,
                kind,
            )
        ]
    known = {
        types.NoneType: _word("None", None, "none", ""),
        bool: Option("True or False", lambda v: v in (False, True), lambda text: _BOOLEANS[text.lower()]),
        str: Option("text", lambda v: isinstance(v, str | os.PathLike), str),
    }
    return [known.get(hint) or Option(f"a {hint.__name__}", lambda v: isinstance(v, hint))]


def describe(found: Sequence[Option]) -> str:
    return " or ".join(option.words for option in found)


@functools.cache
def parameters(estimator: type) -> dict[str, tuple[list[Option], Any]]:
    """The options and the default of each argument. Those of a user's subclass are those of our class under it."""
    estimator = next((cls for cls in estimator.__mro__ if cls.__module__.startswith("drbm_gp.")), estimator)
    return {name: (options(p.annotation), p.default) for name, p in inspect.signature(estimator).parameters.items()}


def check_settings(estimator: Any) -> None:
    """Raises a `ValueError` that names the first argument that does not fit its annotation."""
    for name, (allowed, _) in parameters(estimator.__class__).items():
        value = getattr(estimator, name)
        if name != "random_state" and not any(option.accepts(value) for option in allowed):
            raise ValueError(f"{name} must be {describe(allowed)}, not {value!r}")


def _word(words: str, value: Any, *spellings: str) -> Option:
    table = dict.fromkeys(spellings, value)
    return Option(words, lambda v: isinstance(v, type(value)) and v == value, lambda text: table[text.lower()])


def _any_of(found: list[Option]) -> Option:
    """Several options as one."""
    if len(found) == 1:
        return found[0]
    parsers = [option.parse for option in found if option.parse]
    return Option(describe(found), lambda v: any(o.accepts(v) for o in found), functools.partial(_first, parsers))


def _first(parsers: list[Callable[[str], Any]], text: str) -> Any:
    for parse in parsers[:-1]:
        with contextlib.suppress(ValueError, KeyError):
            return parse(text)
    return parsers[-1](text)


def _all(item: Option, value: Any) -> bool:
    return (
        (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0)
        and len(value) > 0
        and all(map(item.accepts, value))
    )


def _each(item: Any, text: str) -> tuple:
    return tuple(item.parse(part.strip()) for part in text.strip("()[]").removesuffix(",").split(","))
