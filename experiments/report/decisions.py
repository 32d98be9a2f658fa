"""The tables of `experiments.decisions`."""

from collections.abc import Callable

from experiments.common.fields import TASKS
from experiments.report.cells import show, table, values


def _row(title: str, task: str, metrics: list[str], style: str = "#.3g") -> list[str]:
    return [title, *(show(values("decisions", task, metric), style) for metric in metrics)]


def suggestions() -> str:
    ways = ["suggested", "random_120", "random_200"]
    rows = [
        _row("Kind of gas: error", "learn/gas_kind", ways, ".1%"),
        _row("Ten cell types: error", "learn/cells", ways, ".1%"),
        _row("Solubility: RMSE", "learn/solubility", ways),
    ]
    return table(["Task", "120 suggested", "120 at random", "200 at random"], rows)


def search() -> str:
    row = _row("Molecules of the top 2% in lipophilicity", "search/lipophilicity", ["suggested", "random"], ".1f")
    return table(["Found among 200 labels", "Suggested", "At random"], [[*row[:2], row[2].split(" ")[0]]])


def several_targets() -> str:
    rows = [_row(way.title(), "together/soil", [f"{way}_{j}" for j in range(3)]) for way in ("apart", "together")]
    return table(["Soil: RMSE", "Nitrogen", "Carbon", "Exchange capacity"], rows)


def wild_targets() -> str:
    ways = ["clean", "gaussian", "student_t"]
    rows = [_row(title, f"wild/{task}", ways) for task, (title, _, classes) in TASKS.items() if not classes]
    return table(["RMSE", "Clean labels", "5% wild", "5% wild, Student's t"], rows)


TABLES: dict[str, Callable[[], str]] = {f.__name__: f for f in (suggestions, search, several_targets, wild_targets)}
