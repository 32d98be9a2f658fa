"""Choosing the labels to hold out, and finding the rows that repeat others."""

import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Int
from scipy.sparse.csgraph import connected_components

# Folds are added until this many labels, and this many groups, have been held out, or all of them have.
_ENOUGH_LABELS, _ENOUGH_GROUPS = 200, 20
# Fewer different inputs than this are the levels of a design: new rows will repeat them too.
_FEWEST_DIFFERENT = 20
FEWEST_TO_HOLD_OUT = 10


class Labels(NamedTuple):
    """The rows to fit, the folds as positions among those, and whether the folds are of the user's groups."""

    rows: Int[np.ndarray, " rows"]
    folds: list[Int[np.ndarray, " held"]]
    grouped: bool


def arrange(
    rng: np.random.Generator, y: np.ndarray, classes: bool, fraction: float, groups: Any, repeats: np.ndarray | None
) -> Labels:
    """Leaves out copied rows, and makes folds of the others, stratified if y holds `classes`."""
    rows = np.arange(len(y)) if repeats is None else without_copies(repeats, y)
    if len(rows) < len(y):
        warnings.warn(f"{len(y) - len(rows)} rows repeat others exactly, target and all, and count once", stacklevel=2)
    groups = None if groups is None else _check_groups(groups, len(y))[rows]
    if not fraction or len(rows) < FEWEST_TO_HOLD_OUT:
        return Labels(rows, [], False)
    strata = y[rows] if classes else np.zeros(len(rows))
    return Labels(
        rows, folds(rng, strata, fraction, groups, None if repeats is None else repeats[rows]), groups is not None
    )


def interleave(rng: np.random.Generator, strata: np.ndarray) -> Int[np.ndarray, " rows"]:
    """A random order of the rows in which every stretch has each stratum in about its overall proportion."""
    position = np.empty(len(strata))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        position[rng.permutation(rows)] = (np.arange(len(rows)) + rng.random()) / len(rows)
    return np.argsort(position)


def split(
    rng: np.random.Generator, strata: np.ndarray, n_held: int, repeats: Int[np.ndarray, " rows"] | None
) -> tuple[Int[np.ndarray, " held"], Int[np.ndarray, " kept"]]:
    """About `n_held` rows, stratified, and the others. Rows with the same number in `repeats` stay together."""
    repeats = np.arange(len(strata)) if repeats is None else repeats
    place = np.argsort(interleave(rng, strata[np.unique(repeats, return_index=True)[1]]))[repeats]
    order = np.argsort(place, kind="stable")
    end = np.sum(place <= place[order[n_held - 1]])
    return order[:end], order[end:]


def folds(
    rng: np.random.Generator,
    strata: np.ndarray,
    fraction: float,
    groups: Any = None,
    repeats: Int[np.ndarray, " rows"] | None = None,
) -> list[Int[np.ndarray, " held"]]:
    """Disjoint sets of rows, each about `fraction` of them: stratified, or else made of whole groups.

    Rows with the same number in `repeats` stay together too, unless that would leave no groups to hold out.
    There are as many folds as hold out 200 rows and 20 groups, or all of them.

    >>> sorted(map(np.ndarray.tolist, folds(np.random.default_rng(0), np.zeros(4), 0.5, groups=list("abab"))))
    [[0, 2], [1, 3]]
    """
    unit_of_row, order = _units(rng, strata, groups, repeats)
    size = int(np.clip(round(fraction * len(order)), 1, len(order) - 1))
    found: list[np.ndarray] = []
    for end in range(size, len(order) + 1, size):
        found.append(np.flatnonzero(np.isin(unit_of_row, order[end - size : end])))
        if sum(map(len, found)) >= _ENOUGH_LABELS and end >= _ENOUGH_GROUPS:
            break
    return found


def partition(
    rng: np.random.Generator, strata: np.ndarray, count: int, groups: Any, repeats: Int[np.ndarray, " rows"] | None
) -> Int[np.ndarray, " rows"]:
    """A fold from 0 to `count` − 1 for every row, on the terms of `folds`."""
    unit_of_row, order = _units(rng, strata, groups, repeats)
    return (np.argsort(order) * min(count, len(order)) // len(order))[unit_of_row]


def _units(rng: np.random.Generator, strata: np.ndarray, groups: Any, repeats: Any) -> tuple[np.ndarray, np.ndarray]:
    """What each row must stay together with, as a number, and an order in which to hold those out."""
    if groups is None:
        unit_of_row = np.arange(len(strata)) if repeats is None else np.unique(repeats, return_inverse=True)[1]
        return unit_of_row, interleave(rng, strata[np.unique(unit_of_row, return_index=True)[1]])
    unit_of_row = _join(_check_groups(groups, len(strata)), repeats)
    return unit_of_row, rng.permutation(unit_of_row.max() + 1)


def _check_groups(groups: Any, rows: int) -> Int[np.ndarray, " rows"]:
    """The groups, numbered from 0."""
    if np.shape(groups) != (rows,):
        raise ValueError(f"groups must have one value for each of the {rows} labels, not shape {np.shape(groups)}")
    numbers, names = pd.factorize(np.asarray(groups), use_na_sentinel=False)
    if len(names) < 2:
        raise ValueError("groups must hold at least two different values, so that one can be held out")
    return numbers


def equal_rows(X: Any) -> Int[np.ndarray, " rows"] | None:
    """Numbers the different rows of a matrix from 0. None if no row repeats, or if only a few differ."""
    if scipy.sparse.issparse(X):
        X = X if X.has_sorted_indices else X.sorted_indices()
        rows = (X.indices[a:b].tobytes() + X.data[a:b].tobytes() for a, b in itertools.pairwise(X.indptr))
    else:
        rows = (row.tobytes() for row in X)
    numbers, different = pd.factorize(np.fromiter(map(hash, rows), np.int64))
    return numbers if _FEWEST_DIFFERENT <= len(different) < len(numbers) else None


def without_copies(repeats: Int[np.ndarray, " rows"], y: np.ndarray) -> Int[np.ndarray, " fewer"]:
    """The rows that are not copies of earlier ones, target and all.

    Where targets take few values, and some equal inputs disagree, the others agree by chance: all are measurements.
    """
    values, targets = np.unique(y, axis=0, return_inverse=True)
    first = np.flatnonzero(~pd.MultiIndex.from_arrays([repeats, targets.ravel()]).duplicated())
    return first if len(first) == repeats.max() + 1 or len(values) > 0.9 * len(first) else np.arange(len(y))


def _join(groups: Int[np.ndarray, " rows"], repeats: Int[np.ndarray, " rows"] | None) -> Int[np.ndarray, " rows"]:
    """The groups, with those that share an input made one."""
    if repeats is None:
        return groups
    shared = scipy.sparse.csr_array((np.ones(len(groups)), (groups, repeats)))
    count, joined = connected_components(shared @ shared.T)
    return joined[groups] if 2 * count > len(joined) else groups
