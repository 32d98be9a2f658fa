"""The tables of `experiments.few_labels`."""

from collections.abc import Callable

from experiments.few_labels import METHODS, RECORDS
from experiments.report.cells import ABSENT, cells, show, table, values

_TASKS = {
    "classes": ("MNIST, ten classes: error", "error", ".2%"),
    "magnitude": ("Digit magnitude: RMSE", "rmse", ".2f"),
    "parity": ("Odd against even: 1 − AUROC", "one_minus_auroc", ".4f"),
    "uneven": ("MNIST with shares of 10 to 1: error", "error", ".2%"),
    "fashion": ("Fashion-MNIST: error", "error", ".1%"),
    "faces": ("Face orientation: RMSE", "rmse", ".2f"),
    "reuters": ("Reuters: 1 − AUROC", "one_minus_auroc", ".4f"),
}
_LABELS = (100, 300, 1000)


def few_labels() -> str:
    def cell(method: str, labels: int) -> str:
        found = values("few_labels", f"classes/{method}/{labels}", "error")
        return show(found, ".2%") + f" ({len(found)})" * (0 < len(found) < 3)

    rows = [[title, *(cell(method, n) for n in _LABELS)] for method, title in METHODS.items()]
    rows += [[title, *(f"{r[n]:.2%}" if n in r else ABSENT for n in _LABELS)] for title, r in RECORDS.items()]
    return table(["MNIST error", *(f"{n:,} labels" for n in _LABELS)], [r for r in rows if set(r[1:]) != {ABSENT}])


def few_labels_tasks() -> str:
    def row(name: str, title: str, metric: str, style: str, labels: int) -> list[str]:
        loss, weights = show(values("few_labels", name, metric), style), values("few_labels", name, "weights")
        honest = show(
            values("few_labels", name, "coverage" if metric == "rmse" else "calibration_error"), ".1%", spread=False
        )
        shares = ", ".join(f"{w:.0%}" for w in weights.mean(axis=0))
        return [title, f"{labels:,}", loss, honest, shares, str(len(weights))]

    named = ((f"{task}/ours/{n}", *about, n) for task, about in _TASKS.items() for n in _LABELS)
    rows = [row(*case) for case in named if f"{case[0]}/0" in cells("few_labels")]
    header = ["Task", "Labels", "drbm_gp", "Coverage, or calibration error", "Weights: labels alone, teacher, student"]
    return table([*header, "Draws"], rows)


def few_labels_unseen() -> str:
    def found(metric: str, style: str) -> str:
        return show(values("few_labels", "unseen/ours/60", metric), style)

    rows = [
        [
            "0 to 5, with ten labels each",
            found("error", ".2%"),
            found("sure_known", ".0%"),
            found("novelty_known", ".2f"),
        ],
        ["6 to 9, with none", ABSENT, found("sure_unseen", ".0%"), found("novelty_unseen", ".2f")],
    ]
    return table(["Test digits", "Error", "Given p > 0.9", "Median `novelty`"], rows)


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make for make in (few_labels, few_labels_tasks, few_labels_unseen)
}
