"""Tables as they come: pandas, polars and other data frames, arrays of objects, and plain matrices."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse


def as_table(X: Any) -> Any:
    """A pandas DataFrame, if X is any data frame or may hold text. A matrix of numbers stays as it is."""
    if isinstance(X, pd.DataFrame) or scipy.sparse.issparse(X):
        return X
    if hasattr(X, "columns"):
        return _from_other_frame(X)
    array = np.asanyarray(X)
    if array.ndim == 2 and array.dtype.kind in "OUT":
        return pd.DataFrame(np.asarray(X, dtype=object))
    return array


def _from_other_frame(X: Any) -> pd.DataFrame:
    import narwhals  # Only those who bring such a frame wait for it.

    def column(series: Any) -> Any:
        if series.dtype in (narwhals.Categorical, narwhals.Enum):
            return pd.Categorical(series.to_list())
        return series.to_numpy()

    frame = narwhals.from_native(X, eager_only=True)
    return pd.DataFrame({name: column(frame[name]) for name in frame.columns})


def stacked(*parts: Any) -> Any:
    """The rows of the tables that are not None as one, sparse if any is; None if there are none."""
    parts = tuple(part for part in parts if part is not None)
    if len(parts) < 2:
        return parts[0] if parts else None
    if any(map(scipy.sparse.issparse, parts)):
        return scipy.sparse.vstack([scipy.sparse.csr_matrix(part) for part in parts], format="csr")
    if any(isinstance(part, pd.DataFrame) for part in parts):
        frames = [pd.DataFrame(part) for part in parts]
        whole = pd.concat([frame.set_axis(frames[0].columns, axis=1) for frame in frames], ignore_index=True)
        for j, dtype in enumerate(frames[0].dtypes):
            if isinstance(dtype, pd.CategoricalDtype):  # pandas forgets that, unless all have the same categories.
                whole.isetitem(j, whole.iloc[:, j].astype("category"))
        return whole
    return np.concatenate(parts)
