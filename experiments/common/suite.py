"""Twenty-five real tables, and the protocol by which they are split."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from drbm_gp.io.datasets._sources import Source, reading
from experiments.common import fields

# The tables of each group. The target is the last column of a file.
GROUPS = {
    "mixed regression": ("concrete", "diamonds", "ames", "wages", "txhousing"),
    "mixed classification": ("credit", "churn", "vehicle", "hpc_jobs", "segmentation"),
    "wide": ("tecator", "melting_point", "musk", "osuleaf"),
    "design": ("buchwald_hartwig", "direct_arylation", "crossed_barrel"),
    "fields": tuple(fields.TASKS),
}
TABLES = tuple(name for names in GROUPS.values() for name in names)
CLASSIFICATIONS = (*GROUPS["mixed classification"], "musk", "osuleaf", "cells", "gas_kind")
SHIFTS = ("column", "target")
# A column with fewer different values than this is no number to go beyond.
_FEWEST_VALUES = 10


class Split(NamedTuple):
    """Labelled, test and unlabelled rows."""

    x: pd.DataFrame
    y: np.ndarray
    x_test: pd.DataFrame
    y_test: np.ndarray
    unlabeled: pd.DataFrame


def read(name: str) -> tuple[pd.DataFrame, Any]:
    """The rows that have a target, and those targets. They have no download: see docs/benchmark-data.md."""
    if name in fields.TASKS:
        x, y = fields.table(name)
        return pd.DataFrame(x), y
    with reading(Source(f"suite/{name}.csv.gz")) as path:
        table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    table = table[table.iloc[:, -1].notna()]
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy(str if name in CLASSIFICATIONS else float)


def split(x: pd.DataFrame, y: np.ndarray, labels: int, seed: int) -> Split | None:
    """As `fields.split`; None if the table has too few rows, or the labels are all alike."""
    known, test, rest = fields.positions(len(y), labels, seed)
    if len(test) < min(1000, 2 * len(y) // 5) or len(set(y[known])) < 2:
        return None
    return Split(x.iloc[known], y[known], x.iloc[test], y[test], x.iloc[rest])


def shifted(x: pd.DataFrame, y: np.ndarray, shift: str, labels: int, seed: int) -> Split | None:
    """Training rows from the lower 70% of the target, or of the number most correlated with it; tests from the top 15%.

    None if the table has no such number, or too few rows on either side.
    """
    order = y
    if shift == "column":
        numbers = x.select_dtypes("number")
        numbers = numbers.loc[:, numbers.nunique() >= _FEWEST_VALUES]
        if numbers.empty:
            return None
        order = numbers[numbers.rank().corrwith(pd.Series(y, x.index).rank()).abs().idxmax()].to_numpy()
    low, high = np.nanquantile(order, [0.7, 0.85])
    rows = np.random.default_rng(seed).permutation(len(y))
    below, test = rows[order[rows] <= low], rows[(order[rows] >= high) & (order[rows] > low)][:1000]
    if len(below) < labels or not len(test):
        return None
    return Split(x.iloc[below[:labels]], y[below[:labels]], x.iloc[test], y[test], x.iloc[below[labels:]])
