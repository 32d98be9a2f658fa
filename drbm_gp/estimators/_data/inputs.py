"""Checking inputs: their values, their columns' names, and their range."""

import numbers
import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._data.coding import Coding
from drbm_gp.estimators._data.scaling import ROUNDING, Scaling, ranges

_NAMED_COLUMNS = 3


def check_matrix(estimator: BaseEstimator, X: Any, *, reset: bool = False, name: str = "X") -> Any:
    """X as an array or CSR matrix with the estimator's columns: finite, or NaN if it takes that. Maps stay on disk."""
    for title, column in (
        X.select_dtypes(["object", "string", "category"]).items() if isinstance(X, pd.DataFrame) else ()
    ):
        for text in column[pd.to_numeric(column, errors="coerce").isna()].dropna().iloc[:1]:
            raise ValueError(
                f"column {title!r} of {name} holds text, such as {text!r}: one-hot encode it, or for categorical units "
                "give its codes. The automatic GPs take text as it is"
            )
    X = validate_data(estimator, named(estimator, X, reset), reset=reset, accept_sparse="csr", ensure_all_finite=False)
    values = X.data if scipy.sparse.issparse(X) else X
    # A sum is finite only if its terms are, and needs no copy; a sum that overflows finds nothing below.
    with np.errstate(over="ignore", invalid="ignore"):
        suspect = values.dtype.kind == "f" and not np.isfinite(values.sum())
    if suspect:
        start, gaps = 0, get_tags(estimator).input_tags.allow_nan
        for block in Rows((X,), dtype=np.float64).blocks():
            for row, column in np.argwhere(np.isinf(block) if gaps else ~np.isfinite(block))[:1]:
                raise ValueError(
                    f"{name} has {'NaN' if np.isnan(block[row, column]) else 'inf'} in row {start + row} of "
                    f"{_column(estimator, column)}: impute the value or drop the row"
                )
            start += len(block)
    return X


def check_extra(estimator: BaseEstimator, X: Any, name: str) -> Any:
    """`check_matrix` for optional further rows; None if there are none."""
    if X is None or (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
        return None
    if len(shape := np.shape(X)) == 2 and shape[1] != estimator.n_features_in_:
        raise ValueError(f"{name} has {shape[1]} columns, but X has {estimator.n_features_in_}")
    return check_matrix(estimator, X, name=name)


def check_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """A weight for each row: none negative, and not all zero."""
    weights = np.asarray(sample_weight, float)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight must have one value for each of the {rows} rows, not shape {weights.shape}")
    if not (np.all(np.isfinite(weights) & (weights >= 0)) and weights.any()):
        raise ValueError("sample_weight must be finite and not negative, and the weights must not all be zero")
    return weights


def checked_rows(estimator: BaseEstimator, X: Any, check_range: bool = True) -> Any:
    """New rows for a fitted estimator, checked."""
    check_is_fitted(estimator)
    X = check_matrix(estimator, X)
    if check_range:
        check_support(estimator, estimator.scaling_, X)
    warn_of_ignored_columns(estimator, estimator.scaling_, X)
    return X


def check_support(estimator: BaseEstimator, scaling: Scaling | Coding, *parts: Any, slack: float = 1.0) -> None:
    """Refuses rows that lie outside the range of the units by more than `slack` times its width."""
    if scaling.visible == "gaussian":
        return
    (low, high), (bottom, top) = ranges(*parts), (scaling.shift, scaling.shift + scaling.scale)
    if isinstance(scaling, Coding):
        for row, j in (unseen := scaling.unseen(*parts))[:1]:
            warnings.warn(
                f"{_column(estimator, j)} holds {Rows(parts, dtype=np.float64)[np.array([row])][0, j]:g}, which counts "
                f"as none of its categories in training (values like it: {len(unseen):,}); if the column is a number, "
                "name its family in `visible`",
                stacklevel=5,
            )
    if scaling.visible != "poisson":
        binary = np.array(scaling.families) == "bernoulli" if isinstance(scaling, Coding) else True
        for j in np.flatnonzero(binary & (np.maximum(bottom - low, high - top) > slack * scaling.scale))[:1]:
            raise ValueError(
                f"{_column(estimator, j)} holds {high[j] if high[j] > top[j] else low[j]:g}, but Bernoulli units "
                f"take values in [{bottom[j]:g}, {top[j]:g}]: rescale the data, or fit with visible='gaussian'"
            )
    else:
        for j in np.flatnonzero(low < 0)[:1]:
            raise ValueError(
                f"{_column(estimator, j)} holds {low[j]:g}, but Poisson units take counts, which are never "
                "negative: mend the data, or fit with visible='gaussian'"
            )


def check_known(estimator: BaseEstimator, *parts: Any) -> None:
    """Refuses a column without a single value."""
    for j in np.flatnonzero(np.isnan(ranges(*parts)[0]))[:1]:
        raise ValueError(f"{_column(estimator, j)} has no known value: leave it out")


def warn_of_ignored_columns(estimator: BaseEstimator, scaling: Scaling, X: Any) -> None:
    """Names the columns that were constant in training, and have other values in X."""
    if not (ignored := np.flatnonzero(np.isinf(scaling.scale))).size:
        return
    was, (low, high) = scaling.shift[ignored], (bound[ignored] for bound in ranges(X))
    now = np.where(high - was > was - low, high, low)
    if (moved := np.flatnonzero(np.abs(now - was) > 2 * ROUNDING * np.abs(was) + 1e-12)).size:
        changes = [f"{_column(estimator, ignored[i])} was {was[i]:.9g} and is {now[i]:.9g}" for i in moved]
        more = f", and {len(moved) - _NAMED_COLUMNS} more" * (len(moved) > _NAMED_COLUMNS)
        warnings.warn(
            f"the model ignores columns that were constant in training: {', '.join(changes[:_NAMED_COLUMNS])}{more}",
            stacklevel=5,
        )


def named(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """A DataFrame with its names as text, which alone scikit-learn compares. 0, 1, 2, … are positions, not names."""
    if reset:
        vars(estimator).pop("numbered_columns_", None)
    if not isinstance(X, pd.DataFrame) or all(type(name) is str for name in X.columns):
        return X
    names = [f"{name:.15g}" if isinstance(name, numbers.Real) else str(name) for name in X.columns]
    positions = list(map(str, range(len(names))))
    if names == positions and (reset or set(getattr(estimator, "feature_names_in_", ())) != set(names)):
        if reset:
            estimator.numbered_columns_ = True
        return X
    if hasattr(estimator, "numbered_columns_") and set(names) == set(positions):
        raise ValueError("The feature names should match those that were passed during fit, and in the same order")
    return X.set_axis(names, axis=1)


def _column(estimator: BaseEstimator, index: int) -> str:
    names = getattr(estimator, "feature_names_in_", None)
    return f"column {index}" if names is None else f"column {names[index]!r}"
