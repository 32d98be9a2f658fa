"""Rows that a pipeline has handed past its earlier steps. scikit-learn does so with every parameter of a fit."""

from typing import Any

import numpy as np
import pandas as pd

from drbm_gp.engine.rows import Rows

# Fewer rows say nothing of a scale, and more add nothing.
_FEWEST_ROWS = 10
_MOST_ROWS = 1000
# Among the rows of a search's fold, a standardised column has a mean and a deviation within this of 0 and 1.
_SLACK = 0.5
# Other rows are plainly on another scale if their mean is this many deviations off, or their deviation this many fold.
_FAR = 3.0


def in_a_pipeline(name: str) -> str:
    """The end of an error message."""
    marked = "; or put those rows in X, with NaN as their y" * (name == "X_unlabeled")
    return (
        f"In a pipeline, {name} passes the earlier steps only with Pipeline(steps, transform_input=[{name!r}]) and "
        f"sklearn.set_config(enable_metadata_routing=True){marked}"
    )


def check_same_scale(X: Any, other: Any, name: str) -> None:
    """Raises a `ValueError` if X looks as a scaler leaves it, and most columns of the other rows are far from that."""
    if other is None or min(X.shape[0], other.shape[0]) < _FEWEST_ROWS:
        return
    ours, theirs = (pd.DataFrame(Rows((rows,), dtype=np.float64).spread(_MOST_ROWS)) for rows in (X, other))
    ours, theirs = (table.loc[:, ours.std() > 0] for table in (ours, theirs))
    is_standardised = (ours.mean().abs() < _SLACK) & ((ours.std() - 1).abs() < _SLACK)
    is_shifted, ratio = theirs.mean().abs() > _FAR, theirs.std()
    is_off = is_standardised & (is_shifted | (ratio > _FAR) | (ratio < 1 / _FAR))
    is_in_unit_range = (ours.min() >= 0) & (ours.max() <= 1 + 1e-9) & (ours.max() - ours.min() > _SLACK)
    is_off |= is_in_unit_range & (theirs.abs().median() > _FAR)
    if is_off.mean() > 0.5:
        raise ValueError(f"X looks scaled, and {name} is plainly on another scale. {in_a_pipeline(name)}")
