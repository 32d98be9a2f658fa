"""Reading records, and writing Markdown."""

import functools
import json
import pathlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

ROOT = pathlib.Path(__file__).parents[2]
ABSENT = "–"


@functools.cache
def cells(experiment: str) -> dict[str, dict[str, Any]]:
    """The metrics of each cell of a published record; none if the experiment has not been run."""
    path = ROOT / "experiments" / "results" / f"{experiment}.json"
    found = json.loads(path.read_text())["cells"] if path.exists() else {}
    return {name: cell["metrics"] for name, cell in found.items()}


def values(experiment: str, name: str, metric: str) -> np.ndarray:
    """A metric of the cell `name`, or of its repeats `name/0`, `name/1`, …."""
    repeats = [cell for key, cell in cells(experiment).items() if name in (key, key.rpartition("/")[0])]
    return np.array([cell[metric] for cell in repeats if metric in cell])


def show(found: np.ndarray, style: str, paper: float = np.inf, spread: bool = True) -> str:
    """The mean ± the standard deviation, marked ✗ if above the paper's figure."""
    if not len(found):
        return ABSENT
    text = f"{found.mean():{style}}"
    if spread and len(found) > 1:
        text = f"{text.removesuffix('%')} ± {found.std(ddof=1):{style}}"
    return text + ("" if found.mean() <= paper else " ✗")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A Markdown table."""
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])
