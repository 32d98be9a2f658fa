"""The tables of `experiments.fields`."""

from collections.abc import Callable

import numpy as np

from experiments.common.fields import RIVALS, TASKS
from experiments.report.cells import show, table, values


def _losses(task: str, method: str) -> np.ndarray:
    return values("fields", f"{task}/{method}", "error" if TASKS[task][2] else "rmse")


def _ratio(task: str) -> float:
    return _losses(task, "ours").mean() / min(_losses(task, rival).mean() for rival in RIVALS)


def lead() -> float:
    """The geometric mean of our loss over that of the best rival."""
    return float(np.exp(np.mean(np.log([_ratio(task) for task in TASKS]))))


def fields() -> str:
    def row(task: str, title: str, labels: int, classes: bool) -> list[str]:
        losses = [
            show(_losses(task, method), ".2%" if classes else "#.4g", spread=False) for method in (*RIVALS, "ours")
        ]
        return [title, str(labels), *losses, f"{_ratio(task):.2f}"]

    rows = [*(row(task, *about) for task, about in TASKS.items()), ["Geometric mean", *[""] * 8, f"{lead():.2f}"]]
    return table(["Task", "Labels", *RIVALS.values(), "Automatic GP", "Over the best rival"], rows)


def fields_uncertainty() -> str:
    def row(task: str, title: str, labels: int, classes: bool) -> list[str]:
        styles = {
            "expected": ".2%" if classes else "#.4g",
            "coverage": ".1%",
            "calibration_error": ".1%",
            "seconds": ".0f",
        }
        return [title, *(show(values("fields", f"{task}/ours", m), s, spread=False) for m, s in styles.items())]

    header = ["Task", "`expected_error_`", "Coverage", "Calibration error", "Seconds"]
    return table(header, [row(task, *about) for task, about in TASKS.items()])


TABLES: dict[str, Callable[[], str]] = {make.__name__: make for make in (fields, fields_uncertainty)}
