"""Targets that are only known to lie beyond a limit: `<0.5`, `>100`, or `<LOQ` and `n.d.`, which name none."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from drbm_gp.data import cells

Values = Float[np.ndarray, "rows *targets"]
Sides = Int[np.ndarray, "rows *targets"]


def side_of(cell: str) -> int:
    """−1 for a value below a limit, 1 for one above it, and else 0.

    >>> from drbm_gp.data.censoring import side_of
    >>> [side_of(cell) for cell in ("<0.5", "n.d.", "0.7", ">100")]
    [-1, -1, 0, 1]
    """
    return -1 if cell.startswith(("<", "≤")) or cells.UNDETECTED.fullmatch(cell) else int(cell.startswith((">", "≥")))


def sides_of(column: np.ndarray, values: Float[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """`side_of` each cell that gave one of these values, or that says nothing was detected."""
    typed = zip(column.tolist(), np.isnan(values), strict=True)
    return np.array(
        [side_of(cell) if not is_gap or cells.UNDETECTED.fullmatch(cell) else 0 for cell, is_gap in typed], int
    )


def read(y: Any, least: Any = np.inf) -> tuple[Values, Sides | None]:
    """Regression targets as floats, with NaN for a gap or a run's mark; and their sides, or None if none is censored.

    A value below a limit that it does not name gets the least value in its column, or the `least` of earlier
    ones if that is less.
    """
    table = pd.DataFrame(y)
    found = [_read_column(column) for _, column in table.items()]
    values, sides = (np.column_stack(parts) for parts in zip(*found, strict=True))
    is_unnamed = np.isnan(values) & (sides < 0)
    least = np.fmin(np.fmin.reduce(values, axis=0, initial=np.inf), least)
    if np.any(is_unnamed & np.isinf(least)):
        raise ValueError("every target is below a limit that it does not name: write that, as in '<0.5'")
    values, sides = (part.reshape(np.shape(y)) for part in (np.where(is_unnamed, least, values), sides))
    return values, sides if sides.any() else None


def written(values: Any, sides: Sides | None) -> Any:
    """The inverse of `read`. A censored value of NaN names no limit."""
    if sides is None or not sides.any():
        return values
    numbers = np.asarray(values, float)
    typed = numbers.astype(object)
    for place in map(tuple, np.argwhere(sides)):
        limit = "LOQ" if np.isnan(numbers[place]) else repr(float(numbers[place]))
        typed[place] = ("<" if sides[place] < 0 else ">") + limit
    return pd.DataFrame(typed, values.index, values.columns) if isinstance(values, pd.DataFrame) else typed


def nearest(values: Values, sides: Sides | None, predictions: Values) -> Values:
    """The targets by which to score predictions. A censored one is the nearest value that it may have had."""
    return values if sides is None else np.where(sides * (predictions - values) > 0, predictions, values)


def _read_column(column: pd.Series) -> tuple[Float[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
    sides = np.zeros(len(column), int)
    is_text = np.array([isinstance(cell, str) for cell in column]) if column.dtype.kind == "O" else sides != 0
    text = np.strings.strip(column[is_text].to_numpy(object).astype(cells.TEXT))
    text[np.isin(np.strings.lower(text), cells.RUN_MARKS)] = ""
    decimal = cells.guess_decimal(text.tolist()) if any("," in cell for cell in text) else "."
    values = np.empty(len(column))
    try:
        values[~is_text] = column[~is_text].to_numpy(float, na_value=np.nan)
        values[is_text] = cells.read_numbers(text, decimal)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must be numbers for regression ({error}): use a classifier for labels") from None
    sides[is_text] = sides_of(text, values[is_text])
    for row in cells.unreadable(text, values[is_text])[:1].tolist():
        raise ValueError(f"y must be numbers for regression, not {text[row]!r}: use a classifier for labels")
    if np.isinf(values).any():
        raise ValueError(f"y is inf in row {np.isinf(values).argmax()}: mend it, or write NaN to leave it unlabelled")
    return values, sides
