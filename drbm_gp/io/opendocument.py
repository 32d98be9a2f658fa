"""What calamine does not tell of an ods file: its merged cells, its leading zeros, and its size before it is read."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import IO, NamedTuple
from xml.etree import ElementTree

from drbm_gp.io import limits

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"

Place = tuple[int, int]


class Formats(NamedTuple):
    """Of one sheet: the corners of merged ranges, numbers that show as 007 does, and formulas that were never run."""

    merged: list[tuple[Place, Place]]
    padded: dict[Place, str]
    without_result: list[Place]


def read_formats(content: IO[bytes]) -> dict[str, Formats]:
    """By the sheet's name, from the file's content.xml."""
    found: dict[str, Formats] = defaultdict(lambda: Formats([], {}, []))
    widths: dict[str, int] = {}
    for sheet, rows, columns, cell in _filled_cells(content):
        widths[sheet] = max(widths.get(sheet, 0), columns.stop)
        limits.check_sheet(widths[sheet], rows.stop)
        top, left, shown = rows.start, columns.start, cell.findtext(_PARAGRAPH, "")
        if (span := _count(cell, "number-rows-spanned")) > 1:
            found[sheet].merged.append(((top, left), (top + span - 1, left)))
        if cell.get(_TYPE) == "float" and re.fullmatch(r"0\d+", shown):
            found[sheet].padded.update(dict.fromkeys(product(rows, columns), shown))
        if cell.get(f"{_TABLE}formula") and not len(cell) and cell.get(_TYPE) is None:
            found[sheet].without_result.append((top, left))
    return found


def _filled_cells(content: IO[bytes]) -> Iterator[tuple[str, range, range, ElementTree.Element]]:
    """Each with its sheet, and the rows and columns over which it repeats."""
    sheet, rows = "", range(0)
    for event, element in ElementTree.iterparse(content, ("start", "end")):
        if (event, element.tag) == ("start", f"{_TABLE}table"):
            sheet, rows = element.get(f"{_TABLE}name", ""), range(0)
        if (event, element.tag) == ("end", f"{_TABLE}table-row"):
            rows, columns = range(rows.stop, rows.stop + _count(element, "number-rows-repeated")), range(0)
            for cell in element:
                columns = range(columns.stop, columns.stop + _count(cell, "number-columns-repeated"))
                if cell.get(_TYPE) or cell.get(f"{_TABLE}formula"):
                    yield sheet, rows, columns, cell
            element.clear()


def _count(element: ElementTree.Element, name: str) -> int:
    return int(element.get(_TABLE + name, 1))
