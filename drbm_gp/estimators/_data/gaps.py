"""Rows with missing values, for the rules that look at complete ones."""

import numpy as np
import sklearn

from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._data.scaling import ranges

_SAMPLE_ROWS = 1000


def stand_in(rows: Rows) -> Rows:
    """Complete rows that look like these: a sample, each filled from its nearest row, and the columns' extremes."""
    low, high = ranges(*rows.parts)
    nearest = sklearn.impute.KNNImputer(n_neighbors=1, keep_empty_features=True)
    sample = nearest.fit_transform(rows.spread(_SAMPLE_ROWS)).clip(low, high)
    return Rows((sample, np.array([low, high])) if len(sample) < len(rows) else (sample,), dtype=np.float64)
