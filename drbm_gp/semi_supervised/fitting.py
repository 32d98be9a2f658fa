"""A deep-kernel GP on a student of the graph, if held-out labels prefer that to fine-tuning on the labels alone."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from drbm_gp import gp, rbm
from drbm_gp.deep_kernel.calibration import Calibration, fit_variance
from drbm_gp.deep_kernel.fitting import Outcome, fitting
from drbm_gp.deep_kernel.model import DeepKernel, Then, predict_latent
from drbm_gp.deep_kernel.recipes import Recipe
from drbm_gp.deep_kernel.splitting import Labels
from drbm_gp.engine.job import Plan
from drbm_gp.engine.plans import within
from drbm_gp.engine.rows import Rows, call_on_rows, map_rows, thin
from drbm_gp.semi_supervised.lesson import Lesson, Verdict, prepare
from drbm_gp.semi_supervised.student import Head, student_job, summary, top_kernel
from drbm_gp.semi_supervised.teacher import held_out

# A student seldom gains more than this on its teacher, so a teacher that is further behind gets none. The second
# is for a student that trusts itself.
_MOST_BEHIND = 1.3, 3.5
_MOST_VALUES, _LEVELS = 16, 10


def fitting_with_unlabelled(
    key: PRNGKeyArray,
    model: DeepKernel,
    x: Rows,
    y: np.ndarray,
    recipe: Recipe,
    labels: Labels,
    fold: Int[np.ndarray, " labels"],
    kind: str,
    steps: int,
    verbose: bool,
) -> Plan[tuple[Outcome, Verdict]]:
    """`fitting`, where x has unlabelled rows after those of y. `fold` partitions `labels.rows`, from 1."""
    said: list = []
    outcome = yield from within(lambda: _noting(said), fitting(key, model, x, y, recipe, labels, verbose))
    x, y = x.select(np.r_[labels.rows, len(y) : len(x)]), y[labels.rows]
    targets, levels = as_classes(model.likelihood, y)
    lesson = prepare(x, targets, fold, kind)
    judged = np.flatnonzero(~np.isnan(outcome.losses[lesson.taught]))
    verdict = lesson.verdict._replace(supervised_loss=float(outcome.losses[lesson.taught][judged].mean()))
    if lesson.teacher.sound:
        p = np.exp(held_out(lesson.teacher.log_p, fold[lesson.taught]))
        errors = (
            1 - np.sum(p * targets[lesson.taught], axis=1) if levels is None else (p - targets[lesson.taught]) @ levels
        )
        reason = "held-out labels were predicted better without the graph"
        verdict = verdict._replace(reason=reason, teacher_loss=float(np.mean(errors[judged] ** 2)))
    behind = np.interp(lesson.trust, (0, 1), _MOST_BEHIND)
    if verdict.teacher_loss is not None and verdict.teacher_loss < behind * verdict.supervised_loss:  # type: ignore[operator]
        plan = _on_a_student(key, model, lesson, x, y, levels, recipe, fold, steps, verbose)
        taught = yield from within(lambda: _noting([]), plan)
        verdict = verdict._replace(student_loss=float(taught.losses[lesson.taught][judged].mean()))
        if verdict.student_loss <= verdict.supervised_loss:  # type: ignore[operator]
            reason = "held-out labels were predicted better by a student of the graph"
            outcome, verdict = taught, verdict._replace(used=True, reason=reason)
    # What was said of the other model does not apply to a student, unless it was said of the targets.
    for warning in said if not verdict.used else [w for w in said if "the target of row" in str(w.message)]:
        warnings.warn(warning.message, stacklevel=2)
    return outcome, verdict


def as_classes(likelihood: gp.Likelihood, y: np.ndarray) -> tuple[Float[np.ndarray, "labels classes"], Any]:
    """The targets as probabilities of classes, and for numbers the standardised level of each class.

    A number is shared between the levels on either side of it, so that its mean is itself. The levels are the values
    that it takes, if those are few, and otherwise quantiles.

    >>> as_classes(gp.likelihoods.Gaussian(), np.array([3.0, 5.0]))[1].tolist()
    [-1.0, 1.0]
    """
    if not isinstance(likelihood, gp.likelihoods.Gaussian):
        return 1.0 * ((y if y.ndim == 2 else np.column_stack([-y, y])) > 0), None
    y = (y - y.mean()) / (y.std() or 1.0)
    levels = np.unique(y if len(np.unique(y)) <= _MOST_VALUES else np.quantile(y, np.linspace(0, 1, _LEVELS)))
    return np.column_stack([np.interp(y, levels, one) for one in np.eye(len(levels))]), levels.astype(np.float32)


def _on_a_student(
    key: PRNGKeyArray,
    model: DeepKernel,
    lesson: Lesson,
    x: Rows,
    y: np.ndarray,
    levels: Any,
    recipe: Recipe,
    fold: Int[np.ndarray, " labels"],
    steps: int,
    verbose: bool,
) -> Plan[Outcome]:
    """The kernel acts on the student's head. A labelled row gets the head that does not know it, as a new row would.

    A student is surer of the rows that it trains on. So those whose errors are to size an interval are kept from it.
    """
    unseen, shown = thin(lesson.taught, len(lesson.x) // 5), np.arange(len(lesson.x))
    if levels is not None:
        shown = np.flatnonzero(~np.isin(lesson.x.digests(), x.select(unseen).digests()))
        shown = shown if 2 * len(shown) > len(lesson.x) else np.arange(len(lesson.x))
    result = yield student_job(key, model.network, lesson.select(shown), steps, verbose)
    if result.diverged:
        raise FloatingPointError("fine-tuning on the unlabelled rows diverged: set semi_supervised=False")
    student, head = result.params, np.zeros(len(y), int)
    head[lesson.taught] = fold[lesson.taught]
    f = np.asarray(summary(np.exp(held_out(call_on_rows(student, x.select(np.arange(len(y)))), head)), levels))
    top = DeepKernel(None, top_kernel(levels), model.likelihood)
    labels = Labels(np.arange(len(y)), [np.flatnonzero(fold == k) for k in np.unique(fold)], grouped=True)
    # A linear kernel has low rank, so that a few inducing points are exact.
    plain = Recipe(n_inducing=4 * f.shape[1] if levels is None else recipe.n_inducing)
    outcome = yield from fitting(key, top, Rows((f,)), y, plain, labels, verbose)
    fitted, report, _, residuals, *_ = outcome
    if levels is not None:
        # Nearly every error is tiny, and a few are whole levels: no normal has both their variance and their quantiles.
        mean, variance = map_rows(predict_latent, fitted, Rows((f,)))
        error = (y - fitted.y_mean) / fitted.y_scale - mean
        scale, noise = map(float, fit_variance(error, variance, narrow=False))
        fitted = fitted._replace(calibration=Calibration(1.0, scale, noise))
        residuals = (np.abs(error) / np.sqrt(scale * variance + noise))[unseen]
    network = student.network
    if isinstance(network, rbm.Stack):
        network = network._replace(units=model.network.units)
    network = Then(network, Head(student.W[:, 0], student.b[0], levels))
    fitted = fitted._replace(model=fitted.model._replace(network=network))
    return outcome._replace(fitted=fitted, report=report._replace(steps=steps), residuals=residuals)


@contextlib.contextmanager
def _noting(said: list) -> Iterator[None]:
    """Holds warnings back, since only those of the model that is kept apply."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            yield
        finally:
            said.extend(warning for warning in caught if issubclass(warning.category, UserWarning))
