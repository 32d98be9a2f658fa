"""A sheet of a workbook of any kind, as the lines of the CSV that it shows."""

import datetime
import functools
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from drbm_gp._names import listing, match, suggest
from drbm_gp.data.cells import guess_decimal, is_number
from drbm_gp.io import limits, opendocument
from drbm_gp.io.fields import as_line
from drbm_gp.io.text import readable

logger = logging.getLogger(__name__)

Cells = list[list[Any]]
Merged = list[tuple[opendocument.Place, opendocument.Place]]
_UNSAVED = "is a formula with no result; save it from a spreadsheet"
# In the XML of an xlsx file: a cell that is not empty, and a formula that was saved without its result.
_CELL = re.compile(rb'[<:]c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_NO_RESULT = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')


def read_sheet(file: Any, path: Path, sheet: str | None, decimal: str | None) -> tuple[Iterator[str], str]:
    """A line for each row, and their decimal mark: that of the numbers that are stored as text."""
    with readable(path, "a workbook"), warnings.catch_warnings(action="ignore"):
        rows = _rows(file, sheet)
    used = [j for j, column in enumerate(zip(*rows, strict=True)) if any(cell != "" for cell in column)]
    typed = {cell.strip() for row in rows for cell in row if isinstance(cell, str) and is_number(cell.strip())}
    doubtful = [cell for cell in typed if "," in cell]
    if not (mark := decimal or (guess_decimal(list(typed), cautious=True) if doubtful else ".")):
        raise ValueError(f"{path}: text such as {min(doubtful)!r} leaves the decimal mark open; pass --decimal=. or ,")
    return (as_line([_shown(row[j], mark) for j in used], ",") for row in rows), mark


def _rows(file: Any, name: str | None) -> Cells:
    is_ods = zipfile.is_zipfile(file) and zipfile.Path(file, "content.xml").exists()
    rows, merged = _ods_rows(file, name) if is_ods else _excel_rows(file, name)
    for (top, left), (bottom, _) in merged:
        for row in rows[top : bottom + 1]:
            if any(cell != "" for cell in row) and left < len(row):
                row[left] = rows[top][left]
    return rows


def _ods_rows(file: Any, name: str | None) -> tuple[Cells, Merged]:
    with zipfile.ZipFile(file) as archive, archive.open("content.xml") as content:
        formats = opendocument.read_formats(content)
    sheet = _choose(file, name, load_merged_cells=False)
    rows, (merged, padded, without_result) = sheet.to_python(skip_empty_area=False), formats[sheet.name]
    for row, column in without_result:
        raise ValueError(f"row {row + 1}, column {column + 1} {_UNSAVED}")
    for (row, column), shown in padded.items():
        if _shown(rows[row][column], ".").zfill(len(shown)) == shown:  # 7.25 may show as 07 too.
            rows[row][column] = shown
    return rows, merged


def _excel_rows(file: Any, name: str | None) -> tuple[Cells, Merged]:
    parts = _xml(file)
    for part in parts:
        columns = {cell[1] for cell in _CELL.finditer(part)}
        width = max((sum(26**i * (letter - 64) for i, letter in enumerate(c[::-1])) for c in columns), default=0)
        limits.check_sheet(width, max((int(cell[2]) for cell in _CELL.finditer(part)), default=0))

    xml = b"".join(parts)
    sheet = _choose(file, name, load_merged_cells=True)
    rows = sheet.to_python(skip_empty_area=False)
    if (unresolved := _NO_RESULT.findall(xml)) or re.search(rb'formatCode="00+"', xml):
        _apply_formats(rows, file, sheet.name, {place.decode() for place in unresolved})
    return rows, sheet.merged_cell_ranges


def _xml(file: Any) -> list[bytes]:
    if not zipfile.is_zipfile(file):
        return []
    with zipfile.ZipFile(file) as archive:
        return [archive.read(name) for name in archive.namelist() if re.fullmatch(r"xl/.*\.xml", name)]


def _apply_formats(rows: Cells, file: Any, title: str, unresolved: set[str]) -> None:
    """calamine gives values alone: an empty one for a formula without a result, and 7 for what shows as 007."""
    import openpyxl

    sheet = openpyxl.load_workbook(file, read_only=True, keep_links=False)[title]
    sheet.reset_dimensions()  # The size that a file declares is often wrong.
    for cell in (cell for row in sheet.iter_rows() for cell in row if cell.value is not None):
        if cell.data_type == "f" and cell.coordinate in unresolved:
            raise ValueError(f"{cell.coordinate} {_UNSAVED}")
        if re.fullmatch("00+", cell.number_format or ""):
            row = rows[cell.row - 1]
            if (shown := _shown(row[cell.column - 1], ".")).isdigit():
                row[cell.column - 1] = shown.zfill(len(cell.number_format))


def _choose(file: Any, name: str | None, load_merged_cells: bool) -> Any:
    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    load = functools.partial(book.get_sheet_by_name, load_merged_cells=load_merged_cells)
    sheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    titles = [about.name for about in sheets]
    if name is not None:
        found = match([name], titles)[0]
        if found is None and not (name.isdecimal() and int(name) < len(titles)):
            raise ValueError(f"it has no sheet {name!r}; {suggest(name, titles)}")
        return load(titles[int(name) if found is None else found])
    shown = [load(about.name) for about in sheets if about.visible == SheetVisibleEnum.Visible]
    full = [sheet for sheet in shown if sheet.height]
    tables = list(filter(_holds_a_table, full)) if len(full) > 1 else []
    if len(tables) == 1:
        logger.info("read the sheet %r, the only one that holds a table", tables[0].name)
        return tables[0]
    if len(full) > 1:
        raise ValueError(f"it has the sheets {listing([sheet.name for sheet in full])}; choose one with --sheet")
    return (full or shown)[0]


def _holds_a_table(sheet: Any) -> bool:
    """Whether two of its rows hold a number, or two values."""
    rows = ([cell for cell in row if cell != ""] for row in sheet.to_python())
    return sum(len(row) > 1 or any(is_number(str(cell)) for cell in row) for row in rows) > 1


def _shown(cell: Any, mark: str) -> str:
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    if isinstance(cell, datetime.time | datetime.timedelta):  # A duration, in days.
        cell = pd.Timedelta(str(cell) if isinstance(cell, datetime.time) else cell) / pd.Timedelta(days=1)
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    return str(cell).upper() if isinstance(cell, bool) else str(cell)
