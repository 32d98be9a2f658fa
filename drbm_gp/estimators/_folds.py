"""Choosing the labels to hold out."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

# Folds are added until this many labels, and this many groups, have been held out, or all of them have.
_ENOUGH_LABELS, _ENOUGH_GROUPS = 200, 20


def interleave(rng: np.random.Generator, strata: np.ndarray) -> Int[np.ndarray, " rows"]:
    """A random order of the rows in which every stretch has each stratum in about its overall proportion."""
    position = np.empty(len(strata))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        position[rng.permutation(rows)] = (np.arange(len(rows)) + rng.random()) / len(rows)
    return np.argsort(position)


def folds(
    rng: np.random.Generator, strata: np.ndarray, fraction: float, groups: Any = None
) -> list[Int[np.ndarray, " held"]]:
    """Disjoint sets of rows, each about `fraction` of them: stratified, or else made of whole groups."""
    if groups is None:
        unit_of_row, order = np.arange(len(strata)), interleave(rng, strata)
    else:
        if np.shape(groups) != (len(strata),):
            raise ValueError(
                f"groups must have one value for each of the {len(strata)} labels, not shape {np.shape(groups)}"
            )
        unit_of_row, names = pd.factorize(np.asarray(groups), use_na_sentinel=False)
        if len(names) < 2:
            raise ValueError("groups must hold at least two different values, so that one can be held out")
        order = rng.permutation(len(names))
    size = int(np.clip(round(fraction * len(order)), 1, len(order) - 1))
    found: list[np.ndarray] = []
    for end in range(size, len(order) + 1, size):
        found.append(np.flatnonzero(np.isin(unit_of_row, order[end - size : end])))
        if sum(map(len, found)) >= _ENOUGH_LABELS and end >= _ENOUGH_GROUPS:
            break
    return found
