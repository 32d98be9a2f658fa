"""Checking inputs, choosing their family of visible units, and scaling them for it."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from jaxtyping import Float
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from drbm_gp import rbm
from drbm_gp.training.rows import Rows, as_dense

Visible: TypeAlias = Literal["auto", "bernoulli", "gaussian", "poisson"]
Columns: TypeAlias = Float[np.ndarray, " columns"]

_UNITS: dict[str, rbm.Units] = {"bernoulli": rbm.Bernoulli(), "gaussian": rbm.Gaussian(), "poisson": rbm.Poisson()}


class Scaling(NamedTuple):
    """The family of the visible units, and the map (x − shift) / scale from raw inputs to them."""

    visible: str
    shift: Columns
    scale: Columns

    @property
    def units(self) -> rbm.Units:
        return _UNITS[self.visible]

    def apply(self, x: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
        """Raw inputs as the visible units see them, in float32."""
        return self.rows(x if scipy.sparse.issparse(x) else np.asarray(x)).dense()

    def invert(self, x: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
        """The inverse of `apply`."""
        return x * self.scale + self.shift

    def rows(self, *parts: Any, dtype: type = np.float32) -> Rows:
        """A scaled view of the matrices that are not None."""
        shift, scale = (self.shift if self.shift.any() else None, self.scale if np.any(self.scale != 1) else None)
        return Rows(tuple(part for part in parts if part is not None), shift, scale, dtype=dtype)


def check_matrix(estimator: BaseEstimator, X: Any, *, reset: bool = False, name: str = "X") -> Any:
    """X as a finite array or CSR matrix with the estimator's columns. Memory-mapped arrays stay on disk."""
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
    values = X.data if scipy.sparse.issparse(X) else X
    # A sum is finite only if its terms are, and needs no copy; a sum that overflows finds nothing below.
    with np.errstate(over="ignore", invalid="ignore"):
        suspect = values.dtype.kind == "f" and not np.isfinite(values.sum())
    if suspect:
        start = 0
        for block in Rows((X,), dtype=np.float64).blocks():
            for row, column in np.argwhere(~np.isfinite(block))[:1]:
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


def fit_scaling(estimator: BaseEstimator, visible: Visible, *parts: Any) -> Scaling:
    """Chooses the units if `visible` is "auto", and the scaling that suits them.

    Values in [0, 1] get Bernoulli units, and so do intensities such as 8-bit pixels on a black ground, divided
    by their maximum. Sparse, small whole numbers are counts. Anything else is standardised for Gaussian units.
    """
    rows = Rows(tuple(p for p in parts if p is not None), dtype=np.float64)
    low, high = _ranges(*rows.parts)
    shift, scale = np.zeros_like(low), np.ones_like(low)
    if visible == "auto":
        visible = _choose(rows.spread(2000), low, high)
        if visible == "bernoulli":
            scale *= max(high.max(), 1)
    if visible == "gaussian":
        shift = sum(block.sum(axis=0) for block in rows.blocks()) / np.full_like(low, len(rows))
        variance = sum(((block - shift) ** 2).sum(axis=0) for block in rows.blocks()) / len(rows)
        scale = np.where(high > low, np.sqrt(variance), 1)
    scaling = Scaling(visible, shift, scale)
    _check_ranges(estimator, scaling, low, high, slack=1e-6)
    return scaling


def kind_of_data(visible: str, sample: Any) -> Literal["table", "words", "images", "signals"]:
    """What scaled rows look like. In all but a table, many columns say the same thing, so that they can be perturbed.

    Words are counts or sparse indicators, images are other values in [0, 1], and signals are real-valued.
    """
    rows, columns = sample.shape
    if columns < 50:
        return "table"
    if visible == "gaussian":
        return "signals"
    return "words" if visible == "poisson" or (sample != 0).sum() < 0.05 * rows * columns else "images"


def check_support(estimator: BaseEstimator, scaling: Scaling, X: Any) -> None:
    """Refuses new rows that are plainly not on the scale that the units were trained on."""
    if scaling.visible != "gaussian":
        _check_ranges(estimator, scaling, *_ranges(X), slack=1.0)


def checked_rows(estimator: BaseEstimator, X: Any, check_range: bool = True) -> Any:
    """New rows for a fitted estimator, checked."""
    check_is_fitted(estimator)
    X = check_matrix(estimator, X)
    if check_range:
        check_support(estimator, estimator.scaling_, X)
    return X


def _ranges(*parts: Any) -> tuple[Columns, Columns]:
    def dense(row: Any) -> Columns:
        return np.ravel(as_dense(row)).astype(float)

    # In slices, because a sparse matrix is copied to be reduced over its rows.
    slices = [(part, slice(i, i + 50_000)) for part in parts for i in range(0, part.shape[0], 50_000)]
    low, high = zip(*((dense(p[s].min(axis=0)), dense(p[s].max(axis=0))) for p, s in slices), strict=True)
    return np.min(low, axis=0), np.max(high, axis=0)


def _choose(sample: Float[np.ndarray, "rows columns"], low: Columns, high: Columns) -> Visible:
    if low.min() >= 0 and high.max() <= 1 + 1e-6:
        return "bernoulli"
    if low.min() < 0 or not sample.any():
        return "gaussian"
    zeros, values = np.mean(sample == 0), sample[sample > 0]
    whole = np.all(values == np.round(values))
    # A column that is typically large is a measurement among indicators, not a word.
    if whole and zeros > 0.6 and np.median(values) <= 3 and np.median(sample, axis=0).max() <= 30:
        return "poisson"
    return "bernoulli" if zeros > 0.3 and np.median(high[high > 0]) >= 0.9 * high.max() else "gaussian"


def _check_ranges(estimator: BaseEstimator, scaling: Scaling, low: Columns, high: Columns, slack: float) -> None:
    if scaling.visible == "bernoulli":
        outside = np.maximum(-low, high - scaling.scale) > slack * scaling.scale
        for j in np.flatnonzero(outside)[:1]:
            raise ValueError(
                f"{_column(estimator, j)} holds {high[j] if high[j] > scaling.scale[j] else low[j]:g}, but Bernoulli "
                f"units take values in [0, {scaling.scale[j]:g}]: rescale the data, or fit with visible='gaussian'"
            )
    if scaling.visible == "poisson":
        for j in np.flatnonzero(low < 0)[:1]:
            raise ValueError(
                f"{_column(estimator, j)} holds {low[j]:g}, but Poisson units take counts, which are never "
                "negative: mend the data, or fit with visible='gaussian'"
            )


def _column(estimator: BaseEstimator, index: int) -> str:
    names = getattr(estimator, "feature_names_in_", None)
    return f"column {index}" if names is None else f"column {names[index]!r}"
