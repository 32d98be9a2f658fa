"""The tables of `experiments.pretrained`."""

import itertools
from collections.abc import Callable

import numpy as np

from experiments.common.embeddings import NUMERIC, SETS
from experiments.pretrained import METHODS, WAYS
from experiments.report.cells import ABSENT, table, values

_LABELS = (1, 2, 5, 20)
_RIVALS = [method for method in METHODS if method != "ours"]


def _mean(name: str, way: str, labels: int, method: str, metric: str) -> float:
    found = values("pretrained", f"{name}/{way}/{labels}/{method}", metric)
    return float(found.mean()) if len(found) else np.nan


def pretrained() -> str:
    """Our error and log loss, each with the best rival's in brackets."""

    def cell(name: str, way: str, labels: int) -> str:
        styles = {"error": ".1f" if name in NUMERIC else ".1%", "log_loss": ".2f"}
        pairs = [
            (_mean(name, way, labels, "ours", m), min(_mean(name, way, labels, rival, m) for rival in _RIVALS), style)
            for m, style in styles.items()
        ]
        shown = (f"{own:{style}} ({best:{style}})" for own, best, style in pairs)
        return ABSENT if np.isnan(pairs[0][0]) else "; ".join(shown)

    rows = [[f"`{name}`", way, *(cell(name, way, n) for n in _LABELS)] for name, way in itertools.product(SETS, WAYS)]
    return table(["Features", "Drawn", "1 label to a class", *map(str, _LABELS[1:])], rows)


def pretrained_methods() -> str:
    def cell(method: str, labels: int) -> str:
        error, loss = (_mean("fashion_dinov2", "even", labels, method, metric) for metric in ("error", "log_loss"))
        return f"{error:.1%}; {loss:.2f}"

    rows = [[title, cell(method, 2), cell(method, 10)] for method, title in METHODS.items()]
    return table(["`fashion_dinov2`, drawn evenly", "20 labels", "100 labels"], rows)


TABLES: dict[str, Callable[[], str]] = {make.__name__: make for make in (pretrained, pretrained_methods)}
