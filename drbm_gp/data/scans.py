"""Finding the scans of one sample: rows that lie close together, and had one reference value copied to them.

A GP that takes them for independent labels sees no noise, and predicts each from its twins.
"""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.special
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components

from drbm_gp.engine.rows import Rows, thin

Numbers = Int[np.ndarray, " rows"]
Points = Float[np.ndarray, "rows dims"]

# With fewer samples than this, close rows with one target may be clusters that new rows will fall into as well.
FEWEST_SAMPLES = 8
# A clump or a group is one sample if it spreads by less than these shares of the spread of all the rows.
INPUT_SPREAD = 0.3
TARGET_SPREAD = 0.1
# Tied rows are scans if their squared distance is under this share of that to the next target, beyond this chance.
_TIED_SHARE = 0.5
_CHANCE = 1e-3
# Where targets agree by chance, a scan's twins must be this many times nearer than any other row.
_GAP = 2.5
# More rows with one target are a class, or a pile on a bound.
_MOST_SCANS = 32
# Random projections to this many dimensions keep distances to about a tenth.
_DIMENSIONS = 64
_PROBED_ROWS = 200


def find_scans(x: Rows, y: np.ndarray, groups: Numbers | None, are_numbers: bool) -> Numbers | None:
    """Numbers the samples from 0; None if each row is its own. A sample lies within one of the `groups`."""
    y = np.nan_to_num(y.reshape(len(y), -1))
    values = np.unique(y if groups is None else np.c_[y, groups], axis=0, return_inverse=True)[1].ravel()
    if len(y) <= FEWEST_SAMPLES or (groups is None and values.max() + 1 == len(y)):
        return None
    points = as_points(x)
    found = _ties(points, values) if are_numbers and values.max() + 1 >= FEWEST_SAMPLES else None
    if found is None and groups is not None and groups.max() + 1 >= FEWEST_SAMPLES:
        targets = as_points(Rows((y,), dtype=np.float64))
        is_tight = (spread(points, groups) < INPUT_SPREAD) & (spread(targets, groups) < TARGET_SPREAD)
        is_tight &= np.bincount(groups) > 1
        found = only(groups, is_tight) if 2 * is_tight.sum() > np.sum(np.bincount(groups) > 1) else None
    found = clumps(points, values) if found is None else found
    return None if found is None else pd.factorize(found)[0]


def means_by(numbers: Numbers, values: Any) -> Any:
    """The mean of the rows of a matrix, sparse or not, for each number from 0."""
    share = 1 / np.bincount(numbers)[numbers]
    return scipy.sparse.csr_array((share, (numbers, np.arange(len(numbers))))) @ values


def _ties(points: Points, values: Numbers) -> Numbers | None:
    """The sets of rows with one target, unless they tie by rounding: they are then as near to the next target."""
    order, sizes = np.argsort(values, kind="stable"), np.bincount(values)
    own, starts = values[order], np.cumsum(sizes) - sizes

    def distance_to(sets: Numbers) -> Float[np.ndarray, " rows"]:
        """From each row, in order, to a row of that set: in its own, the next one."""
        other = starts[sets] + (np.arange(len(order)) - starts[own] + 1) % sizes[sets]
        return np.sum((points[order] - points[order[other]]) ** 2, axis=1)

    within, to_next = distance_to(own), distance_to(np.abs(own - 1))
    is_tied = within > 1e-12  # Equal rows are replicates.
    if not is_tied.any():
        return None
    near = _TIED_SHARE * np.median(to_next[is_tied])
    chance = scipy.special.bdtr(np.sum(is_tied & (within > to_next)), is_tied.sum(), 0.5)
    if np.median(within[is_tied]) > near or chance > _CHANCE:
        return None
    mean = np.bincount(own, within) / sizes
    return only(values, (mean > 1e-12) & (mean < near) & (sizes <= _MOST_SCANS))


def only(sets: Numbers, chosen: np.ndarray) -> Numbers:
    """The chosen sets, and every other row as its own."""
    return np.where(chosen[sets], sets, len(sets) + np.arange(len(sets)))


def clumps(points: Points, values: Numbers) -> Numbers | None:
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
    enough = np.sum(sizes > 1) >= max(FEWEST_SAMPLES, min(3 * (values.max() + 1), _MOST_SCANS))
    tight = spread(points, clump) < INPUT_SPREAD
    return clump if enough and np.mean(((sizes > 1) & tight)[clump]) > 0.75 else None


def _twins(points: Points, values: Numbers, rows: Int[np.ndarray, " some"]) -> Int[np.ndarray, "2 pairs"]:
    """Pairs of a row and a neighbour on the near side of the widest gap among its neighbours with its target."""
    norms = np.sum(points**2, axis=1)
    d = norms[rows, None] + norms - 2 * points[rows] @ points.T
    d[np.arange(len(rows)), rows] = np.inf
    count = min(_MOST_SCANS, len(points) - 2)
    nearest = np.argpartition(d, count, axis=1)[:, : count + 1]
    nearest = np.take_along_axis(nearest, np.take_along_axis(d, nearest, 1).argsort(axis=1), 1)
    # Equal rows are left to `labels`, which knows a design's replicates from copies.
    d = np.take_along_axis(d, nearest, 1)
    agree = np.logical_and.accumulate(values[nearest[:, :-1]] == values[rows, None], axis=1) & (d[:, :1] > 1e-12)
    gaps = np.where(agree, d[:, 1:] / np.maximum(d[:, :-1], 1e-12), 0)
    is_twin = (np.arange(count) <= gaps.argmax(axis=1)[:, None]) & (gaps.max(axis=1)[:, None] > _GAP**2)
    return np.stack([rows[np.nonzero(is_twin)[0]], nearest[:, :-1][is_twin]])


def spread(points: Points, sets: Numbers) -> Float[np.ndarray, " sets"]:
    """The standard deviation within each set, as a share of that of all the points."""
    sizes = np.bincount(sets)
    squares = np.bincount(sets, np.sum((points - means_by(sets, points)[sets]) ** 2, axis=1))
    return np.sqrt(squares / np.maximum(sizes - 1, 1) / (points.var(axis=0).sum() or 1.0))


def as_points(x: Rows) -> Points:
    """The rows standardised, with a gap at the mean, and in few dimensions. A constant column does not count."""
    sample = pd.DataFrame(x.dense() if x.shape[1] <= _DIMENSIONS else x.spread(1000))
    mean, scale = sample.mean().to_numpy(), sample.std(ddof=0).to_numpy()
    scale = np.where(scale > 1e-12 * np.abs(mean), scale, np.inf)
    blocks = (np.nan_to_num((block - mean) / scale) for block in x.blocks())
    if x.shape[1] <= _DIMENSIONS:
        return np.vstack(list(blocks))
    axes = np.random.default_rng(0).standard_normal((x.shape[1], _DIMENSIONS))
    return np.vstack([block @ axes for block in blocks])
