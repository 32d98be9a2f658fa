"""What a campaign's table holds besides conditions and outcomes: marks on runs without a result, and predictions."""

import re

import numpy as np

from drbm_gp.data.cells import RUN_MARKS, TEXT
from drbm_gp.io.sources import Source
from drbm_gp.io.table import Table, as_typed

_PASTED = re.compile(r"Unnamed: \d+|row|novelty|(prediction|std|lower|upper)(_.+)?")


def is_marked(cells: np.ndarray) -> np.ndarray:
    """Which cells say that a run has no result."""
    return np.isin(np.strings.lower(cells), RUN_MARKS) if cells.dtype == TEXT else np.zeros(len(cells), bool)


def pasted_columns(source: Source) -> set[int]:
    """The last columns, if they came with rows that `suggest` wrote: under its headings or none, and empty at first."""
    if not isinstance(source, Table) or source.names is None:
        return set()
    start = len(source.names)
    while start and _PASTED.fullmatch(source.names[start - 1]) and as_typed(source.columns[start - 1][:1])[0] == "":
        start -= 1
    return set(range(start, len(source.names)))
