"""Targets: a column, a named array or a file of their own."""

import dataclasses
import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from drbm_gp._names import find_column, match, suggest, warn_if_alike
from drbm_gp._warnings import warn
from drbm_gp.data.cells import TEXT, guess_decimal, is_missing, is_number
from drbm_gp.data.censoring import written
from drbm_gp.data.targets import has_target
from drbm_gp.engine.rows import as_dense
from drbm_gp.io.arrays import file_format, read_arrays
from drbm_gp.io.delimited import Dialect
from drbm_gp.io.layout import UNEXPECTED
from drbm_gp.io.runs import is_marked
from drbm_gp.io.samples import joined
from drbm_gp.io.sources import TABLES, read_source
from drbm_gp.io.table import Matrix, Source, Table
from drbm_gp.io.text import read_lines, unpacked

logger = logging.getLogger(__name__)


class Targets(NamedTuple):
    """A value for each row, and which rows are `labelled`. They came from these `columns`, or go by this `name`.

    `censored` is −1 for a number that is below its value, or below some limit if that is NaN, and 1 for one above.
    """

    values: Any
    labelled: np.ndarray
    columns: Sequence[int] = ()
    name: str | None = None
    censored: Any = None

    def at(self, rows: np.ndarray) -> Any:
        """The values of these rows, as an estimator takes them."""
        return written(self.values[rows], None if self.censored is None else self.censored[rows])


def find_targets(source: Source, target: str | list[str], numeric: bool) -> Targets:
    """Those of a column, an array or a list of columns. Labels stay as typed, even those that stand for a gap."""
    if isinstance(target, list):
        return _several(source, target, numeric)
    if target in source.others:
        where = f"{source.path}, array {target!r}"
        return Targets(*_of_array(source.others[target], source.shape[0], numeric, where), name=target)
    if source.others and not (target.lstrip("-").isdigit() and source.shape[1]):
        raise ValueError(f"{source.path} has no array {target!r}; {suggest(target, list(source.others))}")
    j = find_column(target, source.names, source.shape[1], source.path)
    if isinstance(source, Matrix):
        return Targets(*_of_array(source.values[:, [j]], source.shape[0], numeric, source.path), [j])
    name = source.names[j] if source.names else None
    if not numeric:
        values = np.array(source.text(j).tolist())
        return Targets(values, values != "", [j], name)
    marks = set(source.columns[j][is_marked(source.columns[j])].tolist())
    source = dataclasses.replace(source, missing=[*source.missing, *marks])
    values = source.numbers(j, remedy="; for classes, choose a classifier", is_target=True)
    sides = source.sides(j, values)
    return Targets(values, ~np.isnan(values) | (sides != 0), [j], name, sides)


def as_classes(found: Targets, where: object, is_declared: bool) -> Targets:
    """A word for a gap is no label, unless the column `is_declared` a category."""
    if is_declared:
        return found._replace(values=pd.Categorical(found.values))
    labelled = found.labelled & has_target(found.values)
    classes = sorted(set(map(str, found.values[labelled].tolist())))
    warn_if_alike(classes, f"{where}, labels")
    for label in classes:
        if is_missing(label) and (label != "-" or "+" not in classes):
            remedy = f"if those rows are unlabelled, give --missing={label!r}"
            warn(f"{where}: {label!r} counts as a class; {remedy}")
    return found._replace(labelled=labelled)


def _of_array(array: Any, rows: int, numeric: bool, where: object) -> tuple[np.ndarray, np.ndarray]:
    """NaN and the empty string are missing; whole-number labels become integers."""
    if array.shape not in ((rows,), (rows, 1), (1, rows)):
        raise ValueError(f"{where} has shape {array.shape}, but one target for each of {rows:,} rows is needed")
    values = as_dense(array).flatten()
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


def _several(source: Source, names: Sequence[str], numeric: bool) -> Targets:
    """Numbers, or binary labels, as a DataFrame with NaN where they are missing."""
    if len(names) == 1 and names[0] in source.others:
        array, columns, sides = source.others[names[0]], [], np.zeros((source.shape[0], 1), int)
        if array.ndim != 2 or array.shape[0] != source.shape[0] or array.dtype.kind not in "biuf":
            raise ValueError(f"{source.path}, array {names[0]!r} must hold a row of labels for each example")
        y = pd.DataFrame(as_dense(array), dtype=float)
    else:
        columns = [find_column(name, source.names, source.shape[1], source.path) for name in names]
        each = [find_targets(source, name, numeric=True) for name in names]
        sides = np.column_stack([0 * found.labelled if found.censored is None else found.censored for found in each])
        y = pd.DataFrame({found.name or j: found.values for j, found in zip(columns, each, strict=True)})
    if y.shape[1] < 2:
        raise ValueError("--targets needs at least two labels; for one, use --target")
    for row, j in np.argwhere(~(y.isna() | y.isin([0, 1])))[: not numeric]:
        raise ValueError(
            f"{source.path}, example {row + 1}: label {y.columns[j]!r} must be 0, 1 or empty, not {y.iat[row, j]:g}"
        )
    if not (numeric and sides.any()):
        return Targets(y, y.notna().any(axis=1).to_numpy(), columns)
    return Targets(y, y.notna().any(axis=1).to_numpy() | sides.any(axis=1), columns, censored=sides)


def open_labels(path: Path, target: Any, source: Source, dialect: Dialect, usual: Any) -> tuple[Source, Any, Any]:
    """A file of targets with a row for each of `source`; its `target`; and the column of `source` that joined them.

    It holds a vector, one value to a line, or a table: joined by the samples' names if it has them, else in order.
    Without a `target` it is the `usual` one, if the file has that.
    """
    rows, named = source.shape[0], listed(target)
    with unpacked(path) as file:
        if (kind := file_format(file, path)) not in TABLES:
            arrays = read_arrays(file, path, kind)
            only = next(iter(arrays)) if len(arrays) == 1 else "y"
            has_usual = usual and set(listed(usual)) <= set(arrays)
            return Matrix(path, np.empty((rows, 0)), arrays), target or (usual if has_usual else only), None
        lines: Any = kind == "text" and not named and _read_lines(file, path, rows, dialect)
    table: Any = lines
    if not lines or _has_fields(lines):
        expected = named or listed(usual)
        table = read_source(path, dialect, expected=expected, typed=[UNEXPECTED, *expected, "0"], transpose=False)
        target = target or (usual if None not in match(expected, table.names or []) else None)
    columns = {find_column(name, table.names, table.shape[1], path) for name in listed(target)}
    has_names = table.shape[1] > 1 or table.index is not None
    if isinstance(source, Table) and has_names and (found := joined(source, table, columns)):
        table, theirs, key = found
        if not target and table.shape[1] == 2 and theirs < 2:
            target = table.title(1 - theirs)
        ours = key if key < source.shape[1] else None
    else:
        table, ours = _in_order(table if target else lines or table, rows), None
        logger.info("%s: joined to %s row by row", path, source.path)
    if not target and table.shape[1] > 1:
        raise ValueError(f"{path} has {table.shape[1]} columns; name that of the targets with --target")
    return table, target or "0", ours


def is_in(source: Source, target: str | list[str]) -> bool:
    """Whether a file has these columns or arrays."""
    names = [name for name in listed(target) if name not in source.others and not name.lstrip("-").isdigit()]
    return None not in match(names, source.names or [])


def listed(target: str | list[str] | None) -> list[str]:
    return target if isinstance(target, list) else [target] if target else []


def _in_order(table: Table, rows: int) -> Table:
    if len(table.filled) == rows:  # Its blank rows are those without a target.
        return table.at(np.where(table.filled, np.cumsum(table.filled) - 1, -1))
    if table.shape[0] != rows:
        raise ValueError(f"{table.path} has {table.shape[0]:,} targets, but the data have {rows:,} rows")
    return table


def _has_fields(lines: Table) -> bool:
    """Whether its lines may be a name and targets: each has a delimiter, which is no decimal comma."""
    cells = [line for line in lines.text(0).tolist() if line]
    return bool(cells) and any(all(mark in c and not is_number(c) for c in cells) for mark in ",;\t")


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
