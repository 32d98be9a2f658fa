"""Text tables: CSV, TSV and columns aligned with spaces."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp.data.cells import TEXT, guess_decimal, is_number, is_plain
from drbm_gp.io import limits
from drbm_gp.io.fields import guess_delimiter, is_comment, split_rows
from drbm_gp.io.layout import Layout, guess_layout
from drbm_gp.io.margins import trimmed
from drbm_gp.io.table import Table, as_typed

logger = logging.getLogger(__name__)

_SAMPLE_LINES, _CHUNK_CELLS = 200, 1 << 22
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
# pandas is given fields and rows that end in these, so that it and `csv` cannot disagree about quotes.
_FIELD, _ROW = "\x1f", "\x1e"
_GAPS = {"", "NA", "NaN", "nan"}


@dataclass(frozen=True)
class Dialect:
    """How a table is written. Whatever is None is guessed. `missing` are further spellings of a missing value."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    missing: Sequence[str] = ()
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and len(_DELIMITERS.get(self.delimiter, self.delimiter)) != 1:
            raise ValueError("--delimiter must be one character, or comma, semicolon, tab or space")
        if self.decimal not in (None, ".", ","):
            raise ValueError("--decimal must be '.' or ','")
        if self.skip_rows < 0:
            raise ValueError("--skip_rows must not be negative")


def parse_table(
    lines: Iterator[str], path: Path, dialect: Dialect, expected: Sequence[str], typed: Sequence[str] | None = None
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
    layout = guess_layout(rows, dialect.header, expected, dialect.missing, path)
    sample = [row.cells for row in rows if row.line >= layout.start and len(row.cells) >= layout.width][:20]
    mark = dialect.decimal or _decimal(np.array([cell for row in sample for cell in row], TEXT), delimiter)
    texts = set(range(layout.width)) if typed is None else layout.find(typed, expected)
    shown = ({row[j] for row in sample} - _GAPS for j in range(layout.width))
    texts |= {j for j, cells in enumerate(shown) if not (cells and all(is_plain(cell, mark) for cell in cells))}

    numbers, chunks = [], []
    records = _records(enumerate(chain(head[layout.start - first :], lines), layout.start), delimiter, layout, path)
    while chunk := list(islice(records, 1 + _CHUNK_CELLS // layout.width)):
        numbers += [number if text else -number for number, text in chunk]
        if text := _ROW.join(text for _, text in chunk if text):
            chunks.append(_columns(text, layout.width, texts, mark))
    if not chunks:
        raise ValueError(f"{path} has no data rows below line {layout.start - 1}; if that is data, pass --noheader")
    columns = [_joined([chunk.pop() for chunk in chunks], mark) for _ in range(layout.width)][::-1]
    decimal = dialect.decimal or _decimal(_marked(columns, mark), delimiter)
    starts = np.array(numbers)
    return trimmed(Table(path, layout.names, columns, starts[starts > 0], starts > 0, decimal, dialect.missing))


def _records(lines: Iterator[tuple[int, str]], delimiter: str, layout: Layout, path: Path) -> Iterator[tuple[int, str]]:
    """Each row's line and its fields, which must be as many as the table's; nothing for a row of empty ones."""
    previous = layout.start
    note: Any = None  # A row of another width, below a gap, is an error only if data follow it.
    for number, line in lines:
        plain = '"' not in line and len(line) < limits.FIELD and line[0] not in f"#\n \t{delimiter}"
        if plain and delimiter != " " and line.count(delimiter) == layout.width - 1:
            text = line[:-1].replace(delimiter, _FIELD)
        else:
            cells = split_rows(chain([line], (more for _, more in lines)), delimiter, path, number, one=True)[0].cells
            if not any(cells):
                yield from [(number, "")] * (len(cells) > 1 or layout.width == 1)
                continue
            text = _FIELD.join(cells[: layout.width])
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


def _columns(text: str, width: int, texts: set[int], mark: str | None) -> list[np.ndarray]:
    """While the decimal mark is in doubt, only whole numbers are parsed."""
    frame = pd.read_csv(
        io.BytesIO(text.encode()), sep=_FIELD, lineterminator=_ROW, quoting=csv.QUOTE_NONE, names=range(width),
        dtype=dict.fromkeys(texts, object), decimal=mark or "\x1d", skip_blank_lines=False, low_memory=False,
        keep_default_na=False, na_values={j: _GAPS for j in range(width) if j not in texts},
    )  # fmt: skip
    return [
        cells.to_numpy(copy=True) if cells.dtype.kind in "iuf" else _tidied(cells.fillna("").tolist())
        for _, cells in frame.items()
    ]


def _tidied(cells: list[object]) -> np.ndarray:
    return np.array([unicodedata.normalize("NFC", str(cell)).strip() for cell in cells], TEXT)


def _joined(parts: list[np.ndarray], mark: str | None) -> np.ndarray:
    if any(part.dtype == TEXT for part in parts):
        parts = [p if p.dtype == TEXT else np.strings.replace(as_typed(p), ".", mark or ".") for p in parts]
    return np.concatenate(parts)


def _marked(columns: list[np.ndarray], mark: str | None) -> np.ndarray:
    """A sample of the cells that may have a decimal mark, parsed or not."""
    thinned = [column[:: 1 + len(column) // 1000] for column in columns]
    parsed = [values[np.modf(values)[0] != 0] for values in thinned if values.dtype.kind == "f"][:50]
    return _joined([np.array([], TEXT), *parsed, *(cells for cells in thinned if cells.dtype == TEXT)], mark)


def _decimal(cells: np.ndarray, delimiter: str) -> str | None:
    """The table's decimal mark, or None if its numbers do not tell."""
    commas = np.strings.find(cells, ",") >= 0
    marked = cells[commas | (np.strings.find(cells, ".") >= 0)]
    if delimiter != ";" and not commas.any():
        return "."
    return guess_decimal(marked[:: 1 + len(marked) // 5000].tolist(), cautious=delimiter == ",")
