"""Splitting lines into fields, and guessing the delimiter."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from drbm_gp.data.cells import is_number
from drbm_gp.io import limits


class Row(NamedTuple):
    """The fields of a row, and the line of the file on which it starts."""

    line: int
    cells: list[str]


def split_rows(lines: Iterable[str], delimiter: str, path: Path, first: int = 1, one: bool = False) -> list[Row]:
    """The rows that are not empty, or strictly the first `one`. A space stands for any run of spaces and tabs."""
    lines = (line.replace("\t", " ").strip() for line in lines) if delimiter == " " else lines
    reader, rows, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=one), [], first
    try:
        for cells in reader:
            limits.check(len(cells), limits.COLUMNS, "columns", path)
            if one:
                return [Row(number, list(map(str.strip, cells)))]
            rows.append(Row(number, [unicodedata.normalize("NFC", cell).strip() for cell in cells]))
            number = first + reader.line_num
    except csv.Error as error:
        long = f"is over the limit of {limits.FIELD:,} characters, or " * ("limit" in str(error))
        raise ValueError(f"{path}, line {number}: a field {long}is not properly quoted") from None
    return [row for row in rows if any(row.cells)]


def as_line(cells: Iterable[str], delimiter: str) -> str:
    """The inverse of `split_rows`, for one row."""
    csv.writer(line := io.StringIO(), delimiter=delimiter, lineterminator="\r\n").writerow(cells)
    return line.getvalue()[:-2] + "\n"


def is_comment(cells: Sequence[str], width: int) -> bool:
    """Whether a row is a comment, as opposed to data that begin with a value like "#ff0000"."""
    return cells[0].startswith("#") and len(cells) != width


def guess_delimiter(lines: Sequence[str], path: Path) -> str:
    """The delimiter that gives the most rows of one width and then the most numbers."""

    def score(delimiter: str) -> tuple[int, float]:
        try:
            width, body = usual_rows(rows := split_rows(lines, delimiter, path))
        except ValueError:  # Over a limit. If all are, the commonest delimiter names the right one.
            return -1, "".join(lines).count(delimiter)
        if width < 2:
            return 0, 0.0
        cells = [cell for row in body[-10:] for cell in row[:: 1 + width // 100]]
        return sum(len(row.cells) == width for row in rows), sum(map(is_number, cells)) / len(cells)

    scores = {delimiter: score(delimiter) for delimiter in "\t;,|"}
    best = max(scores, key=scores.__getitem__)
    # Text holds spaces too, so they must do better on both counts.
    (rows, numbers), (best_rows, best_numbers) = score(" "), scores[best]
    return " " if rows >= best_rows and numbers > best_numbers else best


def usual_rows(rows: Sequence[Row]) -> tuple[int, list[list[str]]]:
    """The usual width in the later half of the rows, which is clear of titles, and the rows that have it."""
    plain = [row for row in rows if not row.cells[0].startswith("#")] or rows
    later = [row.cells for row in plain[len(plain) // 2 :]]
    width = Counter(map(len, later)).most_common(1)[0][0] if later else 0
    return width, [cells for cells in later if len(cells) == width]
