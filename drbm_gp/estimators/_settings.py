"""An estimator's arguments, read from their annotations: what each accepts, in words, from Python and from text."""

import dataclasses
import functools
import inspect
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PRNGKeyArray
from sklearn.utils import check_random_state


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers from `low` up to but excluding `high`, and the words for them."""

    words: str
    low: float
    high: float = math.inf


Count: TypeAlias = Annotated[int, Range("a whole number ≥ 1", 1)]
Natural: TypeAlias = Annotated[int, Range("a whole number ≥ 0", 0)]
Positive: TypeAlias = Annotated[float, Range("a number > 0", math.ulp(0))]
Weight: TypeAlias = Annotated[float, Range("a number ≥ 0", 0)]
Fraction: TypeAlias = Annotated[float, Range("a number in [0, 1)", 0, 1)]
Share: TypeAlias = Annotated[float, Range("a number in (0, 1]", math.ulp(0), math.nextafter(1, 2))]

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
        (item,) = options(parts[0])
        parse = item.parse and functools.partial(_each, item)
        return [Option(f"a list with each item {item.words}", functools.partial(_all, item), parse)]
    if origin is Annotated or hint in (int, float):
        kind, limits = parts or (hint, Range("a whole number" if hint is int else "a number", -np.finfo(float).max))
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


def _all(item: Option, value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and len(value) > 0 and all(map(item.accepts, value))


def _each(item: Any, text: str) -> tuple:
    return tuple(item.parse(part.strip()) for part in text.strip("()[]").removesuffix(",").split(","))


def random_key(random_state: Any) -> PRNGKeyArray:
    """A key from a seed, a NumPy `RandomState`, or None for fresh randomness."""
    return jax.random.key(_seed(random_state))


def random_rng(random_state: Any) -> np.random.Generator:
    """A NumPy generator from the same kinds of seed."""
    return np.random.default_rng(_seed(random_state))


def _seed(random_state: Any) -> int:
    """Fresh randomness is that of process 0, so that with None every process must make this call."""
    seed = check_random_state(random_state).randint(2**31 - 1)
    return int(multihost_utils.broadcast_one_to_all(np.int32(seed))) if random_state is None else seed


def enough_epochs(steps_per_epoch: int, epochs: int, updates: int = 1500) -> int:
    """The default length of training: this many epochs, and on small data as many as make this many updates."""
    return max(epochs, math.ceil(updates / steps_per_epoch))


def per_layer(value: Any, n_layers: int, name: str) -> list[Any]:
    """One value for each layer, from one for all or one each."""
    values = np.ravel(value).tolist()
    if len(values) not in (1, n_layers):
        raise ValueError(f"{name} has {len(values)} values for {n_layers} layers: give one, or one for each")
    return values * (n_layers // len(values))
