"""The labels that some rows amount to, and which of them must be held out together."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Bool, Float, Int
from scipy.sparse.csgraph import connected_components

from drbm_gp._warnings import warn
from drbm_gp.data.scans import find_scans
from drbm_gp.engine.rows import Rows

# Fewer different inputs than this are the levels of a design: new rows will repeat them too.
_FEWEST_DIFFERENT = 20


class Labels(NamedTuple):
    """Each row is a label, unless it is a copy of an earlier one.

    Attributes:
      y: their targets.
      first: the row of each.
      place: for each row, its label; −1 if it is left out.
      groups: for each label, the number of the user's group, or else of its sample; None without either.
      repeats: for each label, a number that it shares with those of equal inputs; None if there are no such.
      samples: for each label, a number that it shares with the other scans of its sample; None if there are no such.
    """

    y: Float[np.ndarray, "labels *columns"]
    first: Int[np.ndarray, " labels"]
    place: Int[np.ndarray, " rows"]
    groups: Int[np.ndarray, " labels"] | None = None
    repeats: Int[np.ndarray, " labels"] | None = None
    samples: Int[np.ndarray, " labels"] | None = None

    @classmethod
    def one_each(cls, y: np.ndarray, groups: Any = None) -> "Labels":
        """Every row is a label."""
        rows = np.arange(len(y))
        return cls(y, rows, rows, None if groups is None else number_groups(groups, len(y)))

    def first_of(self, same: Int[np.ndarray, " labels"]) -> "Labels":
        """Of the labels with one number in `same`, the first stands for all."""
        same = pd.factorize(same)[0]
        first = np.unique(same, return_index=True)[1]
        groups, repeats = (
            None if numbers is None else np.unique(numbers[first], return_inverse=True)[1]
            for numbers in (self.groups, self.repeats)
        )
        return Labels(self.y[first], self.first[first], same[self.place], groups, repeats)

    def places(self, kept: Bool[np.ndarray, " labels"]) -> Int[np.ndarray, " rows"]:
        """Each row's label among those that are kept; −1 if it is not."""
        return np.where(kept, np.cumsum(kept) - 1, -1)[self.place]

    def inputs(self, x: Rows) -> Rows:
        """The input of each label, given the rows."""
        return x.select(self.first)

    @property
    def together(self) -> Int[np.ndarray, " labels"] | None:
        """A number that is equal for labels that must be held out together; None if no two must."""
        return self.repeats if self.groups is None else join(self.groups, self.repeats)


def find_labels(X: Any, y: np.ndarray, groups: Any, are_numbers: bool) -> Labels:
    """The labels of the encoded rows X, whose targets y are laid out for a likelihood."""
    labels = Labels.one_each(y, groups)._replace(repeats=equal_rows(X))
    if labels.repeats is not None:
        pairs = np.unique(np.column_stack([labels.repeats, np.nan_to_num(y, nan=np.inf)]), axis=0)
        # Where some equal inputs disagree, they are replicates, and the others agree by chance.
        if len(pairs) == labels.repeats.max() + 1:
            warn(f"{len(y) - len(pairs)} rows repeat others exactly, target and all, and count once")
            labels = labels.first_of(labels.repeats)
    samples = find_scans(Rows((X,), subset=labels.first, dtype=np.float64), labels.y, labels.groups, are_numbers)
    if samples is None:
        return labels
    if labels.groups is not None and labels.groups.any():
        return labels._replace(samples=samples)
    warn(
        f"the {len(samples):,} labelled rows look like scans of {samples.max() + 1:,} samples: those of a sample are "
        "held out together, and share the error of its target"
    )
    return labels._replace(groups=samples, samples=samples)


def number_groups(groups: Any, rows: int) -> Int[np.ndarray, " rows"]:
    """The groups, numbered from 0."""
    if np.shape(groups) != (rows,):
        raise ValueError(f"groups must have one value for each of the {rows} labels, not shape {np.shape(groups)}")
    return pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]


def equal_rows(X: Any) -> Int[np.ndarray, " rows"] | None:
    """Numbers the different rows of a matrix from 0. None if no row repeats, or if only a few differ."""
    if scipy.sparse.issparse(X):
        X = X if X.has_sorted_indices else X.sorted_indices()
        rows = (X.indices[a:b].tobytes() + X.data[a:b].tobytes() for a, b in itertools.pairwise(X.indptr))
    else:
        rows = (row.tobytes() for row in X)
    numbers, different = pd.factorize(np.fromiter(map(hash, rows), np.int64))
    return numbers if _FEWEST_DIFFERENT <= len(different) < len(numbers) else None


def join(groups: Int[np.ndarray, " rows"], repeats: Int[np.ndarray, " rows"] | None) -> Int[np.ndarray, " rows"]:
    """The groups, with those that share an input made one, unless that would leave too few to hold out."""
    if repeats is None:
        return groups
    shared = scipy.sparse.csr_array((np.ones(len(groups)), (groups, repeats)))
    count, joined = connected_components(shared @ shared.T)
    return joined[groups] if 2 * count > len(joined) else groups
