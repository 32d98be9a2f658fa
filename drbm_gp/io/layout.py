"""Guessing from a table's first rows which are a title, the header and units."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drbm_gp._names import fold
from drbm_gp.data.cells import is_missing, is_number, is_quantity
from drbm_gp.io.fields import Row, is_comment, usual_rows
from drbm_gp.io.margins import index_columns
from drbm_gp.io.spectra import are_two_axes, as_numbers, is_axis, is_ordered

logger = logging.getLogger(__name__)

UNEXPECTED = "\0"


class Layout(NamedTuple):
    """The header's names if there is one, the number of columns, and the line on which the data start."""

    names: list[str] | None
    width: int
    start: int

    def find(self, columns: Sequence[str], expected: Sequence[str]) -> set[int]:
        """Wherever any of these names or numbers may turn out to be. `UNEXPECTED` stands for all but the `expected`."""
        wanted, index = set(map(fold, columns)), index_columns(self.names or [""])
        wanted |= set(map(fold, self.names or ())) - set(map(fold, expected)) if UNEXPECTED in columns else set()
        numbers = [int(column) for column in columns if re.fullmatch(r"-?[0-9]+", column)]
        placed = {(n + index if n >= 0 else n - shift) % self.width for n in numbers for shift in (0, 1)}
        return placed | {j for j, name in enumerate(self.names or ()) if fold(name) in wanted}


def guess_layout(
    rows: list[Row], header: bool | None, expected: Sequence[str], missing: Sequence[str], path: Path
) -> Layout:
    """Finds the header among the first rows, below any title and comments and above any units.

    `header` is whether there is one, or None to guess. `expected` are names that it is likely to hold.
    """
    width, body = usual_rows(rows)
    full_rows = [row for row in rows if len(row.cells) == width and sum(map(is_number, row.cells[:20])) > 3][:3]
    if header is not False and len(full_rows) == 3:
        first, second, third = (row.cells for row in full_rows)
        if are_two_axes(first, second) and not are_two_axes(first, third):
            logger.info("%s: line %d is a second header", path, full_rows[1].line)
            return Layout([a or b for a, b in zip(first, second, strict=True)], width, full_rows[1].line + 1)
    numeric = [j for j in range(width) if _mostly_numbers([cells[j] for cells in body])]
    # Settings such as `Operator,Ann,,` may stand above a header of words, padded to the table's width.
    full = next((i for i, row in enumerate(rows) if sum(map(bool, row.cells)) > 2), 0)
    top = [cell for j, cell in enumerate(rows[full].cells) if j in numeric]
    words = header is not False and top and not any(is_quantity(c) or is_missing(c) or c in missing for c in top)
    listed = (
        words and full + 1 < len(rows) and not any(all(row.cells) for row in rows[:full] if len(row.cells) == width)
    )
    layout = _find_header(rows[full:] if listed else rows, numeric, header, expected, path)
    if (line := layout.start - (layout.names is not None)) > rows[0].line:
        logger.info("%s: skipped the title or comments above line %d", path, line)
    for line, cells in [row for row in rows[:-1] if row.line >= layout.start and len(row.cells) >= width][:1]:
        own = [cell * (cell not in (name, *missing)) for cell, name in zip(cells, layout.names or (), strict=False)]
        if own and _are_units(own, numeric):
            logger.info("%s: skipped the units on line %d", path, line)
            return layout._replace(start=line + 1)
    return layout


def _find_header(
    rows: list[Row], numeric: list[int], header: bool | None, expected: Sequence[str], path: Path
) -> Layout:
    width, body = usual_rows(rows)
    used = max((j + 1 for cells in body for j, cell in enumerate(cells) if cell), default=width)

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


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = list(islice((cell for cell in cells if not is_missing(cell)), 10))
    return 2 * sum(map(is_quantity, present)) >= len(present) > 0


def _are_units(cells: list[str], numeric: list[int]) -> bool:
    """Whether a row has words where the others have numbers, and is no sample whose every measurement "failed"."""
    if set(cells) == {"", "-"} and not cells[0] and 0 not in numeric:
        return True
    words = {cells[j] for j in numeric if not is_missing(cells[j])}
    if not words or any(is_quantity(word) or re.match(r"(?!1/|10\W|10[²³⁴-⁹])[-+.]?\d", word) for word in words):
        return False
    alone = all(is_missing(cell) or "unit" in cell.casefold() for cell in set(cells) - words)
    return alone or len(words) > 1 or any(re.search(r"[/%°µμ(\[]", word) for word in words)


def _are_row_names(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cell.isdigit() or not is_number(cell) for cell in cells)


def _has_names(cells: list[str], below: list[list[str]], expected: Sequence[str]) -> bool:
    """Whether a row holds an expected name that is not a number, or else nearly all of them."""
    folded = set(map(fold, expected))
    known = folded & set(map(fold, cells))
    fewest = 2 if any(len(name) > 2 for name in known) else 3  # 0 and 1 are as likely to be data.
    if len(known) >= max(fewest, min(0.8 * len(folded), len(cells))):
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
    if words and (len(words) >= len(numbers) or is_axis(cells[0])):
        return True
    if len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]:  # pandas' default names
        whole = all(row[j].lstrip("-").isdigit() for row in below for j in numeric)
        if not cells[0] or len(numbers) > 4 or not whole:
            return True
    even, ordered = _order(numbers)
    ordered = ordered and not any(_order([row[j] for j in numeric])[1 - even] for row in below[:5])
    if even and ordered and len(numbers) > 7:
        return True
    strangers = [
        j
        for j, column in enumerate(columns)
        if j not in numeric and cells[j] and cells[j] not in column and min(column.values()) > 2
    ]
    return None if words or strangers or (ordered and len(numbers) > (3 if even else 9)) else False


def _order(cells: Sequence[str]) -> tuple[bool, bool]:
    """Whether numbers move in even steps, and whether one way, as the years or wavelengths in a header do."""
    steps, ordered = np.diff(values := as_numbers(cells)), is_ordered(values)
    return ordered and bool(np.ptp(steps) <= 0.15 * abs(steps[0])), ordered
