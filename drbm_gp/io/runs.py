"""What a campaign's table holds besides conditions and outcomes: marks on runs without a result, and predictions."""

import numpy as np

from drbm_gp.data.cells import RUN_MARKS, TEXT
from drbm_gp.io.sources import Source
from drbm_gp.io.table import Table, as_typed

_PREDICTIONS = "prediction", "std", "lower", "upper"


def is_marked(cells: np.ndarray) -> np.ndarray:
    """Which cells say that a run has no result."""
    return np.isin(np.strings.lower(cells), RUN_MARKS) if cells.dtype == TEXT else np.zeros(len(cells), bool)


def pasted_columns(source: Source) -> set[int]:
    """Those that came with rows from `suggest`, and so are empty in others: under its headings, or under none."""
    if not isinstance(source, Table) or source.names is None:
        return set()
    names = source.names
    suffixes = [name.removeprefix("prediction") for name in names if name.startswith("prediction")]
    sets = [[title + suffix for title in _PREDICTIONS] for suffix in suffixes]
    ours = {name for headings in sets if set(headings) <= set(names) for name in [*headings, "row", "novelty"]}
    found = {j for j, name in enumerate(names) if name in ours} | set(unnamed_end(source))
    return {j for j in found if (as_typed(source.columns[j]) == "").any()}


def unnamed_end(table: Table) -> range:
    """The last columns, if they have no names, and are at least as many as the predictions of a target."""
    names = table.names or []
    start = next((j + 1 for j in reversed(range(len(names))) if not names[j].startswith("Unnamed: ")), len(names))
    return range(start if len(names) - start >= len(_PREDICTIONS) else len(names), len(names))
