"""How well a model predicts the labels that were held out from it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from drbm_gp import plots
from drbm_gp.estimators.metrics import expected_error
from drbm_gp.reports.page import Html, figures, shown, table, text
from drbm_gp.reports.reading import outliers, repeats, target_names
from drbm_gp.reports.training import Training, linear_predictions, without_unlabelled

_SURPRISES, _MOST_CLASSES = 10, 30


class Target(NamedTuple):
    """One target's columns of `held_out_`, for the rows that were held out. A class has its probabilities `p`."""

    name: str
    rows: pd.DataFrame
    p: pd.DataFrame | None

    def error(self, y: Any, prediction: Any) -> str:
        """The RMSE or the error rate, with its standard error."""
        error, standard_error = expected_error(np.asarray(y), np.asarray(prediction), are_classes=self.p is not None)
        if self.p is None:
            return f"{shown(float(f'{error:.3g}'))} ± {shown(float(f'{standard_error:.2g}'))}"
        return f"{error:.1%} ± {standard_error:.1%}"

    @property
    def own_error(self) -> str:
        return self.error(self.rows.y, self.rows.prediction)


def targets_of(model: Any) -> list[Target]:
    """Slips and repeats are left out, as in the fit."""
    whole: Any = getattr(model, "held_out_", None)
    found = []
    for j, name in enumerate(target_names(model) if whole is not None else ()):
        suffix = "" if "y" in whole else f"_{name}"
        titles = [title for title in ("y", "prediction", "std", "lower", "upper", "p") if title + suffix in whole]
        own = whole[whole[[f"y{suffix}", f"prediction{suffix}"]].notna().all(axis=1) & _counted(model, j)]
        rows, p = own[[title + suffix for title in titles]].set_axis(titles, axis=1), None
        if "p" in rows:
            rows, p = rows.astype({"y": int, "prediction": int}), pd.DataFrame({0: 1 - rows.p, 1: rows.p})
        elif hasattr(model, "classes_"):
            p = own[[f"p_{label}" for label in model.classes_]].set_axis(model.classes_, axis=1)
            rows = rows.astype({"y": model.classes_.dtype, "prediction": model.classes_.dtype})
        found.append(Target(name, rows, p))
    return found


def _counted(model: Any, j: int) -> np.ndarray:
    return ~outliers(model)[:, j] & ~repeats(model)


def errors(model: Any, training: Training | None) -> list[Html]:
    """Beside those of a constant, of a linear model, and of the labels alone."""
    if not hasattr(model, "predict"):
        unexplained = {f"layer {i + 1}": history for i, history in enumerate(model.history_) if len(history)}
        words = text("This network predicts no target. These are its errors on the rows that it trained on.")
        return [words, table(["Layer", "Last error"], [(name, each[-1]) for name, each in unexplained.items()])]
    found = targets_of(model)
    if not any(len(target.rows) for target in found):
        return [text("No label was held out from this model, so its error is unknown. `drbm-gp evaluate` tests it.")]
    alone = without_unlabelled(model)
    parts = []
    for j, target in enumerate(found):
        if len(target.rows):
            rows = [("This model", target.own_error), *_baselines(model, training, target, j)]
            if alone is not None and len((other := targets_of(alone)[j]).rows):
                rows.insert(1, ("The same without the unlabelled rows", other.own_error))
            measure = "RMSE" if target.p is None else "error rate"
            parts.append(table([f"{target.name}: {len(target.rows):,} held-out labels", measure], rows))
    how = (
        "Each label was predicted by a model that had not been given it, nor any label of its group; ± is one "
        "standard error. These labels also steered the fit, so the error on new samples can be somewhat higher, and "
        "far higher on novel ones."
    )
    lacking = " The model has not kept its rows: give them with --train to compare a linear model." * (training is None)
    if count := outliers(model).sum():
        how += f" {count:,} more were taken for outliers, and are not counted: see What was read."
    return [*parts, text(how + lacking), *_unlabelled(model, alone is not None)]


def _baselines(model: Any, training: Training | None, target: Target, j: int) -> list[tuple[str, str]]:
    y, rows = target.rows.y, []
    if training is not None and training.y is not None:
        column = training.y if training.y.ndim == 1 else training.y[:, j]
        column = column.astype(float) if target.p is None or training.y.ndim > 1 else column.astype(str)
        known = pd.notna(column) & (_counted(model, j) if len(column) == len(model.held_out_) else True)
        if found := linear_predictions(model, training, column, np.flatnonzero(known), classes=target.p is not None):
            name = f"A linear model: ridge regression, cross-validated on {len(found[0]):,} labels"
            rows.append((name, target.error(column[found[0]], found[1])))
    if target.p is None:
        others_mean = (y.sum() - y) / max(len(y) - 1, 1)
        return [*rows, ("A constant: the mean", target.error(y, others_mean))]
    return [*rows, ("A constant: the commonest class", target.error(y, y.mode().iloc[0]))]


def _unlabelled(model: Any, is_compared: bool) -> list[Html]:
    verdicts = getattr(model, "semi_supervised_", None)
    parts = []
    for verdict in filter(None, verdicts if isinstance(verdicts, list) else [verdicts]):
        parts.append(text(f"The unlabelled rows gave {'' if verdict.used else 'no '}soft labels: {verdict.reason}."))
        losses = {
            "Labels alone": verdict.supervised_loss,
            "Teacher": verdict.teacher_loss,
            "Student": verdict.student_loss,
        }
        if known := [(name, loss) for name, loss in losses.items() if loss is not None]:
            parts.append(table(["Part", "Held-out loss"], known))
    data = getattr(getattr(model, "labelled_", None), "data", None)
    if parts or is_compared:
        return parts
    if data is not None and data.unlabelled is None:
        return [text("There were no unlabelled rows.")]
    return [text("No soft labels were tried. What any unlabelled rows added otherwise is not measured for this model.")]


def held_out(model: Any) -> list[Html]:
    """For each target: predictions against labels, calibration, and the most surprising labels."""
    parts = []
    found = [target for target in targets_of(model) if len(target.rows)]
    for target in found:
        parts += [text(target.name, "h3")] * (len(found) > 1)
        parts += _of_numbers(target.name, target.rows) if target.p is None else _of_classes(target.rows, target.p)
    return parts


def _of_numbers(name: str, rows: pd.DataFrame) -> list[Html]:
    y, mean, std, lower, upper = rows.to_numpy(float).T
    covered = np.mean((lower <= y) & (y <= upper))
    # An interval need not be symmetric, so a miss is measured against the side on which it falls.
    surprise = np.abs(y - mean) / np.maximum(np.abs(np.where(y > mean, upper, lower) - mean), 1e-300)
    worst = np.argsort(-surprise, kind="stable")[:_SURPRISES]
    listed = [(str(rows.index[i]), y[i], mean[i], f"{shown(lower[i])} to {shown(upper[i])}") for i in worst]
    return [
        figures(
            (plots.intervals(y, mean, lower, upper, name), f"The 95% intervals hold {covered:.0%} of the labels."),
            (
                plots.interval_calibration({"held-out labels": (y, mean, std)}),
                "Calibration, with errors taken as normal. Below the diagonal the model is too sure.",
            ),
        ),
        text("The most surprising labels. One in twenty is expected outside its interval; check any that is far out."),
        table(["Id", "Label", "Predicted", "95% interval"], listed),
    ]


def _of_classes(rows: pd.DataFrame, p: pd.DataFrame) -> list[Html]:
    common = rows.y.value_counts().index[:_MOST_CLASSES]
    classes = [label for label in p.columns if label in common or len(p.columns) <= _MOST_CLASSES]
    counts = pd.crosstab(rows.y.to_numpy(), rows.prediction.to_numpy()).reindex(classes, columns=classes, fill_value=0)
    of_label = p.to_numpy()[np.arange(len(p)), p.columns.get_indexer(rows.y)]
    worst = np.argsort(of_label, kind="stable")[:_SURPRISES]
    listed = [(str(rows.index[i]), str(rows.y.iloc[i]), str(rows.prediction.iloc[i]), of_label[i]) for i in worst]
    confidence = {"held-out labels": ((rows.y == rows.prediction).to_numpy(), p.max(axis=1).to_numpy().clip(0, 1))}
    cut = f" These are the {_MOST_CLASSES} commonest classes." * (len(classes) < len(p.columns))
    return [
        text(f"Each row is a true class, and each column what was predicted.{cut}"),
        table(
            ["", *map(str, classes)],
            [(str(label), *row) for label, row in zip(classes, counts.to_numpy(), strict=True)],
        ),
        figures((plots.reliability(confidence), "Calibration of the predicted class. Below the diagonal is too sure.")),
        text("The most surprising labels: those to which the model gave the least probability."),
        table(["Id", "Label", "Predicted", "Probability of the label"], listed),
    ]
