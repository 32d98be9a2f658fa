"""The tables of Salakhutdinov and Hinton (2007), beside ours."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from experiments.report.cells import ABSENT, cells, show, table, values

_LABELS, _KERNELS = (100, 500, 1000), ("spherical", "ard")
_MODELS = {"standard": "GPstandard", "pca": "GPpca (oracle)", "greedy": "GP-DBNgreedy", "fine": "GP-DBNfine"}
_REUTERS = "subset_CCAT_ECAT"
# For each number of labels: standard, greedy, fine and PCA, each spherical and then ARD.
_PAPER = {
    "clean": [
        (22.24, 28.57, 17.94, 18.37, 15.28, 15.01, 18.13, 16.47),
        (17.25, 18.16, 12.71, 8.96, 7.25, 6.84, 14.75, 10.53),
        (16.33, 16.36, 11.22, 8.77, 6.42, 6.31, 14.86, 10.00),
    ],
    "occluded": [
        (26.94, 28.32, 23.15, 19.42, 19.75, 18.59, 25.91, 19.27),
        (20.20, 21.06, 15.16, 11.01, 10.56, 10.12, 17.67, 14.11),
        (19.20, 17.98, 14.15, 10.43, 9.13, 9.23, 16.26, 11.55),
    ],
    "magnitude": [
        (1.86, 2.27, 1.68, 1.61, 1.63, 1.58, 1.73, 2.00),
        (1.42, 1.62, 1.19, 1.27, 1.16, 1.22, 1.32, 1.36),
        (1.25, 1.36, 1.07, 1.14, 1.03, 1.10, 1.19, 1.22),
    ],
    "parity": [
        (0.0884, 0.1087, 0.0528, 0.0597, 0.0501, 0.0599, 0.0785, 0.0920),
        (0.0222, 0.0541, 0.0100, 0.0161, 0.0055, 0.0104, 0.0160, 0.0235),
        (0.0129, 0.0385, 0.0058, 0.0059, 0.0050, 0.0100, 0.0091, 0.0127),
    ],
}
_PAPER_REUTERS = [(0.1295, 0.1180, 0.0995), (0.0875, 0.0793, 0.0609), (0.0645, 0.0580, 0.0458)]
_HONESTY = {"rmse": (("coverage", ".1%"), ("log_density", ".2f"))}
_HONESTY["one_minus_auroc"] = (("log_loss", ".3f"), ("calibration_error", ".1%"))
_STYLES = {"rmse": ".2f", "one_minus_auroc": ".4f"}


def accuracy(experiment: str, panel: str, metric: str) -> str:
    """Ours with the paper's in brackets. A GP-DBNfine cell above the paper's is marked."""
    rows, style = [], _STYLES[metric]
    for (k, kernel), (n, labels) in itertools.product(enumerate(_KERNELS), enumerate(_LABELS)):
        row = [kernel.replace("ard", "ARD"), f"{labels:,}"]
        for model in _MODELS:
            paper = _PAPER[panel][n][2 * ("standard", "greedy", "fine", "pca").index(model) + k]
            ours = values(experiment, f"{panel}/{model}/{kernel}/{labels}", metric)
            row.append(f"{show(ours, style, paper if model == 'fine' else np.inf)} ({paper:{style}})")
        rows.append(row)
    return table(["Kernel", "Labels", *_MODELS.values()], rows)


def _honesty(experiment: str, name: str, metric: str) -> str:
    (first, first_style), (second, second_style) = _HONESTY[metric]
    one = show(values(experiment, name, first), first_style, spread=False)
    return one if one == ABSENT else f"{one} / {show(values(experiment, name, second), second_style, spread=False)}"


def honesty(experiment: str, panel: str, metric: str) -> str:
    """The two measures of uncertainty for the cells of `accuracy`."""
    rows = []
    for kernel, labels in itertools.product(_KERNELS, _LABELS):
        names = {model: f"{panel}/{model}/{kernel}/{labels}" for model in _MODELS}
        row = [_honesty(experiment, name, metric) for name in names.values()]
        if set(row) != {ABSENT}:
            rows.append([kernel.replace("ard", "ARD"), f"{labels:,}", *row])
    return table(["Kernel", "Labels", *_MODELS.values()], rows)


def reuters() -> str:
    """Ours with the paper's in brackets, and then each fine-tuned GP's figure over GPstandard's."""

    def column(model: str, kernel: str, labels: int) -> np.ndarray:
        return values("reuters", f"{_REUTERS}/{model}/{kernel}/{labels}", "one_minus_auroc")

    def ratio(model: str, kernel: str, labels: int) -> str:
        ours, standard = (column(name, kernel, labels) for name in (model, "standard"))
        return show(ours.mean(keepdims=True) / standard.mean(), ".2f") if ours.size and standard.size else ABSENT

    rows = []
    for kernel, (labels, paper) in itertools.product(_KERNELS, zip(_LABELS, _PAPER_REUTERS, strict=True)):
        row = [show(column(model, kernel, labels), ".4f") for model in _MODELS]
        row += [ratio(model, kernel, labels) for model in ("fine", "defaults")]
        if kernel == "spherical":
            standard, greedy, fine = (f" ({figure:.4f})" for figure in paper)
            printed = [standard, "", greedy, fine, f" ({paper[2] / paper[0]:.2f})", ""]
            row = [a + b for a, b in zip(row, printed, strict=True)]
        if set(row) != {ABSENT}:
            rows.append([kernel.replace("ard", "ARD"), f"{labels:,}", *row])
    return table(["Kernel", "Labels", *_MODELS.values(), "fine / standard", "The same with three layers"], rows)


def _summary(experiment: str, name: str, metric: str) -> str:
    """A metric and the two measures of uncertainty."""
    score = show(values(experiment, name, metric), _STYLES[metric])
    return score if score == ABSENT else f"{score}; {_honesty(experiment, name, metric)}"


def _by_labels(rows: Iterable[Sequence[str]]) -> str:
    return table(["", *(f"{n:,} labels" for n in _LABELS)], rows)


def faces_variants() -> str:
    titles = {"grouped": "With `groups`", "float32": "In float32"}
    return _by_labels(
        [title, *(_summary("faces", f"clean/{name}/spherical/{n}", "rmse") for n in _LABELS)]
        for name, title in titles.items()
    )


def parity_rivals() -> str:
    rivals = {
        "rbm_network": "GP fine-tuned on an `RBMClassifier`",
        "svm": "SVM on DBN features",
        "kernel_regression": "Kernel regression on DBN features",
        "label_spreading": "Label spreading",
    }
    return _by_labels(
        [title, *(_summary("digits", f"parity/{name}/spherical/{n}", "one_minus_auroc") for n in _LABELS)]
        for name, title in rivals.items()
    )


def end_to_end() -> str:
    styles = {"rmse": ".2f", "coverage": ".1%", "log_density": ".2f", "peak_gib": ".1f"}
    row = [show(values("faces", "clean/end_to_end", metric), style) for metric, style in styles.items()]
    return table(["RMSE, degrees", "Coverage", "Log density", "Peak GiB"], [row])


def remedies() -> str:
    tasks = {"faces": "rmse", "magnitude": "rmse", "parity": "one_minus_auroc"}
    names = dict.fromkeys(key.partition("/")[2] for key in cells("uncertainty") if not key.startswith("rates/"))
    rows = [[name, *(_summary("uncertainty", f"{t}/{name}", metric) for t, metric in tasks.items())] for name in names]
    return table(["", "Faces, 1,000 labels", "Digit magnitude, 100", "Odd against even, 100"], rows)


TABLES: dict[str, Callable[[], str]] = {
    "faces end to end": end_to_end,
    "faces variants": faces_variants,
    "parity rivals": parity_rivals,
    "reuters": reuters,
    "reuters uncertainty": functools.partial(honesty, "reuters", _REUTERS, "one_minus_auroc"),
    "remedies": remedies,
    "clean": functools.partial(accuracy, "faces", "clean", "rmse"),
    "clean uncertainty": functools.partial(honesty, "faces", "clean", "rmse"),
    "occluded": functools.partial(accuracy, "faces", "occluded", "rmse"),
    "occluded uncertainty": functools.partial(honesty, "faces", "occluded", "rmse"),
    "magnitude": functools.partial(accuracy, "digits", "magnitude", "rmse"),
    "magnitude uncertainty": functools.partial(honesty, "digits", "magnitude", "rmse"),
    "parity": functools.partial(accuracy, "digits", "parity", "one_minus_auroc"),
    "parity uncertainty": functools.partial(honesty, "digits", "parity", "one_minus_auroc"),
}
