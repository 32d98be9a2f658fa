"""What stands beside and below a table's data: an index, empty columns, summaries and notes."""

import dataclasses
import logging
import re
import warnings
from collections import Counter

import numpy as np

from drbm_gp._names import listing
from drbm_gp._warnings import warn
from drbm_gp.data.cells import TEXT, parse_numbers
from drbm_gp.io.table import Table, as_typed

logger = logging.getLogger(__name__)

_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?")
_SUMMARY = re.compile(
    r"((grand|overall|sub|column) ?)?(mean|average|avg|median|totals?|sum|st(andard|d)?\W*(dev\w*|err\w*)|"
    r"mittelwert|summe|moyenne)( \(.*\))?[.:]?",
    re.IGNORECASE,
)
# These are also states, countries and genes, and so count only beside one of the above.
_STATISTIC = re.compile(r"\W*(s\.?[de]|std|sem|[cr]s?[vd]|var\w*|m(in|ax)(imum)?|range|n|count)\W*", re.IGNORECASE)
_LAST_ROWS = 20


def trimmed(table: Table) -> Table:
    """The table without them, and with a name for each column."""
    table = _data_columns(table)
    rows = _data_rows(table)
    filled = table.filled[: np.flatnonzero(table.filled)[rows - 1] + 1]
    columns = [column[:rows] for column in table.columns]
    return dataclasses.replace(table, columns=columns, lines=table.lines[:rows], filled=filled)


def _data_columns(table: Table) -> Table:
    """Without unnamed empty columns at the end, and unnamed index columns at the start."""
    names, start, stop = table.names, 0, table.shape[1]
    while stop > 1 and not (names and names[stop - 1]) and (as_typed(table.columns[stop - 1]) == "").all():
        stop -= 1
    if names is None and stop < table.shape[1]:
        logger.info("%s: left out the empty column at the end; the last is now column %d", table.path, stop - 1)
    if names is not None:
        start = index_columns(names[:stop])
        names = [name.removeprefix("# ") or f"Unnamed: {j}" for j, name in enumerate(names)][start:stop]
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{table.path} has {count} columns named {name!r}; rename them, or pass --noheader")
    if start:
        logger.info("%s: left out the unnamed index column", table.path)
    index = table.columns[start - 1] if start else None
    return dataclasses.replace(table, names=names, columns=table.columns[start:stop], index=index)


def index_columns(names: list[str]) -> int:
    """How many of the first columns are the unnamed index of pandas or R."""
    return next((j for j, name in enumerate(names) if not _INDEX_NAME.fullmatch(name)), len(names) - 1)


def _data_rows(table: Table) -> int:
    """How many rows come before the summaries and notes.

    A summary's first cell may also be a category, such as "Average". So it must stand among ids, or add up.
    """
    rows = notes = table.shape[0]
    skipped = max(rows - _LAST_ROWS, 0)
    last = np.column_stack([as_typed(column[skipped:]) for column in table.columns[:50]]).tolist()
    lead = dict(enumerate((next(filter(None, row), "") for row in last), skipped))
    for row in range(rows - 1, skipped, -1):
        if table.shape[1] < 3 or sum(map(bool, last[row - skipped])) > 1 or not re.search("[ :*]", lead[row]):
            break
        notes = row if table.lines[row] > table.lines[row - 1] + 1 else notes
    data = notes
    while data > skipped + 1 and (_SUMMARY.fullmatch(lead[data - 1]) or _STATISTIC.fullmatch(lead[data - 1])):
        data -= 1
    words, texts = [lead[row] for row in range(data, notes)], [c for c in table.columns[:3] if c.dtype == TEXT]
    above = [set(cells[:data].tolist()) for cells in texts]
    fresh = len(set(words)) == len(words) and not any(set(words) & seen for seen in above)
    ids = any(len(seen) >= max(5, 0.8 * data) for seen in above)
    if not (fresh and any(map(_SUMMARY.fullmatch, words)) and (ids or _adds_up(table, data, notes))):
        data = notes
    if data < rows:
        left = listing([lead[row] for row in range(data, rows)])
        logger.info("%s: left out the summaries or notes from line %d on: %s", table.path, table.lines[data], left)
    for cells in (cells[:data].tolist() for cells in texts[:1]):
        for word in list(filter(_SUMMARY.fullmatch, set(cells)))[:1]:
            if cells.count(word) > 1:
                continue
            line = table.lines[cells.index(word)]
            warn(f"{table.path}, line {line} looks like a summary, but is read as data")
    return data


def _adds_up(table: Table, data: int, stop: int) -> bool:
    """Whether a row from `data` on is, to within rounding, the mean, median or sum of the rows above it."""
    numbers = [parse_numbers(c, table.decimal or ".") if c.dtype == TEXT else c for c in table.columns[:20]]
    x = np.column_stack([c for c in numbers if np.isfinite(c[:data]).any()] or [np.full(table.shape[0], np.nan)])
    with warnings.catch_warnings(action="ignore"):
        slack = np.nanstd(x[:data], axis=0) / 10
        gaps = [np.abs(x[data:stop] - f(x[:data], axis=0)) for f in (np.nanmean, np.nanmedian, np.nansum)]
    return any((row <= slack).sum() > (row > slack).sum() for gap in gaps for row in gap)
