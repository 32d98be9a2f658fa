"""Checking an estimator's arguments against their annotations, which also give their ranges."""

import dataclasses
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PRNGKeyArray
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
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


def check_settings(estimator: BaseEstimator) -> None:
    """Raises a `ValueError` that names the first argument that does not fit its annotation."""
    cls: type = type(estimator)
    for name, hint in _hints(cls).items():
        if name != "random_state" and not _fits(value := getattr(estimator, name), hint):
            raise ValueError(f"{name} must be {_describe(hint)}, not {value!r}")
    network = getattr(estimator, "network", None)
    if isinstance(network, FrozenEstimator):
        if not (hasattr(network.estimator, "_stack") and network.estimator.__sklearn_is_fitted__()):
            raise ValueError(f"a frozen network must be a fitted DBN or RBMClassifier, not {network.estimator!r}")
    elif network is not None:
        check_settings(network)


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


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls.__init__, include_extras=True)  # type: ignore[misc]
    return {name: hint for name, hint in hints.items() if name != "return"}


def _fits(value: Any, hint: Any) -> bool:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, arg) for arg in args)
    if origin is Annotated:
        kind = numbers.Integral if args[0] is int else numbers.Real
        return isinstance(value, kind) and not isinstance(value, bool) and args[1].low <= value < args[1].high
    if origin is Literal:
        return isinstance(value, str) and value in args
    if origin is Sequence:
        return isinstance(value, list | tuple | np.ndarray) and len(value) > 0 and all(_fits(v, args[0]) for v in value)
    if hint is str:
        return isinstance(value, str | os.PathLike)
    if hint is float:
        return isinstance(value, numbers.Real) and math.isfinite(value)
    return value in (False, True) if hint is bool else isinstance(value, hint)


def _describe(hint: Any) -> str:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, args))
    if origin is Annotated:
        return str(args[1].words)
    if origin is Literal:
        return " or ".join(map(repr, args))
    if origin is Sequence:
        return f"a list with each item {_describe(args[0])}"
    return {bool: "True or False", types.NoneType: "None"}.get(hint, f"a {hint.__name__}")
