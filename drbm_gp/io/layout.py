"""Guessing the layout of a text table from its first rows: the delimiter, a title, the header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from drbm_gp.io.cells import is_missing, is_number, is_quantity
from drbm_gp.io.names import fold

_WORD = re.compile(r'"((?:[^"]|"")*)"(?=[ \t]|$)|([^ \t]+)')


class Row(NamedTuple):
    """The fields of a row, and the line of the file on which it starts."""

    line: int
    cells: list[str]


class Layout(NamedTuple):
    """The header's names if there is one, the number of columns, and the line on which the data start."""

    names: list[str] | None
    width: int
    start: int


def split_rows(lines: Iterable[str], delimiter: str, first: int = 1, strict: bool = False) -> Iterator[Row]:
    """The rows that are not empty. A space as `delimiter` stands for any run of spaces and tabs."""
    if delimiter == " ":
        for number, line in enumerate(lines, first):
            if line.strip():
                yield Row(number, [a.replace('""', '"') or b for a, b in _WORD.findall(line.strip())])
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = first
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(number, cells)
            number = first + reader.line_num
    except csv.Error as error:
        if strict:
            raise csv.Error(f"line {number}: a field is not properly quoted ({error})") from None


def is_comment(cells: Sequence[str], width: int) -> bool:
    """Whether a row is a comment, as opposed to data that begin with a value like "#ff0000"."""
    return cells[0].startswith("#") and len(cells) != width


def guess_delimiter(lines: Sequence[str]) -> str:
    """The delimiter that gives the most rows of one width and then the most numbers."""

    def score(delimiter: str) -> tuple[int, float]:
        rows = list(split_rows(lines, delimiter))
        width, body = _body(rows)
        if width < 2:
            return 0, 0.0
        cells = [cell.strip() for row in body[-10:] for cell in row]
        return sum(len(row.cells) == width for row in rows), sum(map(is_number, cells)) / len(cells)

    scores = {delimiter: score(delimiter) for delimiter in "\t;,|"}
    best = max(scores, key=scores.__getitem__)
    # Text holds spaces too, so they must do better on both counts.
    (rows, numbers), (best_rows, best_numbers) = score(" "), scores[best]
    return " " if rows >= best_rows and numbers > best_numbers else best


def guess_layout(rows: list[Row], header: bool | None, expected: Sequence[str], path: Path) -> Layout:
    """Finds the header, if any, below any title and comments.

    Args:
        rows: The first rows of the file, at least one, with their cells stripped.
        header: Whether there is a header, or None to guess.
        expected: Names that a header is likely to hold.
        path: The file, for messages.
    """
    width, body = _body(rows)
    used = max((j + 1 for cells in body for j, cell in enumerate(cells) if cell), default=width)
    numeric = [j for j in range(width) if _mostly_numbers([cells[j] for cells in body])]

    def fits(cells: list[str]) -> bool:
        return len(cells) >= used and not any(cells[width:])

    def is_data(cells: list[str]) -> bool:
        if len(cells) != width:
            return 2 * sum(map(is_number, cells)) > len(cells) and not is_comment(cells, width)
        if numeric:
            return any(is_quantity(cells[j]) for j in numeric) and not cells[0].startswith("# ")
        return width == 1 or any(cells[1:])

    start = next((i for i, row in enumerate(rows) if is_data(row.cells)), len(rows) - 1)
    first, above, below = rows[start], rows[:start], [row.cells for row in rows[start + 1 :]]
    below = [cells for cells in below if len(cells) == width]

    def named(row: Row) -> Layout:
        return Layout((row.cells + [""] * width)[:width], width, row.line + 1)

    if header is False:
        return Layout(None, width, next((r for r in above if fits(r.cells) and r.cells[-1]), first).line)
    options = [row for row in above if fits(row.cells) and (width == 1 or any(row.cells[1:]))]
    options = [row for row in options if not row.cells[0].startswith("#")] or options[-1:]
    if fits(first.cells) and _has_names(first.cells, below, expected):
        return named(first)
    if options:
        folded = set(map(fold, expected))
        rank = [(len(folded & set(map(fold, row.cells))), sum(map(bool, row.cells))) for row in options]
        best = options[rank.index(max(rank))]
        if header or not all(is_missing(best.cells[j]) for j in numeric) or not numeric:
            return named(best)
        return Layout(None, width, best.line)
    if above and (last := above[-1]).cells[0] == "#" and len(last.cells) == width + 1:
        return named(Row(last.line, last.cells[1:]))  # as numpy.savetxt writes it
    if above and sum(map(bool, last.cells)) > 1 and not is_comment(last.cells, width):
        if len(last.cells) == width - 1 and _are_row_names([first.cells[0], *(cells[0] for cells in below)]):
            return named(Row(last.line, ["", *last.cells]))  # as R's write.table writes it
        raise ValueError(
            f"{path}, line {last.line} has {len(last.cells)} fields but the rows below it have {width}; "
            f"if it is a title pass --skip_rows={last.line}, else check the quotes and --delimiter"
        )
    if fits(first.cells) and header is None:
        header = _is_header(first.cells, below, numeric)
        if header is None:
            raise ValueError(f"{path}, line {first.line} could be column names or data; pass --header or --noheader")
    return named(first) if header else Layout(None, width, first.line)


def _body(rows: Sequence[Row]) -> tuple[int, list[list[str]]]:
    """The usual width in the later half of the rows, which is clear of titles, and the rows that have it."""
    plain = [row for row in rows if not row.cells[0].startswith("#")] or rows
    later = [row.cells for row in plain[len(plain) // 2 :]]
    width = Counter(map(len, later)).most_common(1)[0][0] if later else 0
    return width, [cells for cells in later if len(cells) == width]


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)][:10]
    return 2 * sum(map(is_quantity, present)) >= len(present) > 0


def _are_row_names(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cell.isdigit() or not is_number(cell) for cell in cells)


def _has_names(cells: list[str], below: list[list[str]], expected: Sequence[str]) -> bool:
    """Whether a row holds an expected name that is not a number, or else all of three or more."""
    folded = set(map(fold, expected))
    if len(folded) > 2 and folded <= set(map(fold, cells)):
        return True
    return any(
        fold(cell) in folded and not is_number(cell) and all(row[j] != cell for row in below)
        for j, cell in enumerate(cells[: len(below[0]) if below else None])
    )


def _is_header(cells: list[str], below: list[list[str]], numeric: list[int]) -> bool | None:
    """Whether a first row that holds numbers, or heads a table of text, is a header; None if unsure."""
    columns = [Counter(column) for column in zip(*below, strict=True)]
    if not numeric:
        return not any(cell in column for cell, column in zip(cells, columns, strict=False))
    if not below:
        return False
    numbers = [cells[j] for j in numeric if is_number(cells[j])]
    words = [j for j in numeric if not is_quantity(cells[j]) and not is_missing(cells[j])]
    if len(words) >= len(numbers) and words:
        return True
    if len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]:  # pandas' default names
        whole = all(row[j].lstrip("-").isdigit() for row in below for j in numeric)
        if not cells[0] or len(numbers) > 4 or not whole:
            return True
    strangers = [
        j
        for j, column in enumerate(columns)
        if j not in numeric and cells[j] and cells[j] not in column and min(column.values()) > 2
    ]
    series = _is_series(numbers) and not _is_series([below[0][j] for j in numeric])
    return None if words or strangers or series else False


def _is_series(cells: Sequence[str]) -> bool:
    """Whether whole numbers rise in equal steps, as the years or wavelengths in a header do."""
    if len(cells) < 4 or not all(cell.isdecimal() for cell in cells):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return len(steps) == 1 and min(steps) > 0
