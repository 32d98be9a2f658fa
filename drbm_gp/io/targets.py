"""Targets: a column, a named array or a file of their own.

They are returned as a pair: one value for each row, and a mask of the rows that have one.
"""

import dataclasses
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from drbm_gp._names import find_column
from drbm_gp.data.cells import TEXT, guess_decimal, is_missing, is_number
from drbm_gp.io.arrays import Matrix, file_format, read_arrays
from drbm_gp.io.delimited import Dialect
from drbm_gp.io.joining import joined
from drbm_gp.io.layout import UNEXPECTED
from drbm_gp.io.runs import is_marked
from drbm_gp.io.sources import TABLES, Source, read_source
from drbm_gp.io.table import Table
from drbm_gp.io.text import read_lines, unpacked

Targets = tuple[Any, np.ndarray]


def column_targets(source: Source, column: int, numeric: bool) -> Targets:
    """The targets in a column. Labels stay as typed: which of them stand for a gap is for `data.targets` to say."""
    if isinstance(source, Matrix):
        return array_targets(source.values[:, [column]], source.shape[0], numeric, source.path)
    if numeric:
        marks = set(source.columns[column][is_marked(source.columns[column])].tolist())
        source = dataclasses.replace(source, missing=[*source.missing, *marks])
        values = source.numbers(column, remedy="; for classes, choose a classifier")
        return values, ~np.isnan(values)
    labels = np.array(source.text(column).tolist())
    return labels, labels != ""


def array_targets(array: Any, rows: int, numeric: bool, where: object) -> Targets:
    """The targets in a vector. NaN and the empty string are missing; whole-number labels become integers."""
    if array.shape not in ((rows,), (rows, 1), (1, rows)):
        raise ValueError(f"{where} has shape {array.shape}, but one target for each of {rows:,} rows is needed")
    values = _dense(array).ravel()
    if values.dtype == object:  # a MATLAB cell array
        values = np.array(["".join(map(str, np.ravel("" if cell is None else cell))) for cell in values])
    if values.dtype.kind in "SU" and not numeric:
        labels = np.strings.strip(np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values)
        return labels, labels != ""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{where} holds {values.dtype} values, not numbers; for classes, choose a classifier")
    for row in np.flatnonzero(np.isinf(values))[:1]:
        raise ValueError(f"{where}, row {row} (counting from 0): the target is infinite")
    labelled = ~np.isnan(values)
    if numeric:
        return values.astype(np.float64), labelled
    if values.dtype.kind == "f" and (values[labelled] % 1 == 0).all():
        return np.where(labelled, values, 0).astype(np.int64), labelled
    return (values.astype(str) if values.dtype.kind == "f" else values), labelled


def label_set_targets(source: Source, names: Sequence[str], numeric: bool) -> tuple[Targets, set[int]]:
    """Several numbers, or binary labels, as a DataFrame with NaN where missing, and the columns that they came from."""
    if isinstance(source, Matrix) and len(names) == 1 and names[0] in source.others:
        array, columns = source.others[names[0]], []
        if array.ndim != 2 or array.shape[0] != source.shape[0] or array.dtype.kind not in "biuf":
            raise ValueError(f"{source.path}, array {names[0]!r} must hold a row of labels for each example")
        y = pd.DataFrame(_dense(array), dtype=float)
    else:
        columns = [find_column(name, source.names, source.shape[1], source.path) for name in names]
        titles = [j if source.names is None else source.names[j] for j in columns]
        y = pd.DataFrame({title: column_targets(source, j, True)[0] for title, j in zip(titles, columns, strict=True)})
    if y.shape[1] < 2:
        raise ValueError("--targets needs at least two labels; for one, use --target")
    for row, j in np.argwhere(~(y.isna() | y.isin([0, 1])))[: not numeric]:
        raise ValueError(
            f"{source.path}, example {row + 1}: label {y.columns[j]!r} must be 0, 1 or empty, not {y.iat[row, j]:g}"
        )
    return (y, y.notna().any(axis=1).to_numpy()), set(columns)


def open_labels(path: Path, target: Any, source: Source, dialect: Dialect) -> tuple[Source, Any, int | None]:
    """A file of targets with a row for each of `source`; its `target`; and the column of `source` that joined them.

    It holds a vector, one value to a line, or a table: joined by the samples' names if it has them, else in order.
    """
    rows, named = source.shape[0], listed(target)
    with unpacked(path) as file:
        if (kind := file_format(file, path)) not in TABLES:
            arrays = read_arrays(file, path, kind)
            only = next(iter(arrays)) if len(arrays) == 1 else "y"
            return Matrix(path, np.empty((rows, 0)), arrays), target or only, None
        lines: Any = kind == "text" and not named and _read_lines(file, path, rows, dialect)
    table: Any = lines
    if not lines or _has_fields(lines):
        table = read_source(path, dialect, expected=named, typed=[UNEXPECTED, *named, "0"], transpose=False)
    columns = {find_column(name, table.names, table.shape[1], path) for name in named}
    if isinstance(source, Table) and table.shape[1] > 1 and (found := joined(source, table, columns)):
        table, theirs, ours = found
        if not named and table.shape[1] == 2:
            target = table.title(1 - theirs)
    else:
        table, ours = _in_order(lines or table, rows), None
    if not target and table.shape[1] > 1:
        raise ValueError(f"{path} has {table.shape[1]} columns; name that of the targets with --target")
    return table, target or "0", ours


def listed(target: str | list[str] | None) -> list[str]:
    return target if isinstance(target, list) else [target] if target else []


def _in_order(table: Table, rows: int) -> Table:
    if len(table.filled) == rows:  # Its blank rows are those without a target.
        return table.at(np.where(table.filled, np.cumsum(table.filled) - 1, -1))
    if table.shape[0] != rows:
        raise ValueError(f"{table.path} has {table.shape[0]:,} targets, but the data have {rows:,} rows")
    return table


def _has_fields(lines: Table) -> bool:
    """Whether its lines may be pairs of a name and a target: each has one delimiter, which is no decimal comma."""
    cells = [line for line in lines.text(0).tolist() if line]
    return bool(cells) and any(all(c.count(mark) == 1 and not is_number(c) for c in cells) for mark in ",;\t")


def _dense(array: Any) -> np.ndarray:
    """A copy in memory, also of a sparse or memory-mapped array."""
    return array.toarray() if scipy.sparse.issparse(array) else np.array(array)


def _read_lines(file: Any, path: Path, rows: int, dialect: Dialect) -> Table:
    """One value to a line, perhaps below a name. Empty lines count: they are the rows without a target."""
    lines = [unicodedata.normalize("NFC", line).strip() for line in read_lines(file, path, dialect.encoding)] or [""]
    lines = [line[1:-1].replace('""', '"') if line[:1] == '"' == line[-1:] else line for line in lines]
    named = not is_number(lines[0]) and not is_missing(lines[0]) and lines.count(lines[0]) == 1
    start = int(named and len(lines) > rows)
    while len(lines) > start + rows and not lines[-1]:
        lines.pop()
    cells, numbers = np.array(lines[start:], TEXT), np.arange(start, len(lines)) + 1
    decimal = dialect.decimal or (guess_decimal(lines) if any("," in line for line in lines) else ".")
    return Table(path, lines[:start] or None, [cells], numbers, numbers > 0, decimal, dialect.missing)
