"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import os
from collections.abc import Mapping
from typing import TextIO

import numpy as np

from drbm_gp.io.cells import is_number
from drbm_gp.storage.atomic import atomic_write

_CHUNK_ROWS = 1024


def as_text(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would otherwise run it as a formula."""
    formula = len(cell) > 1 and cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number(cell)
    return "'" + cell if formula else cell


def write_csv(columns: Mapping[str, np.ndarray], file: TextIO) -> None:
    """Writes columns of equal length below their names, numbers with all their digits."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(as_text, columns))
    for start in range(0, max(map(len, columns.values())), _CHUNK_ROWS):
        chunk = [_cells(values[start : start + _CHUNK_ROWS]) for values in columns.values()]
        writer.writerows(zip(*chunk, strict=True))


def save_csv(columns: Mapping[str, np.ndarray], path: str | os.PathLike[str]) -> None:
    """`write_csv` to a UTF-8 file, atomically."""
    with atomic_write(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        write_csv(columns, file)


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype.kind in "biuf":
        return values.astype(str).tolist()
    return [as_text(str(value)) for value in values]
