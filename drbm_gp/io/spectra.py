"""How instruments export spectra: under two axes, or with a sample to each column."""

import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from drbm_gp._names import fold
from drbm_gp.data.cells import TEXT, is_missing, is_number, parse_numbers

logger = logging.getLogger(__name__)

# A unit must stand alone, since a thickness is in nanometres too.
_AXIS = re.compile(r"(?i)wave ?[ln]|wellen|longueur|raman|m/z|λ|cm\^?[-⁻−]|^\W*(wl|lambda|nm|[µμ]m|1/cm)\b")
# Among fewer points, order and smoothness come by chance.
_FEWEST_POINTS = 8
# Neighbouring points of a spectrum, and the spectra of one study, are correlated by more than this.
_ALIKE = 0.9


def as_numbers(cells: Sequence) -> np.ndarray:
    """With either decimal mark, and NaN for the rest."""
    text = np.array(cells, TEXT)
    return parse_numbers(np.strings.replace(text.ravel(), ",", "."), ".").reshape(text.shape)


def is_axis(name: str) -> bool:
    """Whether a column's name is that of a spectrum's axis."""
    return _AXIS.search(name) is not None


def is_ordered(values: np.ndarray) -> bool:
    """Whether numbers move one way, as the years or wavelengths in a header do."""
    steps = np.diff(values)
    return len(steps) > 1 and bool((steps > 0).all() or (steps < 0).all())


def are_two_axes(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two rows are one axis in two units, such as nanometres and wavenumbers, and hold no other number."""
    if len(first) != len(second):
        return False
    a, b = as_numbers([first, second])
    if (np.isnan(a) != np.isnan(b)).any() or np.isfinite(a).sum() < _FEWEST_POINTS:
        return False
    a, b = a[np.isfinite(a)], b[np.isfinite(b)]
    if not (is_ordered(a) and is_ordered(b) and a.min() > 0):
        return False
    return any(np.ptp(ratio) < 0.002 * ratio.mean() for ratio in (b * a, b / a))  # They are rounded.


def lies_sideways(names: Sequence[str] | None, rows: Sequence[list[str]], expected: Sequence[str], path: Path) -> bool:
    """Whether a table's first rows have an axis down one column, and a sample in each of the others."""
    wanted = set(map(fold, expected))
    if len(rows) < _FEWEST_POINTS or len(rows[0]) < 2 or wanted & set(map(fold, names or ())):
        return False
    place = _axis_column(names, rows)
    if not _may_be_an_axis([row[place] for row in rows]):
        return False
    if sum(fold(row[place]) in wanted for row in rows) > len(rows) / 2 or (names and is_axis(names[0])):
        return True
    are_spectra = _are_spectra(as_numbers([(row[:place] + row[place + 1 :])[:49] for row in rows]))
    if are_spectra and not place:
        raise ValueError(
            f"{path} may be spectra with a sample to each column: pass --transpose if so, or else --notranspose"
        )
    return are_spectra


def turned(names: Sequence[str] | None, rows: list[list[str]], path: Path) -> list[tuple[str, ...]]:
    """The axis as a header, and a row for each sample. A count of the points, or the axis again, is no sample."""
    place = _axis_column(names, rows)
    # Units, such as nm,-,-
    rows = [row for row in rows if is_number(row[place]) or not all(map(is_missing, row[:place] + row[place + 1 :]))]
    if not rows:
        raise ValueError(f"{path} has no data rows")
    columns = list(zip(names or map(str, range(len(rows[0]))), *rows, strict=True))
    axis, points = columns.pop(place), slice(1, None, 1 + len(rows) // (2 * _FEWEST_POINTS))
    if place and columns[0][1:4] in (("0", "1", "2"), ("1", "2", "3")):
        del columns[0]
    samples = [cells for cells in columns if any(cells[1:]) and not are_two_axes(axis[points], cells[points])]
    logger.info("%s: read with a sample to each column (--notranspose does not)", path)
    return [("sample", *axis[1:]), *samples]


def are_pairs(rows: Sequence[list[str]]) -> bool:
    """Whether the first row names the samples, each above an axis and a reading, as UV-Vis instruments export."""
    axes = rows[1][:-1:2] if len(rows) > 2 else []
    return bool(axes) and all(map(is_axis, axes)) and all(rows[0][: 2 * len(axes) : 2]) and not any(rows[0][1::2])


def from_pairs(rows: list[list[str]], path: Path) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of such a file with its axis once. What follows the readings is the instrument's log."""
    width = 2 * len(rows[1][:-1:2])
    readings = [row[:width] for row in itertools.takewhile(lambda row: is_number(row[0]), rows[2:])]
    if any(len(set(row[::2])) > 1 or len(row) < width for row in readings):
        raise ValueError(f"{path} has a pair of columns for each sample, and their axes differ: export them on one")
    return [rows[1][0], *rows[0][:width:2]], [[row[0], *row[1::2]] for row in readings]


def _axis_column(names: Sequence[str] | None, rows: Sequence[list[str]]) -> int:
    """The first, unless just one other is named like an axis and may be one."""
    named = [j for j, name in enumerate(names or ()) if is_axis(name)]
    return named[0] if len(named) == 1 and _may_be_an_axis([row[named[0]] for row in rows]) else 0


def _may_be_an_axis(cells: list[str]) -> bool:
    """A few rows may hold reference values, under their names."""
    values = as_numbers(cells)
    return np.isnan(values).sum() <= len(cells) / 4 and is_ordered(values[~np.isnan(values)])


def _are_spectra(x: Float[np.ndarray, "points samples"]) -> bool:
    """Whether the columns are smooth, and each is like the next."""
    if x.shape[1] < 3 or not np.isfinite(x).all() or not np.ptp(x, axis=0).all():
        return False
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    is_smooth = np.median(np.mean(np.diff(x, axis=0) ** 2, axis=0)) / 2 < 1 - _ALIKE
    return bool(is_smooth and np.median(np.mean(x[:, 1:] * x[:, :-1], axis=0)) > _ALIKE)
