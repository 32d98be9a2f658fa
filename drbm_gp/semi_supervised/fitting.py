"""What the unlabelled rows add to a GP on a network: a teacher, its student, and a sense of their distribution."""

from typing import Any

import numpy as np

from drbm_gp import deep_kernel, gp, rbm
from drbm_gp.data.folds import Folds
from drbm_gp.deep_kernel import DeepKernel, Fitted, Recipe
from drbm_gp.deep_kernel.calibration import with_padding
from drbm_gp.deep_kernel.fitting.problem import Problem
from drbm_gp.deep_kernel.fitting.validation import score
from drbm_gp.deep_kernel.inference import is_held_out
from drbm_gp.deep_kernel.networks import Then
from drbm_gp.deep_kernel.running import host, long_runs
from drbm_gp.engine.job import Plan
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import Rows, call_on_rows, thin
from drbm_gp.gp.inference import Targets
from drbm_gp.semi_supervised import mixing
from drbm_gp.semi_supervised.mixing import Component
from drbm_gp.semi_supervised.out_of_distribution import fit_out_of_distribution
from drbm_gp.semi_supervised.report import Report, too_few
from drbm_gp.semi_supervised.student import Head, student_job, summary, top_kernel
from drbm_gp.semi_supervised.teacher import Classes, between_levels, from_own_heads
from drbm_gp.semi_supervised.training_set import PartlyLabelled, TrainingSet, make_training_set

# A number with at most this many values is taught as those, and any other as this many quantiles.
_MOST_VALUES = 16
_QUANTILES = 10
# The teacher is several exact GPs. With more labels it only teaches.
_MOST_LABELS_TO_MIX = 1000
# The estimators show the first member's network as their own, so without a student the labels alone keep this weight.
_LEAST_WEIGHT = 0.01
# The rest of a `Fitted` is about the targets, which all its components share.
_OF_THE_MIXTURE = "members", "weights", "calibration", "uneven_noise", "residuals", "usual_error"


def ruled_out(likelihood: gp.Likelihood, y: Targets, folds: Folds, unlabelled: int, censored: Any) -> Report | None:
    """The report, if no teacher can be tried."""
    if report := too_few(len(y), unlabelled):
        return report
    if likelihood.classes(y) is None and not (y.ndim == 1 and likelihood.normal_errors):
        return Report(False, "a student learns one target, from labels of equal quality")
    if np.any(censored):
        return Report(False, "a student cannot learn from censored labels")
    if not np.ptp(y, axis=0).any():
        return Report(False, "the labels are all alike")
    return None if folds.held else Report(False, "no labels are held out to judge what they add")


def with_unlabelled(
    problem: Problem, data: PartlyLabelled, steps: int, verbose: bool
) -> Plan[tuple[Fitted, deep_kernel.Report, Report]]:
    """The fit of the labels alone, mixed with a teacher and with its student, which take its standardised labels."""
    key, model, rows, fold = problem.key, problem.model, len(data.y), data.fold
    kept = problem.labels.known[:rows]
    data = data._replace(y=problem.labels.y[:rows]).select(np.flatnonzero(kept))
    classes = as_classes(model.likelihood, data.y)
    training = make_training_set(key, data, classes, model.network)
    teacher = training.teacher
    mixes_teacher = len(data.y) <= _MOST_LABELS_TO_MIX and problem.inducing is None

    # Where there are gaps between the classes, the student is far ahead of what fine-tuning on the labels could reach.
    if mixes_teacher and teacher.sound and training.trust:
        labels = problem.labels._replace(fold=np.where(problem.labels.known, padded(fold), -1))
        recipe, targets = problem.recipe._replace(fine_tune=False), problem.targets._replace(labels=labels)
        problem = problem._replace(recipe=recipe, targets=targets, grouped=True)
    supervised, fit_report = yield from long_runs.solve(problem, rows, verbose)

    # The mixture is in standardised units until it is whole.
    alone = supervised.replace(y_mean=0.0, y_scale=1.0, warp=None, bend=None, uneven_noise=None, outliers=None)
    parts = {"labels alone": Component(alone, host.of_kept(fit_report))}
    if mixes_teacher:
        parts["teacher"] = mixing.like(alone, teacher.fitted, data.fold if data.grouped else None)
    if teacher.sound:
        student, steps = yield from _fit_on_student(problem, data, training, classes, steps, verbose)
        parts = {"student": student} | parts

    # The labels that the teacher had, and that the supervised fit held out.
    compared = training.labelled[is_held_out(parts["labels alone"].held_out)[training.labelled]]
    weights = dict(zip(parts, mixing.weigh(list(parts.values()), compared).tolist(), strict=True))
    losses = {name: float(part.losses(compared).mean()) for name, part in parts.items()}
    report = _report(weights, losses)._replace(graph_gain=teacher.gain, shares=teacher.shares)
    if not report.used:
        return supervised, fit_report, report

    if not weights.get("student"):
        weights["labels alone"] = max(weights["labels alone"], _LEAST_WEIGHT)
        steps = fit_report.steps
    used = {name: weight for name, weight in weights.items() if weight}
    whole = mixing.mixed([parts[name] for name in used], np.array(list(used.values())) / sum(used.values()))
    if classes.levels is not None and not classes.continuous:
        whole = mixing.with_residuals(whole, _kept_from_student(training))
    doubt = fit_out_of_distribution(training)
    fitted = supervised.replace(doubt=doubt, **{name: getattr(whole.fitted, name) for name in _OF_THE_MIXTURE})
    return fitted, _fit_report(whole, fit_report._replace(steps=steps), kept), report


def as_classes(likelihood: gp.Likelihood, y: Targets) -> Classes:
    """A number's classes are its few values, or else its quantiles.

    >>> from drbm_gp.semi_supervised.fitting import as_classes
    >>> from drbm_gp import gp
    >>> as_classes(gp.likelihoods.Gaussian(), np.array([3.0, 3.0, 5.0, 5.0])).levels.tolist()
    [-1.0, 1.0]
    """
    if (index := likelihood.classes(y)) is not None:
        return Classes(np.eye(2 if y.ndim == 1 else y.shape[1])[index])
    y = likelihood.standardized(y, *likelihood.location(y))
    levels = np.unique(y)
    continuous = len(levels) > min(_MOST_VALUES, len(y) // 2)
    if continuous:
        levels = np.unique(np.quantile(y, np.linspace(0, 1, _QUANTILES)))
    return Classes(between_levels(y, levels), levels.astype(np.float32), continuous)


def _report(weights: dict[str, float], losses: dict[str, float]) -> Report:
    names = "labels alone", "teacher", "student"
    shares = tuple(weights.get(name, 0.0) for name in names)
    reason = "held-out labels weigh " + ", ".join(f"the {n} {w:.0%}" for n, w in zip(names, shares, strict=True))
    alone, teacher, student = map(losses.get, names)
    return Report(any(shares[1:]), reason, None, None, alone, teacher, student, shares)


def _fit_report(whole: Component, supervised: deep_kernel.Report, kept: np.ndarray) -> deep_kernel.Report:
    """What was wrong with the labels alone is about a model that the mixture has bettered."""
    latent = whole.fitted.calibration.apply(whole.held_out)
    loss, has_skill = score(whole.fitted.likelihood, *with_padding(latent, whole.fitted.y))
    bettered: Any = {"jitter": 0.0, "length_at_bound": False, "noise_at_bound": False}
    report = supervised._replace(loss=float(loss), has_skill=bool(has_skill), held_out=whole.held_out, **bettered)
    return host.at_rows(report, kept)._replace(outliers=supervised.outliers)


def _fit_on_student(
    problem: Problem, data: PartlyLabelled, training: TrainingSet, classes: Classes, steps: int, verbose: bool
) -> Plan[tuple[Component, int]]:
    """Trains the model's pretrained network as a student, and fits a GP to its output. Also gives the steps taken."""
    key, model = problem.key, problem.model
    levels: Any = classes.levels
    shown = training if levels is None else _without_rows(training, data.x.select(_kept_from_student(training)))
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
    n_inducing = 4 * outputs.shape[1] if levels is None else problem.recipe.n_inducing
    recipe = Recipe(n_inducing=n_inducing, adapt_targets=False, average=False)
    on_outputs = host.posed(key, top, Rows((outputs,)), data.y, recipe, Folds.of(data.fold, True, data.samples))
    fitted, report = yield from long_runs.solve(on_outputs, len(data.y))

    network: Any = student.network
    if isinstance(network, rbm.Stack):
        network = model.network._replace(layers=network.layers)
    head = Head(student.W[:, 0], student.b[0], levels)  # Head 0 knows all the labels.
    member = fitted.member.preceded_by(Then(network, head))
    fitted = fitted.replace(members=(member.replace(log_evidence=member.log_evidence + problem.targets.log_jacobian),))
    return Component(fitted, report.held_out, mixing.student_ridge(len(shown.x))), job.epochs * (job.steps or 0)


def _kept_from_student(training: TrainingSet) -> np.ndarray:
    """A student is surer of the rows that it trains on, and the labels' errors size a regression's intervals.

    So it sees none of them, unless they are over a fifth of its rows.
    """
    return thin(training.labelled, len(training.x) // 5)


def _without_rows(training: TrainingSet, rows: Rows) -> TrainingSet:
    """Without these rows and their copies, unless those are most of it."""
    kept = np.flatnonzero(~np.isin(training.x.digests(), rows.digests()))
    return training.select(kept) if 2 * len(kept) > len(training.x) else training
