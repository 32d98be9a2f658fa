"""The runs of a campaign that have no result: those that failed, those that are running, and those left blank."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool
from sklearn.base import is_regressor

from drbm_gp.data.columns import Encoded
from drbm_gp.data.dataset import Data
from drbm_gp.data.rules import Rules
from drbm_gp.data.tables import as_table, stacked
from drbm_gp.data.targets import are_runs, as_targets, run_marks
from drbm_gp.engine.rows import Rows, as_dense
from drbm_gp.estimators import _reading
from drbm_gp.estimators._labelled import MOST_CELLS

# The attribute that keeps the runs with each mark.
_KEPT_IN = {"failed": "failed_", "running": "running_", "": "unfinished_"}


class Open(NamedTuple):
    """The runs that have not been measured since. One that is `blank` may have failed, or may be running."""

    failed: Encoded
    running: Encoded
    blank: Encoded


def noted(model: Any, rows: Any, marks: np.ndarray, before: Any = None) -> dict[str, Encoded]:
    """The model's attributes for these encoded runs and their `targets.run_marks`, after those of a model `before`."""
    found, latest = {}, _latest(model, rows)
    for mark, name in _KEPT_IN.items():
        found[name] = _latest(model, rows[np.flatnonzero(marks == mark)])
        if (earlier := getattr(before, name, None)) is not None:
            earlier = model.columns_.recoded(earlier)
            # A run that is tried again has still failed once. Any other mark gives way to a later one.
            stays = (mark == "failed") | ~np.isin(_digests(earlier), _digests(latest))
            found[name] = _latest(model, stacked(earlier[stays], found[name]))
    return found


def new_categories(model: Any, table: Any) -> dict[int, list[str]]:
    """The model's `run_categories_` with those of a table of runs: the names that no labelled row has."""
    known, earlier = model.columns_.categories, model.run_categories_ or {}
    return {
        j: [name for name in dict.fromkeys([*earlier.get(j, ()), *names]) if name not in known[j]]
        for j, names in model.columns_.widened(table).categories.items()
    }


def as_given(model: Any, rows: Encoded, names: list[Any]) -> pd.DataFrame:
    """Runs as a table of the columns that the model uses."""
    columns, more = model.columns_, model.run_categories_ or {}
    columns = columns._replace(categories={j: known + more.get(j, []) for j, known in columns.categories.items()})
    table = columns.decode(columns.recoded(rows), names)
    return table.drop(columns=table.columns[list(columns.left_out)])


def of_table(model: Any, rules: Rules, X: Any, y: Any, data: Data) -> dict[str, Encoded]:
    """`noted` for the arguments of `fit`, which were read as `data`. Many blank targets are a pool, and no runs."""
    marks = marks_of(model, y, X.shape[0])
    is_blank = (marks == "") & ~np.isin(np.arange(len(marks)), data.positions)
    runs = np.flatnonzero((marks != "") | (is_blank & are_runs(is_blank.sum(), len(data.y))))
    if not len(runs):
        return noted(model, data.X[:0], marks[:0])
    rows = _reading.encode(model, X)[runs]
    is_filled = ~rules.is_blank(rows)
    return noted(model, rows[np.flatnonzero(is_filled)], marks[runs][is_filled])


def marks_of(model: Any, y: Any, rows: int) -> np.ndarray:
    """For a classifier, "failed" is a class like any other."""
    return run_marks(as_targets(y)) if is_regressor(model) else np.full(rows, "")


def open_runs(model: Any, pending: Any, targets: Any) -> Open:
    """Those of a model, and the user's table of `pending` ones. A result needs all the `targets`."""
    labelled, has_result = model._labelled, is_measured(model, targets)
    measured = labelled._replace(digests=labelled.digests[has_result])
    has_few = labelled.data is not None and are_runs(np.sum(~has_result), has_result.sum())
    partly = labelled.data.X[~has_result] if has_few else None

    def still_open(parts: list[Any], *listed: Encoded) -> Encoded:
        none = np.empty((0, model.n_features_in_))
        rows = np.vstack([none, *(as_dense(part) for part in parts if part is not None)])
        return rows[measured.are_new(model.scaling_, rows, np.vstack([none, *listed]), True)] if len(rows) else rows

    failed = still_open([model.failed_])
    # The table of pending runs may be that of all the runs, the failed ones too.
    running = still_open([model.running_, still_open([encoded(model, pending), partly], failed)])
    return Open(failed, running, still_open([model.unfinished_], failed, running))


def _digests(rows: Encoded) -> np.ndarray:
    return Rows((rows,), dtype=np.float64).digests() if len(rows) else np.empty(0, np.uint64)


def _latest(model: Any, rows: Any) -> Encoded:
    """As many as there is room for."""
    return model.columns_.blanked(as_dense(rows[-max(MOST_CELLS // rows.shape[1], 1) :]).astype(float))


def encoded(model: Any, pending: Any) -> Any:
    """The table may have other columns too."""
    table = None if pending is None else as_table(pending)
    if table is None or not table.shape[0]:
        return None
    if table.ndim < 2:
        raise ValueError("pending must be a DataFrame or a matrix of runs, like a pool, and not their positions in it")
    if isinstance(table, pd.DataFrame) and hasattr(model, "feature_names_in_"):
        table = table.rename(columns=str).filter(list(model.feature_names_in_))
    return model.encode(table)


def is_measured(model: Any, targets: Any) -> Bool[np.ndarray, " given"]:
    """Which of the labelled rows have all the targets at these positions."""
    if targets is None or model._target_names is None or model.held_out_ is None:
        return np.ones(len(model._labelled.digests), bool)
    return _reading.outcomes(model).iloc[:, list(targets)].notna().all(axis=1).to_numpy()
