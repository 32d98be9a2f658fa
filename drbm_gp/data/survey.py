"""Looking at the rows that a model is given, to find their `Scaling` and their kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn
from sklearn.utils.extmath import randomized_svd

from drbm_gp.data.coding import Coding, is_coded
from drbm_gp.data.columns import Columns
from drbm_gp.data.gaps import Factors, Gaps, Matrix, PerUnit
from drbm_gp.data.kinds import Kind
from drbm_gp.data.rules import Rules
from drbm_gp.data.scaling import Scaling, ranges, standard, uniform
from drbm_gp.engine.rows import Rows

# Under a kernel, two categories then lie 2 apart: a little more than two typical values of a standardised number.
# Standardising the indicators would put a rare category far from everything.
INDICATOR_SCALE = 0.7
# The rows that the model of the gaps is fitted to: fewer where there are no gaps yet, since it may never be used.
_ROWS_WITH_GAPS, _ROWS_WITHOUT = 2000, 500
# As many as tell the kind of data.
_STAND_IN_ROWS = 1000
# Factors beyond these fill no better, and the filled rows stop changing after these rounds.
_FACTORS, _ROUNDS = 20, 4
# Gaps that are scattered over more columns than this are dropouts, whose marks would drown the values.
_MOST_MARKS = 20


def survey(
    parts: Sequence[Any], columns: Columns, rules: Rules, visible: Any, kind: str = "auto"
) -> tuple[Scaling, Kind]:
    """The scaling of these encoded matrices, which leaves their gaps as they are, and their kind.

    `visible` is an RBM's, or for a kernel "plain" or "raw": see `Rules.scaling`.
    """
    width = parts[0].shape[1]
    visible = rules.families(visible, columns, width)
    if is_coded(visible):
        found: Any = "table" if kind == "auto" else kind
        return _by_family(parts, columns, visible), found
    coding = Coding.one_hot(columns, width) if columns.categories or columns.left_out else None
    rows = _coded_rows(parts, coding)
    has_gaps = rows.has_gaps()
    scaling, found = rules.scaling(_stand_in(rows) if has_gaps else rows, visible, kind)
    # Counts are modelled given their total, which a row with gaps lacks. And a stand-in's moments are only near.
    if has_gaps and scaling.visible != "bernoulli" and visible != "raw":
        if visible == "poisson":
            raise ValueError("counts are modelled given their total, which a row with gaps lacks: see `visible`")
        low, high = ranges(*rows.parts)
        constant = np.isinf(scaling.scale) | (low == high)
        scaling = standard(rows, ~constant).ignoring(constant, low)
    if coding is not None and visible == "plain":
        varying_indicator = coding.is_indicator & np.isfinite(scaling.scale)
        scaling = scaling.replace(scale=np.where(varying_indicator, INDICATOR_SCALE, scaling.scale))
    return scaling.replace(coding=coding), found


def with_gaps_filled(scaling: Scaling, parts: Sequence[Any], mark: bool = True) -> Scaling:
    """The scaling for a model that needs complete rows. To `mark` the gaps adds units."""
    rows = _coded_rows(parts, scaling.coding)
    has_gaps = rows.has_gaps()
    if not has_gaps and all(map(scipy.sparse.issparse, parts)):
        return scaling  # What a sparse matrix lacks is zeros, and its factors would be far larger than its rows.
    sample = rows.spread(_ROWS_WITH_GAPS if has_gaps else _ROWS_WITHOUT)
    marked = units_to_mark(sample) if mark and has_gaps else ()
    blocks = () if scaling.coding is None else scaling.coding.blocks
    standardised = scaling.visible == "gaussian" and np.any(np.isfinite(scaling.scale) & (scaling.scale != 1))
    return scaling.replace(
        gaps=Gaps(fit_factors(sample, *ranges(*rows.parts)), blocks, marked),
        shift=np.r_[scaling.shift, np.zeros(len(marked))],
        scale=np.r_[scaling.scale, np.full(len(marked), INDICATOR_SCALE if standardised else 1.0)],
    )


def _coded_rows(parts: Sequence[Any], coding: Coding | None) -> Rows:
    units = parts[0].shape[1] if coding is None else len(coding.sources)
    return uniform("gaussian", units).replace(coding=coding, dtype="float64").rows(*parts)


def _by_family(parts: Sequence[Any], columns: Columns, visible: Any) -> Scaling:
    """Gaussian columns are standardised, and the others taken as they are."""
    table = pd.DataFrame(Rows(tuple(parts), dtype=np.float64).dense())
    coding = Coding.for_families(table, columns, visible)
    gaussian = np.array(coding.families) == "gaussian"
    deviation = np.where(table.max() > table.min(), table.std(ddof=0), np.inf)
    shift, scale = np.where(gaussian, table.mean(), 0), np.where(gaussian, deviation, 1)
    name = "categorical" if set(coding.families) <= {"categorical", "none"} else "mixed"
    return Scaling(name, shift[coding.sources], scale[coding.sources], coding)


def _stand_in(rows: Rows) -> Rows:
    """Complete rows with the same kinds of value: a sample, each filled from its nearest row, and the extremes."""
    low, high = ranges(*rows.parts)
    nearest = sklearn.impute.KNNImputer(n_neighbors=1, keep_empty_features=True)
    sample = nearest.fit_transform(rows.spread(_STAND_IN_ROWS)).clip(low, high)
    return Rows((sample, np.array([low, high])) if len(sample) < len(rows) else (sample,), dtype=np.float64)


def fit_factors(x: Matrix, low: PerUnit, high: PerUnit) -> Factors:
    """Probabilistic PCA of a sample of the rows, standardised, alternating with filling them in."""
    low, high = np.nan_to_num(low), np.nan_to_num(high)
    x = np.where(np.isnan(x).all(axis=0), (low + high) / 2, x)
    mean, scale = np.nanmean(x, axis=0), np.nanstd(x, axis=0)
    scale = np.where(scale > 0, scale, 1)
    rows, units = x.shape
    count = max(min(_FACTORS, units - 1, rows // 3), 1)

    def fitted_to(filled: Matrix) -> Factors:
        u = (filled - mean) / scale
        variances = np.mean(u**2, axis=0)
        _, values, axes = randomized_svd(u / np.sqrt(rows), count, random_state=0)
        rest = (variances.sum() - np.sum(values**2)) / max(units - count, 1)
        L = axes.T * np.sqrt(np.maximum(values**2 - rest, 0))
        return Factors(mean, scale, L, np.maximum(variances - np.sum(L**2, axis=1), 1e-3), low, high)

    factors, rng = fitted_to(np.where(np.isnan(x), mean, x)), np.random.default_rng(0)
    for _ in range(_ROUNDS - 1 if np.isnan(x).any() else 0):
        factors = fitted_to(factors.fill(x, rng.standard_normal((rows, count + units))))
    return factors


def units_to_mark(x: Matrix) -> tuple[int, ...]:
    """One unit for each of the commonest patterns of gaps in these rows. Columns that go missing together share one."""
    missing = np.isnan(x)
    gappy = np.flatnonzero(missing.any(axis=0))
    distinct = gappy[~pd.DataFrame(missing[:, gappy].T).duplicated().to_numpy(bool)]
    commonest = distinct[np.argsort(-missing[:, distinct].sum(axis=0), kind="stable")[:_MOST_MARKS]]
    return tuple(sorted(commonest.tolist()))
