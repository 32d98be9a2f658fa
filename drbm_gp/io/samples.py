"""The names of a file's samples, and the reference values in another file that go with them."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp._names import fold
from drbm_gp._warnings import warn
from drbm_gp.data.cells import TEXT, is_missing, is_number
from drbm_gp.io.table import Source, Table, as_typed

logger = logging.getLogger(__name__)

_NAMING = re.compile(r"^$|sample|specimen|probe|name|(^|[\W_])id\W*$", re.IGNORECASE)


def row_ids(source: Source, kept: Collection[int]) -> np.ndarray:
    """A column that the user keeps, if it tells the rows apart; else the rows' numbers from 1."""
    rows = source.shape[0]
    if isinstance(source, Table):
        for j in sorted(kept):
            if len(set(source.text(j).tolist())) > rows / 10:  # A sample may have ten scans.
                return source.text(j)
    return np.strings.add("row ", np.arange(1, rows + 1).astype(TEXT))


def named(X: Any, ids: np.ndarray | None) -> Any:
    """With the ids as its index, if it can have one."""
    return X.set_axis(ids.tolist()) if isinstance(X, pd.DataFrame) and ids is not None else X


def replicates(source: Source, column: int | None, labelled: np.ndarray) -> np.ndarray | None:
    """The names in this column as groups, if some labelled rows share one."""
    if column is None or not isinstance(source, Table):
        return None
    names = np.array(source.text(column).tolist())
    return names if len(set(names[labelled])) < labelled.sum() else None


def joined(samples: Table, reference: Table, targets: set[int]) -> tuple[Table, int, int] | None:
    """`reference` with a row for each sample, and the column of each table that names them; None if none does.

    A table's `index` counts as a column after the others.
    """
    data, values = _with_index(samples), _with_index(reference)
    ours = {j: _keys(data, j) for j in _may_name(data, values)}
    theirs = {k: _keys(values, k) for k in _may_name(values, data) if k not in targets}
    shared = {(j, k): _shared(data, j, ours[j], values, k, theirs[k]) for j in ours for k in theirs}
    if not any(shared.values()):
        if samples.turned and reference.shape[1] > max(len(targets), 1):
            raise ValueError(f"{reference.path} has no column with the names of the samples in {samples.path}")
        return None
    j, k = max(shared, key=shared.__getitem__)
    logger.info("%s: joined to %s by %r and %r", reference.path, samples.path, values.title(k), data.title(j))
    if ours[j] == theirs[k]:
        return reference, k, j

    counts = Counter(filter(None, theirs[k]))
    for row in (row for row, key in enumerate(theirs[k]) if counts[key] > 1):
        raise ValueError(f"{values.locate(row, k)}: {values.text(k)[row]!r} has several rows; keep one")
    _tell_of_lone(data, j, ours[j], set(counts), f"without a row in {reference.path}")
    _tell_of_lone(values, k, theirs[k], set(ours[j]), f"left out, as they are not in {samples.path}")
    place = {key: row for row, key in enumerate(theirs[k]) if key}
    return reference.at(np.array([place.get(key, -1) for key in ours[j]])), k, j


def _with_index(table: Table) -> Table:
    if table.index is None or table.names is None:
        return table
    columns = [*table.columns, table.index[: table.shape[0]]]
    return dataclasses.replace(table, names=[*table.names, ""], columns=columns)


def _may_name(table: Table, other: Table) -> list[int]:
    """Its columns of text; and those of whole numbers that come first, or whose heading says so."""
    titles = set(map(fold, other.names or ()))

    def may_name(j: int, cells: np.ndarray) -> bool:
        is_likely = not j or fold(table.title(j)) in titles or _NAMING.search(table.title(j))
        return cells.dtype == TEXT or bool(is_likely and not np.nan_to_num(cells % 1).any())

    return [j for j, cells in enumerate(table.columns) if may_name(j, cells)]


def _keys(table: Table, column: int) -> list[str]:
    """Spreadsheets drop the zeros of 007."""
    names = map(fold, as_typed(table.columns[column]).tolist())
    return [str(int(name)) if name.isdecimal() else "" if is_missing(name) else name for name in names]


def _shared(samples: Table, j: int, ours: list[str], reference: Table, k: int, theirs: list[str]) -> int:
    """How many names two columns have in common; 0 if they are categories, or share some only by chance."""
    a, b, title = set(ours) - {""}, set(theirs) - {""}, samples.title(j)
    if 2 * len(b) <= sum(map(bool, theirs)) or (not title and _counts_rows(ours)):
        return 0
    if samples.turned or (title and samples.names and fold(title) == fold(reference.title(k))):
        return len(a & b)
    if not all(map(is_number, a | b)):
        return len(a & b) * (2 * len(a & b) > min(len(a), len(b)))
    # Numbers agree by chance: a measurement may run through the same ones as a count of the rows.
    if len(a & b) < (1 if _counts_rows(theirs) else 0.8) * min(len(a), len(b)):
        return 0
    if _NAMING.search(title) or (a == b and not _counts_rows(theirs)):
        return len(a & b)
    if ours == theirs or 2 * len(a & b) <= len(b):
        return 0
    raise ValueError(
        f"{reference.path} may go with {samples.path} row by row, or by the numbers in its column {title!r}: to join "
        "by those give both columns one heading, and else delete them from the labels"
    )


def _counts_rows(keys: list[str]) -> bool:
    """As the index of pandas or R does."""
    return any(keys == list(map(str, range(first, first + len(keys)))) for first in (0, 1))


def _tell_of_lone(table: Table, column: int, keys: list[str], partners: set[str], fate: str) -> None:
    names = as_typed(table.columns[column]).tolist()
    if lone := list(dict.fromkeys(name for name, key in zip(names, keys, strict=True) if key not in partners)):
        warn(f"{table.path}: names {fate} ({len(lone):,}):\n{', '.join(map(repr, lone))}")
