"""Opening a data file of any format."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from drbm_gp.io.alignments import ALIGNMENTS, parse_alignment
from drbm_gp.io.arrays import file_format, read_matrix
from drbm_gp.io.delimited import Dialect, parse_table
from drbm_gp.io.layout import Layout
from drbm_gp.io.table import Matrix, Source, Table
from drbm_gp.io.text import read_lines, unpacked
from drbm_gp.io.typed import as_column, read_arff, read_parquet
from drbm_gp.io.workbooks import read_sheet

TABLES = ("text", "workbook", "parquet", "arff")


def read_source(
    path: str | os.PathLike[str],
    dialect: Dialect | None = None,
    *,
    expected: Sequence[str] = (),
    typed: Sequence[str] = (),
    array: str | None = None,
    transpose: bool | None = None,
) -> Source:
    """Reads a table or an array file, telling the format from the content.

    Args:
        path: The file, compressed or not.
        dialect: How a table is written, where that should not be guessed.
        expected: Column names that would mark a row of a table as its header.
        typed: The columns of a table whose text matters, by name or number.
        array: Which array of an npz or mat file holds the examples.
        transpose: Whether the examples lie in the columns of a table, or along the last axis of an array.
    """
    path, dialect = Path(path), dialect or Dialect()
    with unpacked(path) as file:
        kind = file_format(file, path)
        lines = read_lines(file, path, dialect.encoding)
        if kind == "workbook":
            lines, decimal = read_sheet(file, path, dialect.sheet, dialect.decimal)
            dialect = dataclasses.replace(dialect, delimiter=",", decimal=decimal)
        if kind in ("text", "workbook"):
            return parse_table(lines, path, dialect, expected, typed, transpose)
        if kind not in (*TABLES, *ALIGNMENTS):
            return read_matrix(file, path, kind, array, bool(transpose), dialect.missing)
        if transpose:
            raise ValueError(f"--transpose applies to arrays, text tables and workbooks, and {path} is {kind}")
        if kind in ALIGNMENTS:
            titles, codes = parse_alignment(lines, path, kind)
            return Matrix(path, codes, titles=titles)
        frame = read_parquet(file, path) if kind == "parquet" else read_arff(lines, path)
    if frame.empty:
        raise ValueError(f"{path} is empty")
    names = [str(name).strip() for name in frame.columns]
    texts = Layout(names, len(names), 0).find(typed, expected)
    declared = [j for j, dtype in enumerate(frame.dtypes) if dtype == "category"]
    columns = [as_column(cells, j in texts or j in declared) for j, (_, cells) in enumerate(frame.items())]
    numbers = np.arange(len(frame)) + 1
    return Table(path, names, columns, numbers, numbers > 0, ".", dialect.missing, dialect.dates, declared=declared)
