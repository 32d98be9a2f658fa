"""The parts of a regression that surround its GPs: the way back to the targets' units, the noise, and the bend."""

from collections.abc import Callable
from typing import Any

import numpy as np

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp.deep_kernel.bend import fit_bend
from drbm_gp.deep_kernel.fitted import Fitted
from drbm_gp.deep_kernel.fitting.standardising import Standardised
from drbm_gp.deep_kernel.inference import where_rows
from drbm_gp.deep_kernel.networks import Features, embed
from drbm_gp.deep_kernel.noise import Outliers, fit_noise, locate_outliers
from drbm_gp.engine.rows import materialize
from drbm_gp.engine.stages import possibly, take

# Ranges, noise and an outlier's nearest label come from this many labels, or from as many as have this many values.
_MOST_LABELS = 4096
_MOST_VALUES = 2**23
# With more outliers than this, only the largest widen the intervals near them.
_MOST_OUTLIERS = 64


def in_own_units(
    fitted: Fitted, targets: Standardised, held_out: gp.Moments, x: Any, view: Any, network: Any
) -> Fitted:
    """A model of the standardised labels as one of the targets.

    Its ranges and its noise are along the features of the `view`. Outliers are placed by those of the `network`.
    """
    labels, likelihood = targets.labels, fitted.likelihood
    fitted = fitted.replace(known=labels.known, y_mean=targets.mean, y_scale=targets.scale, warp=targets.warp)
    xp = namespace(labels, held_out, fitted.calibration)
    if targets.censored is not None:
        # An imputed label has no error, and so has lowered the noise.
        is_measured = where_rows(labels.known, targets.censored == 0, False)
        noise = fitted.calibration.noise * labels.known.sum() / xp.maximum(is_measured.sum(axis=0), 1)
        fitted = fitted.replace(calibration=fitted.calibration._replace(noise=noise.astype(labels.y.dtype)))
    if not targets.adapted:
        return fitted

    rows = xp.argsort(labels.rank)[: min(_MOST_LABELS, _MOST_VALUES // x.shape[1])]
    few, f = labels.select(rows), view_of(view, x, rows).astype(labels.y.dtype)
    latent = fitted.calibration.apply(gp.Moments._make(part[rows] for part in targets.of_measured(held_out)))
    errors = where_rows(few.known, likelihood.residuals(latent, few.y), np.nan)
    has_error = errors == errors
    error = xp.where(has_error, errors**2, 0).sum(axis=0) / xp.maximum(has_error.sum(axis=0), 1)
    warp: Any = targets.warp
    curvature = (1 - warp.power) * targets.scale / warp.unit
    bend = fit_bend(f, likelihood.values(few.y), few.known, error, curvature).replace(network=view)
    uneven = fit_noise(f, errors, latent, fitted.calibration.noise)
    if uneven.along_features is not None:
        uneven = uneven.replace(along_features=uneven.along_features.replace(network=view))

    outliers = None
    if possibly(targets.outlier_sizes.any()):
        outliers = _outliers(targets, rows, lambda rows: embed(network, take(x, rows), labels.y.dtype))
    return fitted.replace(bend=bend, uneven_noise=uneven, outliers=outliers and outliers.replace(network=network))


def view_of(view: Any, x: Any, rows: Any) -> Features:
    """The features of some rows under a view that runs in NumPy too, so that the host compiles nothing."""
    some = materialize(take(x, rows))
    return some if view is None else view(some)


def _outliers(targets: Standardised, others: Any, features: Callable[[Any], Features]) -> Outliers:
    sizes, xp = targets.outlier_sizes, namespace(targets)
    size = xp.abs(sizes).reshape(len(sizes), -1).max(axis=1)
    largest = xp.argsort(-size)[:_MOST_OUTLIERS]
    is_usual = (targets.labels.known & (size == 0))[others]
    return locate_outliers(features(largest), sizes[largest], features(others), is_usual)
