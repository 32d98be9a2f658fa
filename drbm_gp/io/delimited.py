"""Text tables: CSV, TSV and columns aligned with spaces."""

import dataclasses
import io
import logging
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp.data.cells import TEXT, guess_decimal, is_number, is_plain
from drbm_gp.io import limits
from drbm_gp.io.fields import as_line, guess_delimiter, is_comment, split_rows
from drbm_gp.io.layout import Layout, guess_layout
from drbm_gp.io.margins import trimmed
from drbm_gp.io.spectra import are_pairs, from_pairs, lies_sideways, turned
from drbm_gp.io.table import Table

logger = logging.getLogger(__name__)

# The layout is guessed from this many lines, and the types of the columns from this many rows.
_SAMPLE_LINES, _SAMPLE_ROWS = 200, 20
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_GAPS = {"", "NA", "NaN", "nan"}


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How a table is written. Whatever is None is guessed. `missing` are further spellings of a missing value."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    missing: Sequence[str] = ()
    sheet: str | None = None
    dates: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and len(_DELIMITERS.get(self.delimiter, self.delimiter)) != 1:
            raise ValueError("--delimiter must be one character, or comma, semicolon, tab or space")
        if self.decimal not in (None, ".", ","):
            raise ValueError("--decimal must be '.' or ','")
        if self.dates not in (None, "dmy", "mdy"):
            raise ValueError("--dates must be dmy or mdy")
        if self.skip_rows < 0:
            raise ValueError("--skip_rows must not be negative")


def parse_table(
    lines: Iterator[str],
    path: Path,
    dialect: Dialect,
    expected: Sequence[str],
    typed: Sequence[str],
    transpose: bool | None = False,
) -> Table:
    """`expected` are names that would mark a row as the header. Only the columns `typed` need stay text."""
    first = dialect.skip_rows + 1
    head = list(islice(lines, first - 1, first - 1 + _SAMPLE_LINES))
    while head and not "".join(head[-_SAMPLE_LINES:]).strip() and (more := list(islice(lines, _SAMPLE_LINES))):
        first, head = first + len(head), more
    declared = re.fullmatch(r'"?sep=(.)"?\n', head[0] if head else "")  # Excel's convention
    first, head = (first + 1, head[1:]) if declared else (first, head)
    delimiter = _DELIMITERS.get(dialect.delimiter or "", dialect.delimiter) or (declared and declared[1])
    delimiter = delimiter or guess_delimiter(head, path)
    rows = split_rows(head, delimiter, path, first)
    if not rows:
        raise ValueError(f"{path} is empty" + (f" after --skip_rows={first - 1}" if dialect.skip_rows else ""))
    if transpose is not False and are_pairs([row.cells for row in rows]):
        cells = [row.cells for row in split_rows(chain(head, lines), delimiter, path)]
        return _parse_turned(turned(*from_pairs(cells, path), path), path, dialect, delimiter, expected, typed)
    layout, separator = guess_layout(rows, dialect.header, expected, dialect.missing, path), _separator(delimiter)
    records = _records(enumerate(chain(head[layout.start - first :], lines), layout.start), delimiter, layout, path)
    sample = [row.cells[: layout.width] for row in rows if row.line >= layout.start and len(row.cells) >= layout.width]

    if transpose or (transpose is None and lies_sideways(layout.names, sample, expected, path)):
        cells = [row.cells for row in split_rows((text for _, text in records), separator, path)]
        return _parse_turned(turned(layout.names, cells, path), path, dialect, delimiter, expected, typed)

    sample = sample[:_SAMPLE_ROWS]
    mark = dialect.decimal or _decimal(np.array([cell for row in sample for cell in row], TEXT), delimiter)
    shown = ({row[j] for row in sample} - _GAPS for j in range(layout.width))
    texts = {j for j, cells in enumerate(shown) if not (cells and all(is_plain(cell, mark) for cell in cells))}
    columns = _columns(body := _Body(records), separator, layout.width, texts | layout.find(typed, expected), mark)
    if not len(columns[0]):
        raise ValueError(f"{path} has no data rows below line {layout.start - 1}; if that is data, pass --noheader")
    starts, decimal = np.array(body.starts), dialect.decimal or _decimal(_marked(columns, mark), delimiter)
    table = Table(path, layout.names, columns, starts[starts > 0], starts > 0, decimal, dialect.missing, dialect.dates)
    return trimmed(table)


def _parse_turned(
    rows: list[tuple[str, ...]], path: Path, dialect: Dialect, delimiter: str, expected: Sequence[str], typed: Any
) -> Table:
    lines = (as_line(row, _separator(delimiter)) for row in rows)
    dialect = dataclasses.replace(dialect, delimiter=_separator(delimiter), header=True, skip_rows=0)
    table = parse_table(lines, path, dialect, ["sample", *expected], ["sample", *typed])
    return dataclasses.replace(table, turned=True)


def _separator(delimiter: str) -> str:
    """The delimiter of the lines that `_records` gives. pandas takes one byte, and no runs of spaces."""
    return delimiter if delimiter != " " and delimiter.isascii() else "\t"


def _records(lines: Iterator[tuple[int, str]], delimiter: str, layout: Layout, path: Path) -> Iterator[tuple[int, str]]:
    """Each row's number, and a tidy line with as many fields as the table; nothing for a row of empty ones."""
    previous, separator = layout.start, _separator(delimiter)
    note: Any = None  # A row of another width, below a gap, is an error only if data follow it.
    for number, line in lines:
        plain = '"' not in line and len(line) < limits.FIELD and line[0] not in f"#\n \t{delimiter}"
        if plain and delimiter == separator and line.count(delimiter) == layout.width - 1:
            text = line
        else:
            cells = split_rows(chain([line], (more for _, more in lines)), delimiter, path, number, one=True)[0].cells
            if not any(cells):
                yield from [(number, "")] * (len(cells) > 1 or layout.width == 1)
                continue
            text = as_line(cells[: layout.width], separator)
            if len(cells) < layout.width or any(cells[layout.width :]):
                footnote = note or (number > previous + 1 and sum(map(is_number, cells)) <= (len(cells) - 1) // 4)
                if is_comment(cells, layout.width) or (note := footnote and (note or (number, len(cells)))):
                    continue
                note = number, len(cells)
        if note:
            raise ValueError(
                f"{path}, line {note[0]} has {note[1]} fields where the table has {layout.width}; "
                "mend it, or see --delimiter and --skip_rows"
            )
        yield (previous := number), text
    if note:
        logger.info("%s: left out the notes from line %d on", path, note[0])


class _Body(io.TextIOBase):
    """`_records` as a file, for pandas. `starts` gets the line of each row, or 0 if the row is empty."""

    def __init__(self, records: Iterator[tuple[int, str]]) -> None:
        self.records, self.starts = records, list[int]()

    def read(self, size: int | None = None) -> str:
        for number, text in self.records:
            self.starts.append(number if text else 0)
            if text:
                return text
        return ""


def _columns(body: _Body, delimiter: str, width: int, texts: set[int], mark: str | None) -> list[np.ndarray]:
    """While the decimal mark is in doubt, only whole numbers are parsed."""
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):  # A word far down among numbers.
        frame = pd.read_csv(
            body,
            sep=delimiter,
            names=range(width),
            dtype=dict.fromkeys(texts, object),
            decimal=mark or "\x1d",
            skip_blank_lines=False,
            keep_default_na=False,
            na_values={j: _GAPS for j in range(width) if j not in texts},
        )
    columns = (cells for _, cells in frame.items())
    return [cells.to_numpy() if cells.dtype.kind in "iuf" else _as_text(cells.fillna(""), mark) for cells in columns]


def _as_text(cells: Any, mark: str | None) -> np.ndarray:
    """With any that were parsed written as they were."""
    text = (cell if isinstance(cell, str) else str(cell).replace(".", mark or ".") for cell in cells.tolist())
    return np.array([unicodedata.normalize("NFC", cell).strip() for cell in text], TEXT)


def _marked(columns: list[np.ndarray], mark: str | None) -> np.ndarray:
    """A sample of the cells that may have a decimal mark, parsed or not."""
    thinned = [column[:: 1 + len(column) // 1000] for column in columns]
    parsed = [values[np.modf(values)[0] != 0] for values in thinned if values.dtype.kind == "f"][:50]
    return _as_text(np.concatenate([[], *parsed, *(c for c in thinned if c.dtype == TEXT)], dtype=object), mark)


def _decimal(cells: np.ndarray, delimiter: str) -> str | None:
    """The table's decimal mark, or None if its numbers do not tell."""
    commas = np.strings.find(cells, ",") >= 0
    marked = cells[commas | (np.strings.find(cells, ".") >= 0)]
    if delimiter != ";" and not commas.any():
        return "."
    return guess_decimal(marked[:: 1 + len(marked) // 5000].tolist(), cautious=delimiter == ",")
