"""From targets as they are given to the labels that the GPs model: (warp(y) − mean) / scale."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp.deep_kernel.fitted import log_units
from drbm_gp.deep_kernel.fitting.bounds import FEWEST_LABELS, with_guessed, with_stated
from drbm_gp.deep_kernel.fitting.labels import Labels, Numbers, random_folds, random_rank
from drbm_gp.deep_kernel.fitting.pilot import PILOT_LABELS, Column, Pilot, imputed
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.fitting.targets import choose, choose_warp, deviations, is_skewed, sizes_as_outliers
from drbm_gp.deep_kernel.inference import Known, Targets, filled, less_mean, where_rows
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.engine.stages import possibly, stage
from drbm_gp.gp.warps import Warp

Values = Float[Any, "rows *targets"]

# Up to about this many far labels are sure of a place in the pilot's sample.
_FAR_IN_PILOT = 64
# Beside other targets, one that is constant is predicted to within this share of its value, unless its labels are few.
_CONSTANT_SCALE = 1e-6


class Masks(NamedTuple):
    """What is said of the rows.

    Attributes:
      known: which have a label.
      groups: a number that is equal for those that must be held out together.
      fold: the fold of each, or −1, if they are not to be drawn. With `groups` they must be made of whole ones.
      censored: −1 for a target that is only known to be below its value, 1 for one above it, and else 0.
      samples: a number that is equal for those that share one measurement. Each lies within one fold.
    """

    known: Known
    groups: Numbers | None = None
    fold: Numbers | None = None
    censored: Values | None = None
    samples: Numbers | None = None


class Standardised(NamedTuple):
    """The `labels`, and the way back from them. An outlier is not among them, and a censored one is imputed.

    Attributes:
      log_jacobian: what turns the log density of the labels into that of the targets.
      outlier_sizes: how far each outlier is from the median, and 0 for any other target.
      censored: as in `Masks`.
      adapted: whether the model may go beyond the textbook's.
    """

    labels: Labels
    mean: Any
    scale: Any
    warp: Warp | None
    log_jacobian: Any
    outlier_sizes: Values
    censored: Values | None
    adapted: Any

    def of_measured(self, held_out: gp.Moments) -> gp.Moments:
        """With NaN for a censored label, whose error nobody knows."""
        if self.censored is None:
            return held_out
        xp = namespace(self.censored, held_out)
        return gp.Moments._make(xp.where(self.censored == 0, part, xp.nan) for part in held_out)


def standardise(
    key: PRNGKeyArray, model: DeepKernel, features: Callable[[Any], Features], y: Targets, masks: Masks, recipe: Recipe
) -> Standardised:
    """`features` gives the pilot GP those of some rows."""
    likelihood = model.likelihood
    if not likelihood.additive and (masks.censored is not None or recipe.bounds is not None):
        raise ValueError("only a target that is f plus noise can be censored, or have bounds")
    # A mean function is in the units of y, so it leaves no room for a warp.
    adapts = bool(recipe.adapt_targets) and likelihood.additive and model.mean is None
    labels = _labels(key, likelihood, y, masks, recipe.validation_fraction)
    measured = _measured(likelihood.values(labels.y), labels.known, masks.censored) if adapts else []
    far = sum(itertools.starmap(_some_far, measured), 0 * labels.rank) > 0
    has_far = possibly(far.any())
    # The noise that is known, or has heavy tails, is that of y as it is.
    may_warp = likelihood.normal_errors and y.shape == likelihood.values(y).shape
    may_warp &= has_far or any(possibly(is_skewed(*target)) for target in measured)
    pilot = labels._replace(rank=labels.rank - len(y) * far).sample(PILOT_LABELS)
    f = None
    if adapts or model.mean is not None or masks.censored is not None:
        f = features(pilot if masks.censored is None else namespace(pilot).arange(len(y))).astype(y.dtype)
    given = likelihood, model.mean, f, pilot, labels, masks.censored
    found = _standardised(*given, adapts=adapts, has_far=has_far, may_warp=may_warp, bounds=recipe.bounds)
    return found._replace(adapted=adapts)


@stage
def _labels(key: PRNGKeyArray, likelihood: gp.Likelihood, y: Targets, masks: Masks, fraction: Any) -> Labels:
    known, y = masks.known, filled(y, masks.known)
    labels = Labels(y, known, masks.fold, None, masks.samples)
    rank = random_rank(jax.random.fold_in(key, 1), labels.once().known)
    fold = random_folds(likelihood, y, known, rank, masks.groups, fraction) if masks.fold is None else masks.fold
    return labels._replace(fold=fold, rank=rank)


def _measured(values: Values, known: Known, censored: Values | None) -> list[tuple[Column, Known]]:
    """Each target, and the rows in which it was measured."""
    is_measured = where_rows(known, values == values, False) & (True if censored is None else censored == 0)
    return list(zip(_columns(values), _columns(is_measured), strict=True))


def _some_far(y: Column, known: Known) -> Known:
    """Far labels of every size, which the pilot must see, since any may be an outlier."""
    xp, far = namespace(y, known), sizes_as_outliers(y, known)[0] > 1
    place = xp.argsort(xp.argsort(xp.where(far, y, xp.inf)))
    return far & (place % (1 + far.sum() // _FAR_IN_PILOT) == 0)


@stage
def _standardised(
    likelihood: gp.Likelihood,
    mean_function: Any,
    f: Any,
    rows: Numbers,
    labels: Labels,
    censored: Values | None,
    *,
    adapts: bool,
    has_far: bool,
    may_warp: bool,
    bounds: Any,
) -> Standardised:
    """f has the features of the pilot's `rows`, or of all the rows if some targets are censored."""
    y, known, values = labels.y, labels.known, likelihood.values(labels.y)
    own = f if censored is None else f[rows]
    warp, log_jacobian = None, jnp.zeros((), y.dtype)
    sizes = jnp.zeros(values.shape if likelihood.additive else len(y), y.dtype)
    sides = jnp.zeros_like(values) if censored is None else censored.astype(y.dtype)
    once = labels.once().known
    if adapts:
        warp, sizes = _adapted(likelihood, Pilot.on(rows, own, once), y, once, sides, has_far, may_warp)
        sizes = sizes if labels.samples is None else sizes[labels.sources]
        # Of several targets, one may be missing from a row.
        known, y = (known & (sizes == 0), y) if values.ndim == 1 else (known, jnp.where(sizes == 0, y, jnp.nan))
        log_jacobian = jnp.nansum(where_rows(known & once, warp.log_slope(likelihood.values(y)), 0))
        y = likelihood.warped(filled(y, known), warp)
    if bounds is not None:
        identity = jax.tree.map(lambda leaf: jnp.full(values.shape[1:], leaf, y.dtype), Warp())
        warp = with_stated(warp or identity, bounds)
    if censored is not None:
        y = _imputed(likelihood, Pilot.on(rows, own, known), f, y, known, sides)

    residuals = observed = where_rows(known, y, jnp.nan)
    if mean_function is not None and likelihood.additive:
        residuals = less_mean(likelihood, observed[rows], DeepKernel(mean=mean_function).mean_at(own))
    mean, scale = likelihood.location(residuals)
    mean = mean if mean_function is None else 0 * mean
    if likelihood.additive and values.ndim == 2:
        # A constant has no noise, which would drag down that of the targets with which it shares a kernel.
        is_constant = jnp.nanmax(observed, axis=0) == jnp.nanmin(observed, axis=0)
        is_constant &= ~is_constant.all()
        share = jnp.where(jnp.sum(~jnp.isnan(observed), axis=0) >= FEWEST_LABELS, _CONSTANT_SCALE, 1)
        scale = jnp.where(is_constant, share * jnp.where(mean == 0, 1, jnp.abs(mean)), scale).astype(y.dtype)
        y, observed = (jnp.where(is_constant, jnp.nan, part) for part in (y, observed))
    log_jacobian -= log_units(likelihood, where_rows(once, observed, jnp.nan), scale)
    y = likelihood.standardized(y, mean, scale).astype(y.dtype)
    labels = labels._replace(y=y, known=known, fold=jnp.where(known, labels.fold, -1))
    return Standardised(labels, mean, scale, warp, log_jacobian, sizes, censored, adapts)


def _adapted(
    likelihood: gp.Likelihood, pilot: Pilot, y: Targets, known: Known, sides: Values, has_far: bool, may_warp: bool
) -> tuple[Warp, Values]:
    """Each target's warp with its bounds, and the sizes of its outliers."""
    values = likelihood.values(y)
    variances = jnp.zeros_like(values) + jnp.maximum(likelihood.extra_noise(where_rows(known, y, jnp.nan)), 0)

    def of_target(parts: tuple[Column, Column, Column]) -> tuple[Warp, Column]:
        column, side, variance = parts
        has_value = known & ~jnp.isnan(column)
        column, measured = filled(column, has_value), has_value & (side == 0)
        if has_far:
            warp, outliers = choose(pilot, column, measured, variance, may_warp)
            sizes = jnp.where(outliers, deviations(column, measured), 0)
        else:
            warp, sizes = choose_warp(pilot, column, measured, may_warp), jnp.zeros_like(column)
        return with_guessed(warp, pilot, column, has_value & (sizes == 0), side), sizes

    warp, sizes = jax.lax.map(of_target, (_columns(values), _columns(sides), _columns(variances)))
    return jax.tree.map(lambda leaf: leaf.reshape(values.shape[1:]), warp), sizes.T.reshape(values.shape)


def _imputed(likelihood: gp.Likelihood, pilot: Pilot, f: Features, y: Targets, known: Known, sides: Values) -> Targets:
    values = likelihood.values(y)

    def of_target(parts: tuple[Column, Column]) -> Column:
        return imputed(pilot, f, parts[0], known & ~jnp.isnan(parts[0]), parts[1])

    found = jax.lax.map(of_target, (_columns(values), _columns(sides))).T.reshape(values.shape)
    return found if y.shape == values.shape else y.at[:, 0].set(found)


def _columns(values: Values) -> Float[Array, "targets rows"]:
    return values.reshape(len(values), -1).T
