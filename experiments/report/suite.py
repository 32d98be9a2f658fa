"""The tables of `experiments.suite`."""

from collections.abc import Callable, Iterable

import numpy as np

from experiments.common.rivals import RIVALS
from experiments.common.suite import CLASSIFICATIONS, GROUPS, SHIFTS
from experiments.common.suite import TABLES as TASKS
from experiments.report.cells import ABSENT, show, table, values

LABELS = (20, 100, 1000)
SUITE = [task for task in TASKS if task not in GROUPS["fields"]]


def _found(task: str, labels: int | str, method: str, metric: str = "loss") -> np.ndarray:
    return values("suite", f"{task}/{labels}/{method}", metric)


def _ratio(task: str, labels: int | str, metric: str = "loss") -> float:
    """Ours over that of the best rival by this metric."""
    best = min(_found(task, labels, rival, metric).mean() for rival in RIVALS)
    return _found(task, labels, "ours", metric).mean() / best


def _digits(found: np.ndarray) -> str:
    return show(found, ",.0f" if found.mean() >= 1000 else "#.4g", spread=False)


def _score(task: str) -> str:
    return "log_loss" if task in CLASSIFICATIONS else "crps"


def _run(tasks: Iterable[str], labels: int | str) -> list[str]:
    return [task for task in tasks if len(_found(task, labels, "ours"))]


def lead(tasks: Iterable[str], labels: int | str, metric: Callable[[str], str] = lambda task: "loss") -> str:
    """The geometric mean of the ratios."""
    ratios = [_ratio(task, labels, metric(task)) for task in _run(tasks, labels)]
    return f"{np.exp(np.mean(np.log(ratios))):.2f}" if ratios else ABSENT


def suite_summary() -> str:
    def cell(tasks: Iterable[str], labels: int) -> str:
        count = len(_run(tasks, labels))
        return f"{lead(tasks, labels)}; {lead(tasks, labels, _score)} ({count})" if count else ABSENT

    groups = {name: tasks for name, tasks in GROUPS.items() if name != "fields"}
    groups |= {"all of those": tuple(SUITE), "the eight from other fields": GROUPS["fields"]}
    rows = [[name.capitalize(), *(cell(tasks, labels) for labels in LABELS)] for name, tasks in groups.items()]
    return table(["Tables", *(f"{labels:,} labels" for labels in LABELS)], rows)


def suite_losses() -> str:
    def row(task: str) -> list[str]:
        losses = [_digits(_found(task, 100, method)) for method in (*RIVALS, "ours")]
        ratios = [f"{_ratio(task, labels):.2f}" if _run([task], labels) else ABSENT for labels in (100, 20, 1000)]
        return [f"`{task}`", *losses, *ratios]

    header = ["Table", *RIVALS.values(), "Automatic GP", "Over the best", "With 20 labels", "With 1,000"]
    return table(header, map(row, TASKS))


def suite_uncertainty() -> str:
    def row(task: str) -> list[str]:
        score = _digits(_found(task, 100, "ours", _score(task)))
        asked = [(100, "coverage"), (100, "bottom"), (100, "top"), (100, "impossible"), (20, "coverage")]
        shares = [show(_found(task, n, "ours", name), ".1%", spread=False) for n, name in [*asked, (1000, "coverage")]]
        return [f"`{task}`", score, f"{_ratio(task, 100, _score(task)):.2f}", *shares]

    header = ["Table", "CRPS or log loss", "Over the best rival's", "Coverage", "Bottom fifth", "Top fifth"]
    return table([*header, "Impossible bounds", "Coverage with 20 labels", "With 1,000"], map(row, TASKS))


def suite_shift() -> str:
    def coverage(tasks: list[str], shift: str, method: str) -> float:
        return float(np.mean([_found(task, shift, method, "coverage").mean() for task in tasks]))

    def cells(tasks: Iterable[str], shift: str) -> list[str]:
        if not (tasks := _run(tasks, shift)):
            return [ABSENT] * 3
        best = max(coverage(tasks, shift, rival) for rival in RIVALS)
        return [f"{coverage(tasks, shift, 'ours'):.0%}", f"{best:.0%}", lead(tasks, shift, _score)]

    rows = {f"`{task}`": [task] for task in TASKS if task not in CLASSIFICATIONS} | {"All": list(TASKS)}
    titles = ["coverage", "The best rival's", "CRPS over the best rival's"]
    header = [title for shift in SHIFTS for title in (f"By the {shift}: {titles[0]}", *titles[1:])]
    return table(
        ["Table", *header], [[name, *cells(tasks, SHIFTS[0]), *cells(tasks, SHIFTS[1])] for name, tasks in rows.items()]
    )


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make for make in (suite_summary, suite_losses, suite_uncertainty, suite_shift)
}
