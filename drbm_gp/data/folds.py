"""Choosing the labels to hold out."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from drbm_gp.data.labels import Labels, join, number_groups

Numbers = Int[np.ndarray, " rows"]

# Folds are added until this many labels, and this many groups, have been held out, or all of them have.
ENOUGH_LABELS = 200
ENOUGH_GROUPS = 20
# Fewer held-out errors than this say less than the evidence does.
FEWEST_TO_HOLD_OUT = 10


class Folds(NamedTuple):
    """Disjoint sets of labels to hold out. If they are `grouped`, leaving out one label at a time would flatter.

    `samples` are those of the `Labels`.
    """

    held: list[Int[np.ndarray, " held"]]
    grouped: bool = False
    samples: Numbers | None = None

    @classmethod
    def of(cls, fold: Numbers, grouped: bool, samples: Numbers | None = None) -> "Folds":
        """From the number of each label's fold."""
        return cls([np.flatnonzero(fold == number) for number in np.unique(fold)], grouped, samples)

    def numbers(self, labels: int) -> Numbers:
        """The number of each label's fold; −1 if it is in none."""
        fold = np.full(labels, -1)
        for number, held in enumerate(self.held):
            fold[held] = number
        return fold


def some_folds(
    rng: np.random.Generator, labels: Labels, classes: Numbers | None, fraction: float, cover: bool = True
) -> Folds:
    """The `folds` of these labels, stratified by any `classes`; none if there are too few, or `fraction` is 0."""
    if not fraction or len(labels.y) < FEWEST_TO_HOLD_OUT:
        return Folds([], samples=labels.samples)
    strata = np.zeros(len(labels.y)) if classes is None else classes
    held = folds(rng, strata, fraction, labels.groups, labels.repeats, cover)
    return Folds(held, is_grouped(labels.groups), labels.samples)


def partition(rng: np.random.Generator, labels: Labels, classes: Numbers | None, count: int) -> Numbers:
    """A fold from 0 to `count` − 1 for every label, on the terms of `folds`."""
    strata = np.zeros(len(labels.y)) if classes is None else classes
    unit_of_row, order = _units(rng, strata, labels.groups, labels.repeats)
    return (np.argsort(order) * min(count, len(order)) // len(order))[unit_of_row]


def folds(
    rng: np.random.Generator,
    strata: np.ndarray,
    fraction: float,
    groups: Any = None,
    repeats: Numbers | None = None,
    cover: bool = False,
) -> list[Int[np.ndarray, " held"]]:
    """Disjoint sets of rows, each about `fraction` of them: stratified, or else made of whole groups.

    Rows with the same number in `repeats` stay together too, unless that would leave no groups to hold out.
    There are as many folds as hold out 200 rows and 20 groups, or as many as fit. To `cover` the rows, those are
    then cut so that none is left over.

    >>> from drbm_gp.deep_kernel import folds
    >>> sorted(map(np.ndarray.tolist, folds(np.random.default_rng(0), np.zeros(4), 0.5, groups=list("abab"))))
    [[0, 2], [1, 3]]
    """
    unit_of_row, order = _units(rng, strata, groups, repeats)
    size = int(np.clip(round(fraction * len(order)), 1, len(order) - 1))
    found: list[np.ndarray] = []
    for end in range(size, len(order) + 1, size):
        found.append(np.flatnonzero(np.isin(unit_of_row, order[end - size : end])))
        if sum(map(len, found)) >= ENOUGH_LABELS and end >= ENOUGH_GROUPS:
            return found
    if cover:
        parts = np.array_split(order, max(round(len(order) / size), 2))
        return [np.flatnonzero(np.isin(unit_of_row, part)) for part in parts]
    return found


def split(
    rng: np.random.Generator, strata: np.ndarray, n_held: int, together: Numbers | None
) -> tuple[Int[np.ndarray, " held"], Int[np.ndarray, " kept"]]:
    """About `n_held` rows, stratified, and the others. Rows with the same number in `together` stay so."""
    together = np.arange(len(strata)) if together is None else together
    first_rows = np.unique(together, return_index=True)[1]
    place = np.argsort(interleave(rng, strata[first_rows]))[together]
    order = np.argsort(place, kind="stable")
    end = np.sum(place <= place[order[n_held - 1]])
    return order[:end], order[end:]


def interleave(rng: np.random.Generator, strata: np.ndarray) -> Numbers:
    """A random order of the rows in which every stretch has each stratum in about its overall proportion."""
    position = np.empty(len(strata))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        position[rng.permutation(rows)] = (np.arange(len(rows)) + rng.random()) / len(rows)
    return np.argsort(position)


def is_grouped(groups: Numbers | None) -> bool:
    """Whether any two labels share their number."""
    return groups is not None and groups.max() + 1 < len(groups)


def _units(rng: np.random.Generator, strata: np.ndarray, groups: Any, repeats: Any) -> tuple[Numbers, np.ndarray]:
    """What each row must stay together with, as a number, and an order in which to hold those out."""
    if groups is None:
        unit_of_row = np.arange(len(strata)) if repeats is None else np.unique(repeats, return_inverse=True)[1]
        first_rows = np.unique(unit_of_row, return_index=True)[1]
        return unit_of_row, interleave(rng, strata[first_rows])
    groups = number_groups(groups, len(strata))
    if groups.max() == 0:
        raise ValueError("groups must hold at least two different values, so that one can be held out")
    unit_of_row = join(groups, repeats)
    return unit_of_row, rng.permutation(unit_of_row.max() + 1)
