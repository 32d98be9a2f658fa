"""Opening a data file of any format."""

import os
from collections.abc import Sequence
from pathlib import Path

from drbm_gp.io.arrays import Matrix, array_format, read_matrix
from drbm_gp.io.delimited import Dialect, Table, read_table

Source = Table | Matrix


def read_source(
    path: str | os.PathLike[str],
    dialect: Dialect | None = None,
    *,
    expected: Sequence[str] = (),
    array: str | None = None,
    transpose: bool = False,
) -> Source:
    """Reads a text table or an array file, telling the format from the content.

    Args:
        path: The file, gzipped or not.
        dialect: How a text table is written, where that should not be guessed.
        expected: Column names that would mark a row of a text table as its header.
        array: Which array of an npz or mat file holds the examples.
        transpose: Whether the examples of an array file lie along its last axis.
    """
    path = Path(path)
    # A pipe can be read only once, so it is not inspected first.
    kind = array_format(path) if path.is_file() else None
    if kind is not None:
        return read_matrix(path, kind, array, transpose)
    if transpose:
        raise ValueError(f"--transpose applies to array files, and {path} is a text table")
    return read_table(path, dialect, expected)
