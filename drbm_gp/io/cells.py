"""Numbers as people type them."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", ".", "-"})


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|\d+)"
    fraction = r"\.\d*" if decimal == "." else r",\d+"
    return re.compile(rf"[+-]?(?:{whole}(?:{fraction})?|[{decimal}]\d+)(?:[eE][+-]?\d+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_QUANTITY = re.compile(r"[^\w#]*\d[\d.,\s]*\W*|[+-]?inf(inity)?", re.IGNORECASE)


def is_missing(cell: str) -> bool:
    """Whether a cell is one of the usual stand-ins for a missing number."""
    return cell.casefold() in _MISSING


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return not (math.isnan(parse_number(cell, ".")) and math.isnan(parse_number(cell, ",")))


def is_quantity(cell: str) -> bool:
    """Whether a cell is meant as a number, even if like "$5", "12%" or "(3)" it does not parse as one."""
    return is_number(cell) or _QUANTITY.fullmatch(cell) is not None


def parse_number(cell: str, decimal: str) -> float:
    """A cell's value, with thousands separators allowed; NaN if it is not a number."""
    if not cell.isascii():
        cell = "".join(c if c in "²³¹" else unicodedata.normalize("NFKC", c) for c in cell).replace("−", "-")
    if not _NUMBER[decimal].fullmatch(cell):
        return math.nan
    return float(re.sub(rf"[^\deE+\-{decimal}]", "", cell).replace(",", "."))


def guess_decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark that more of these cells need; None if they, like "1,234", do not tell."""
    votes = sum(math.isnan(parse_number(cell, ",")) - math.isnan(parse_number(cell, ".")) for cell in cells)
    return None if votes == 0 else "." if votes > 0 else ","


def parse_numbers(column: np.ndarray, decimal: str) -> np.ndarray:
    """A column of strings as float64, with NaN for every cell that is not a finite number."""
    values = None
    # NumPy's cast is fast, but knows only the decimal point and reads "1_0" as 10.
    if not _holds(column, "_") and (decimal == "." or not _holds(column, ".")):
        with contextlib.suppress(ValueError), np.errstate(over="ignore"):
            values = (column if decimal == "." else np.strings.replace(column, ",", ".")).astype(np.float64)
    if values is None:
        cells = column.tolist()
        parsed = {cell: parse_number(cell, decimal) for cell in set(cells)}
        values = np.array([parsed[cell] for cell in cells], dtype=np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _holds(column: np.ndarray, character: str) -> bool:
    return bool((np.strings.find(column, character) >= 0).any())
