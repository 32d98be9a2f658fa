"""Checking and encoding targets."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from drbm_gp.engine.rows import as_dense


def check_values(estimator: BaseEstimator, y: Any, rows: int) -> Float[np.ndarray, " rows"]:
    """Regression targets as finite floats."""
    y = _check_column(estimator, y, rows)
    try:
        return y.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must be numbers for regression ({error}): use a classifier for labels") from None


def check_targets(
    estimator: BaseEstimator, y: Any, rows: int, names: list[str] | None = None
) -> Float[np.ndarray, "rows *targets"]:
    """`check_values`, or a column for each of several targets, with NaN in some. A fitted model gives their `names`."""
    if names == [] or (not names and (y is None or not is_label_sets(y))):
        return check_values(estimator, y, rows)
    if names and isinstance(y, pd.DataFrame) and names != list(map(str, range(len(names)))):
        if sorted(map(str, y.columns)) != sorted(names):
            raise ValueError(f"y has the columns {list(y.columns)}, but the model's targets are {names}")
        y = y.rename(columns=str)[names]
    y = pd.DataFrame(y if isinstance(y, pd.DataFrame) else as_dense(y)).to_numpy(float, na_value=np.nan)
    if y.shape != (rows, len(names or y.T)):
        raise ValueError(
            f"y must have shape {(rows, len(names or y.T))}, not {y.shape}: inconsistent numbers of samples"
        )
    for row in np.flatnonzero(np.isinf(y).any(axis=1) | np.isnan(y).all(axis=1))[:1]:
        raise ValueError(f"y is inf, or all NaN, in row {row}: pass rows without any target as X_unlabeled")
    return y


def check_noise(noise: Any, rows: int) -> Float[np.ndarray, " rows"]:
    """A known variance for each label, from one for all or one each."""
    noise = np.asarray(noise, float)
    if noise.shape not in ((), (rows,)) or not np.all(np.isfinite(noise) & (noise >= 0)):
        raise ValueError(f"noise must be a finite variance ≥ 0, or one for each of the {rows} labels")
    return np.broadcast_to(noise, rows)


def more_classes(estimator: Any, y: Any, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A fitted classifier's classes with any new ones, the places of its own among them, and those of the labels."""
    known, y = estimator.classes_, _check_column(estimator, y, rows)
    if isinstance(known.tolist()[0], str) != isinstance(y.tolist()[0], str):
        raise ValueError(f"y holds {y.tolist()[0]!r}, but the model's classes are like {known.tolist()[0]!r}")
    classes, index = encode_classes(estimator, np.concatenate([known, y]), len(known) + rows)
    return known if len(classes) == len(known) else classes, index[: len(known)], index[len(known) :]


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


def is_label_sets(y: Any) -> bool:
    """Whether y is a matrix with a column for each of several labels."""
    shape = getattr(y, "shape", None) or np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def check_label_sets(
    y: Any, rows: int | None = None, columns: int | None = None, name: str = "y"
) -> Float[np.ndarray, "rows labels"]:
    """Several labels for each row as 0, 1 and NaN, with the numbers of rows and columns checked if they are given."""
    y = as_dense(y)
    if y.ndim != 2 or y.shape != (rows or len(y), columns or y.shape[1]):
        raise ValueError(f"{name} must have shape ({rows or 'rows'}, {columns or 'labels'}), not {y.shape}")
    missing = pd.isna(y)
    y = np.where(missing, 0, y) if missing.any() else y
    for row, column in np.argwhere((y != 0) & (y != 1))[:1]:
        raise ValueError(
            f"{name} holds {y.tolist()[row][column]!r} in row {row}, column {column}: "
            "a matrix of several labels takes 0, 1, or NaN for a missing one"
        )
    return np.where(missing, np.nan, y).astype(np.float32)


def _check_column(estimator: BaseEstimator, y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows but y has {len(y)}: inconsistent numbers of samples")
    for row in np.flatnonzero(~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y))[:1]:
        raise ValueError(f"y is {y[row]} (NaN or inf) in row {row}: pass rows without a target as X_unlabeled")
    return y
