"""The conditions that an experiment may have, as a map from the unit cube to a table."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Real

from drbm_gp._names import listing
from drbm_gp._pytrees import namespace

Unit: TypeAlias = Float[Any, "points axes"]
Values: TypeAlias = Real[Any, "points axes"]
Rule: TypeAlias = Callable[[pd.DataFrame], Any]

# A value is written to about a thousandth of its range, which is finer than most can be set.
_DIGITS = 3
_FORMS = "(low, high), (low, high, step), (low, high, 'log'), a list of values, or one value"


class Factor(Protocol):
    """One or more columns, with an axis of the cube for each. Neighbouring values lie its `resolution` apart."""

    @property
    def resolution(self) -> float: ...

    def values(self, u: Unit) -> Values: ...

    def place(self, values: Values) -> Unit: ...


@dataclasses.dataclass(frozen=True)
class Steps:
    """low, low + step, and so on: `count` values."""

    low: Any
    step: Any
    count: int

    @property
    def resolution(self) -> float:
        return 1 / self.count

    def values(self, u: Unit) -> Values:
        return _tidy(self.low + self.step * _index(u, self.count), self.low, self.step)

    def place(self, values: Values) -> Unit:
        return ((values - self.low) / self.step + 0.5) / self.count


@dataclasses.dataclass(frozen=True)
class Range:
    """Any value from low to high, rounded: evenly, or evenly in its logarithm."""

    low: float
    high: float
    log: bool = False
    whole: bool = False
    resolution: float = 0.0

    def values(self, u: Unit) -> Values:
        xp, width = namespace(u), self.high - self.low
        if self.log:
            exact = self.low * (self.high / self.low) ** u
            size = xp.minimum(10 * exact, width)
        else:
            exact, size = self.low + width * u, xp.full(u.shape, width)
        decimals = 0 * u if self.whole else _DIGITS - xp.floor(xp.log10(size))
        up, down = 10 ** xp.maximum(decimals, 0), 10 ** xp.maximum(-decimals, 0)
        rounded = (xp.round(exact * up / down) * down / up + 0.0).clip(self.low, self.high)
        return rounded.astype(int) if self.whole else rounded

    def place(self, values: Values) -> Unit:
        x = values.clip(self.low, self.high)
        if self.log:
            return namespace(x).log(x / self.low) / math.log(self.high / self.low)
        return (x - self.low) / (self.high - self.low)


@dataclasses.dataclass(frozen=True)
class Levels:
    """Values without an order."""

    levels: pd.Index
    resolution: float = np.inf

    def values(self, u: Unit) -> Values:
        """Their positions."""
        return _index(u, len(self.levels))

    def place(self, values: Values) -> Unit:
        return (values + 0.5) / len(self.levels)


@dataclasses.dataclass(frozen=True)
class Shares:
    """Columns that share `count` steps among them. Exponential weights make every mixture equally likely."""

    step: Any
    count: int

    @property
    def resolution(self) -> float:
        return 1 / self.count

    def values(self, u: Unit) -> Values:
        xp = namespace(u)
        weights = xp.cumsum(1e-9 - xp.log1p(-0.999 * u), axis=1)
        running = _index(weights / weights[:, -1:], self.count + 1)
        return _tidy(self.step * xp.diff(running, prepend=0), self.step)

    def place(self, values: Values) -> Unit:
        return -namespace(values).expm1(-values.shape[1] * values / (self.step * self.count)) / 0.999


@dataclasses.dataclass(frozen=True)
class Space:
    """Factors by the names of their columns, and any rule that a row must meet."""

    factors: dict[tuple[Any, ...], Factor]
    where: Rule | None = None

    @classmethod
    def of(cls, space: Any, where: Rule | None = None, fractional: Collection[Any] = ()) -> "Space":
        """See `propose`. A range between two integers holds whole numbers, unless its column is `fractional`."""
        if not isinstance(space, Mapping) or not space:
            raise ValueError(f"the space must be a dict that gives each column {_FORMS}")
        if where is not None and not callable(where):
            raise ValueError("where must be a function from a table of conditions to True or False for each row")
        factors = {}
        for key, given in space.items():
            try:
                names = key if isinstance(key, tuple) else (key,)
                factors[names] = _shares(given) if len(names) > 1 else _factor(given, key in fractional)
            except ValueError as error:
                raise ValueError(f"the space gives {key!r} as {given!r}: {error}") from None
        if (names := pd.Index([name for names in factors for name in names])).has_duplicates:
            raise ValueError(f"the space has {listing(names[names.duplicated()].tolist())} twice")
        return cls(factors, where)

    @property
    def names(self) -> list[Any]:
        return [name for names in self.factors for name in names]

    @property
    def levels(self) -> dict[Any, pd.Index]:
        return {names[0]: factor.levels for names, factor in self.factors.items() if isinstance(factor, Levels)}

    @property
    def is_ordered(self) -> Bool[np.ndarray, " axes"]:
        return np.array([name not in self.levels for name in self.names])

    @property
    def resolution(self) -> Float[np.ndarray, " axes"]:
        return np.array([min(factor.resolution, 1) for names, factor in self.factors.items() for _ in names])

    def table(self, u: Unit) -> pd.DataFrame:
        """The conditions at these points."""
        columns = self.columns(u)
        for name, levels in self.levels.items():
            is_mixed = len(set(map(is_number, levels))) > 1  # Such as 0.5, 1.0 and "sqrt", which a fit must not parse.
            columns[name] = pd.Categorical.from_codes(columns[name], levels) if is_mixed else levels[columns[name]]
        return pd.DataFrame(columns)

    def columns(self, u: Unit) -> dict[Any, Any]:
        """The same as numbers: each of some `levels` is its position among them."""
        columns = [column for factor, part in self._by_factor(u) for column in factor.values(part).T]
        return dict(zip(self.names, columns, strict=True))

    def rows(self, u: Unit) -> Values:
        """Those side by side."""
        return namespace(u).hstack([factor.values(part) for factor, part in self._by_factor(u)], dtype=u.dtype)

    def points(self, rows: Values) -> Unit:
        """The points that are nearest to such rows."""
        xp = namespace(rows)
        found = xp.hstack([factor.place(part) for factor, part in self._by_factor(rows)])
        return xp.nan_to_num(found, nan=0.5).clip(0, 1)

    def place(self, table: pd.DataFrame) -> Unit:
        """The same for a table."""
        levels = self.levels
        columns = [levels[name].get_indexer(table[name]) if name in levels else table[name] for name in self.names]
        return self.points(np.column_stack([pd.Series(column).to_numpy(float) for column in columns]))

    def _by_factor(self, matrix: Any) -> list[tuple[Factor, Any]]:
        ends = itertools.pairwise([0, *itertools.accumulate(map(len, self.factors))])
        return [
            (factor, matrix[:, start:stop]) for factor, (start, stop) in zip(self.factors.values(), ends, strict=True)
        ]

    def allows(self, u: Unit) -> Bool[np.ndarray, " points"]:
        """Which points meet the rule."""
        if self.where is None:
            return np.ones(len(u), bool)
        try:
            met = np.asarray(self.where(self.table(u)))
        except (KeyError, AttributeError, TypeError) as error:
            remedy = f"write a column as table[{self.names[0]!r}]; the space has {listing(self.names)}"
            raise ValueError(f"`where` failed ({type(error).__name__}: {error}): {remedy}") from error
        if met.shape != (len(u),) or met.dtype != bool:
            raise ValueError(f"`where` must give True or False for each row, not {met.dtype} of shape {met.shape}")
        return met


def _factor(given: Any, is_fractional: bool) -> Factor:
    if not isinstance(given, tuple) or all(isinstance(value, str | bool) for value in given):
        levels = pd.Index(list(given) if pd.api.types.is_list_like(given) else [given]).unique()
        if levels.empty or levels.hasnans or isinstance(given, Mapping):
            raise ValueError(f"a column needs {_FORMS}")
        return Levels(levels.sort_values(key=lambda names: names.astype(str)) if isinstance(given, set) else levels)
    if len(given) not in (2, 3) or not all(map(is_number, given[:2])):
        raise ValueError(f"a column needs {_FORMS}")
    low, high = given[:2]
    how = given[2] if len(given) == 3 else None
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ValueError("a range needs finite ends, the lower first")
    if low == high:
        return Levels(pd.Index([low]))
    whole = isinstance(low, numbers.Integral) and isinstance(high, numbers.Integral) and not is_fractional
    if how == "log":
        if low <= 0:
            raise ValueError("a range on a log scale must lie above 0")
        return Range(low, high, log=True, whole=whole)
    if how is None:
        return Steps(low, 1, high - low + 1) if whole else Range(low, high)
    if not (is_number(how) and 0 < how <= high - low):
        raise ValueError("the third value of a range is 'log', or a step that fits within it")
    return Steps(low, how, math.floor((high - low) / how + 1e-9) + 1)


def _shares(given: Any) -> Shares:
    total, step = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    if not (is_number(total) and 0 < total < np.inf):
        raise ValueError("several columns are shares, and take their total, or (total, step)")
    if step is None:
        return Shares(float(f"{total / 10**_DIGITS:.12g}"), 10**_DIGITS)
    if not (is_number(step) and step > 0 and math.isclose(total / step, round(total / step))):
        raise ValueError("the total of shares must be a whole number of steps")
    return Shares(step, round(total / step))


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _index(u: Unit, count: int) -> Values:
    return (u * count).astype(int).clip(max=count - 1)


def _tidy(values: Values, *parts: Any) -> Values:
    """Sums of these numbers with no more decimals than they have: 0.3, and not 0.30000000000000004."""
    decimals = max(len(np.format_float_positional(part).partition(".")[2]) for part in parts)
    return values.round(decimals)
