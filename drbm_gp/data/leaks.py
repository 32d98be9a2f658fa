"""Columns of numbers that are no features: they predict the labelled rows, and fail on every new one."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Float

from drbm_gp.engine.rows import Rows

# Such a name is an id's whenever its values differ: patient_id, SampleID.
_ID = re.compile(r"(^|[\W_])(?i:id)\W*$|[a-z]I[Dd]$")
# Such a name is an id's only if its values count up, since there are refractive indices and nitric oxide.
_COUNTER = re.compile(r"(^|[\W_])(index|idx|no|nr|num|number|row|sample|record)\W*$|^#$|^unnamed", re.IGNORECASE)
_TIME = re.compile(r"time|date|year|month|week|day|hour|min|sec|step|cycle|epoch|age|^t$", re.IGNORECASE)
# Fewer rows than these differ, are sorted, or are all empty, by chance.
_FEWEST_ROWS, _FEWEST_SORTED = 5, 30


def left_out(X: Any, unlabelled: Any, y: Any, names: Sequence[str]) -> dict[int, str]:
    """The reason for each column that a model should not see. X holds the labelled rows, and y their targets."""
    if scipy.sparse.issparse(X) or X.shape[1] == 1:
        return {}
    rows = Rows((X,) if unlabelled is None else (X, unlabelled), dtype=np.float64)
    found = {j: "is an id" for j in _distinct_whole_numbers(rows) if _is_id(np.asarray(X[:, j], float), y, names[j])}
    if not rows.has_gaps():
        return found
    known = _share_known(X)
    known_elsewhere = known if unlabelled is None else _share_known(unlabelled)
    if unlabelled is not None and unlabelled.shape[0] >= _FEWEST_ROWS:
        with_target = np.flatnonzero((known >= 0.5) & (known_elsewhere <= 0.05)).tolist()
        found |= dict.fromkeys(with_target, "is empty where the target is, so it is an outcome too")
    return found | dict.fromkeys(np.flatnonzero(known + known_elsewhere == 0).tolist(), "is empty")


def _share_known(X: Any) -> Float[np.ndarray, " columns"]:
    return sum(np.sum(~np.isnan(block), axis=0) for block in Rows((X,)).blocks()) / X.shape[0]


def _distinct_whole_numbers(rows: Rows) -> list[int]:
    """The columns in which no value of the first part repeats. The other part may hold the same rows again."""
    X = rows.parts[0]
    first = np.sort(np.asarray(X[:100], float), axis=0)
    likely = np.all(first % 1 == 0, axis=0) & np.all(np.diff(first, axis=0) > 0, axis=0) & (len(X) >= _FEWEST_ROWS)
    return [int(j) for j in np.flatnonzero(likely) if len(np.unique(X[:, j])) == len(X)]


def _is_id(values: Float[np.ndarray, " rows"], y: Any, name: str) -> bool:
    """By its name; or, whatever it is called, if it merely numbers rows that were sorted by their targets."""
    steps = np.diff(values)
    if _ID.search(name):
        return True
    if _COUNTER.search(name):
        return bool(np.all(steps > 0) or np.ptp(values) == len(values) - 1)
    numbers_the_rows = values[0] in (0, 1) and np.all(steps == 1) and len(values) >= _FEWEST_SORTED
    return bool(numbers_the_rows and not _TIME.search(name) and _is_sorted(y))


def _is_sorted(y: Any) -> bool:
    if y is None or np.ndim(y) != 1:
        return False
    y = pd.Series(np.asarray(y))
    return y.nunique() > 1 and (y.is_monotonic_increasing or y.is_monotonic_decreasing)
