"""The tables of `experiments.chapelle` and `experiments.pretraining`."""

from collections.abc import Callable

from experiments.chapelle import METHODS, SETS
from experiments.pretraining import TASKS
from experiments.report.cells import ABSENT, show, table, values

# Chapelle et al. (2006), table 21.11: the best of the book's methods on each set, with 100 labels.
_BOOK = "2.4%", "9.6%", "13.5%", "31.4%"


def chapelle() -> str:
    def cell(name: str, labels: int, method: str) -> str:
        found = values("chapelle", f"{name}/{labels}/{method}", "error")
        return show(found, ".1%", spread=False) + f" ({len(found)})" * (0 < len(found) < 12)

    cases = [(name, labels) for labels in (100, 10) for name in SETS]
    rows = [[title, *(cell(*case, method) for case in cases)] for method, title in METHODS.items()]
    rows.append(["The book's best on each", *_BOOK, *[ABSENT] * len(SETS)])
    return table(["Error", *(f"{name}, {labels}" for name, labels in cases)], rows)


def pretraining() -> str:
    def row(task: str, title: str, metric: str) -> list[str]:
        style = ".2%" if metric == "error" else "#.3g"
        losses = [
            show(values("pretraining", f"{task}/{way}", metric), style, spread=False) for way in ("without", "with")
        ]
        return [title, *losses, show(values("pretraining", f"{task}/with", "weight"), ".0%", spread=False)]

    header = ["RMSE or error", "Without a DBN", "With one", "The weight on its features"]
    return table(header, (row(task, *about) for task, about in TASKS.items()))


TABLES: dict[str, Callable[[], str]] = {make.__name__: make for make in (chapelle, pretraining)}
