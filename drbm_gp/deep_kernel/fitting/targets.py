"""Taking regression targets as they are: their skew, their bounds, and any outliers among them.

The warp and the outliers are chosen together, by the evidence of a pilot GP. So a large value can turn out to be the
tail of a skewed target, a hit that its inputs explain, or an outlier.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp.deep_kernel.inference import Known, Targets
from drbm_gp.deep_kernel.initialising import total_variance
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.gp.linalg import Scalar, matmul
from drbm_gp.gp.marginalising import at_each_noise, summed
from drbm_gp.gp.warps import Warp

Column = Float[Any, " rows"]
Pilot = Int[Array, " pilot"]

# The shape of a target needs no more labels than this.
PILOT_LABELS = 256
# Fewer labels are skewed, or all positive, by chance.
_FEWEST_LABELS = 10
# No warp, a root and a logarithm.
_POWERS = np.array([1.0, 0.5, 0.0])
# The log prior odds against a warp. One whose origin is not 0 was placed by the labels themselves.
_ODDS_AGAINST_WARP = 3.0
_ODDS_AGAINST_SHIFTED_WARP = 12.0
# A signed target with less skewness than this is left as it is.
_LEAST_SKEWNESS = 0.5
# The prior probability of an outlier, and the e-folds over which its size is then even on a log scale.
_OUTLIER_RATE = 0.01
_OUTLIER_SIZES = 10.0
# A label may be an outlier if it is this many robust deviations out, and would add a quarter to the targets' variance.
_FAR = 6.0
_HARMFUL = 0.25
# It is none if one of its three nearest labels goes a fifth of the way with it.
_NEIGHBOURS = 3
_SHARED_WAY = 0.2
# A warp may have this many times the held-out squared error of none, for the sake of its better intervals.
_MOST_ERROR = 1.15
# Or more, within this many standard errors. An excess from k labels of a long tail is √k of them: this allows two.
_STANDARD_ERRORS = 1.5
# The pilot's kernels: a Matérn whose β is this many times the inputs' variance, and a linear part of this weight.
_WIDTHS = np.array([0.2, 1.5, 12.0, 1.5, 12.0])
_SLOPES = np.array([0.0, 0.0, 0.0, 30.0, 30.0])


def adapt(likelihood: gp.Likelihood, f: Features, pilot: Pilot, y: Targets, known: Known) -> tuple[Warp, Known]:
    """The warp of the labels, and which of them are outliers. f holds the features of the `pilot` rows."""
    values, none = likelihood.values(y), jnp.zeros_like(known)
    if values.ndim == 2:
        return jax.lax.map(lambda column: _choose(f, pilot, column, known & ~jnp.isnan(column))[0], values.T), none
    if y.ndim == 1 and likelihood.normal_errors:
        return _choose(f, pilot, y, known, suspects(y, known))
    # The noise that is known, or modelled, is that of y as it is.
    return _bounded(Warp(), likelihood.plain(jnp.where(known, y.T, jnp.nan).T), known), none


def suspects(y: Column, known: Known) -> Known:
    """The labels that are far enough out to do harm if they are outliers."""
    xp, count = namespace(y, known), known.sum()
    ordered = xp.sort(xp.where(known, y, xp.inf))
    tenth = (count + 8) // 10
    deviation = (ordered[count - 1 - tenth] - ordered[tenth]) / 2.56  # As for a normal sample.
    reach = xp.maximum(_FAR, xp.sqrt(_HARMFUL * count)) * deviation
    return known & (xp.abs(y - median(y, known)) > reach) & (deviation > 0) & (count >= _FEWEST_LABELS)


def median(y: Column, known: Known) -> Any:
    """That of the known labels."""
    xp, count = namespace(y, known), known.sum()
    ordered = xp.sort(xp.where(known, y, xp.inf))
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2


def _choose(f: Features, pilot: Pilot, y: Column, known: Known, far: Known | None = None) -> tuple[Warp, Known]:
    """The warp and the outliers with most evidence. Each outlier has a density of its own, apart from the GP."""
    far = jnp.zeros_like(known) if far is None else far
    f = (f - f.mean(axis=0, where=known[pilot, None])) / jnp.sqrt(total_variance(f, known[pilot]))
    distances = gp.squared_distances(f)
    deviation = jnp.where(known, y - median(y, known), 0)
    alone = far & jnp.zeros_like(known).at[pilot].set(_stands_alone(distances, deviation[pilot], known[pilot]))
    log_size = jnp.log(jnp.where(alone, jnp.abs(deviation), 1))
    hypotheses = jnp.stack([jnp.zeros_like(known), alone, _beyond_widest_gap(log_size, alone)])

    # A pile of labels on a bound has a probability and no density, so it can say nothing of a warp.
    low, high = _ends(y, known & ~far)
    on_pile = ((y == low) & _is_pile(y, known & ~far, low)) | ((y == high) & _is_pile(y, known & ~far, high))
    on_pile &= jnp.sum(known & ~on_pile) >= _FEWEST_LABELS

    def with_hypothesis(i: Array, best: tuple[Scalar, Warp, Known]) -> tuple[Scalar, Warp, Known]:
        outliers = hypotheses[i]
        warps, log_prior = _warps(y, known & ~outliers)
        used = known & ~outliers & ~on_pile
        log_joint = log_prior + _log_evidence(f, distances, warps, y[pilot], used[pilot])
        log_joint += jnp.sum(np.log(_OUTLIER_RATE / (2 * _OUTLIER_SIZES)) - log_size, where=outliers)
        found = log_joint.max(), jax.tree.map(lambda leaf: leaf[log_joint.argmax()], warps), outliers
        return jax.tree.map(lambda new, old: jnp.where(found[0] > best[0], new, old), found, best)

    nothing = jax.tree.map(lambda leaf: jnp.asarray(leaf, y.dtype), (-np.inf, Warp()))
    count = 1 + jnp.minimum(alone.sum(), 2)  # The hypotheses that differ.
    _, warp, outliers = jax.lax.fori_loop(0, count, with_hypothesis, (*nothing, hypotheses[0]))
    return _bounded(warp, y, known & ~outliers), outliers


def _stands_alone(distances: Float[Array, "rows rows"], deviation: Column, known: Known) -> Known:
    """Which labels have no near neighbour that goes a good part of the same way from the median."""
    is_other = known & ~jnp.eye(len(known), dtype=bool)
    nearest = jax.lax.top_k(jnp.where(is_other, -distances, -jnp.inf), min(_NEIGHBOURS, len(known)))[1]
    return jnp.all(deviation[nearest] / deviation[:, None] < _SHARED_WAY, axis=1)


def _beyond_widest_gap(sizes: Column, among: Known) -> Known:
    """The largest of these labels, down to the widest gap between their sizes."""
    ordered = jnp.sort(jnp.where(among, sizes, -jnp.inf))
    gaps = jnp.diff(ordered, prepend=-jnp.inf)
    return among & (sizes >= ordered[jnp.argmax(jnp.where(jnp.isfinite(gaps), gaps, -1))])


def _warps(y: Column, known: Known) -> tuple[Warp, Float[Array, " powers"]]:
    """A warp for each power, and its log prior. They start from 0, or from the end that the labels skew away from."""
    low, high = _ends(y, known)
    is_positive = low >= 0
    skewness = jnp.mean(((y - y.mean(where=known)) / y.std(where=known)) ** 3, where=known)
    sign = jnp.where(skewness < 0, -1, 1)
    end = jnp.where(is_positive, 0, jnp.where(sign > 0, low, high))
    # A label on the end would be infinitely far out, so the origin lies beyond it: by 1 for counts.
    nearest, farthest = _ends(distance := jnp.abs(y - end), known)
    is_apart = known & (distance > 0)
    tenth = jnp.sort(jnp.where(is_apart, distance, jnp.inf))[(is_apart.sum() - 1) // 10]
    margin = jnp.where(nearest > 0, nearest / 2, tenth)
    unit = farthest + margin

    is_skewed = jnp.where(is_positive, skewness >= 0, jnp.abs(skewness) >= _LEAST_SKEWNESS)
    is_tried = (_POWERS < 1) & is_skewed & (high > low) & (known.sum() >= _FEWEST_LABELS)
    warps = Warp(_POWERS.astype(y.dtype), end - sign * margin, sign * unit, margin / unit)
    warps = jax.tree.map(lambda own, none: jnp.where(is_tried, own, none).astype(y.dtype), warps, Warp())
    odds = jnp.where(is_positive, _ODDS_AGAINST_WARP, _ODDS_AGAINST_SHIFTED_WARP)
    return warps, jnp.where(is_tried, -odds, jnp.where(_POWERS < 1, -jnp.inf, 0)).astype(y.dtype)


def _log_evidence(
    f: Features, distances: Float[Array, "rows rows"], warps: Warp, y: Column, known: Known
) -> Float[Array, " powers"]:
    """log p(y) under each warp, summed over the pilot's kernels and noises.

    It is −∞ for a warp that predicts y itself clearly worse than none does: the noise may grow with a target that
    is linear in its inputs, and a warp would then bend the line.
    """
    y = jnp.where(known, y, y[known.argmax()])[:, None]
    z = warps(y)
    mean, scale = z.mean(axis=0, where=known[:, None]), z.std(axis=0, where=known[:, None])
    scale = jnp.where(scale > 0, scale, 1)
    products = matmul(f, f.T)

    def of_kernel(parameters: tuple[Scalar, Scalar]) -> Any:
        width, slope = parameters
        K = 1 + gp.kernels.Matern52().correlation(distances / width) + slope * products
        return jax.vmap(lambda column: summed(at_each_noise(K, column[:, None], known)), 1)((z - mean) / scale)

    found = summed(jax.lax.map(of_kernel, (_WIDTHS.astype(y.dtype), _SLOPES.astype(y.dtype))))
    log_jacobian = jnp.sum(warps.log_slope(y) - jnp.log(scale), axis=0, where=known[:, None])

    m, v = (part[..., 0].T for part in found.left_out)
    predicted = warps.moments(gp.Moments(mean + scale * m, scale**2 * (v + found.noise))).mean
    return jnp.where(_is_worse(((predicted - y) / scale[0]) ** 2, known), -jnp.inf, found.log_joint + log_jacobian)


def _is_worse(squares: Float[Array, "rows powers"], known: Known) -> Bool[Array, " powers"]:
    """Whether these squared errors exceed those of the first column by enough to matter, and by more than chance."""
    rows, excess = known[:, None], squares - squares[:, :1]
    means = squares.mean(axis=0, where=rows)
    standard_error = excess.std(axis=0, where=rows) / jnp.sqrt(known.sum())
    return (means > _MOST_ERROR * means[0]) & (means - means[0] > _STANDARD_ERRORS * standard_error)


def _bounded(warp: Warp, y: Column, known: Known) -> Warp:
    """With a bound at a pile of labels; and at 0, and then 1 or 100, if all the labels lie within those."""
    low, high = _ends(y, known)
    is_shown = (known.sum() >= _FEWEST_LABELS) & (high > low)
    low_pile, high_pile = (is_shown & _is_pile(y, known, end) for end in (low, high))
    is_positive = is_shown & (low >= 0)
    is_counts = jnp.all(y % 1 == 0, where=known) & (_count_by_value(y, known).max() > 1)
    # A fraction or a percentage, if the labels reach well into its range.
    whole = jnp.where(high <= 1, 1.0, 100.0)
    is_share = is_positive & (whole / 2 < high) & (high <= whole)
    warp = warp.replace(
        floor=jnp.where(low_pile, low, jnp.where(is_positive, 0, -jnp.inf)),
        floor_gives=is_positive & ~low_pile & (warp.power == 1) & ~is_counts,
        ceiling=jnp.where(high_pile, high, jnp.where(is_share, whole, jnp.inf)),
        ceiling_gives=is_share & ~high_pile,
    )
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, y.dtype), warp)


def _is_pile(y: Column, known: Known, end: Scalar) -> Bool[Array, ""]:
    """Whether at least three labels lie on this end, and twice as many as on each of the three values next to it."""
    counts = _count_by_value(jnp.abs(y - end), known)
    next_to_it = counts[1:4]
    return (jnp.count_nonzero(counts) > 2) & (counts[0] >= jnp.maximum(3, 2 * next_to_it.mean(where=next_to_it > 0)))


def _count_by_value(y: Column, known: Known) -> Int[Array, " rows"]:
    """How many labels have each different value, from the least; and then zeros."""
    ordered = jnp.sort(jnp.where(known, y, jnp.inf))
    place = jnp.cumsum(jnp.diff(ordered, prepend=ordered[0]) > 0)
    return jnp.zeros(len(y), int).at[place].add(jnp.isfinite(ordered))


def _ends(y: Column, known: Known) -> tuple[Scalar, Scalar]:
    return y.min(where=known, initial=jnp.inf), y.max(where=known, initial=-jnp.inf)
