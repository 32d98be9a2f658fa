"""What each column of a table is: numbers, dates, categories, or no feature at all."""

import logging
import zlib
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api import types

from drbm_gp._names import listing, match, warn_if_alike
from drbm_gp._warnings import warn
from drbm_gp.data import cells, dates
from drbm_gp.data.tables import stacked
from drbm_gp.engine.rows import as_dense

# Rows as `Columns.encode` gives them.
Encoded = Float[Any, "rows columns"]

logger = logging.getLogger(__name__)

# Each category costs a column of indicators. Rarer ones than these count as unseen.
MOST_CATEGORIES = 1000
# Among fewer rows than this, a column of different words may well be the levels of a design.
_FEWEST_FOR_NAMES = 12
_NUMBERS = "boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"
NOT_STATED = "is not among the features"
_DAY = pd.Timedelta(days=1)


class Columns(NamedTuple):
    """The reading of a table. It makes one number of each cell, so a table of numbers is its own rows.

    A date becomes days since 1970, a category its place in `categories`, and a gap NaN. Columns go by their position.

    Attributes:
      categories: those of each column of text. A column of names has none.
      dates: the columns that hold dates; None in a model file that did not record them.
      left_out: for each column that is no feature, the reason.

    >>> from drbm_gp.data import Columns
    >>> table = pd.DataFrame({"solvent": ["THF", "DMF"], "T": ["20", "n.d."]})
    >>> Columns.of(table).encode(table).tolist()
    [[1.0, 20.0], [0.0, nan]]
    """

    categories: dict[int, list[str]]
    dates: list[int] | None
    left_out: dict[int, str]

    @classmethod
    def of(cls, table: Any, more: Any = None, stated: Collection[int] | None = None) -> "Columns":
        """The reading that suits a DataFrame, and any `more` rows of it. Any other matrix is numbers.

        If some columns are `stated`, exactly those are the features.
        """
        days: list[int] = []
        others = () if stated is None else sorted(set(range(table.shape[1])) - set(stated))
        columns = cls({}, days, dict.fromkeys(others, NOT_STATED))
        if not any(isinstance(part, pd.DataFrame) and _not_numeric(part) for part in (table, more)):
            return columns
        first_rows = table.shape[0]
        table = pd.DataFrame(stacked(table, more))
        for j in sorted(set(_not_numeric(table)) - set(others)):
            column = _typed(table.iloc[:, j])
            if _holds_categories(column):
                columns.categories[j] = _categories(column, first_rows, declared=table.shape[1] == 1 or bool(stated))
                if not columns.categories[j]:
                    columns.left_out[j] = "names its rows"
            elif _holds_dates(column):
                days.append(j)
        if named := [str(table.columns[j]) for j, found in columns.categories.items() if found]:
            logger.info("read as categories: %s", listing(named))
        return columns

    def widened(self, table: Any) -> "Columns":
        """With the categories that only this table has, after the others."""
        if not isinstance(table, pd.DataFrame) or table.shape[1] <= max(self.categories, default=0):
            return self
        categories = dict(self.categories)
        for j, known in self.categories.items():
            if j not in self.left_out:
                found = sorted(set(_text(table.iloc[:, j]).tolist()) - {"", *known})
                new = [cell for cell in found if match([cell], known) == [None]]
                categories[j] = (known + new)[:MOST_CATEGORIES]
        return self._replace(categories=categories)

    def encode(self, table: Any) -> Any:
        """The rows of a table, as float64. A category that is not known gets a negative code of its own.

        Rows that are encoded already stay as they are: an array cannot hold words, so its numbers are their codes.
        """
        is_frame = isinstance(table, pd.DataFrame)
        if is_frame and self.dates is not None:
            for j in {*self.dates, *_not_numeric(table)} - {*self.categories, *self.left_out}:
                _check_dates(_typed(table.iloc[:, j]), j in self.dates)
        if not self.categories and not (is_frame and _not_numeric(table)):
            return table
        if not is_frame and not any(cells.is_number(value) for known in self.categories.values() for value in known):
            return table
        table = pd.DataFrame(table if is_frame else as_dense(table))
        rows = np.empty(table.shape)
        for j, (_, column) in enumerate(table.items()):
            if j in self.left_out and not types.is_numeric_dtype(column):
                rows[:, j] = np.nan
            elif j in self.categories:
                rows[:, j] = _codes(column, self.categories[j])
            else:
                rows[:, j] = _numbers(_typed(column))
        return rows

    def blanked(self, rows: Any) -> Float[np.ndarray, "rows columns"]:
        """A copy of encoded rows to keep, without the values of the columns that are left out."""
        is_left_out = np.isin(range(rows.shape[1]), list(self.left_out))
        return np.where(is_left_out, np.nan, rows) if self.left_out else np.array(rows)

    def recoded(self, rows: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
        """Rows that were encoded before these columns were `widened`."""
        table = pd.DataFrame(rows)
        for j, categories in self.categories.items():
            table[j] = table[j].replace({_unseen_code(name): code for code, name in enumerate(categories)})
        return table.to_numpy(float)

    def decode(self, rows: Float[np.ndarray, "rows columns"], names: Any = None) -> pd.DataFrame:
        """The inverse of `encode`. An unknown category comes back as a gap."""
        table = pd.DataFrame(rows)
        for j, categories in self.categories.items():
            codes = np.where(rows[:, j] >= 0, rows[:, j], -1).astype(int)
            table[j] = pd.Categorical.from_codes(codes.clip(max=len(categories) - 1), categories)
        for j in self.dates or ():
            table[j] = pd.to_datetime(np.round(rows[:, j] * _DAY.total_seconds()), unit="s")
        return table if names is None else table.set_axis(names, axis=1)

    def filled(self, table: pd.DataFrame, rows: Float[np.ndarray, "rows columns"], gaps: np.ndarray) -> pd.DataFrame:
        """The table with its `gaps` taken from these rows. Text that was there stays as it was typed."""
        decoded = self.decode(rows, table.columns).set_axis(table.index)
        for j in {*self.categories, *self.left_out}:
            typed = table.iloc[:, j]
            found = typed.astype(object).mask(gaps[:, j] & (j not in self.left_out), decoded.iloc[:, j].astype(object))
            decoded.isetitem(j, found.astype("category") if typed.dtype == "category" else found.infer_objects())
        return decoded


def _not_numeric(table: pd.DataFrame) -> list[int]:
    return [j for j, dtype in enumerate(table.dtypes) if not types.is_numeric_dtype(dtype)]


def _typed(column: pd.Series) -> pd.Series:
    """A column of objects in the type that they all have, if they have one."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype != object:
        return column
    if not all(map(types.is_scalar, column)):
        raise TypeError(f"column {column.name!r}: each cell of the argument must be a string, a date or a number")
    if types.infer_dtype(column) in _NUMBERS:
        return column.where(column.notna(), np.nan).astype(float)
    return column.infer_objects()


def _text(column: pd.Series) -> np.ndarray:
    """The cells without the spaces around them, and empty where they are missing. The code 1.0 is the code 1."""
    places, values = pd.factorize(column.astype("string").fillna(""))
    text = values.str.strip().str.normalize("NFC")
    if not types.is_string_dtype(column.dropna()):
        text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return np.array(text.tolist(), cells.TEXT)[places]


def _is_written(column: pd.Series) -> bool:
    """Whether its cells have to be read as text."""
    return column.dtype.kind not in "biufmM"


def _holds_categories(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    return _is_written(column) and cells.are_categories(_text(column), ".")


def _holds_dates(column: pd.Series) -> bool:
    if not _is_written(column):
        return column.dtype.kind == "M"
    return any(map(dates.is_date, set(_text(column).tolist())))


def _check_dates(column: pd.Series, are_due: bool) -> None:
    """A number has no one meaning as a date: Excel counts days from 1900, and Unix seconds from 1970."""
    if not are_due and _holds_dates(column) and column.notna().any():
        raise ValueError(
            f"column {column.name!r} holds dates, and held numbers in training: if those were Excel's numbers of "
            "days, format them as dates and train again"
        )
    if are_due and column.dtype.kind != "M" and (number := next(filter(cells.is_number, _text(column).tolist()), None)):
        raise ValueError(
            f"column {column.name!r} holds dates, and {number} is none: if it is Excel's number of a day, format "
            "the column as dates"
        )


def _categories(column: pd.Series, first_rows: int, declared: bool) -> list[str]:
    """The values of a column; none if nearly every row has its own, unless it is `declared` a feature or a category.

    Case and spacing tell values apart only in the `first_rows`, which are the user's main table.
    """
    text = pd.Series(_text(column).tolist())
    first = text[:first_rows].unique().tolist()
    if len(first) <= MOST_CATEGORIES:
        later = sorted(set(text.unique()) - set(first))
        alike = zip(later, match(later, first), strict=True)
        text = text.replace({cell: first[place] for cell, place in alike if place is not None})
    counts = text.value_counts().drop("", errors="ignore")
    declared |= isinstance(column.dtype, pd.CategoricalDtype)
    if not declared and counts.sum() >= _FEWEST_FOR_NAMES and len(counts) > 0.9 * counts.sum():
        return []
    if len(counts) > MOST_CATEGORIES:
        warn(
            f"column {column.name!r} has {len(counts):,} categories: all but the {MOST_CATEGORIES:,} commonest "
            "count as unseen"
        )
    values = sorted(counts.index[:MOST_CATEGORIES])
    warn_if_alike(values, f"column {column.name!r}")
    return values


def _codes(column: pd.Series, categories: list[str]) -> Float[np.ndarray, " rows"]:
    """A cell is the category that it equals, or else the only one that differs just in case or spacing."""
    text = _text(column).tolist()
    codes: dict[str, float] = {"": np.nan} | {category: code for code, category in enumerate(categories)}
    for cell in set(text) - set(codes):
        (alike,) = match([cell], categories)
        codes[cell] = _unseen_code(cell) if alike is None else alike
    found = np.array([codes[cell] for cell in text], float)
    unseen = np.flatnonzero(found < 0)
    if unseen.size and categories:
        warn(
            f"column {column.name!r}: {text[unseen[0]]!r} is not among the categories of training, "
            f"{listing(categories)}, and could act like any of them (rows like it: {len(unseen):,})"
        )
    return found


def _unseen_code(category: str) -> int:
    """It depends on the name alone, and is exact in float32."""
    return -1 - zlib.crc32(category.encode()) % 2**23


def _numbers(column: pd.Series) -> Float[np.ndarray, " rows"]:
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if column.dtype.kind == "m":
        column = column / _DAY
    if not _is_written(column):
        return column.to_numpy(float, na_value=np.nan)
    text = _text(column)
    has_commas = (np.strings.find(text, ",") >= 0).any()
    try:
        values = cells.read_numbers(text, cells.guess_decimal(text.tolist()) if has_commas else ".")
    except cells.Ambiguous as doubt:
        raise ValueError(f"column {column.name!r}: {doubt}: convert the column to numbers or dates") from None
    for row in cells.unreadable(text, values)[:1].tolist():
        raise ValueError(
            f"column {column.name!r}: {text[row]!r} is no number. If it marks a missing value, write NaN; if the "
            "column holds levels, fit with it declared so: astype('category')"
        )
    return values
