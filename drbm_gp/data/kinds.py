"""Telling what kind of data a sample of rows is, and which family of visible units suits it.

The signs are the shape of the values and how much the columns repeat one another, never the units or a count of
the columns.
"""

from typing import Literal, TypeAlias

import numpy as np
from jaxtyping import Float

from drbm_gp.engine.rows import thin

Kind: TypeAlias = Literal["table", "words", "images", "signals"]
Sample: TypeAlias = Float[np.ndarray, "rows columns"]

_PROBED_COLUMNS = 200


def kind_of_data(x: Sample, may_be_images: bool) -> Kind:
    """Words are sparse, images are intensities on a ground, and signals are other columns that repeat one another."""
    filled = np.mean(x != 0)
    if not np.ptp(x, axis=0).any() or _one_hot(x):
        return "table"
    sparse = x.min() == 0 and (is_counts(x) or (filled < 0.4 and _in_one_unit(x)))
    if sparse and filled < 0.05:
        return "words"
    copies, closest = redundancy(x)
    if may_be_images and closest > 0.5 and copies > (4 if is_binary(x - x.min()) else 2) and _on_a_ground(x):
        return "images"
    if sparse and filled * x.shape[1] >= 10 and (filled < 0.2 or not is_binary(x)):
        return "words"
    return "signals" if copies >= 10 and not is_binary(x) else "table"


def may_be_images(x: Sample) -> bool:
    """Bits are pixels only if neighbouring columns go together. A fingerprint's go together too, in no order."""
    if not is_binary(x - x.min()):
        return True
    z = x - x.mean(axis=0)
    return bool(np.sum(z[:, 1:] * z[:, :-1]) > 0.25 * np.sum(z**2))


def family(x: Sample, kind: Kind, least: float, most: float) -> str:
    """Bernoulli units for bits, images and words in [0, 1], Poisson units for counts, and otherwise Gaussian ones.

    `least` and `most` are the extremes of all the rows, of which x is a sample.
    """
    bits = least >= 0 and is_binary(x) and most <= max(x.max(), 1)
    if least >= 0 and is_counts(x) and kind in ("table", "words"):
        return "poisson"
    return "bernoulli" if bits or kind == "images" or (kind == "words" and least >= 0 and most <= 1) else "gaussian"


def is_binary(x: Sample) -> bool:
    """Whether every value is zero or one same positive number."""
    return bool(x.min() >= 0 and np.all((x == 0) | (x == x.max())))


def is_counts(x: Sample) -> bool:
    """Whether the values are small whole numbers, many of them zero."""
    zeros, values = np.mean(x == 0), x[x != 0]
    if zeros < 0.25 or not values.size or values.min() < 0 or np.any(values % 1) or np.median(values) > 3:
        return False
    # A column that is typically large is a measurement, unless it stands among many rare counts that are not bits.
    among_counts = zeros > 0.6 and np.mean(x.max(axis=0) > 1) > 0.2
    typical = np.median(x, axis=0).max()
    return bool(values.max() > 1 and (among_counts or typical <= (30 if zeros > 0.6 else 3)) and not _one_hot(x))


def redundancy(x: Sample) -> tuple[float, float]:
    """How many columns say what a typical one does, Σₖ corr²ⱼₖ beyond chance, and its highest correlation with one."""
    z = x[:, np.ptp(x, axis=0) > 0]
    if min(z.shape) < 2 or len(z) < 4:
        return 1.0, 0.0
    z -= z.mean(axis=0)
    z = (z / np.linalg.norm(z, axis=0)).astype(np.float32)
    probed = thin(np.arange(z.shape[1]), _PROBED_COLUMNS)
    correlation = z[:, probed].T @ z
    correlation[np.arange(len(probed)), probed] = 0
    beyond_chance = np.sum(correlation**2, axis=1) - (z.shape[1] - 1) / (len(z) - 1)
    return 1 + max(float(beyond_chance.mean()), 0), float(np.median(correlation.max(axis=1)))


def _one_hot(x: Sample) -> bool:
    """Whether most columns are indicators that exclude one another, so that their sum varies less than they do."""
    bits = x[:, np.all((x == 0) | (x == 1), axis=0)]
    return bool(2 * bits.shape[1] > x.shape[1] and bits.sum(axis=1).var() < 0.6 * bits.var(axis=0).sum())


def _in_one_unit(x: Sample) -> bool:
    """Whether the columns' values that are not zero are of about one size, and are not bits beside measurements."""
    used = np.count_nonzero(x, axis=0)
    sizes = x.sum(axis=0)[used > 0] / used[used > 0]
    beside_bits = np.mean(sizes == 1) > 0.5 and np.any(x % 1)
    return bool(sizes.max() < 50 * np.quantile(sizes, 0.02) and not beside_bits)


def _on_a_ground(x: Sample) -> bool:
    """Whether many values lie at one end of a range that the columns share: exactly, or as one of two modes."""
    x = (x[:, np.ptp(x, axis=0) > 0] - x.min()) / np.ptp(x)
    x = x if x.mean() < 0.5 else 1 - x
    two_modes = np.mean(x < 0.1) > 0.3 and np.mean(x > 0.75) > np.mean((x > 0.25) & (x < 0.5))
    return bool(np.median(x.max(axis=0)) > 0.75 and (np.mean(x == 0) > 0.3 or two_modes))
