"""The tables of `experiments.campaigns`."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from experiments.campaigns import METHODS
from experiments.common.campaigns import POOLS, RANGES, TASKS
from experiments.report.cells import ABSENT, cells, show, table, values

_SINGLE = [task for task, goal in POOLS.items() if len(goal) == 1]


def _found(tasks: Sequence[str], method: str, metric: str) -> np.ndarray:
    """For each seed, the mean over the tasks."""
    each = [values("campaigns", f"{task}/{method}", metric) for task in tasks]
    return np.mean([found[: min(map(len, each))] for found in each], axis=0)


def _row(title: str, tasks: Sequence[str], metric: str, style: str) -> list[str]:
    """A seed gives every method the same first runs, so the differences are paired."""
    found = {method: _found(tasks, method, metric) for method in METHODS}
    seeds = min(len(found["ours"]), len(found["botorch"]))
    lead = found["ours"][:seeds] - found["botorch"][:seeds]
    text = ABSENT
    if seeds > 1:
        error = lead.std(ddof=1) / np.sqrt(seeds)
        marks = " \\*" * sum(abs(lead.mean()) > times * error for times in (1, 2))
        text = f"{lead.mean():+{style}} ± {error:{style}}{marks}"
    return [title, *(show(found[method], style, spread=False) for method in METHODS), text, str(seeds)]


def campaigns() -> str:
    rows = []
    for metric, title, style in ("score", "score", ".3f"), ("top", "found of the best 2%", ".1f"):
        rows += [_row(f"`{task}`: {title}", [task], metric, style) for task in _SINGLE]
        rows.append(_row(f"**The four pools: {title}**", _SINGLE, metric, style))
    rows += [_row(f"`{task}`: hypervolume", [task], "score", ".3f") for task in POOLS if task not in _SINGLE]
    rows += [_row(f"`{task}`: log₁₀ regret", [task], "score", ".2f") for task in RANGES]
    rows += [_row(f"`{task}`: last regret", [task], "regret", ".3f") for task in RANGES]
    return table(["", *METHODS.values(), "Ours less BoTorch's", "Seeds of that"], rows)


def random_campaigns() -> str:
    """Every method on the problems that BoTorch has had, and the quick ones on all."""

    def numbers(method: str) -> list[str]:
        return [name.split("/")[2] for name in cells("campaigns") if name.startswith(f"problems/{method}/")]

    def row(method: str, problems: list[str]) -> list[str]:
        found = pd.DataFrame([cells("campaigns")[f"problems/{method}/{number}"] for number in problems])
        by_trait = found.groupby("trait").regret.mean().reindex(["plain", "bound", "failures"])
        regrets = [f"{regret:.1f}" for regret in (found.regret.median(), found.regret.mean(), *by_trait)]
        shares = [f"{found.failed[found.trait == 'failures'].mean():.0%}", f"{found.alike.mean():.1%}"]
        return [METHODS[method], str(len(problems)), *regrets, *shares]

    rows = [row(method, numbers("ours")) for method in ("ours", "random")]
    rows += [row(method, numbers("botorch")) for method in METHODS]
    regrets = ["Last regret: median", "Mean", "Plain", "With a bound", "With failures"]
    return table(["", "Problems", *regrets, "Runs that fail there", "Pairs alike"], rows)


def campaign_seconds() -> str:
    def row(method: str, metric: str, title: str) -> list[str]:
        return [title, *(show(values("campaigns", f"timing/{task}/{method}", metric), ".1f") for task in TASKS)]

    rows = [
        row("ours", "round", "drbm_gp"),
        row("botorch", "round", "BoTorch"),
        row("ours", "first", "Our first round"),
    ]
    return table(["Seconds", *(f"`{task}`" for task in TASKS)], rows)


TABLES: dict[str, Callable[[], str]] = {make.__name__: make for make in (campaigns, random_campaigns, campaign_seconds)}
