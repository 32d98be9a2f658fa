"""Text tables: CSV, TSV and columns aligned with spaces."""

import dataclasses
import functools
import io
import logging
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp.data.cells import TEXT, guess_decimal, is_missing, is_number, is_plain
from drbm_gp.io import limits
from drbm_gp.io.fields import as_line, guess_delimiter, is_comment, split_rows
from drbm_gp.io.layout import Layout, guess_layout
from drbm_gp.io.margins import trimmed
from drbm_gp.io.spectra import lies_sideways
from drbm_gp.io.table import Table, as_typed

logger = logging.getLogger(__name__)

_SAMPLE_LINES, _CHUNK_CELLS = 200, 1 << 22
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
# In a cell, these are signs of a line break, a quote or an encoding that pandas takes otherwise than we do.
_ODD = re.compile('[\n\r"\x1a\ufeff]')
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
    typed: Sequence[str] | None = None,
    transpose: bool | None = False,
    file: Any = None,
) -> Table:
    """`expected` are names that would mark a row as the header. Only the columns `typed` need stay text.

    Given the `file` that the lines come from, a body that needs no tidying is read in one call.
    """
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
    records = _records(enumerate(chain(head[layout.start - first :], lines), layout.start), delimiter, layout, path)
    sample = [row.cells[: layout.width] for row in rows if row.line >= layout.start and len(row.cells) >= layout.width]
    if transpose or (transpose is None and lies_sideways(layout.names, sample, expected, path)):
        dialect = dataclasses.replace(dialect, delimiter=_separator(delimiter), header=True, skip_rows=0)
        return _turned(layout.names, [text for _, text in records], path, dialect, expected, typed)
    sample = sample[:20]
    mark = dialect.decimal or _decimal(np.array([cell for row in sample for cell in row], TEXT), delimiter)
    texts = set(range(layout.width)) if typed is None else layout.find(typed, expected)
    shown = ({row[j] for row in sample} - _GAPS for j in range(layout.width))
    texts |= {j for j, cells in enumerate(shown) if not (cells and all(is_plain(cell, mark) for cell in cells))}

    parse = functools.partial(_columns, delimiter=_separator(delimiter), width=layout.width, texts=texts, mark=mark)
    is_long = file is not None and len(head) == _SAMPLE_LINES and layout.width > 1
    may_be_clean = is_long and not dialect.encoding and delimiter == _separator(delimiter)
    if may_be_clean and (columns := _untidied(file, layout.start, delimiter, parse)):
        starts = layout.start + np.arange(len(columns[0]))
    else:
        columns, starts = _tidied(records, layout, parse, mark, path)
    decimal = dialect.decimal or _decimal(_marked(columns, mark), delimiter)
    table = Table(path, layout.names, columns, starts[starts > 0], starts > 0, decimal, dialect.missing, dialect.dates)
    return trimmed(table)


def _untidied(file: Any, start: int, delimiter: str, parse: Callable) -> list[np.ndarray] | None:
    """The columns from this line on; None unless each line is one whole row, in UTF-8. The file keeps its place."""
    place, delimiters = file.tell(), 0
    try:
        file.seek(0)
        above = b"".join(file.readline(limits.LINE) for _ in range(start - 1))
        # pandas fills a short row with gaps, and ends a cell at a zero byte.
        while block := file.read(1 << 20):
            delimiters += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(delimiter)))
            if b"\0" in block:
                return None
        file.seek(len(above))
        with warnings.catch_warnings(action="error"):
            columns = parse(file)
    except (ValueError, Warning):
        return None
    finally:
        file.seek(place)
    blank = np.arange(len(columns[0]))
    if delimiters != len(blank) * (len(columns) - 1) or not len(blank) or re.search(rb"\r(?!\n)", above):
        return None
    for cells in columns:
        blank = blank[as_typed(cells[blank]) == ""]
    words = (cell for cells in columns if cells.dtype == TEXT for cell in set(cells.tolist()))
    return None if len(blank) or any(len(cell) >= limits.FIELD or _ODD.search(cell) for cell in words) else columns


def _tidied(
    records: Iterator[tuple[int, str]], layout: Layout, parse: Callable, mark: str | None, path: Path
) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns, and the line of each row, which is negative for an empty one."""
    numbers, chunks = [], []
    while chunk := list(islice(records, 1 + _CHUNK_CELLS // layout.width)):
        numbers += [number if text else -number for number, text in chunk]
        if text := "".join(text for _, text in chunk):
            chunks.append(parse(io.BytesIO(text.encode())))
    if not chunks:
        raise ValueError(f"{path} has no data rows below line {layout.start - 1}; if that is data, pass --noheader")
    return [_joined([chunk.pop() for chunk in chunks], mark) for _ in range(layout.width)][::-1], np.array(numbers)


def _turned(
    names: list[str] | None, lines: list[str], path: Path, dialect: Dialect, expected: Sequence[str], typed: Any
) -> Table:
    """The table whose header is the first column of these lines, and whose first column is their header."""
    delimiter: Any = dialect.delimiter
    rows = [row.cells for row in split_rows(lines, delimiter, path)]
    rows = [row for row in rows if is_number(row[0]) or not all(map(is_missing, row[1:]))]  # Units, such as nm,-,-
    if not rows:
        raise ValueError(f"{path} has no data rows")
    samples = names[1:] if names else map(str, range(1, len(rows[0])))
    columns = (column for column in zip(["sample", *samples], *rows, strict=True) if any(column[1:]))
    turned = (as_line(column, delimiter) for column in columns)
    table = parse_table(turned, path, dialect, ["sample", *expected], ["sample", *(typed or ())])
    logger.info("%s: read with a sample to each column (--notranspose does not)", path)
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


def _columns(source: Any, delimiter: str, width: int, texts: set[int], mark: str | None) -> list[np.ndarray]:
    """While the decimal mark is in doubt, only whole numbers are parsed."""
    frame = pd.read_csv(
        source,
        sep=delimiter,
        names=range(width),
        dtype=dict.fromkeys(texts, object),
        decimal=mark or "\x1d",
        skip_blank_lines=False,
        low_memory=not isinstance(source, io.BytesIO),  # A whole file in stretches, and a chunk as one.
        keep_default_na=False,
        na_values={j: _GAPS for j in range(width) if j not in texts},
    )
    return [cells.to_numpy() if cells.dtype.kind in "iuf" else _as_text(cells) for _, cells in frame.items()]


def _as_text(cells: pd.Series) -> np.ndarray:
    return np.array([unicodedata.normalize("NFC", str(cell)).strip() for cell in cells.fillna("").tolist()], TEXT)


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
