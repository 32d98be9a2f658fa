"""Columns of numbers that may be no features: they predict the labelled rows, and fail on every new one."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Float

from drbm_gp._warnings import warn
from drbm_gp.data.targets import are_runs
from drbm_gp.engine.rows import Rows

# patient_id, SampleID, and the index that pandas saved.
_ID = re.compile(r"(^|[\W_])(?i:id)\W*$|[a-z]I[Dd]$|^Unnamed: 0$")
# Fewer rows than these differ, or are all empty; and are sorted, by chance.
_FEWEST_ROWS = 5
_FEWEST_SORTED = 20
_REMEDY = "If it is an input, list it in `features` (--features); if not, leave it out (--ignore)"


def left_out(X: Any, unlabelled: Any, y: Any, names: Sequence[str]) -> dict[int, str]:
    """The ids and the empty columns of the labelled rows X. Raises a `ValueError` for a column that may be either."""
    if scipy.sparse.issparse(X) or X.shape[1] == 1:
        return {}
    found, others = {}, 0 if unlabelled is None else unlabelled.shape[0]
    for j in distinct_whole_numbers(X):
        if _ID.search(names[j]):
            found[j] = "is an id"
        elif y is not None and np.ptp(X[:, j]) < 2 * (len(X) + others) and _is_sorted(y, np.asarray(X[:, j], float)):
            raise ValueError(
                f"column {names[j] or j!r} counts the rows in the order of their targets: it may drive them, or only "
                f"number a table that was sorted. {_REMEDY}"
            )
    if not Rows((X, unlabelled) if others else (X,)).has_gaps():
        return found
    known = share_known(X)
    elsewhere = share_known(unlabelled) if others else known
    for j in np.flatnonzero((known >= 0.5) & (elsewhere <= 0.05) & (others >= _FEWEST_ROWS)).tolist():
        doubt = f"column {names[j] or j!r} is empty where the target is"
        if j not in found and not are_runs(others, len(X)):
            raise ValueError(f"{doubt}: it may be an input that most rows lack, or a second outcome. {_REMEDY}")
        if j not in found:
            warn(f"{doubt}, and is used as an input: if it is a second outcome, leave it out")
            break
    return found | dict.fromkeys(np.flatnonzero(known + elsewhere == 0).tolist(), "is empty")


def share_known(X: Any) -> Float[np.ndarray, " columns"]:
    return sum(np.sum(~np.isnan(block), axis=0) for block in Rows((X,)).blocks()) / X.shape[0]


def distinct_whole_numbers(X: Any) -> list[int]:
    """The columns in which no value repeats."""
    first = np.sort(np.asarray(X[:100], float), axis=0)
    likely = np.all(first % 1 == 0, axis=0) & np.all(np.diff(first, axis=0) > 0, axis=0) & (len(X) >= _FEWEST_ROWS)
    return [int(j) for j in np.flatnonzero(likely) if len(np.unique(X[:, j])) == len(X)]


def _is_sorted(y: np.ndarray, counter: Float[np.ndarray, " rows"]) -> bool:
    """Whether each class comes in one run, or numbers rise or fall unevenly. Those of a real sweep do so smoothly."""
    order = np.argsort(counter)
    if y.ndim > 1 or len(y) < _FEWEST_SORTED or (values := len(pd.unique(y))) == 1:
        return False
    if np.sum(y[order][1:] != y[order][:-1]) >= values:
        return False
    if y.dtype.kind != "f":
        return True
    slopes = np.diff(y[order]) / np.diff(counter[order])
    is_uneven = np.median(np.abs(np.diff(slopes))) >= np.median(np.abs(slopes)) / 2
    return bool(is_uneven and (slopes.min() >= 0 or slopes.max() <= 0))
