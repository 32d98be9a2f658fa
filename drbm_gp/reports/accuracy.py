"""How well a model predicts the labels that were held out from it, and new ones."""

from typing import Any

import numpy as np
import pandas as pd

from drbm_gp import plots
from drbm_gp.reports.page import Html, figures, shown, table, text
from drbm_gp.reports.reading import outliers
from drbm_gp.reports.targets import LEVELS, Error, Target, counted
from drbm_gp.reports.training import Training, linear_predictions, pls_predictions

# What a page has room for.
_SURPRISES = 10
_MOST_CLASSES = 30


def baselines(model: Any, training: Training | None, target: Target, j: int) -> dict[str, Error]:
    """The errors of a constant, of a linear model, and for spectra of partial least squares."""
    y, found = target.rows.y, {}
    if not len(y):
        return {}
    if training is not None and training.y is not None:
        column = training.y if training.y.ndim == 1 else training.y[:, j]
        column = column.astype(float) if target.p is None or training.y.ndim > 1 else column.astype(str)
        counts = counted(model)[:, j] if len(column) == len(model.held_out_) else True
        given = model, training, column, np.flatnonzero(pd.notna(column) & counts)
        rivals = {"A linear model: ridge regression": linear_predictions(*given, classes=target.p is not None)}
        if target.p is None and model.kind_of_data_ == "signals":
            rivals["Partial least squares"] = pls_predictions(*given)
        for name, (rows, predictions) in ((name, rival) for name, rival in rivals.items() if rival):
            found[f"{name}, cross-validated on {len(rows):,} labels"] = target.error_of(column[rows], predictions)
    if target.p is None:
        return found | {"A constant: the mean": target.error_of(y, (y.sum() - y) / max(len(y) - 1, 1))}
    return found | {"A constant: the commonest class": target.error_of(y, y.mode().iloc[0])}


def errors(
    model: Any, held: list[Target], rivals: list[dict[str, Error]], alone: list[Target], has_rows: bool
) -> list[Html]:
    """Beside those of the `baselines`, and of the labels `alone`."""
    if not hasattr(model, "predict"):
        titles = [*(f"layer {i + 1}" for i in range(len(model.stack_.layers))), "up-down, in nats"]
        unexplained = {title: history for title, history in zip(titles, model.history_, strict=False) if len(history)}
        words = text("This network predicts no target. These are its errors on the rows that it trained on.")
        return [words, table(["Layer", "Last error"], [(name, each[-1]) for name, each in unexplained.items()])]
    if not any(len(target.rows) for target in held):
        return [text("No label was held out from this model, so its error is unknown.")]
    parts = []
    for j, target in enumerate(held):
        if len(target.rows):
            rows = {"This model": target.error}
            if alone and len(alone[j].rows):
                rows["The same without the unlabelled rows"] = alone[j].error
            header = [f"{target.name}: {len(target.rows):,} held-out labels", target.measure]
            parts.append(table(header, (rows | rivals[j]).items()))
    how = (
        "Each label was predicted by a model that had not been given it, nor any label of its group; ± is one "
        "standard error. These labels also steered the fit, so the error on new samples can be somewhat higher, and "
        "far higher on novel ones."
    )
    lacking = " The model has not kept its rows: give them with --train to compare a linear model." * (not has_rows)
    if count := outliers(model).sum():
        how += f" {count:,} more were taken for outliers, and are not counted: see What was read."
    return [*parts, text(how + lacking), *_unlabelled(model, bool(alone))]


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


def in_detail(found: list[Target], title: str, promised: list[Target] | None = None) -> list[Html]:
    """For each target: its measures, beside any that were `promised`; its figures; and the most surprising labels."""
    parts = []
    for j, target in enumerate(found):
        if not len(target.rows):
            continue
        columns = {f"{len(target.rows):,} {title}": target.measures()}
        if promised and len(promised[j].rows):
            columns[f"Promised, by {len(promised[j].rows):,} held-out labels"] = promised[j].measures()
        parts += [text(target.name, "h3")] * (len(found) > 1)
        parts.append(table(["Measure", *columns], pd.DataFrame(columns).itertuples()))
        parts += _of_numbers(target, title) if target.p is None else _of_classes(target, target.p, title)
    return parts


def _of_numbers(target: Target, title: str) -> list[Html]:
    rows = target.rows
    y, mean, _, lower, upper = rows.to_numpy(float).T
    # An interval need not be symmetric, so a miss is measured against the side on which it falls.
    surprise = np.abs(y - mean) / np.maximum(np.abs(np.where(y > mean, upper, lower) - mean), 1e-300)
    worst = np.argsort(-surprise, kind="stable")[:_SURPRISES]
    listed = [(str(rows.index[i]), y[i], mean[i], f"{shown(lower[i])} to {shown(upper[i])}") for i in worst]
    drawn = [(plots.intervals(y, mean, lower, upper, target.name), "Predictions, with their 95% intervals.")]
    if target.coverage is not None:
        calibration = "The share of the labels that each interval holds. Below the diagonal the model is too sure."
        drawn.append((plots.coverage(LEVELS, {title: target.coverage}), calibration))
    return [
        text("The bias is the mean of prediction less label. The slope is that of the labels against the predictions."),
        figures(*drawn),
        text("The most surprising labels. One in twenty is expected outside its interval; check any that is far out."),
        table(["Id", "Label", "Predicted", "95% interval"], listed),
    ]


def _of_classes(target: Target, p: pd.DataFrame, title: str) -> list[Html]:
    rows, each = target.rows, target.by_class().head(_MOST_CLASSES)
    common = rows.y.value_counts().index[:_MOST_CLASSES]
    classes = [label for label in p.columns if label in common or len(p.columns) <= _MOST_CLASSES]
    counts = pd.crosstab(rows.y.to_numpy(), rows.prediction.to_numpy()).reindex(classes, columns=classes, fill_value=0)
    of_label = p.to_numpy()[np.arange(len(p)), p.columns.get_indexer(rows.y)]
    worst = np.argsort(of_label, kind="stable")[:_SURPRISES]
    listed = [(str(rows.index[i]), str(rows.y.iloc[i]), str(rows.prediction.iloc[i]), of_label[i]) for i in worst]
    confidence = {title: ((rows.y == rows.prediction).to_numpy(), p.max(axis=1).to_numpy().clip(0, 1))}
    cut = f" These are the {_MOST_CLASSES} commonest classes." * (len(classes) < len(p.columns))
    return [
        text("A low error rate can hide a rare class that is never found. The rarest come first."),
        table(["Class", *each], [(str(label), int(n), *np.round(rest, 2)) for label, n, *rest in each.itertuples()]),
        text(f"Each row is a true class, and each column what was predicted.{cut}"),
        table(
            ["", *map(str, classes)],
            [(str(label), *row) for label, row in zip(classes, counts.to_numpy(), strict=True)],
        ),
        figures((plots.reliability(confidence), "Calibration of the predicted class. Below the diagonal is too sure.")),
        text("The most surprising labels: those to which the model gave the least probability."),
        table(["Id", "Label", "Predicted", "Probability of the label"], listed),
    ]
