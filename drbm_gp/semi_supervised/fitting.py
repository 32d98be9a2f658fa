"""A GP on a student of the graph, if held-out labels prefer that to the GP that was fine-tuned on the labels alone."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from drbm_gp import gp, rbm
from drbm_gp.data.folds import Folds
from drbm_gp.deep_kernel.calibration import Calibration, fit_variance
from drbm_gp.deep_kernel.fitting import Fit, fitting
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Then
from drbm_gp.deep_kernel.predicting import predict
from drbm_gp.deep_kernel.recipes import Recipe
from drbm_gp.engine.job import Plan
from drbm_gp.engine.rows import Rows, call_on_rows, thin
from drbm_gp.gp.inference import Targets
from drbm_gp.semi_supervised.student import Head, student_job, summary, top_kernel
from drbm_gp.semi_supervised.teacher import from_own_heads
from drbm_gp.semi_supervised.training_set import TrainingSet, make_training_set
from drbm_gp.semi_supervised.verdict import Verdict, on_teacher, too_few

# A student's loss is seldom lower than its teacher's by more than this factor, so a teacher that is further behind
# gets none. The second is for a student that trusts itself.
_MOST_BEHIND = 1.3, 3.5
# A number with at most this many values is taught as those, and any other as this many quantiles.
_MOST_VALUES, _QUANTILES = 16, 10
_WORSE = "held-out labels were predicted better without the graph"
_BETTER = "held-out labels were predicted better by a student of the graph"


class PartlyLabelled(NamedTuple):
    """Scaled rows of a `kind`: x, with their targets y and a `fold` for each, and the `unlabelled` ones."""

    x: Rows
    y: Targets
    fold: Int[np.ndarray, " labels"]
    unlabelled: Rows
    kind: str


class Classes(NamedTuple):
    """Targets as the probabilities of classes, and for a number the standardised level of each class."""

    p: Float[np.ndarray, "labels classes"]
    levels: Float[np.ndarray, " classes"] | None


def ruled_out(likelihood: gp.Likelihood, y: Targets, folds: Folds, unlabelled: int) -> Verdict | None:
    """The verdict, if no student can be tried."""
    if verdict := too_few(len(y), unlabelled):
        return verdict
    if likelihood.classes(y) is None and not (y.ndim == 1 and likelihood.normal_errors):
        return Verdict(False, "a student learns one target, from labels of equal quality")
    return None if folds.held else Verdict(False, "no labels are held out to judge what they add")


def try_student(
    key: PRNGKeyArray,
    model: DeepKernel,
    data: PartlyLabelled,
    supervised: Fit,
    recipe: Recipe,
    steps: int,
    verbose: bool,
) -> Plan[tuple[Fit, Verdict]]:
    """The better of `supervised`, which is the fit of `model` to the labels alone, and a GP on a student."""
    classes = as_classes(model.likelihood, data.y)
    training = make_training_set(data.x, data.unlabelled, classes.p, data.fold, data.kind)
    # All three are compared on the labels that the graph holds and that the supervised fit held out.
    compared = ~np.isnan(supervised.losses[training.labelled])
    supervised_loss = float(supervised.losses[training.labelled][compared].mean())
    verdict = on_teacher(training.teacher)._replace(supervised_loss=supervised_loss)
    if not training.teacher.sound:
        return supervised, verdict

    teacher_loss = float(_teacher_losses(training, classes, data.fold)[compared].mean())
    verdict = verdict._replace(teacher_loss=teacher_loss)
    most_behind = np.interp(training.trust, (0, 1), _MOST_BEHIND)
    if teacher_loss >= most_behind * supervised_loss:
        return supervised, verdict._replace(reason=_WORSE)

    student = yield from _fit_on_student(key, model, data, training, classes.levels, recipe, steps, verbose)
    student_loss = float(student.losses[training.labelled][compared].mean())
    verdict = verdict._replace(student_loss=student_loss)
    if student_loss > supervised_loss:
        return supervised, verdict._replace(reason=_WORSE)
    # The last GP's concerns are about its own simple kernel, which the user did not choose.
    return student._replace(concerns=[], wild=supervised.wild), verdict._replace(used=True, reason=_BETTER)


def as_classes(likelihood: gp.Likelihood, y: Targets) -> Classes:
    """A number is shared between the levels on either side of it, so that its mean is itself.

    >>> as_classes(gp.likelihoods.Gaussian(), np.array([3.0, 5.0])).levels.tolist()
    [-1.0, 1.0]
    """
    if (index := likelihood.classes(y)) is not None:
        return Classes(np.eye(2 if y.ndim == 1 else y.shape[1])[index], None)
    y = likelihood.standardized(y, *likelihood.location(y))
    levels = np.unique(y)
    if len(levels) > _MOST_VALUES:
        levels = np.unique(np.quantile(y, np.linspace(0, 1, _QUANTILES)))
    p = np.column_stack([np.interp(y, levels, indicator) for indicator in np.eye(len(levels))])
    return Classes(p, levels.astype(np.float32))


def _teacher_losses(training: TrainingSet, classes: Classes, fold: Int[np.ndarray, " labels"]) -> np.ndarray:
    """The Brier score, or the squared error of a number, for each label in the graph: as `Likelihood.loss`."""
    p = np.exp(from_own_heads(training.teacher.log_p, fold[training.labelled]))
    truth = classes.p[training.labelled]
    errors = 1 - np.sum(p * truth, axis=1) if classes.levels is None else (p - truth) @ classes.levels
    return errors**2


def _fit_on_student(
    key: PRNGKeyArray,
    model: DeepKernel,
    data: PartlyLabelled,
    training: TrainingSet,
    levels: Any,
    recipe: Recipe,
    steps: int,
    verbose: bool,
) -> Plan[Fit]:
    """Trains the model's pretrained network as a student, and fits a GP to its output."""
    is_regression = levels is not None
    # A student is surer of the rows that it trains on. So a regression keeps from it the labelled rows, whose errors
    # will size its intervals: all of them, unless they are over a fifth of its rows.
    unseen = thin(training.labelled, len(training.x) // 5)
    shown = _without_rows(training, data.x.select(unseen)) if is_regression else training
    job = student_job(key, model.network, shown, steps, verbose)
    result = yield job  # `engine.plans` trains it.
    if result.diverged:
        raise FloatingPointError("fine-tuning on the unlabelled rows diverged: set semi_supervised=False")
    student = result.params

    # Each labelled row gets the output of the head that does not know its label, as a new row would.
    fold = np.full(len(data.y), -1)
    fold[training.labelled] = data.fold[training.labelled]
    log_p = from_own_heads(call_on_rows(student, data.x), fold)
    outputs = np.asarray(summary(np.exp(log_p), levels))
    top = DeepKernel(None, top_kernel(levels), model.likelihood)
    # The kernel of classes is linear and so has low rank: a few inducing points are exact.
    top_recipe = Recipe(n_inducing=recipe.n_inducing if is_regression else 4 * outputs.shape[1], average=False)
    fit = yield from fitting(key, top, Rows((outputs,)), data.y, top_recipe, Folds.of(data.fold, grouped=True), verbose)
    fitted = _with_residuals(fit.fitted, outputs, data.y, unseen) if is_regression else fit.fitted

    network = student.network
    if isinstance(network, rbm.Stack):
        network = network._replace(units=model.network.units)
    head = Head(student.W[:, 0], student.b[0], levels)  # Head 0 knows all the labels.
    member = fitted.member.preceded_by(Then(network, head))
    report = fit.report._replace(steps=job.epochs * (job.steps or 0))
    return fit._replace(fitted=fitted.replace(members=(member,)), report=report)


def _without_rows(training: TrainingSet, rows: Rows) -> TrainingSet:
    """Without these rows and their copies, unless those are most of it."""
    kept = np.flatnonzero(~np.isin(training.x.digests(), rows.digests()))
    return training.select(kept) if 2 * len(kept) > len(training.x) else training


def _with_residuals(fitted: Any, outputs: np.ndarray, y: Targets, unseen: Int[np.ndarray, " some"]) -> Any:
    """Nearly every error is tiny, and a few are whole levels: no normal has both their variance and their quantiles."""
    mean, variance = predict(fitted.replace(calibration=Calibration()), outputs)
    error, variance = (y - mean) / fitted.y_scale, variance / fitted.y_scale**2
    scale, noise = map(float, fit_variance(error, variance, narrow=False))
    residuals = np.abs(error) / np.sqrt(scale * variance + noise)
    return fitted.replace(calibration=Calibration(1.0, scale, noise), residuals=residuals[unseen])
