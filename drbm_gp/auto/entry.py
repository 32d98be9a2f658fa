"""The whole automatic fit as one function."""

from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp._warnings import warn
from drbm_gp.auto.fitting import Report, inducing_for, solve
from drbm_gp.auto.views import Views
from drbm_gp.data.folds import Folds
from drbm_gp.deep_kernel.entry import traced_arguments
from drbm_gp.deep_kernel.fitted import Fitted, compact
from drbm_gp.deep_kernel.fitting.bounds import check_within
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.inference import Targets, where_rows
from drbm_gp.deep_kernel.running import host
from drbm_gp.deep_kernel.running.diagnostics import of_labels
from drbm_gp.engine.compiling import make_room
from drbm_gp.engine.precision import current_dtype
from drbm_gp.engine.rows import Rows
from drbm_gp.engine.stages import is_tracing
from drbm_gp.engine.threads import threads_for
from drbm_gp.gp.likelihoods import LeastSquares, LeastSquaresClasses, signs


def fit(
    key: PRNGKeyArray,
    views: Views,
    x: Any,
    y: Any,
    *,
    known: Any = None,
    groups: Any = None,
    censored: Any = None,
    classes: int | None = None,
    n_inducing: int | None = None,
    adapt_targets: bool = True,
    bounds: tuple | None = None,
) -> tuple[Fitted, Report]:
    """Fits a GP for each candidate in `views`, and mixes them by their held-out predictions.

    It works under `jit` and `vmap`, where the model keeps every candidate, most with a weight of 0. Outside them it
    also checks its arguments, and warns. The GPs are in float64 if x64 is enabled.

    Args:
      key: draws the folds and any samples.
      views: from `learn_views`.
      x: rows like those that the views were learnt from.
      y: a number for each row, or a row of several; with `classes`, the number of its class, from 0.
      known, groups, censored: as for `deep_kernel.fit`.
      classes: how many there are, if y holds classes.
      n_inducing: by default the GPs are exact up to 4,000 rows, and then have 1,000 inducing points.
      adapt_targets, bounds: as for `GPRegressor`.

    >>> from drbm_gp import auto, deep_kernel
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> fitted, report = auto.fit(jax.random.key(0), auto.learn_views(x, "low"), x, np.sin(x[:, 0]))
    >>> print(report.weights.round(1), deep_kernel.predict(fitted, np.array([[np.pi / 2]])).mean.round(2))
    [0. 1.] [1.]
    """
    likelihood, dtype = LeastSquares() if classes is None else LeastSquaresClasses(), current_dtype()
    scaling = views.scaling and views.scaling.replace(dtype=np.dtype(dtype).name)
    views = views.replace(scaling=scaling)
    if scaling is not None and np.shape(x)[1:] != (columns := len(scaling.families),):
        raise ValueError(f"the views were learnt from {columns} columns, and x has shape {np.shape(x)}")
    recipe = Recipe(n_inducing=n_inducing, adapt_targets=adapt_targets, bounds=bounds)
    if is_tracing():
        x, y, masks = traced_arguments(x, y, known, groups, censored, dtype)
        x, recipe = x if scaling is None else scaling(x), recipe._replace(n_inducing=inducing_for(len(y), n_inducing))
        return solve(key, views, likelihood, x, _laid_out(y, classes), masks, recipe)

    data = host.checked(x, y, known, groups, censored, has_gaps=scaling is not None and scaling.gaps is not None)
    if classes is not None and not np.isin(data.y, range(classes)).all():
        raise ValueError(f"with classes={classes}, y must hold whole numbers from 0 to {classes - 1}")
    rows = Rows((data.x,), dtype=dtype) if scaling is None else scaling.rows(data.x)
    y = _laid_out(data.y, classes)
    likelihood.check_targets(y)
    check_within(y, bounds)
    check_size(y, n_inducing)
    with threads_for(min(len(y), inducing_for(len(y), n_inducing) or len(y))):
        fitted, report = fit_on_host(key, views, rows, y, likelihood, None, recipe, data.groups, data.censored)
    for message in of_labels(report, y, np.flatnonzero(data.known)):
        warn(message)
    return fitted, _at_rows(report, data.known)


def fit_on_host(
    key: PRNGKeyArray,
    views: Views,
    x: Rows,
    y: Targets,
    likelihood: LeastSquares,
    folds: Folds | None,
    recipe: Recipe,
    groups: Any = None,
    censored: Any = None,
) -> tuple[Fitted, Report]:
    """`fit` for scaled rows that all have a label. Without `folds` they are drawn, from whole `groups`."""
    make_room()
    padded = host.with_masks(likelihood, x, y, folds, groups, censored)
    recipe = recipe._replace(n_inducing=inducing_for(len(y), recipe.n_inducing))
    fitted, report = solve(key, views, likelihood, *padded, recipe)
    if not np.isfinite(report.weights).all():
        raise ValueError("none of the candidates suits this data")
    return compact(fitted), _at_rows(report, np.ones(len(y), bool))


def check_size(y: Targets, n_inducing: int | None = None) -> None:
    """Raises a `MemoryError` if a candidate's GP would not fit."""
    host.check_gp_fits(gp.kernels.Matern52(), np.empty(len(y), current_dtype()), inducing_for(len(y), n_inducing))


def _laid_out(y: Any, classes: int | None) -> Targets:
    if classes is None:
        return y
    if classes < 2 or y.ndim != 1:
        raise ValueError(f"there must be at least two classes, and one for each row: not {classes}, of shape {y.shape}")
    return namespace(y).asarray(signs(y, classes), y.dtype)


def _at_rows(report: Report, known: np.ndarray) -> Report:
    each = jax.tree.map(lambda part: part[np.cumsum(known) - 1], report.each)
    return host.at_rows(report, known)._replace(each=where_rows(known, each, np.nan))
