"""The whole fit as one function."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import PRNGKeyArray

from drbm_gp.deep_kernel.fitted import Fitted
from drbm_gp.deep_kernel.fitting.fine_tuning import fine_tune
from drbm_gp.deep_kernel.fitting.finishing import Report, finish
from drbm_gp.deep_kernel.fitting.problem import Custom, Problem, fit_kernel, pose
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.fitting.standardising import Masks
from drbm_gp.deep_kernel.inference import filled
from drbm_gp.deep_kernel.model import DeepKernel, on_rows
from drbm_gp.deep_kernel.running import host, sweeps
from drbm_gp.deep_kernel.running.diagnostics import warn_of
from drbm_gp.engine.precision import current_dtype
from drbm_gp.engine.stages import is_tracing
from drbm_gp.engine.threads import threads_for

_DEFAULT = Recipe()


def fit(
    key: PRNGKeyArray,
    model: DeepKernel,
    x: Any,
    y: Any,
    recipe: Recipe = _DEFAULT,
    *,
    known: Any = None,
    groups: Any = None,
    censored: Any = None,
    optimizer: Any = None,
    objective: Callable[..., Any] | None = None,
    prior: Callable[[DeepKernel], Any] | None = None,
    fixed: Sequence[str] = (),
    checkpoint_dir: str | os.PathLike[str] | None = None,
    verbose: bool = False,
) -> tuple[Fitted, Report]:
    """Fits network, kernel, likelihood and mean to the rows x, which should be scaled, and their targets y.

    It works under `jit` and `vmap`, where all that it has to say is in the report. Outside them it also checks its
    arguments, raises a `FloatingPointError` if it fails, and warns. The GP is in float64 if x64 is enabled.

    Args:
      key: draws the folds, the mini-batches and any samples.
      model: what to fit. The likelihood standardises its targets.
      x: a matrix, or for your own network examples of any shape. Outside a trace it may be sparse, or mapped from disk.
      y: laid out as the likelihood takes it: for classes, see `gp.likelihoods.signs`.
      recipe: the settings.
      known: which rows have a label. The others may hold anything.
      groups: a number for each row. Whole groups are then held out, and the uncertainty is that for a new group.
      censored: for each target, −1 if it is only known to be below its y, 1 if above, and else 0.
      optimizer: any optax optimiser. It takes the steps of fine-tuning, or without a network to fine-tune
        `recipe.max_iter` steps in place of L-BFGS.
      objective: maximised in place of `log_evidence`, and called like it: `objective(model, x, y, known=mask)`.
      prior: a log density of the model's parameters, which is added to the objective.
      fixed: the parts that keep their values, such as "kernel.log_beta" or "network.layers[0]".
      checkpoint_dir, verbose: as for `sweep`, outside a trace.

    >>> from drbm_gp.deep_kernel import DeepKernel, fit
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> y = np.sin(x[:, 0]) + 0.05 * np.cos(40 * x[:, 0])
    >>> fitted, report = fit(jax.random.key(0), DeepKernel(), x, y)
    >>> fitted.basis.shape, report.loss < 0.01
    ((30, 1), True)
    >>> masks = np.arange(30) % np.array([[6], [2]]) == 0  # Five labels, and fifteen.
    >>> _, reports = jax.vmap(lambda known: fit(jax.random.key(0), DeepKernel(), x, y, known=known))(masks)
    >>> print(reports.loss[0] > reports.loss[1])
    True
    """
    model, x = on_rows(model, x)
    custom = Custom(optimizer, objective, prior, (fixed,) if isinstance(fixed, str) else tuple(fixed))
    is_long = checkpoint_dir is not None or verbose
    if is_tracing():
        if is_long:
            raise ValueError("checkpoint_dir and verbose are for the host: leave them out under jit, vmap or grad")
        dtype = current_dtype() if model.network is None else jnp.float32
        return solve(pose(key, model, *traced_arguments(x, y, known, groups, censored, dtype), recipe, custom))

    data = host.checked(x, y, known, groups, censored)
    if is_long or scipy.sparse.issparse(x) or isinstance(x, np.memmap):
        (outcome,) = sweeps.run(key, [(model, recipe)], data, custom, False, checkpoint_dir, verbose)
        if isinstance(outcome, FloatingPointError):
            raise outcome
        assert not isinstance(outcome, sweeps.Dropped)  # A lone trial has no rival.
        return outcome
    rows = data.rows_for(model, recipe)
    with threads_for(min(len(rows), recipe.n_inducing or len(rows))):
        problem = host.posed(key, model, rows, data.y, recipe, None, data.groups, custom, data.censored)
        fitted, report = host.trimmed(*solve(problem), len(rows))
    warn_of(fitted, report, recipe, data.y, np.flatnonzero(data.known))
    return fitted, host.at_rows(report, data.known)


def solve(problem: Problem) -> tuple[Fitted, Report]:
    """The rest of the fit of a problem that has been posed."""
    return finish(problem, fine_tune(problem) if problem.is_tuned else fit_kernel(problem))


def traced_arguments(x: Any, y: Any, known: Any, groups: Any, censored: Any, dtype: Any) -> tuple[Any, Any, Masks]:
    """The rows in this dtype, their targets and their masks, as arrays. Only shapes can be checked in a trace."""
    x, y = jnp.asarray(x, dtype), jnp.asarray(y, current_dtype())
    known = jnp.ones(y.shape[:1], bool) if known is None else jnp.asarray(known)
    groups, censored = (None if part is None else jnp.asarray(part) for part in (groups, censored))
    host.check_shapes(x, y, known, groups, censored)
    return filled(x, known), y, Masks(known, groups, None, None if censored is None else filled(censored, known))
