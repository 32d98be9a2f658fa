"""A DataFrame as it comes, with text, dates and gaps, as a matrix of numbers and NaN."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from pandas.api import types

# For each column, its categories; None for one of numbers.
Levels = list[list[str] | None]

_MOST_LEVELS = 50


def find_levels(table: pd.DataFrame) -> Levels:
    """A column's commonest values are its categories, unless most of it is numbers. One seen only once says nothing."""

    def levels(column: pd.Series) -> list[str] | None:
        if not isinstance(column.dtype, pd.CategoricalDtype) and 2 * _numbers(column).count() >= _text(column).count():
            return None
        counts = _text(column).value_counts()
        return sorted(counts[counts > 1].index[:_MOST_LEVELS])

    return [None if types.is_numeric_dtype(column) else levels(column) for _, column in table.items()]


def as_numbers(table: pd.DataFrame, levels: Levels, training: bool) -> Float[np.ndarray, "rows columns"]:
    """Categories are one-hot, and dates are days. Text among numbers is missing, and draws a warning."""
    blocks = []
    for (name, column), known in zip(table.items(), levels, strict=True):
        if known is None:
            blocks.append((found := _numbers(column)).to_numpy(float, na_value=np.nan)[:, None])
            odd = column[found.isna()]
            odd, fate = _text(odd).dropna() if len(odd) else odd, "is no number, and counts as missing"
        else:
            text = _text(column)
            blocks.append(
                np.where(text.isna().to_numpy()[:, None], np.nan, text.to_numpy(object, na_value="")[:, None] == known)
            )
            odd, fate = text[~text.isin(known)].dropna(), "is not among the categories of training, and counts as none"
            odd = odd[: 0 if training or not known else None]
        if len(odd):
            warnings.warn(f"column {name!r}: {odd.iloc[0]!r} {fate} (rows like it: {len(odd):,})", stacklevel=4)
    return np.hstack(blocks)


def sources(levels: Levels) -> Int[np.ndarray, " columns"]:
    """For each column of `as_numbers`, the table's column that it came from."""
    return np.repeat(np.arange(len(levels)), [1 if known is None else len(known) for known in levels])


def _numbers(column: Any) -> pd.Series:
    if types.is_datetime64_any_dtype(column):
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    return (
        column / pd.Timedelta(days=1) if types.is_timedelta64_dtype(column) else pd.to_numeric(column, errors="coerce")
    )


def _text(column: pd.Series) -> pd.Series:
    """Without the spaces around it, and with a blank as missing. A code is the same as 1 and as 1.0."""
    return column.astype("string").str.strip().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).replace("", pd.NA)
