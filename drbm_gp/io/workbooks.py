"""A sheet of an Excel workbook, as the lines of the CSV that it shows."""

import csv
import datetime
import io
import logging
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from drbm_gp._names import listing, match, suggest
from drbm_gp.data.cells import guess_decimal, is_number
from drbm_gp.io import limits
from drbm_gp.io.arrays import readable

logger = logging.getLogger(__name__)


def read_sheet(file: Any, path: Path, sheet: str | None, decimal: str | None) -> tuple[Iterator[str], str]:
    """A line for each row, and their decimal mark: that of the numbers that are stored as text."""
    with readable(path, "a workbook"), warnings.catch_warnings(action="ignore"):
        rows = _rows(file, sheet)
    used = sorted({j for row in rows for j, value in enumerate(row) if value is not None})
    limits.check(len(used) * sum(map(bool, rows)), limits.CELLS, "cells in a sheet", path)
    typed = {v.strip() for row in rows for v in row if isinstance(v, str) and is_number(v.strip())}
    doubtful = [cell for cell in typed if "," in cell]
    if not (mark := decimal or (guess_decimal(list(typed), cautious=True) if doubtful else ".")):
        raise ValueError(f"{path}: text such as {min(doubtful)!r} leaves the decimal mark open; pass --decimal=. or ,")

    def line(row: list[Any]) -> str:
        cells, text = [row[j] if j < len(row) else None for j in used], io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(
            repr(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in cells
        )
        return text.getvalue()

    return map(line, rows), mark


def _rows(file: Any, name: str | None) -> list[list[Any]]:
    import openpyxl
    from openpyxl.cell.read_only import EMPTY_CELL
    from openpyxl.utils import range_boundaries

    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    sheet, rows, blanks, cells = _choose(book, name), [], False, 0
    for row in _cells(sheet):
        limits.check(cells := cells + len(row), limits.CELLS, "cells in a sheet", "it")
        blanks = blanks or any(c.value is None and c.data_type == "n" for c in row if c is not EMPTY_CELL)
        rows.append([None if cell is EMPTY_CELL else _shown(cell) for cell in row])
    if blanks:  # Some programs save a formula without its result.
        formulas = openpyxl.load_workbook(file, read_only=True, keep_links=False)[sheet.title]
        for row, sources in zip(_cells(sheet), _cells(formulas), strict=True):
            for cell, source in zip(row, sources, strict=True):
                if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise ValueError(f"{cell.coordinate} is a formula with no result; save it from a spreadsheet")
    # A cell that is merged downwards holds for each of its rows. In read-only mode openpyxl does not list them.
    for merged in re.findall(rb'mergeCell ref="([A-Z\d:]+)"', sheet._get_source().read()):
        left, top, _, bottom = range_boundaries(merged.decode())
        for row in rows[top:bottom]:
            if any(value is not None for value in row) and len(rows[top - 1]) >= left:
                row += [None] * (left - len(row))
                row[left - 1] = rows[top - 1][left - 1]
    return rows


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # The size that a file declares is often wrong.
    return sheet.iter_rows()


def _choose(book: Any, name: str | None) -> Any:
    titles = [sheet.title for sheet in book.worksheets]
    if name is not None:
        found = match([name], titles)[0]
        if found is None and not (name.isdecimal() and int(name) < len(titles)):
            raise ValueError(f"it has no sheet {name!r}; {suggest(name, titles)}")
        return book.worksheets[int(name) if found is None else found]
    shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    full = [sheet for sheet in shown if any(cell.value is not None for row in _cells(sheet) for cell in row)]
    tables = [sheet for sheet in full if _holds_a_table(sheet)] if len(full) > 1 else []
    if len(tables) == 1:
        logger.info("read the sheet %r, the only one that holds a table", tables[0].title)
        return tables[0]
    if len(full) > 1:
        raise ValueError(f"it has the sheets {listing([sheet.title for sheet in full])}; choose one with --sheet")
    return (full or book.worksheets)[0]


def _holds_a_table(sheet: Any) -> bool:
    """Whether two of its rows hold a number, or two values."""
    rows = ([cell.value for cell in row if cell.value is not None] for row in _cells(sheet))
    full = (row for row in rows if len(row) > 1 or any(is_number(str(value)) for value in row))
    return len(list(islice(full, 2))) == 2


def _shown(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return None if value == "" else value
