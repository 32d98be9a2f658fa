"""The tables of Larochelle and Bengio (2008), beside ours."""

import functools
from collections.abc import Callable

import numpy as np

from experiments.report.cells import ABSENT, cells, show, table, values

# For each row: its title, the poster's test error and our target, in percent.
Rows = dict[str, tuple[str, float | None, float | None]]

MNIST: Rows = {
    "rbm": ("RBM, 6,000 units", 3.39, 3.39),
    "drbm": ("DRBM, 500 units", 1.81, 1.70),
    "rbm_nnet": ("RBM+NNet", 1.41, 1.41),
    "hdrbm": ("HDRBM, 1,500 units (the defaults)", 1.28, 1.20),
    "sparse_hdrbm": ("Sparse HDRBM, 3,000 units", 1.16, 1.08),
    "svm": ("SVM", 1.40, None),
    "nnet": ("NNet", 1.93, None),
}
NEWSGROUPS: Rows = {
    "rbm": ("RBM, 1,000 units", 24.9, 24.9),
    "drbm": ("DRBM, 50 units", 27.6, 27.6),
    "rbm_nnet": ("RBM+NNet", 26.8, 26.8),
    "hdrbm": ("HDRBM, 1,000 units (otherwise the defaults)", 23.8, 22.0),
    "hdrbm_tuned": ("HDRBM, 1,000 units, tuned", 23.8, 21.0),
    "svm": ("SVM", 32.8, None),
    "nnet": ("NNet", 28.2, None),
    "tfidf_svm": ("Linear SVM on tf-idf", None, None),
}
_SEMI_SUPERVISED = {
    "supervised": "HDRBM, labels alone",
    "semi_supervised": "HDRBM with unlabelled data (β)",
    "self_training": "HDRBM with unlabelled data (β and `self_training`)",
    "svm": "SVM, labels alone",
    "label_spreading": "Label spreading",
}


def errors(experiment: str, rows: Rows) -> str:
    lines = []
    for name, (title, printed, target) in rows.items():
        if (found := values(experiment, name, "error")).size:
            lines.append(
                [
                    title,
                    f"{printed}%" if printed else ABSENT,
                    f"≤ {target}%" if target else ABSENT,
                    show(found, ".2%", (target or np.inf) / 100 + 1e-9),
                    show(values(experiment, name, "log_loss"), ".3f", spread=False),
                    show(values(experiment, name, "calibration_error"), ".1%", spread=False),
                    show(_fit_seconds(experiment, name), ".0f", spread=False),
                    f"`{name}`",
                ]
            )
    return table(
        ["Model", "Poster", "Target", "Test error", "Log loss", "Calibration error", "Seconds", "`--rows`"], lines
    )


def _fit_seconds(experiment: str, name: str) -> np.ndarray:
    """The seconds of each seed's cell, shared between its trials if it was a sweep."""
    repeats = [cell for key, cell in cells(experiment).items() if key.rpartition("/")[0] == name]
    return np.array([cell["seconds"] / len(cell.get("trials", [cell])) for cell in repeats])


def semi_supervised() -> str:
    def cell(data: str, row: str) -> list[str]:
        found, alone = (values("semi_supervised", f"{data}/{name}", "error") for name in (row, "supervised"))
        target = 0.8 * alone.mean() if data == "mnist" and alone.size else 0.3
        seconds = values("semi_supervised", f"{data}/{row}", "seconds")
        return [show(found, ".2%", target if "(β" in _SEMI_SUPERVISED[row] else 1), show(seconds, ".0f", spread=False)]

    rows = [[title, *cell("mnist", row), *cell("newsgroups", row)] for row, title in _SEMI_SUPERVISED.items()]
    return table(["Model", "MNIST", "Seconds", "Newsgroups", "Seconds"], rows)


TABLES: dict[str, Callable[[], str]] = {
    "mnist": functools.partial(errors, "mnist_classification", MNIST),
    "newsgroups": functools.partial(errors, "newsgroups", NEWSGROUPS),
    "semi-supervised": semi_supervised,
}
