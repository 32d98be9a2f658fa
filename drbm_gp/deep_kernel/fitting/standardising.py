"""From targets as they are given to the labels that the GPs model: (warp(y) − mean) / scale, without any outliers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import gp
from drbm_gp.deep_kernel.fitted import Outliers, log_units
from drbm_gp.deep_kernel.fitting.labels import Labels, Numbers, random_folds, random_rank
from drbm_gp.deep_kernel.fitting.targets import PILOT_LABELS, Pilot, adapt, median, suspects
from drbm_gp.deep_kernel.inference import Known, Targets, filled, less_mean, where_rows
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.engine.stages import stage
from drbm_gp.gp.warps import Warp

# With more outliers than this, only the largest widen the intervals near them.
_MOST_OUTLIERS = 64


class Masks(NamedTuple):
    """What is said of the rows.

    Attributes:
      known: which have a label.
      groups: a number that is equal for those that must be held out together.
      fold: the fold of each, or −1, if they are not to be drawn. With `groups` they must be made of whole ones.
    """

    known: Known
    groups: Numbers | None = None
    fold: Numbers | None = None


class Standardised(NamedTuple):
    """The `labels`, and the way back from them.

    Attributes:
      log_jacobian: what turns the log density of the labels into that of the targets.
      outlier_sizes: how far each outlier is from the median, and 0 for any other row.
    """

    labels: Labels
    mean: Any
    scale: Any
    warp: Warp | None
    log_jacobian: Any
    outlier_sizes: Float[Any, " rows"]


def standardise(
    key: PRNGKeyArray,
    model: DeepKernel,
    features: Callable[[Pilot], Features],
    y: Targets,
    masks: Masks,
    fraction: float,
    adapt_targets: bool,
) -> Standardised:
    """Folds that are drawn hold this `fraction` each. `features` gives the pilot GP those of some rows."""
    # A mean function is in the units of y, so it leaves no room for a warp.
    adapts = bool(adapt_targets) and model.likelihood.additive and model.mean is None
    labels = _labels(key, model.likelihood, y, masks, fraction)
    pilot = labels.sample(PILOT_LABELS)
    f = features(pilot).astype(y.dtype) if adapts or model.mean is not None else None
    return _standardised(model.likelihood, model.mean, f, pilot, labels, adapts=adapts)


@stage
def locate_outliers(f: Features, known: Known, sizes: Float[Array, " rows"]) -> Outliers:
    """Each reaches as far as the nearest known label, which showed nothing of it."""
    largest = jax.lax.top_k(jnp.abs(sizes), min(_MOST_OUTLIERS, len(sizes)))[1]
    reach = jax.lax.map(lambda own: jnp.sum((f - own) ** 2, axis=1).min(where=known, initial=jnp.inf), f[largest])
    return Outliers(f[largest], jnp.maximum(reach, 1e-12), sizes[largest])


@stage
def _labels(key: PRNGKeyArray, likelihood: gp.Likelihood, y: Targets, masks: Masks, fraction: Any) -> Labels:
    known, groups, fold = masks
    y = filled(y, known)
    # The pilot's sample must hold any label that may be an outlier.
    far = suspects(y, known) if likelihood.normal_errors and y.ndim == 1 else jnp.zeros_like(known)
    rank = random_rank(jax.random.fold_in(key, 1), known, first=far)
    fold = random_folds(likelihood, y, known, rank, groups, fraction) if fold is None else fold
    return Labels(y, known, fold, rank)


@stage
def _standardised(
    likelihood: gp.Likelihood, mean_function: Any, f: Features | None, pilot: Pilot, labels: Labels, *, adapts: bool
) -> Standardised:
    y, known = labels.y, labels.known
    warp, log_jacobian, sizes = None, 0.0, jnp.zeros(len(y), y.dtype)
    if adapts and f is not None:
        warp, outliers = adapt(likelihood, f, pilot, y, known)
        sizes = jnp.where(outliers, y - median(y, known), 0) if y.ndim == 1 else sizes
        known &= ~outliers
        log_jacobian = jnp.nansum(where_rows(known, warp.log_slope(likelihood.values(y)), 0))
        y = likelihood.warped(filled(y, known), warp)
    observed = where_rows(known, y, jnp.nan)
    residuals = observed
    if mean_function is not None and likelihood.additive and f is not None:
        residuals = less_mean(likelihood, observed[pilot], DeepKernel(mean=mean_function).mean_at(f))
    mean, scale = likelihood.location(residuals)
    log_jacobian -= log_units(likelihood, observed, scale)
    y = likelihood.standardized(y, mean, scale).astype(y.dtype)
    labels = Labels(y, known, jnp.where(known, labels.fold, -1), labels.rank)
    return Standardised(labels, mean, scale, warp, log_jacobian, sizes)
