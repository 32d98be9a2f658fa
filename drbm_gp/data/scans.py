"""Finding the scans of one sample: rows that lie close together, and had one reference value copied to them.

A GP that takes them for independent labels sees no noise, and predicts each from its twins.
"""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Bool, Float, Int
from scipy.sparse.csgraph import connected_components

from drbm_gp.engine.rows import Rows, thin

Numbers = Int[np.ndarray, " rows"]
Points = Float[np.ndarray, "rows dims"]

# With fewer samples than this, close rows with one target may be clusters that new rows will fall into as well.
_FEWEST_SAMPLES = 8
# Scans spread by less than this share of the spread of all the rows, in their inputs and in their targets.
_INPUT_SPREAD, _TARGET_SPREAD = 0.3, 0.1
# Where targets agree by chance, a scan's twins must be this many times nearer than any other row.
_GAP = 2.5
_MOST_SCANS = 32
# Random projections to this many dimensions keep distances to about a tenth.
_DIMENSIONS = 64
_PROBED_ROWS = 200


def means_by(numbers: Numbers, values: Any) -> Any:
    """The mean of the rows of a matrix, sparse or not, for each number from 0."""
    share = 1 / np.bincount(numbers)[numbers]
    return scipy.sparse.csr_array((share, (numbers, np.arange(len(numbers))))) @ values


def tight_groups(x: Rows, y: np.ndarray, groups: Numbers) -> Numbers | None:
    """A number that is equal within each of the user's groups that is one sample; None unless most are."""
    if groups.max() + 1 < _FEWEST_SAMPLES or groups.max() + 1 == len(groups):
        return None
    targets = _standardised(y.reshape(len(y), -1))
    tight = (_spread(targets, groups) < _TARGET_SPREAD) & (_spread(_points(x), groups) < _INPUT_SPREAD)
    return _samples(groups, tight)


def find_scans(x: Rows, y: np.ndarray, values: Numbers, groups: Numbers | None) -> Numbers | None:
    """A number that is equal for the scans of a sample; None if there are none. `values` numbers the targets y."""
    if groups is not None:
        values = groups * (values.max() + 1) + values
    values = pd.factorize(values)[0]
    if len(values) <= _FEWEST_SAMPLES or values.max() + 1 == len(values):
        return None
    points = _points(x)
    if values.max() + 1 >= _FEWEST_SAMPLES and _is_continuous(y):
        found = _samples(values, _spread(points, values) < _INPUT_SPREAD)
        if found is not None:
            return found
    return _clumps(points, values)


def _is_continuous(y: np.ndarray) -> bool:
    """Whether the targets lie irregularly, and not on the grid of counts, classes or a coarse rounding."""
    steps = np.diff(np.unique(y.reshape(len(y), -1)[:, 0]))
    steps = steps[np.isfinite(steps)]
    return len(steps) > 1 and bool(steps.min() < 0.5 * np.median(steps))


def _samples(sets: Numbers, tight: Bool[np.ndarray, " sets"]) -> Numbers | None:
    """The tight sets as samples, and every other row as its own; None unless most of the sets with several are."""
    several = np.bincount(sets) > 1
    # One close pair of equal targets is chance.
    if np.sum(tight & several) < max(3, several.sum() / 2):
        return None
    return np.where(tight[sets], sets, len(sets) + np.arange(len(sets)))


def _clumps(points: Points, values: Numbers) -> Numbers | None:
    """The sets of rows with one target that stand apart from all others, if those hold most of the rows."""
    probed = thin(np.arange(len(points)), _PROBED_ROWS)
    if len(np.unique(_twins(points, values, probed)[0])) < 0.6 * len(probed):
        return None
    blocks = np.array_split(np.arange(len(points)), -(-len(points) // _PROBED_ROWS))
    rows, twins = np.hstack([_twins(points, values, block) for block in blocks])
    links = scipy.sparse.csr_array((np.ones(len(rows)), (rows, twins)), (len(points),) * 2)
    _, clump = connected_components(links.multiply(links.T))
    sizes = np.bincount(clump)
    # One clump to a class is the class itself, and so are a few.
    enough = np.sum(sizes > 1) >= max(_FEWEST_SAMPLES, min(3 * (values.max() + 1), _MOST_SCANS))
    tight = _spread(points, clump) < _INPUT_SPREAD
    return clump if enough and np.mean(((sizes > 1) & tight)[clump]) > 0.75 else None


def _twins(points: Points, values: Numbers, rows: Int[np.ndarray, " some"]) -> Int[np.ndarray, "2 pairs"]:
    """Pairs of a row and a neighbour on the near side of the widest gap among its neighbours with its target."""
    norms = np.sum(points**2, axis=1)
    d = norms[rows, None] + norms - 2 * points[rows] @ points.T
    d[np.arange(len(rows)), rows] = np.inf
    count = min(_MOST_SCANS, len(points) - 2)
    nearest = np.argpartition(d, count, axis=1)[:, : count + 1]
    nearest = np.take_along_axis(nearest, np.take_along_axis(d, nearest, 1).argsort(axis=1), 1)
    # Equal rows are left to `labels.copies`, which knows a design's replicates from copies.
    d = np.take_along_axis(d, nearest, 1)
    agree = np.logical_and.accumulate(values[nearest[:, :-1]] == values[rows, None], axis=1) & (d[:, :1] > 1e-12)
    gaps = np.where(agree, d[:, 1:] / np.maximum(d[:, :-1], 1e-12), 0)
    is_twin = (np.arange(count) <= gaps.argmax(axis=1)[:, None]) & (gaps.max(axis=1)[:, None] > _GAP**2)
    return np.stack([rows[np.nonzero(is_twin)[0]], nearest[:, :-1][is_twin]])


def _spread(points: Points, sets: Numbers) -> Float[np.ndarray, " sets"]:
    """The standard deviation within each set, as a share of that of all the points."""
    sizes = np.bincount(sets)
    squares = np.bincount(sets, np.sum((points - means_by(sets, points)[sets]) ** 2, axis=1))
    return np.sqrt(squares / np.maximum(sizes - 1, 1) / (points.var(axis=0).sum() or 1.0))


def _points(x: Rows) -> Points:
    """The rows standardised, with a gap at the mean, and in few dimensions."""
    if x.shape[1] <= _DIMENSIONS:
        return _standardised(x.dense())
    mean, scale = _moments(x.spread(1000))
    axes = np.random.default_rng(0).standard_normal((x.shape[1], _DIMENSIONS))
    return np.vstack([np.nan_to_num((block - mean) / scale) @ axes for block in x.blocks()])


def _standardised(x: Points) -> Points:
    mean, scale = _moments(x)
    return np.nan_to_num((x - mean) / scale)


def _moments(x: Points) -> tuple[np.ndarray, np.ndarray]:
    """Those of the known values. A column that is constant, up to rounding, gets an infinite scale."""
    known = np.maximum(np.sum(~np.isnan(x), axis=0), 1)
    mean = np.nansum(x, axis=0) / known
    scale = np.sqrt(np.nansum((x - mean) ** 2, axis=0) / known)
    return mean, np.where(scale > 1e-12 * np.abs(mean), scale, np.inf)
