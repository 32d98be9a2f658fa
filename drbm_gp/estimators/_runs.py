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
from drbm_gp.engine.rows import as_dense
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
    found = {}
    for mark, name in _KEPT_IN.items():
        own = _latest(model, rows[np.flatnonzero(marks == mark)])
        earlier = getattr(before, name, None)
        found[name] = own if earlier is None else model.columns_.recoded(_latest(model, stacked(earlier, own)))
    return found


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
    """Those of a model, and the user's table of `pending` ones. A run lacks a result if it lacks one of the `targets`.

    A run is in the first list that it belongs to, so one that was running can be marked as failed.
    """
    labelled, has_result = model._labelled, is_measured(model, targets)
    measured = labelled._replace(digests=labelled.digests[has_result])
    has_few = labelled.data is not None and are_runs(np.sum(~has_result), has_result.sum())
    partly = labelled.data.X[~has_result] if has_few else None
    seen, found = np.empty((0, model.n_features_in_)), []
    for parts in [model.failed_], [model.running_, encoded(model, pending), partly], [model.unfinished_]:
        rows = np.vstack([seen[:0], *(as_dense(part) for part in parts if part is not None)])
        found.append(rows[measured.are_new(model.scaling_, rows, seen, distinct=True)] if len(rows) else rows)
        seen = np.vstack([seen, found[-1]])
    return Open(*found)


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
