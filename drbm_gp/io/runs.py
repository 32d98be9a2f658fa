"""What a campaign's table holds besides conditions and outcomes: marks on runs without a result, and predictions."""

from collections.abc import Iterable

import numpy as np

from drbm_gp.data.cells import RUN_MARKS, TEXT
from drbm_gp.data.targets import run_marks
from drbm_gp.io.table import Source, Table, as_typed

_PREDICTIONS = "prediction", "std", "lower", "upper"


def is_marked(cells: np.ndarray) -> np.ndarray:
    """Which cells say that a run has no result."""
    return np.isin(np.strings.lower(cells), RUN_MARKS) if cells.dtype == TEXT else np.zeros(len(cells), bool)


def marks_in(source: Source, columns: Iterable[int]) -> np.ndarray:
    """`run_marks` of a file's rows, by the columns at these positions."""
    return marks_among([source.columns[j] for j in columns] if isinstance(source, Table) else [], source.shape[0])


def marks_among(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """`run_marks` of this many rows, by any of these columns of cells."""
    marked = [column for column in columns if is_marked(column).any()]
    return run_marks(np.column_stack(marked)) if marked else np.full(rows, "")


def pasted_columns(source: Source) -> set[int]:
    """Those that came with rows from `suggest`, and so are empty in others: under its headings, or under none."""
    if not isinstance(source, Table) or source.names is None:
        return set()
    names = source.names
    suffixes = [name.removeprefix("prediction") for name in names if name.startswith("prediction")]
    sets = [[title + suffix for title in _PREDICTIONS] for suffix in suffixes]
    ours = {name for headings in sets if set(headings) <= set(names) for name in [*headings, "row", "novelty"]}
    found = {j for j, name in enumerate(names) if name in ours} | set(range(len(own_header(names)), len(names)))
    return {j for j in found if (as_typed(source.columns[j]) == "").any()}


def own_header(names: list[str]) -> list[str]:
    """Without the last columns, if they have no names, and are at least as many as the predictions of a target."""
    end = max((j + 1 for j, name in enumerate(names) if not name.startswith("Unnamed: ")), default=len(names))
    return names[:end] if len(names) - end >= len(_PREDICTIONS) else names
