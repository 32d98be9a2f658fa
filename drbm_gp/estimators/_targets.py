"""Checking and encoding targets."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d


def check_values(estimator: BaseEstimator, y: Any, rows: int) -> Float[np.ndarray, " rows"]:
    """Regression targets as finite floats."""
    y = _check_column(estimator, y, rows)
    try:
        return y.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must be numbers for regression ({error}): use a classifier for labels") from None


def encode_classes(estimator: BaseEstimator, y: Any, rows: int) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    """The sorted classes, and each label's index among them."""
    y = _check_column(estimator, y, rows)
    if y.dtype == object and not all(isinstance(label, str) for label in y):
        y = pd.Series(y).infer_objects().to_numpy()
    check_classification_targets(y)
    classes, index = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs at least two")
    return classes, index.astype(np.int32)


def class_indices(classes: np.ndarray, y: Any, name: str = "y") -> Int[np.ndarray, " rows"]:
    """Each label's index among known classes."""
    position = {label: i for i, label in enumerate(classes.tolist())}
    try:
        return np.array([position[label] for label in np.ravel(y).tolist()], np.int32)
    except KeyError as error:
        raise ValueError(f"{name} holds {error.args[0]!r}, which is not one of the training classes") from None


def _check_column(estimator: BaseEstimator, y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows but y has {len(y)}: inconsistent numbers of samples")
    for row in np.flatnonzero(~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y))[:1]:
        raise ValueError(f"y is {y[row]} (NaN or inf) in row {row}: pass rows without a target as X_unlabeled")
    return y
