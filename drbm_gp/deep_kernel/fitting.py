"""The whole method: start the kernel, fine-tune on folds and then on all the labels, condition, and calibrate."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import map_named
from drbm_gp.deep_kernel import diagnosis, targets
from drbm_gp.deep_kernel.calibration import Calibration, HeldOut
from drbm_gp.deep_kernel.conditioning import (
    ROWS_PER_INDUCING_POINT,
    check_gp_fits,
    choose_inducing,
    condition_rows,
    embed,
    padded_fit,
)
from drbm_gp.deep_kernel.fine_tuning import FineTuned, fine_tune
from drbm_gp.deep_kernel.graphs import graphs_in, tabulated
from drbm_gp.deep_kernel.hyperparameters import box, fit_hyperparameters, is_ard, per_column
from drbm_gp.deep_kernel.model import DeepKernel, Fitted, predict_latent
from drbm_gp.deep_kernel.recipes import Recipe
from drbm_gp.deep_kernel.scanning import started
from drbm_gp.deep_kernel.splitting import FEWEST_TO_HOLD_OUT, Labels, arrange, equal_rows
from drbm_gp.engine import plans
from drbm_gp.engine.fingerprints import digest
from drbm_gp.engine.job import Plan, as_pytree
from drbm_gp.engine.rows import Rows, map_rows, thin
from drbm_gp.gp.links import check_signs

# Fine-tuning moves the hyperparameters anyway, so their start is fitted on at most this many labels.
_LABELS_TO_START_FROM = 1000
_DEFAULT, _MOST_KEPT = Recipe(), 1 << 22


class Report(NamedTuple):
    """How a fit went.

    Attributes:
      log_evidence: log p(y | x) of the final model.
      loss: the mean `Likelihood.loss` of held-out labels, standardised if they are numbers. It compares recipes,
        and is infinite where fine-tuning or ARD has seen every label.
      steps: of fine-tuning; 0 if it did not help.
      held_out_loss: the loss on the folds after each tenth of the schedule.
      evaluations: of the evidence, by L-BFGS.
      jitter: what had to be added to the diagonal.
      converged: whether expectation propagation did.
    """

    log_evidence: float
    loss: float
    steps: int
    held_out_loss: Float[np.ndarray, " rounds"]
    evaluations: int
    jitter: float
    converged: bool


class Outcome(NamedTuple):
    """A fit, with the held-out loss of each label that was fitted; NaN for those that were never held out.

    `residuals` are for `calibration.half_width`, if the errors are too far from normal for its quantiles. `y` holds the
    labels as they were conditioned on. `features` are theirs, if they are not the basis and are few enough to keep.
    """

    fitted: Fitted
    report: Report
    losses: Float[np.ndarray, " labels"]
    residuals: Float[np.ndarray, " labels"] | None = None
    y: Any = None
    features: Float[np.ndarray, "labels features"] | None = None


def fit(
    key: PRNGKeyArray, model: DeepKernel, x: Any, y: Any, recipe: Recipe = _DEFAULT, **options: Any
) -> tuple[Fitted, Report]:
    """Fits network, kernel and likelihood to the rows x, which should be scaled, and their targets y.

    Targets of a Gaussian likelihood are standardised. The GP is in float64 if x64 is enabled. The options are those
    of `sweep`.

    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> fitted, report = fit(jax.random.key(0), DeepKernel(), x, np.sin(x[:, 0]) + 0.05 * np.cos(40 * x[:, 0]))
    >>> fitted.basis.shape, report.loss < 0.01
    ((30, 1), True)
    """
    (outcome,) = sweep(key, [(model, recipe)], x, y, **options)
    if isinstance(outcome, FloatingPointError):
        raise outcome
    return outcome


def sweep(
    key: PRNGKeyArray,
    trials: Sequence[tuple[DeepKernel, Recipe]],
    x: Any,
    y: Any,
    *,
    groups: Any = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    verbose: bool = False,
) -> list[tuple[Fitted, Report] | FloatingPointError]:
    """`fit` for each model and recipe, on the same folds. Those that differ only in numbers train as one `vmap`.

    A trial that diverged gives its error. Folds are made of whole `groups`, if those are given. A run that was killed
    resumes from its `checkpoint_dir`. A network under a graph kernel is not fine-tuned.
    """
    x, y = x.tocsr() if hasattr(x, "tocsr") else np.asarray(x), np.asarray(y, float)
    gaps = np.isnan(y) & all(isinstance(model.likelihood, gp.multitarget.Correlated) for model, _ in trials)
    if x.ndim != 2 or y.shape[:1] != x.shape[:1] or not (np.all(np.isfinite(y) | gaps) and np.isfinite(x.sum())):
        raise ValueError(f"x must be a finite matrix with a finite y for each row; the shapes are {x.shape}, {y.shape}")

    def trial(model: DeepKernel, recipe: Recipe) -> Plan[Any]:
        several = isinstance(model.likelihood, gp.likelihoods.OneAgainstRest | gp.multitarget.Correlated)
        if y.ndim != 1 + several and not (isinstance(model.likelihood, gp.noise.KnownNoise) and y.shape[1:] == (2,)):
            raise ValueError(
                f"y must be {'a column for each class or target' if several else 'a vector'}, not {y.shape}"
            )
        if classes := isinstance(model.likelihood, gp.likelihoods.Bernoulli):
            check_signs(y)
        check_gp_fits(y.astype(_dtype()), recipe.n_inducing)
        strata = y.argmax(axis=1) if several and classes else np.nan_to_num(y, nan=np.inf)
        labels = arrange(_rng(key), strata, classes, recipe.validation_fraction, groups, equal_rows(x))
        rows = Rows((x,), dtype=_dtype() if model.network is None else np.float32)
        try:
            fitted, report, *_ = yield from fitting(key, model, rows, y, recipe, labels, verbose)
        except FloatingPointError as error:
            return error
        if not report.converged:
            warnings.warn("expectation propagation did not converge", stacklevel=2)
        return fitted, report

    trials = [(model._replace(network=as_pytree(model.network)), recipe) for model, recipe in trials]
    settings = {
        f"{name} of trial {i}": v for i, (_, recipe) in enumerate(trials) for name, v in recipe._asdict().items()
    }
    data = {
        "key": jax.random.key_data(key),
        "models": checkpoint_dir and digest([model for model, _ in trials]),
        "x": x,
        "y": y,
        "groups": groups,
    }
    return plans.run_together([trial(*pair) for pair in trials], plans.checkpoints(checkpoint_dir, settings, data))


def fitting(
    key: PRNGKeyArray, model: DeepKernel, x: Rows, y: np.ndarray, recipe: Recipe, labels: Labels, verbose: bool
) -> Plan[Outcome]:
    """`fit` as a plan, on the rows and folds of `labels`."""
    if graphs_in(model.kernel):  # The graph is of the features as they are.
        model, recipe = tabulated(model), recipe._replace(fine_tune=False)
    regression, x, raw = isinstance(model.likelihood, gp.likelihoods.Gaussian), x.select(labels.rows), y[labels.rows]
    y_mean, y_scale = targets.location(model.likelihood, raw)
    y = targets.standardized(model.likelihood, raw, y_mean, y_scale).astype(_dtype())
    z = choose_inducing(_rng(key), model.network, x, recipe.n_inducing) if recipe.n_inducing else None
    recipe = recipe._replace(ard=recipe.ard or is_ard(model))
    tuned, evaluations = FineTuned(model, 0, np.empty(0), None), 0

    if recipe.fine_tune and jax.tree.leaves(model.network):
        if labels.folds or not recipe.validation_fraction:
            # ARD scales fitted here would have seen the held-out labels. They start equal, and Adam moves them.
            few = thin(np.arange(len(y)), _LABELS_TO_START_FROM)
            start, evaluations = _fit_kernel(model, x.select(few), y[few], None, recipe._replace(ard=False), verbose)
            if recipe.ard:
                start = per_column(start, embed(model.network, x.select(few[:1]), y.dtype).shape[1])
            tuned = yield from fine_tune(key, start, x, y, recipe, labels.folds, z, verbose)
        else:
            warnings.warn(f"{len(y)} labels are too few to fine-tune on; the network stays as it is", stacklevel=2)
    final, held_out = tuned.model, tuned.held_out
    if not tuned.steps:
        final, evaluations = _fit_kernel(model, x, y, z, recipe, verbose)
    fitted, inference = condition_rows(final, x, y, z)

    if labels.folds and not tuned.steps and (recipe.ard or (labels.grouped and not held_out)):
        held_out = _cross_fit(model if recipe.ard else final, x, y, z, recipe, labels.folds, inference.left_out)
    # The evidence of an exact regression with a few hyperparameters is its own calibration, unless wild
    # labels have widened the noise.
    robust = isinstance(final.likelihood, gp.noise.StudentT)
    exact = regression and not (held_out or robust) and len(fitted.basis) == len(y)
    held_out = held_out or HeldOut(np.arange(len(y)), inference.left_out)
    calibration = Calibration(noise=targets.usual_noise(final.likelihood, y) + float(inference.jitter))
    if recipe.validation_fraction and len(y) >= FEWEST_TO_HOLD_OUT and not exact:
        calibration = targets.calibrated(final.likelihood, held_out.latent, y[held_out.rows])

    losses, loss = np.full(len(y), np.nan), np.inf
    if labels.folds or not (tuned.steps or recipe.ard):
        losses[held_out.rows] = diagnosis.judge(final.likelihood, calibration.apply(held_out.latent), y[held_out.rows])
        loss = float(losses[held_out.rows].mean())
    if inference.jitter > 0:
        warnings.warn(f"the kernel matrix was singular; {inference.jitter:.2g} was added to its diagonal", stacklevel=2)
    if not tuned.steps:
        start = started(map_named(model._replace(network=None), log_period=lambda _: 0.0), np.asarray(fitted.basis), y)
        diagnosis.warn_of_bounds(final, box(start, y.dtype), loss)
    if regression and y.ndim == 1 and not robust:
        error = y - (np.median(y) if tuned.steps else inference.left_out.mean)
        diagnosis.warn_of_wild_targets(raw, y_scale * error, labels.rows)
    log_evidence = float(inference.log_evidence) - targets.log_units(y, y_scale)
    report = log_evidence, loss, tuned.steps, tuned.held_out_loss, evaluations, float(inference.jitter)
    fitted = fitted._replace(calibration=calibration, y_mean=y_mean, y_scale=y_scale)
    kept = z is not None and len(y) * fitted.basis.shape[1] <= _MOST_KEPT
    features = embed(final.network, x, y.dtype) if kept else None
    return Outcome(fitted, Report(*report, bool(inference.converged)), losses, None, y, features)


def _fit_kernel(
    model: DeepKernel, x: Rows, y: np.ndarray, z: Rows | None, recipe: Recipe, verbose: bool = False
) -> tuple[DeepKernel, int]:
    """`fit_hyperparameters` on the features. With inducing inputs z, a sample of the labels is enough."""
    rows = thin(np.arange(len(y)), len(y) if z is None else max(2000, ROWS_PER_INDUCING_POINT * len(z)))
    f, basis = embed(model.network, x.select(rows), y.dtype), None if z is None else embed(model.network, z, y.dtype)
    found, evaluations = fit_hyperparameters(model._replace(network=None), f, y[rows], basis, recipe, verbose)
    return found._replace(network=model.network), evaluations


def _cross_fit(
    model: DeepKernel, x: Rows, y: np.ndarray, z: Rows | None, recipe: Recipe, folds: list, left_out: gp.Moments
) -> HeldOut:
    """Predicts each fold from the other labels. ARD's many scales would have seen them all, and are fitted again.

    Each such fit is over-confident to its own degree. So its variances are put on the scale of the final fit's, by
    what the two make of their own `left_out` labels.
    """
    latents = []
    for held in folds:
        known = np.setdiff1d(np.arange(len(y)), held)
        own = _fit_kernel(model, x.select(known), y[known], z, recipe)[0] if recipe.ard else model
        fitted, inference = condition_rows(own, x.select(known), y[known], z)
        mean, variance = map_rows(predict_latent, padded_fit(fitted), x.select(held))
        if recipe.ard and isinstance(model.likelihood, gp.likelihoods.Gaussian):
            variance *= left_out.variance.mean() / max(float(inference.left_out.variance.mean()), 1e-12)
        latents.append((mean, variance))
    return HeldOut.of(folds, latents)


def _dtype() -> type:
    return jax.dtypes.canonicalize_dtype(float).type


def _rng(key: PRNGKeyArray) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
