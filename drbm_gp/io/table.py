"""What a file gives: a table of typed columns, or a matrix."""

import dataclasses
import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from drbm_gp.data.cells import TEXT, Ambiguous, is_limit, parse_numbers, read_numbers, unreadable
from drbm_gp.data.censoring import sides_of

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Table:
    """Each column is text as it was typed, or numbers already.

    `lines` are those on which the rows start. `filled` marks them among all the rows, some of which may be blank.
    `missing` are the user's own spellings of a missing value, and `order` is theirs of day and month. In a table that
    was `turned`, the rows and lines are the file's columns, and the first column names them. `declared` are
    the columns that the file calls categories. `index` is an unnamed first column, which is not among the others.
    """

    path: Path
    names: list[str] | None
    columns: list[np.ndarray]
    lines: np.ndarray
    filled: np.ndarray
    decimal: str | None = "."
    missing: Sequence[str] = ()
    order: str | None = None
    turned: bool = False
    declared: Collection[int] = ()
    index: np.ndarray | None = None
    others: ClassVar[dict[str, Any]] = {}
    svmlight, titles = False, None

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.lines), len(self.columns)

    def at(self, rows: np.ndarray) -> "Table":
        """These rows, with an empty one for each −1."""
        columns = [np.where(rows >= 0, c[rows], "" if c.dtype == TEXT else np.nan) for c in self.columns]
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows], filled=np.ones(len(rows), bool))

    def title(self, column: int) -> str:
        """What a column is called: its name or else its position."""
        return str(column) if self.names is None else self.names[column]

    def locate(self, row: int, column: int) -> str:
        """Where a cell is, for messages."""
        if self.turned:
            return f"{self.path}, column {self.columns[0][row]!r}, row {self.title(column)!r}"
        return f"{self.path}, row {row + 1} (line {self.lines[row]}), column {self.title(column)!r}"

    def text(self, column: int) -> np.ndarray:
        """A column as text, empty where the user has declared it missing."""
        cells = as_typed(self.columns[column])
        return np.where(np.isin(cells, np.array(self.missing, TEXT)), "", cells) if self.missing else cells

    def numbers(self, column: int, remedy: str = "", is_target: bool = False) -> np.ndarray:
        """A column as float64. A missing value is NaN, and any other cell that is not a number is an error."""
        values = self.columns[column]
        if values.dtype == TEXT or np.isinf(values).any():
            values = self._parsed(column, remedy, is_target)
        if self.missing:
            codes = parse_numbers(np.array(self.missing, TEXT), ".", loosely=False)
            values = np.where(np.isin(values, codes), np.nan, values)
        return values.astype(float, copy=False)

    def sides(self, column: int, values: np.ndarray) -> np.ndarray:
        """How each of the `values` of a column of targets is censored."""
        is_text = self.columns[column].dtype == TEXT
        return sides_of(self.text(column), values) if is_text else np.zeros(len(values), int)

    def _parsed(self, column: int, remedy: str, is_target: bool) -> np.ndarray:
        cells = self.text(column)
        try:
            values = read_numbers(cells, self.decimal, self.order)
        except Ambiguous as doubt:
            raise ValueError(f"{self.locate(doubt.row, column)}: {doubt}; pass {doubt.flags}") from None
        for row in unreadable(cells, values)[:1].tolist():
            mark = " with a decimal comma (see --decimal)" if self.decimal == "," else ""
            word = "" if re.search(r"\d", cells[row]) else f"; --missing={cells[row]!r} takes it for a missing one"
            raise ValueError(f"{self.locate(row, column)}: {cells[row]!r} is not a finite number{mark}{word}{remedy}")
        is_censored = sides_of(cells, values) != 0 if is_target else is_limit(cells) & ~np.isnan(values)
        spelt, limits = cells[np.isnan(values) & (cells != "") & ~is_censored], cells[is_censored]
        for found, fate in (spelt, "missing"), (limits, "censored" if is_target else "the limits that they name"):
            if len(found):
                note = "%s, column %r: %d cells such as %r are read as %s"
                logger.info(note, self.path, self.title(column), len(found), found[0], fate)
        return values


@dataclasses.dataclass(frozen=True)
class Matrix:
    """The examples of an array file, one to a row, and the file's other arrays by name.

    In an svmlight file, column j of `values` is feature j, and the file does not tell its true width. An
    alignment has the `titles` of its records.
    """

    path: Path
    values: Any
    others: dict[str, Any] = dataclasses.field(default_factory=dict)
    svmlight: bool = False
    titles: list[str] | None = None
    names, turned, declared = None, False, ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


Source = Table | Matrix


def spread(values: np.ndarray, rows: np.ndarray, gap: Any) -> np.ndarray:
    """The values at the rows that are marked, with a `gap` at each of the others."""
    whole = np.full(len(rows), gap, values.dtype)
    whole[rows] = values
    return whole


def as_typed(column: np.ndarray) -> np.ndarray:
    """Any column as text."""
    return column if column.dtype == TEXT else np.where(np.isnan(column), "", column.astype(TEXT))
