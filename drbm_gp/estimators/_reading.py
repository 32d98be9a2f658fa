"""From the arguments of `fit` to `Data`, and from a new table to rows, with scikit-learn's checks."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import check_array
from sklearn.utils.validation import column_or_1d, validate_data

from drbm_gp._names import find_column
from drbm_gp._warnings import warn
from drbm_gp.data import censoring, targets
from drbm_gp.data.columns import NOT_STATED, Columns
from drbm_gp.data.dataset import Data
from drbm_gp.data.rules import Rules
from drbm_gp.data.tables import as_table
from drbm_gp.deep_kernel.networks import flattened
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._pipelines import check_same_scale, in_a_pipeline

_CHECKS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}


def read(
    estimator: Any,
    rules: Rules,
    X: Any,
    y: Any = None,
    X_unlabeled: Any = None,
    fixed: Columns | None = None,
    **more: Any,
) -> Data:
    """Reads the training data, and gives the estimator its `columns_`, unless a trained network has `fixed` them.

    A row without a target joins the unlabelled ones. `more` holds the other arguments of `fit`.
    """
    table, y_val = as_table(X), more.pop("y_val", None)
    stated = _stated(estimator, table, fixed)
    extra = _like(table, X_unlabeled, "X_unlabeled", stated)
    X_val = _like(table, more.pop("X_val", None), "X_val", stated)
    estimator.columns_ = Columns.of(table, extra, stated) if fixed is None else fixed
    rows = encode(estimator, table, reset=True)
    unlabelled = None if extra is None else encode(estimator, extra, name="X_unlabeled")
    check_same_scale(rows, unlabelled, "X_unlabeled")
    data = Data(estimator.columns_, rows, unlabelled=unlabelled, index=row_names(table), **per_row(rows, **more))
    data = data._replace(positions=np.arange(rows.shape[0]))
    if estimator.__sklearn_tags__().target_tags.required:
        y, names = read_targets(estimator, y, rows.shape[0])
        if is_regressor(estimator):
            given, (y, censored) = np.asarray(y), censoring.read(y)
            data = data._replace(censored=censored, given_y=given)
        known = rules.has_target(y, classes=is_classifier(estimator))
        if not known.any():
            raise ValueError("no row has a target: every y is NaN, None or empty")
        data = data._replace(y=np.asarray(y), target_names=names)
        if not known.all() and not (is_used := known | ~rules.is_blank(rows)).all():
            data, known = data.select(np.flatnonzero(is_used)), known[is_used]
        data = data.labelled_where(known)
    if fixed is None and stated is None:
        data = _without_leaks(estimator, rules, data)
    if X_val is not None:
        data = data._replace(X_val=encode(estimator, X_val, name="X_val"), y_val=y_val)
        check_same_scale(rows, data.X_val, "X_val")
    return data


def read_targets(estimator: BaseEstimator, y: Any, rows: int) -> tuple[Any, list[Any] | None]:
    """A target for each of these rows, and the names of several."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    y = targets.as_targets(y)
    names = list(getattr(y, "columns", range(y.shape[1]))) if targets.is_several(y) else None
    if names is None and np.ndim(y) != 1:
        y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)}: inconsistent numbers of samples")
    return y, names


def read_numbers(
    estimator: BaseEstimator, y: Any, predictions: np.ndarray, known_names: list[str] | None
) -> np.ndarray:
    """The targets by which to score a regressor's predictions, in their shape, with NaN for any that is missing."""
    y = targets.in_order(*read_targets(estimator, y, len(predictions)), known_names)
    values, sides = censoring.read(y, least_target(estimator))
    return censoring.nearest(values, sides, predictions.reshape(values.shape)).reshape(predictions.shape)


def outcomes(estimator: Any) -> pd.DataFrame:
    """The targets of the rows in `held_out_`, as they were given, under their names."""
    if estimator.held_out_ is None:
        raise ValueError("this model was saved by a release that did not keep its labels as measured: fit it again")
    if "y" in estimator.held_out_:
        return estimator.held_out_[["y"]].set_axis([getattr(estimator, "target_name_", None) or "y"], axis=1)
    names = list(estimator.classes_ if is_classifier(estimator) else estimator.target_names_)
    return estimator.held_out_[[f"y_{name}" for name in names]].set_axis(names, axis=1)


def least_target(estimator: Any) -> Any:
    """The least of each of a regressor's targets so far, if it has kept them."""
    return np.inf if getattr(estimator, "held_out_", None) is None else outcomes(estimator).min().to_numpy()


def per_row(X: Any, groups: Any = None, noise: Any = None, sample_weight: Any = None) -> dict[str, Any]:
    """These arguments as arrays, checked against the rows of X."""
    rows = X.shape[0]
    if groups is not None and np.shape(groups := np.asarray(groups)) != (rows,):
        raise ValueError(f"groups must have one value for each of the {rows} labels, not shape {groups.shape}")
    if noise is not None and np.shape(noise := np.asarray(noise))[:1] not in ((), (rows,)):
        raise ValueError(f"noise must be a finite variance ≥ 0, or one for each of the {rows} labels")
    if sample_weight is not None and np.shape(sample_weight := np.asarray(sample_weight)) != (rows,):
        raise ValueError(f"sample_weight must have one value for each of the {rows} rows, not {sample_weight.shape}")
    return {"groups": groups, "noise": noise, "sample_weight": sample_weight}


def encode(estimator: Any, X: Any, *, reset: bool = False, name: str = "X") -> Any:
    """A table as an array or CSR matrix with the estimator's columns. A memory map stays on disk."""
    table = _with_text_names(estimator, flattened(as_table(X), estimator.input_shape_), reset)
    if isinstance(table, pd.DataFrame):
        table = table if reset else with_left_out_columns(estimator, table)
        validate_data(estimator, table, reset=reset, skip_check_array=True)
        rows = check_array(estimator.columns_.encode(table), estimator=estimator, input_name=name, **_CHECKS)
    else:
        rows = estimator.columns_.encode(validate_data(estimator, table, reset=reset, **_CHECKS))
    _refuse_infinity(estimator, rows, name)
    return rows


def row_names(table: Any, start: int = 0) -> np.ndarray:
    """A DataFrame's index, if it is of numbers or text, and otherwise positions from `start`."""
    if isinstance(table, pd.DataFrame) and table.index.inferred_type in ("integer", "string"):
        return table.index.to_numpy()
    return start + np.arange(table.shape[0])


def column_name(estimator: BaseEstimator, index: int | np.integer) -> str:
    names = getattr(estimator, "feature_names_in_", None)
    return f"column {index}" if names is None else f"column {names[index]!r}"


def _stated(estimator: Any, table: Any, fixed: Columns | None) -> list[int] | None:
    """The positions of its `features`, or of those of a network that it is to train."""
    features = estimator.features
    if features is None and fixed is None:
        features = getattr(getattr(estimator, "network", None), "features", None)
    if features is None or table.ndim != 2:
        return None
    names = _text_names(table) if isinstance(table, pd.DataFrame) else None
    stated = [find_column(str(feature), names, table.shape[1], "X") for feature in features]
    if fixed is not None and set(stated) != set(range(table.shape[1])) - set(fixed.left_out):
        raise ValueError("the network is trained already, and on other columns than these `features`")
    return stated


def _like(table: Any, other: Any, name: str, stated: list[int] | None) -> Any:
    """More rows of a table, or None. Of a DataFrame, only the `stated` columns are needed."""
    if other is None or (other := as_table(other)).shape[:1] == (0,):
        return None
    if stated and isinstance(table, pd.DataFrame) and set(table.columns[stated]) <= set(getattr(other, "columns", ())):
        return other.reindex(columns=table.columns)
    if table.ndim == other.ndim == 2 and other.shape[1] != table.shape[1]:
        raise ValueError(f"{name} has {other.shape[1]} columns, but X has {table.shape[1]}. {in_a_pipeline(name)}")
    return other


def _without_leaks(estimator: Any, rules: Rules, data: Data) -> Data:
    """Finds the columns that are no features, and says so."""
    names = getattr(estimator, "feature_names_in_", [""] * data.X.shape[1])
    left_out = rules.left_out(data.X, data.unlabelled, data.y, names) | data.columns.left_out
    if len(left_out) == data.X.shape[1]:
        raise ValueError(f"no column is a feature: {column_name(estimator, 0)} {left_out[0]}, and so on")
    for reason in dict.fromkeys(left_out.values()):
        columns = [column_name(estimator, j) for j in sorted(left_out) if left_out[j] == reason]
        others = f", as are {len(columns) - 1:,} more like it" if len(columns) > 1 else ""
        warn(f"{columns[0]} {reason}, and is left out{others}")
    estimator.columns_ = data.columns._replace(left_out=left_out)
    return data._replace(columns=estimator.columns_)


def with_left_out_columns(estimator: Any, table: Any) -> Any:
    """A DataFrame of new rows need not have them. If the features were stated, it may have any others."""
    if not (isinstance(table, pd.DataFrame) and hasattr(estimator, "feature_names_in_")):
        return table
    names, left_out = estimator.feature_names_in_, estimator.columns_.left_out
    if not left_out and estimator.features is None:
        return table
    table = table.set_axis(_text_names(table), axis=1)
    is_stated = estimator.features is not None or NOT_STATED in left_out.values()
    if is_stated and set(np.delete(names, list(left_out))) <= set(table.columns):
        return table.reindex(columns=names)
    for j in sorted(left_out):
        if names[j] not in table.columns and j <= table.shape[1]:
            table.insert(j, names[j], np.nan)
    return table


def _text_names(table: pd.DataFrame) -> list[str]:
    return [f"{name:.15g}" if isinstance(name, numbers.Real) else str(name) for name in table.columns]


def _with_text_names(estimator: Any, table: Any, reset: bool) -> Any:
    """A DataFrame with its names as text, which alone scikit-learn compares. 0, 1, 2, … are positions, not names."""
    if reset:
        vars(estimator).pop("numbered_columns_", None)
    if not isinstance(table, pd.DataFrame) or all(type(name) is str for name in table.columns):
        return table
    names = _text_names(table)
    positions = list(map(str, range(len(names))))
    if names == positions and (reset or set(getattr(estimator, "feature_names_in_", ())) != set(names)):
        if reset:
            estimator.numbered_columns_ = True
        return table
    if hasattr(estimator, "numbered_columns_") and set(names) == set(positions):
        raise ValueError("The feature names should match those that were passed during fit, and in the same order")
    return table.set_axis(names, axis=1)


def _refuse_infinity(estimator: BaseEstimator, X: Any, name: str) -> None:
    values = X.data if scipy.sparse.issparse(X) else X
    # A sum is finite only if its terms are, and needs no copy; a sum that overflows finds nothing below.
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype.kind != "f" or np.isfinite(values.sum()):
            return
    start = 0
    for block in Rows((X,), dtype=np.float64).blocks():
        if np.isinf(block).any():
            row, column = np.argwhere(np.isinf(block))[0]
            where = f"row {start + row} of {column_name(estimator, column)}"
            raise ValueError(f"{name} has inf in {where}: mend the value, or write NaN for a missing one")
        start += len(block)
