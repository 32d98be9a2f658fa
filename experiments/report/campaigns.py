"""The tables of `experiments.campaigns`."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from experiments.campaigns import METHODS, SIDE_BY_SIDE
from experiments.common.campaigns import POOLS, RANGES, TASKS
from experiments.common.random_campaigns import TRAITS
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


def _problems(method: str) -> pd.DataFrame:
    found = {name.split("/")[2]: c for name, c in cells("campaigns").items() if name.startswith(f"problems/{method}/")}
    return pd.DataFrame.from_dict(found, orient="index")


def random_campaigns() -> str:
    """Every method on the problems that BoTorch has had, and the quick ones on all."""
    titles = METHODS | {SIDE_BY_SIDE: "drbm_gp's functions, under `vmap`"}

    def row(method: str, problems: pd.Index) -> list[str]:
        found = _problems(method).loc[problems]
        by_trait = found.groupby("trait").regret.mean().reindex(TRAITS)
        regrets = [f"{regret:.1f}" for regret in (found.regret.median(), found.regret.mean(), *by_trait)]
        shares = [f"{found.failed[found.trait == 'failures'].mean():.0%}", f"{found.alike.mean():.1%}"]
        return [titles[method], str(len(problems)), *regrets, *shares]

    rows = [row(method, _problems("ours").index) for method in ("ours", SIDE_BY_SIDE, "random")]
    rows += [row(method, _problems("botorch").index) for method in METHODS]
    regrets = ["Last regret: median", "Mean", "Plain", "With a bound", "With failures"]
    return table(["", "Problems", *regrets, "Runs that fail there", "Pairs alike"], rows)


def standings() -> str:
    found = _problems("ours")
    bins = pd.cut(found.chance, [-1, 0.2, 0.5, 0.8, 1], labels=["up to 20%", "20 to 50%", "50 to 80%", "over 80%"])
    groups = found.groupby(bins, observed=True)
    rows = [[str(name), str(len(g)), f"{g.chance.mean():.0%}", f"{g.beaten.mean():.0%}"] for name, g in groups]
    return table(["`chance`", "Problems", "Its mean", "The share with a better run"], rows)


def campaign_seconds() -> str:
    def row(method: str, metric: str, title: str) -> list[str]:
        return [title, *(show(values("campaigns", f"timing/{task}/{method}", metric), ".2f") for task in TASKS)]

    rows = [
        row("ours", "round", "drbm_gp"),
        row("botorch", "round", "BoTorch"),
        row("ours", "first", "Our first round"),
    ]
    return table(["Seconds", *(f"`{task}`" for task in TASKS)], rows)


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make for make in (campaigns, random_campaigns, standings, campaign_seconds)
}
