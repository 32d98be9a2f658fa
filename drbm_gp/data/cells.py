"""What a typed cell means: a number, a date, a gap or a word."""

import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from drbm_gp.data import dates

TEXT = np.dtypes.StringDType()
# Below a limit that is not named. Among features that is a gap, and in a target a censored value.
UNDETECTED = re.compile(r"n[./]? ?d\.?|bdl|<\s*(lo[dq]|m?dl)|not detected", re.IGNORECASE)
_MISSING = re.compile(
    rf"|n/?a|#n/a|<na>|-?nan|null|none|[?.–—]|-+|n[./]? ?a\.?|{UNDETECTED.pattern}|"
    r"#(div/0|value|ref|num|null|wert|zahl)!|#name\?|#nv",
    re.IGNORECASE,
)
# "None", "-" and "not detected" are results, where they stand among classes.
_NO_LABEL = re.compile(r"|n/?a|#n/a|<na>|nan|null|[?.]", re.IGNORECASE)
# In place of an outcome, these say why a run has none.
RUN_MARKS = ("running", "pending", "failed")
_CURRENCIES = "$€£¥"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|\d+)"
    fraction = r"\.\d*" if decimal == "." else r",\d+"
    return re.compile(rf"[+-]?(?:{whole}(?:{fraction})?|[{decimal}]\d+)(?:[eE][+-]?\d+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_QUANTITY = re.compile(r"[^\w#]*\d[\d.,\s]*\W*|[+-]?inf(inity)?", re.IGNORECASE)


class Ambiguous(ValueError):
    """The cell in this `row` has two readings, between which these `flags` of the command choose."""

    def __init__(self, readings: str, row: int, flags: str) -> None:
        super().__init__(readings)
        self.row, self.flags = row, flags


def is_missing(cell: str) -> bool:
    """Whether a cell is one of the usual stand-ins for a missing number."""
    return _MISSING.fullmatch(cell) is not None


def may_be_no_label(cell: str) -> bool:
    """Whether a cell is one of the usual stand-ins for a missing class, in any letter case."""
    return _NO_LABEL.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return not (math.isnan(parse_number(cell, ".")) and math.isnan(parse_number(cell, ",")))


def is_quantity(cell: str) -> bool:
    """Whether a cell is meant as a number, even if like "$5", "12%" or "(3)" it does not parse as one."""
    return is_number(cell) or _QUANTITY.fullmatch(cell) is not None


def is_plain(cell: str, decimal: str | None) -> bool:
    """Whether a cell is a number as a program writes it."""
    fraction = rf"([{decimal}]\d+)?([eE][+-]?\d+)?" if decimal else ""
    return re.fullmatch(rf"-?(0|[1-9]\d{{0,14}}){fraction}", cell) is not None


def is_limit(column: np.ndarray) -> np.ndarray:
    """Which cells are censored, as "<0.01" is."""
    return np.strings.lstrip(column, "<>≤≥") != column


def parse_number(cell: str, decimal: str) -> float:
    """A cell's value, with thousands separators allowed; NaN if it is not a number."""
    if not cell.isascii():
        cell = "".join(c if c in "²³¹" else unicodedata.normalize("NFKC", c) for c in cell).replace("−", "-")
    if not _NUMBER[decimal].fullmatch(cell):
        return math.nan
    return float(re.sub(rf"[^\deE+\-{decimal}]", "", cell).replace(",", "."))


def guess_decimal(cells: Sequence[str], cautious: bool = False) -> str | None:
    """The decimal mark that more of these cells need; None if they, like "1,234", do not tell.

    If `cautious`, a few cells such as "1,2" do not make thousands of the many such as "5.044".
    """
    votes = sum(math.isnan(parse_number(cell, ",")) - math.isnan(parse_number(cell, ".")) for cell in cells)
    mark, other = ".," if votes > 0 else ",."
    outnumbered = cautious and sum(other in cell and mark not in cell for cell in cells if is_number(cell)) > abs(votes)
    return None if votes == 0 or (outnumbered and mark == ",") else mark


def parse_numbers(column: np.ndarray, decimal: str, loosely: bool = True, order: str | None = None) -> np.ndarray:
    """Strings as float64, or NaN if not finite numbers.

    `loosely`, "<2" is 2, a date in this `order` is days since 1970, and a spreadsheet's notation is understood.
    """
    values = None
    # NumPy's cast is fast, but knows only the decimal point and reads "1_0" as 10.
    if not any((np.strings.find(column, character) >= 0).any() for character in "_" + "." * (decimal == ",")):
        with contextlib.suppress(ValueError), np.errstate(over="ignore"):
            values = np.strings.replace(column, decimal, ".").astype(np.float64)
    if values is None:
        cells = column.tolist()
        parsed = {cell: parse_number(cell, decimal) for cell in set(cells)}
        if loosely:
            parsed |= _in_notation(parsed, decimal, order)
        values = np.array([parsed[cell] for cell in cells], dtype=np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def read_numbers(column: np.ndarray, decimal: str | None, order: str | None = None) -> np.ndarray:
    """`parse_numbers`, unless a cell is `Ambiguous`. Where the decimal mark or the `order` is None, either will do."""
    if not order and (date := dates.doubtful(dict.fromkeys(column.tolist()))):
        row = column.tolist().index(date)
        raise Ambiguous(f"{date!r} could be day-first or month-first", row, "--dates=dmy or --dates=mdy")
    if decimal:
        return parse_numbers(column, decimal, order=order)
    point, comma = (parse_numbers(column, mark, order=order) for mark in ".,")
    for row in np.flatnonzero(np.abs(point - comma) > 0).tolist():
        raise Ambiguous(f"{column[row]!r} could be {point[row]:g} or {comma[row]:g}", row, "--decimal=. or --decimal=,")
    return np.fmax(point, comma)


def unreadable(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The rows whose cell gave no value, and does not stand for a gap."""
    return np.array([row for row in np.flatnonzero(np.isnan(values)).tolist() if not is_missing(column[row])], int)


def are_categories(column: np.ndarray, decimal: str) -> bool:
    """Whether most of a column's cells are not meant as numbers. A few such cells are mistakes instead."""
    values = parse_numbers(column, decimal)
    is_value = ~np.isnan(values)
    others = Counter(column[unreadable(column, values)].tolist())
    words = [cell for cell in others if not is_quantity(cell)]
    if len(words) <= 2 and len(set(values[values % 1 > 0])) > max(2, is_value.sum() / 2):
        return False  # Measurements, with a word for those that failed.
    below = set(values[is_value & (np.strings.lstrip(column, "<≤") != column)])
    above = set(values[is_value & (np.strings.lstrip(column, ">≥") != column)])
    bands = below & above or (below and above and is_limit(column[is_value]).all())
    return bool(bands or 2 * sum(others[word] for word in words) > is_value.sum() + others.total())


def _in_notation(plain: dict[str, float], decimal: str, order: str | None) -> dict[str, float]:
    """The values of the cells that are no `plain` numbers: limits, 12%, $5, (3) for −3, and dates.

    A notation counts only if the whole column keeps to it: 15 beside 12% could be either, and so could (3) beside −2.
    """
    others = [cell for cell, value in plain.items() if math.isnan(value) and re.search(r"\d", cell)]
    quantities = list(filter(is_quantity, others))
    are_shares = not any(abs(value) > 0 for value in plain.values()) and all("%" in cell for cell in quantities)
    are_brackets_minus = not any(re.match(r"\W*[-−]\W*\d", cell) for cell in plain)
    currencies = set("".join(quantities)) & set(_CURRENCIES)

    def value(cell: str) -> float:
        cell = re.sub("^[<>≤≥]=? *", "", cell)
        if len(currencies) == 1:
            cell = re.sub(rf"\s*[{_CURRENCIES}]\s*", "", cell)
        if are_brackets_minus:
            cell = re.sub(r"^\((.*)\)$", r"-\1", cell)
        return parse_number(re.sub(r"\s*%$", "e-2", cell) if are_shares else cell, decimal)

    return {cell: value(cell) for cell in others} | dates.days(others, order)
