"""What earlier formats made of a table's columns and rows. Their checkpoints hold weights that belong to this."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from drbm_gp.data import scans
from drbm_gp.data.labels import Labels, equal_rows
from drbm_gp.data.leaks import distinct_whole_numbers, share_known
from drbm_gp.data.scans import Numbers, as_points, means_by, spread
from drbm_gp.engine.rows import Rows

_ID = re.compile(r"(^|[\W_])(?i:id)\W*$|[a-z]I[Dd]$")
_COUNTER = re.compile(r"(^|[\W_])(index|idx|no|nr|num|number|row|sample|record)\W*$|^#$|^unnamed", re.IGNORECASE)
_TIME = re.compile(r"time|date|year|month|week|day|hour|min|sec|step|cycle|epoch|age|^t$", re.IGNORECASE)


def left_out(X: Any, unlabelled: Any, y: Any, names: Sequence[str]) -> dict[int, str]:
    """Format 4 left out ids, counters, and columns that were empty in five or more unlabelled rows."""
    if scipy.sparse.issparse(X) or X.shape[1] == 1:
        return {}
    found = {j: "is an id" for j in distinct_whole_numbers(X) if _is_id(np.asarray(X[:, j], float), y, names[j])}
    known = share_known(X)
    elsewhere = known if unlabelled is None else share_known(unlabelled)
    if unlabelled is not None and unlabelled.shape[0] >= 5:
        outcomes = np.flatnonzero((known >= 0.5) & (elsewhere <= 0.05)).tolist()
        found |= dict.fromkeys(outcomes, "is empty where the target is, so it is an outcome too")
    return found | dict.fromkeys(np.flatnonzero(known + elsewhere == 0).tolist(), "is empty")


def _is_id(values: np.ndarray, y: Any, name: str) -> bool:
    steps = np.diff(values)
    if _ID.search(name):
        return True
    if _COUNTER.search(name):
        return bool(np.all(steps > 0) or np.ptp(values) == len(values) - 1)
    if np.ndim(y) != 1 or _TIME.search(name) or not (values[0] in (0, 1) and np.all(steps == 1) and len(y) >= 30):
        return False
    y = pd.Series(np.asarray(y))
    return y.nunique() > 1 and (y.is_monotonic_increasing or y.is_monotonic_decreasing)


class _Merged(Labels):
    """Labels whose input is the mean of their rows."""

    def inputs(self, x: Rows) -> Rows:
        return dataclasses.replace(x, parts=(means_by(self.place, x.parts[0][x.places]),), subset=None)


def without_copies(X: Any, y: np.ndarray, groups: Any) -> Labels:
    """Formats 2 to 4 also counted once the replicates that agreed, where few targets tied."""
    labels, values = Labels.one_each(y, groups), _numbered(y)
    if (repeats := equal_rows(X)) is None:
        return labels
    pairs, different = pd.factorize(repeats * len(y) + values)
    are_copies = len(different) == repeats.max() + 1 or values.max() + 1 > 0.9 * len(different)
    return labels._replace(repeats=repeats).first_of(pairs if are_copies else np.arange(len(y)))


def with_scans_merged(X: Any, y: np.ndarray, groups: Any) -> Labels:
    """Format 4 made one label of the scans of a sample."""
    labels = without_copies(X, y, groups)
    x, same = Rows((X,), subset=labels.first, dtype=np.float64), None
    if (groups := labels.groups) is not None and groups.max() + 1 >= scans.FEWEST_SAMPLES and not np.isnan(y).any():
        targets = as_points(Rows((labels.y.reshape(len(groups), -1),), dtype=np.float64))
        is_tight = (spread(targets, groups) < scans.TARGET_SPREAD) & (spread(as_points(x), groups) < scans.INPUT_SPREAD)
        same = _tight_sets(groups, is_tight)
    if same is None and (same := find_scans(x, labels.y, groups)) is None:
        return labels
    return _Merged(*labels.first_of(same)._replace(y=means_by(pd.factorize(same)[0], labels.y)))


def find_scans(x: Rows, y: np.ndarray, groups: Numbers | None) -> Numbers | None:
    """Format 4's: equal targets that lie irregularly, each with inputs close together; or else clumps."""
    values = _numbered(y)
    values = pd.factorize(values if groups is None else groups * len(y) + values)[0]
    if len(y) <= scans.FEWEST_SAMPLES or values.max() + 1 == len(y):
        return None
    points, steps = as_points(x), np.diff(np.unique(y.reshape(len(y), -1)[:, 0]))
    steps, found = steps[np.isfinite(steps)], None
    if values.max() + 1 >= scans.FEWEST_SAMPLES and len(steps) > 1 and steps.min() < 0.5 * np.median(steps):
        found = _tight_sets(values, spread(points, values) < scans.INPUT_SPREAD)
    return scans.clumps(points, values) if found is None else found


def _tight_sets(sets: Numbers, is_tight: np.ndarray) -> Numbers | None:
    several = np.bincount(sets) > 1
    return scans.only(sets, is_tight) if np.sum(is_tight & several) >= max(3, several.sum() / 2) else None


def _numbered(y: np.ndarray) -> Numbers:
    return np.unique(np.nan_to_num(y, nan=np.inf), axis=0, return_inverse=True)[1].ravel()
