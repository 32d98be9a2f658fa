"""Text tables: CSV, TSV and columns aligned with spaces."""

import csv
import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from drbm_gp.io.cells import guess_decimal, is_missing, parse_numbers
from drbm_gp.io.layout import Layout, Row, guess_delimiter, guess_layout, is_comment, split_rows
from drbm_gp.io.text import read_text

logger = logging.getLogger(__name__)

_SAMPLE_LINES = 200
_CHUNK_CELLS = 1 << 18
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?")


@dataclass(frozen=True)
class Dialect:
    """How a text table is written. Whatever is None is guessed."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int = 0

    def __post_init__(self) -> None:
        if self.delimiter is not None and len(_DELIMITERS.get(self.delimiter, self.delimiter)) != 1:
            raise ValueError("--delimiter must be one character, or comma, semicolon, tab or space")
        if self.decimal not in (None, ".", ","):
            raise ValueError("--decimal must be '.' or ','")
        if self.skip_rows < 0:
            raise ValueError("--skip_rows must not be negative")


@dataclass(frozen=True)
class Table:
    """The cells of a text table as they were typed, with the line on which each row starts."""

    path: Path
    names: list[str] | None
    cells: np.ndarray
    lines: np.ndarray
    decimal: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    def title(self, column: int) -> str:
        """What a column is called: its name or else its position."""
        return str(column) if self.names is None else self.names[column]

    def locate(self, row: int, column: int) -> str:
        """Where a cell is, for messages."""
        return f"{self.path}, row {row + 1} (line {self.lines[row]}), column {self.title(column)!r}"

    def numbers(self, column: int, allow_missing: bool = False, remedy: str = "") -> np.ndarray:
        """A column as float64. A cell that is not a number is an error, or NaN if missing and allowed."""
        cells = self.cells[:, column]
        values = parse_numbers(cells, self.decimal or ".")
        if self.decimal is None:
            other = parse_numbers(cells, ",")
            for row in np.flatnonzero(np.abs(values - other) > 0)[:1].tolist():
                raise ValueError(
                    f"{self.locate(row, column)}: {cells[row]!r} could be {values[row]:g} or {other[row]:g}; "
                    "pass --decimal=. or --decimal=,"
                )
            values = np.where(np.isnan(values), other, values)
        for row in np.flatnonzero(np.isnan(values)).tolist():
            cell = cells[row]
            if not is_missing(cell):
                mark = " with a decimal comma (see --decimal)" if self.decimal == "," else ""
                raise ValueError(f"{self.locate(row, column)}: {cell!r} is not a finite number{mark}{remedy}")
            if not allow_missing:
                typed = f" ({cell!r})" if cell else ""
                raise ValueError(f"{self.locate(row, column)}: the value is missing{typed}{remedy}")
        return values


def read_table(path: Path, dialect: Dialect | None = None, expected: Sequence[str] = ()) -> Table:
    """Reads a text table. `expected` are names that would mark a row as the header."""
    dialect = dialect or Dialect()
    lines = re.findall(r"[^\n]*\n|[^\n]+", read_text(path, dialect.encoding))
    skip, delimiter = dialect.skip_rows, _DELIMITERS.get(dialect.delimiter or "", dialect.delimiter)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):  # Excel's convention
        skip, delimiter = max(skip, 1), delimiter or declared[1]
    while skip < len(lines) and not lines[skip].strip():
        skip += 1
    sample = lines[skip : skip + _SAMPLE_LINES]
    delimiter = delimiter or guess_delimiter(sample)
    rows = [Row(n, [cell.strip() for cell in cells]) for n, cells in split_rows(sample, delimiter, skip + 1)]
    if not rows:
        raise ValueError(f"{path} is empty" + (f" after --skip_rows={skip}" if dialect.skip_rows else ""))
    layout = guess_layout(rows, dialect.header, expected, path)
    if (top := layout.start - (layout.names is not None)) > rows[0].line:
        logger.info("%s: skipped the title or comments above line %d", path, top)

    try:
        body = split_rows(lines[layout.start - 1 :], delimiter, layout.start, strict=True)
        cells, numbers = _collect(_checked(body, layout, path), layout.width)
    except csv.Error as error:
        raise ValueError(f"{path}, {error}") from None
    if not len(cells):
        raise ValueError(f"{path} has no data rows below line {top}; if that line is data, pass --noheader")
    if cells[-1, 0].casefold().rstrip(":") in ("total", "totals", "sum", "grand total"):
        warnings.warn(f"{path}, line {numbers[-1]} looks like a total but is read as data", stacklevel=2)
    names, cells = _trim_columns(layout.names, cells, path)
    return Table(path, names, cells, numbers, dialect.decimal or _decimal(cells, delimiter))


def _checked(rows: Iterator[Row], layout: Layout, path: Path) -> Iterator[Row]:
    """The rows without comments, all of the layout's width."""
    width = layout.width
    for line, cells in rows:
        if is_comment(cells, width):
            continue
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise ValueError(
                f"{path}, line {line} has {len(cells)} fields where the table has {width}; "
                "mend it, or see --delimiter and --skip_rows"
            )
        yield Row(line, cells[:width])


def _collect(rows: Iterator[Row], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Packs rows into one array by chunks, so that a large table never exists as Python strings."""
    dtype = np.dtypes.StringDType()
    chunks, lines = [np.empty((0, width), dtype)], []
    while chunk := list(islice(rows, 1 + _CHUNK_CELLS // width)):
        chunks.append(np.strings.strip(np.array([row.cells for row in chunk], dtype)))
        lines += [row.line for row in chunk]
    return np.concatenate(chunks), np.array(lines)


def _trim_columns(names: list[str] | None, cells: np.ndarray, path: Path) -> tuple[list[str] | None, np.ndarray]:
    """Drops unnamed empty columns at the end and unnamed index columns at the start."""
    start, stop = 0, cells.shape[1]
    while stop > 1 and not (names and names[stop - 1]) and (cells[:, stop - 1] == "").all():
        stop -= 1
    if names is None:
        if stop < cells.shape[1]:
            logger.info("%s: left out the empty column at the end; the last is now column %d", path, stop - 1)
        return None, cells[:, :stop]
    while start < stop - 1 and _INDEX_NAME.fullmatch(names[start]):
        start += 1
    if start:
        logger.info("%s: left out the unnamed index column", path)
    names = [name.removeprefix("# ") or f"Unnamed: {j}" for j, name in enumerate(names)][start:stop]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{path} has {count} columns named {name!r}; rename them, or pass --noheader")
    return names, cells[:, start:stop]


def _decimal(cells: np.ndarray, delimiter: str) -> str | None:
    """The table's decimal mark, or None if its numbers do not tell."""
    commas = np.strings.find(cells, ",") >= 0
    if delimiter != ";" and not commas.any():
        return "."
    marked = cells[commas | (np.strings.find(cells, ".") >= 0)]
    return guess_decimal(marked[:: 1 + len(marked) // 5000].tolist())
