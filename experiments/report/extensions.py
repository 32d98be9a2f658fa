"""The tables of what goes past the papers."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from experiments.few_labels import METHODS, RECORDS
from experiments.report.cells import ABSENT, cells, show, table, values

_TITLES = {
    "error": ("Test error", ".2%"),
    "row_error": ("Rows with an error", ".2%"),
    "log_loss": ("Log loss", ".3f"),
    "calibration_error": ("Calibration error", ".1%"),
    "rmse": ("RMSE", ".3f"),
    "coverage": ("Coverage", ".1%"),
    "log_density": ("Log density", ".2f"),
    "seconds": ("Seconds", ".0f"),
    "peak_gib": ("Peak GiB", ".1f"),
}
_LABELS = (100, 300, 1000)
_FEW_LABELS = {
    "classes": ("MNIST, error", "error", ".2%"),
    "magnitude": ("Digit magnitude, RMSE", "rmse", ".2f"),
    "parity": ("Odd against even, 1 − AUROC", "one_minus_auroc", ".4f"),
    "uneven": ("MNIST in shares of 10 to 1, error", "error", ".2%"),
    "fashion": ("Fashion-MNIST, error", "error", ".1%"),
    "faces": ("Faces, RMSE", "rmse", ".2f"),
    "reuters": ("Reuters, 1 − AUROC", "one_minus_auroc", ".4f"),
}
_CLASSIFICATION = ("error", "log_loss", "calibration_error")


def _rows(experiment: str, titles: dict[str, str], metrics: tuple[str, ...]) -> str:
    """A row for each cell."""

    def figure(name: str, metric: str) -> str:
        return show(values(experiment, name, metric), _TITLES[metric][1])

    rows = [[title, *(figure(name, metric) for metric in metrics)] for name, title in titles.items()]
    return table(["", *(_TITLES[metric][0] for metric in metrics)], rows)


def multiclass() -> str:
    titles = {
        "gp/greedy": "GP on the pretrained features",
        "svm/greedy": "SVM on the same",
        "gp/fine": "GP, fine-tuned (the defaults)",
        "svm/fine": "SVM on that GP's features",
    }
    return _rows("multiclass", titles, _CLASSIFICATION)


def few_labels() -> str:
    """The rivals, and the published records."""
    rows = [
        [title, *(show(values("few_labels", f"classes/{method}/{n}", "error"), ".2%") for n in _LABELS)]
        for method, title in METHODS.items()
        if any(name.startswith(f"classes/{method}/") for name in cells("few_labels"))
    ]
    rows += [[title, *(f"{r[n]:.2%}" if n in r else ABSENT for n in _LABELS)] for title, r in RECORDS.items()]
    return table(["", *(f"{n:,} labels" for n in _LABELS)], rows)


def few_labels_tasks() -> str:
    rows = []
    for (task, (title, metric, style)), n in itertools.product(_FEW_LABELS.items(), _LABELS):
        ours, alone = (functools.partial(values, "few_labels", f"{task}/{m}/{n}") for m in ("ours", "labels_alone"))
        if len(used := ours("used")):
            honesty = show(ours("coverage" if metric == "rmse" else "calibration_error"), ".1%", spread=False)
            figures = show(ours(metric), style), honesty, f"{used.sum()} of {len(used)}", show(alone(metric), style)
            rows.append([title, f"{n:,}", *figures])
    header = ["Task", "Labels", "Defaults", "Calibration error or coverage", "Student kept", "`semi_supervised=False`"]
    return table(header, rows)


def inducing() -> str:
    titles = {name: f"{int(name):,} labels" for name in sorted(filter(str.isdigit, cells("inducing")), key=int)}
    metrics = ("rmse", "coverage", "log_density", "seconds", "peak_gib")
    return _rows("inducing", titles, metrics)


def multilabel() -> str:
    models = {
        "exact": "One RBM, exact",
        "mean_field": "One RBM, mean field",
        "rbms": "An RBM for each topic",
        "logistic": "A logistic regression for each topic",
    }
    parts = {"all": "", "half": ", half the labels missing"}
    titles = {f"{part}/{name}": title + note for part, note in parts.items() for name, title in models.items()}
    return _rows("multilabel", titles, ("error", "row_error", "log_loss", "calibration_error"))


def vocabulary() -> str:
    def of(name: str, metric: str) -> np.ndarray:
        return values("vocabulary", name, metric)

    dense, sparse, few = (
        of("epoch/dense", "seconds"),
        of("epoch/sparse", "seconds"),
        values("newsgroups", "hdrbm", "error"),
    )
    row = [
        show(dense, ".1f"),
        show(sparse, ".1f"),
        show(dense / sparse, ".1f"),
        show(of("all_words", "peak_gib")[:1], ".1f"),
        show(of("all_words", "error"), ".2%"),
        show(few, ".2%"),
    ]
    return table(["Dense epoch, s", "Sparse epoch, s", "Ratio", "Peak GiB", "Test error", "On 5,000 words"], [row])


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make for make in (few_labels, few_labels_tasks, multiclass, inducing, multilabel, vocabulary)
}
