"""A target's warp and its outliers, which are chosen together by the evidence of the pilot.

A label is g⁻¹(f + ε), or with a small probability an outlier: a value of any size far from the others, whatever its
inputs. So a large value can turn out to be the tail of a skewed target, a hit that its inputs explain, or an outlier.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import t
from jaxtyping import Array, Bool, Float

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp.deep_kernel.fitting.bounds import FEWEST_LABELS, ends, piles
from drbm_gp.deep_kernel.fitting.pilot import Column, Pilot
from drbm_gp.deep_kernel.inference import Known
from drbm_gp.gp.linalg import Scalar
from drbm_gp.gp.marginalising import summed
from drbm_gp.gp.warps import Warp

# No warp, a root and a logarithm.
_POWERS = np.array([1.0, 0.5, 0.0])
# The log prior odds against a warp. One whose origin is not 0 was placed by the labels themselves.
_ODDS_AGAINST_WARP = 3.0
_ODDS_AGAINST_SHIFTED_WARP = 12.0
# A signed target with less skewness than this is left as it is.
_LEAST_SKEWNESS = 0.5
# The share of outliers has a beta prior, with these counts of outliers and of labels.
_PRIOR_OUTLIERS = 0.5
_PRIOR_LABELS = 50
# An outlier is at least this many deviations from the bulk of the labels. Beyond that, its density is Pareto's with
# this index, at which a tenth are a hundred times as far.
_LEAST_OUTLIER = 4.5
_TAIL_INDEX = 0.5
# Each of the three labels nearest to a real far value goes a fifth of the way with it, with this probability.
_NEIGHBOURS = 3
_SHARED_WAY = 0.2
_SHARING = 0.6
# The pilot is rough, so its errors have the tails of Student's t with these degrees of freedom.
_DEGREES = 6.0
# A warp may have this many times the held-out squared error of none, for the sake of its better intervals.
_MOST_ERROR = 1.15
# Or more, within this many standard errors. An excess from k labels of a long tail is √k of them: this allows two.
_STANDARD_ERRORS = 1.5


class Reading(NamedTuple):
    """One way to understand a target: its warp, the pilot's labels that are outliers, and log p(y, this)."""

    warp: Warp
    outliers: Bool[Array, " pilot"]
    log_joint: Scalar


def deviations(y: Column, known: Known) -> Column:
    """Each label less the median, and 0 in any other row."""
    xp = namespace(y, known)
    ordered, count = xp.sort(xp.where(known, y, xp.inf)), known.sum()
    return xp.where(known, y - (ordered[(count - 1) // 2] + ordered[count // 2]) / 2, 0)


def sizes_as_outliers(y: Column, known: Known, variances: Column | float = 0.0) -> tuple[Column, Column]:
    """Each label's distance from the bulk, in units of the least that an outlier has; and those units.

    The bulk is within twice the distance from the median that holds two thirds of the other values, and in it the size
    is 0. A label with a known variance must be further out.
    """
    xp = namespace(y, known)
    distance = xp.abs(deviations(y, known))
    usual = xp.sort(xp.where(distance > 0, distance, xp.inf))[2 * xp.count_nonzero(distance) // 3]
    bulk = known & (distance <= 2 * usual)
    least = _LEAST_OUTLIER * xp.hypot(y.std(where=bulk), xp.sqrt(variances))
    is_outside = known & ~bulk & (known.sum() >= FEWEST_LABELS)
    return xp.where(is_outside, xp.abs(y - y.mean(where=bulk)), 0) / xp.where(least > 0, least, 1), least


def is_skewed(y: Column, known: Known) -> Any:
    """Whether a warp is worth trying: if positive labels lean to the right at all, or others clearly lean."""
    is_positive, skewness = ends(y, known)[0] >= 0, _skewness(y, known)
    leans = namespace(y, known).where(is_positive, skewness > 0, abs(skewness) >= _LEAST_SKEWNESS)
    return leans & (known.sum() >= FEWEST_LABELS)


def choose_warp(pilot: Pilot, y: Column, known: Known, may_warp: bool) -> Warp:
    """`choose` for labels of which none is far. It compiles in half the time."""
    if not may_warp:
        return Warp()
    return _best_warp(pilot, y, known, _on_pile(pilot, y, known), may_warp)[0]


def choose(pilot: Pilot, y: Column, known: Known, variances: Column, may_warp: bool) -> tuple[Warp, Known]:
    """The most probable warp of the `known` labels, which may have known `variances`, and which are outliers.

    Outliers shield one another, and so do hits. So the search starts from none, from all, and from the largest, and
    takes back any that the other labels predict.
    """
    rows, (sizes, least) = pilot.rows, sizes_as_outliers(y, known, variances)
    far, log_size = sizes > 1, jnp.log(jnp.maximum(sizes, 1))[rows]
    log_density = jnp.log(_TAIL_INDEX / (2 * least[rows])) - (1 + _TAIL_INDEX) * log_size
    log_density -= _log_odds_of_company(pilot.distances, deviations(y, known)[rows], known[rows])
    starts = jnp.stack([jnp.zeros_like(far[rows]), far[rows], _beyond_widest_gap(log_size, far[rows])])
    on_pile = _on_pile(pilot, y, known & ~far)

    def of_all(outliers: Bool[Array, " pilot"]) -> Known:
        """A far label that the pilot has not seen is judged like those of about its size."""
        order = jnp.argsort(jnp.where(known[rows], y[rows], jnp.inf))
        values = jnp.where(known[rows], y[rows], jnp.finfo(y.dtype).max)[order]
        return (far & (jnp.interp(y, values, outliers[order].astype(y.dtype)) > 0.5)).at[rows].set(outliers)

    def take_back(state: tuple[Reading, Bool[Array, ""]]) -> tuple[Reading, Bool[Array, ""]]:
        outliers = state[0].outliers
        kept = known & ~of_all(outliers)
        rate = (jnp.sum(known & ~kept) - 1 + _PRIOR_OUTLIERS).clip(_PRIOR_OUTLIERS) / (known.sum() + _PRIOR_LABELS)
        log_as_outlier = jnp.log(rate).astype(y.dtype) + log_density
        warp, log_joint, log_predictive = _best_warp(pilot, y, kept, on_pile, may_warp)
        still = outliers & ~(log_predictive > log_as_outlier)
        return Reading(warp, still, log_joint + log_as_outlier.sum(where=outliers)), jnp.any(still != outliers)

    def with_start(i: Array, best: Reading) -> Reading:
        found, _ = jax.lax.while_loop(
            lambda state: state[1], take_back, (best._replace(outliers=starts[i]), jnp.array(True))
        )
        return jax.tree.map(lambda new, old: jnp.where(found.log_joint > best.log_joint, new, old), found, best)

    identity, never = jax.tree.map(lambda leaf: jnp.asarray(leaf, y.dtype), (Warp(), -np.inf))
    different = 1 + starts[1].any() + jnp.any(starts[2] != starts[1])
    best = jax.lax.fori_loop(0, different, with_start, Reading(identity, starts[0], never))
    return best.warp, of_all(best.outliers)


def _on_pile(pilot: Pilot, y: Column, known: Known) -> Known:
    """A pile of labels on a bound has a probability and no density, so it can say nothing of a warp."""
    on_pile = piles(pilot, y, known).any(axis=0)
    return on_pile & (jnp.sum(known & ~on_pile) >= FEWEST_LABELS)


def _best_warp(pilot: Pilot, y: Column, known: Known, on_pile: Known, may_warp: bool) -> tuple[Warp, Scalar, Column]:
    """With log p(y, warp), and the log density of each of the pilot's labels given the other known ones."""
    warps, log_prior = _warps(y, known, may_warp)
    log_evidence, log_predictive = _judged(pilot, warps, y[pilot.rows], (known & ~on_pile)[pilot.rows])
    found = warps, log_prior + log_evidence, log_predictive.T
    return jax.tree.map(lambda leaf: leaf[jnp.argmax(found[1])], found)


def _log_odds_of_company(distances: Float[Array, "rows rows"], deviation: Column, known: Known) -> Column:
    """The evidence, if there is any, that a far value is real, from how many of its nearest labels go its way.

    Beside an outlier they do so only by chance. A stationary GP cannot see this: to it a narrow peak is a few outliers.
    """
    is_other = known & ~jnp.eye(len(known), dtype=bool)
    goes_along = is_other & (deviation * jnp.sign(deviation)[:, None] > _SHARED_WAY * jnp.abs(deviation)[:, None])
    chance = (goes_along.sum(axis=1, keepdims=True, dtype=distances.dtype) + 1) / (known.sum() + 1)
    nearest = jax.lax.top_k(jnp.where(is_other, -distances, -jnp.inf), min(_NEIGHBOURS, len(known)))[1]
    odds = jnp.where(jnp.take_along_axis(goes_along, nearest, 1), _SHARING / chance, (1 - _SHARING) / (1 - chance))
    return jnp.maximum(jnp.log(odds).sum(axis=1), 0).astype(distances.dtype)


def _beyond_widest_gap(sizes: Column, among: Known) -> Known:
    """The largest of these labels, down to the widest gap between their sizes."""
    ordered = jnp.sort(jnp.where(among, sizes, -jnp.inf))
    gaps = jnp.diff(ordered, prepend=-jnp.inf)
    return among & (sizes >= ordered[jnp.argmax(jnp.where(jnp.isfinite(gaps), gaps, -1))])


def _skewness(y: Column, known: Known) -> Any:
    """E[(y − mean)³] / deviation³; 0 for equal labels."""
    xp, count = namespace(y, known), known.sum().clip(min=1)
    centred = xp.where(known, y - xp.where(known, y, 0).sum() / count, 0)
    centred /= xp.maximum(abs(centred).max(), np.finfo(y.dtype).tiny)
    return xp.sum(centred**3) / count / xp.maximum(xp.sum(centred**2) / count, np.finfo(y.dtype).eps) ** 1.5


def _warps(y: Column, known: Known, may_warp: bool) -> tuple[Warp, Float[Array, " powers"]]:
    """A warp for each power, and its log prior. They start from 0, or from the end that the labels skew away from."""
    low, high = ends(y, known)
    is_positive = low >= 0
    sign = jnp.where(_skewness(y, known) < 0, -1, 1)
    end = jnp.where(is_positive, 0, jnp.where(sign > 0, low, high))
    # A label on the end would be infinitely far out, so the origin lies beyond it: by 1 for counts.
    nearest, farthest = ends(distance := jnp.abs(y - end), known)
    is_apart = known & (distance > 0)
    tenth = jnp.sort(jnp.where(is_apart, distance, jnp.inf))[(is_apart.sum() - 1) // 10]
    margin = jnp.where(nearest > 0, nearest / 2, tenth)
    unit = farthest + margin

    is_tried = (_POWERS < 1) & is_skewed(y, known) & (high > low) & may_warp
    warps = Warp(_POWERS.astype(y.dtype), end - sign * margin, sign * unit, margin / unit)
    warps = jax.tree.map(lambda own, none: jnp.where(is_tried, own, none).astype(y.dtype), warps, Warp())
    odds = jnp.where(is_positive, _ODDS_AGAINST_WARP, _ODDS_AGAINST_SHIFTED_WARP)
    return warps, jnp.where(is_tried, -odds, jnp.where(_POWERS < 1, -jnp.inf, 0)).astype(y.dtype)


def _judged(
    pilot: Pilot, warps: Warp, y: Column, known: Known
) -> tuple[Float[Array, " powers"], Float[Array, "pilot powers"]]:
    """Under each warp, log p(y) of the known labels, and the log density of each label given the other known ones.

    The first is −∞ for a warp that predicts y itself clearly worse than none does: the noise may grow with a target
    that is linear in its inputs, and a warp would then bend the line.
    """
    y, used = y[:, None], known[:, None]
    z = warps(y)
    mean, scale = z.mean(axis=0, where=used), z.std(axis=0, where=used)
    scale = jnp.where(scale > 0, scale, 1)
    found = summed(pilot.under_each_kernel(jnp.where(used, z - mean, 0) / scale, known))
    log_jacobian = jnp.sum(warps.log_slope(y) - jnp.log(scale), axis=0, where=used)

    m, v = (part[..., 0].T for part in found.left_out)
    predicted = gp.Moments(mean + scale * m, scale**2 * (v + found.noise))
    squares = ((warps.moments(predicted).mean - y) / scale[0]) ** 2
    log_predictive = t.logpdf(z, _DEGREES, predicted.mean, predicted.deviation) + warps.log_slope(y)
    return jnp.where(_is_worse(squares, known), -jnp.inf, found.log_joint + log_jacobian), log_predictive


def _is_worse(squares: Float[Array, "rows powers"], known: Known) -> Bool[Array, " powers"]:
    """Whether these squared errors exceed those of the first column by enough to matter, and by more than chance."""
    rows, excess = known[:, None], squares - squares[:, :1]
    means = squares.mean(axis=0, where=rows)
    standard_error = excess.std(axis=0, where=rows) / jnp.sqrt(known.sum())
    return (means > _MOST_ERROR * means[0]) & (means - means[0] > _STANDARD_ERRORS * standard_error)
