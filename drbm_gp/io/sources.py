"""Opening a data file of any format."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from drbm_gp.io.alignments import parse_alignment
from drbm_gp.io.arrays import Matrix, file_format, read_matrix
from drbm_gp.io.delimited import Dialect, parse_table
from drbm_gp.io.parquet import read_parquet
from drbm_gp.io.table import Table
from drbm_gp.io.text import read_lines, unpacked
from drbm_gp.io.workbooks import read_sheet

Source = Table | Matrix
TABLES = ("text", "xlsx", "parquet")


def read_source(
    path: str | os.PathLike[str],
    dialect: Dialect | None = None,
    *,
    expected: Sequence[str] = (),
    typed: Sequence[str] = (),
    array: str | None = None,
    transpose: bool = False,
) -> Source:
    """Reads a table or an array file, telling the format from the content.

    Args:
        path: The file, compressed or not.
        dialect: How a table is written, where that should not be guessed.
        expected: Column names that would mark a row of a table as its header.
        typed: The columns of a table whose text matters, by name or number.
        array: Which array of an npz or mat file holds the examples.
        transpose: Whether the examples of an array file lie along its last axis.
    """
    path, dialect = Path(path), dialect or Dialect()
    with unpacked(path) as file:
        if (kind := file_format(file, path)) == "fasta":
            if transpose:
                raise ValueError(f"--transpose applies to array files, and {path} is an alignment")
            titles, codes = parse_alignment(read_lines(file, path, dialect.encoding), path)
            return Matrix(path, codes, titles=titles)
        if kind not in TABLES:
            return read_matrix(file, path, kind, array, transpose, dialect.missing)
        if transpose:
            raise ValueError(f"--transpose applies to array files, and {path} is a table")
        if kind == "parquet":
            return read_parquet(file, path, expected, typed, dialect.missing)
        if kind == "text":
            return parse_table(read_lines(file, path, dialect.encoding), path, dialect, expected, typed)
        lines, decimal = read_sheet(file, path, dialect.sheet, dialect.decimal)
        return parse_table(lines, path, dataclasses.replace(dialect, delimiter=",", decimal=decimal), expected, typed)
