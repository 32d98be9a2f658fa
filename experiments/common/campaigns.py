"""Campaigns whose outcomes are known: measured pools, and functions on ranges. Each starts from 8 random runs."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from drbm_gp.io.datasets._sources import Source, reading

FIRST, BATCHES, BATCH = 8, 10, 4


class Problem(NamedTuple):
    """Either a `pool` or a `space`. `outcomes` gives the truth at some conditions, which is seen with `noise`.

    Other outcomes may have upper `bounds`, and are seen exactly. A run that `fails` has no outcome.
    """

    goal: dict[str, str]
    outcomes: Callable[[pd.DataFrame], pd.DataFrame]
    pool: pd.DataFrame | None = None
    space: dict[str, Any] | None = None
    best: float = np.nan
    noise: float = 0.0
    bounds: dict[str, tuple[str, float]] | None = None
    fails: Callable[[pd.DataFrame], np.ndarray] | None = None
    batches: int = BATCHES

    @property
    def whole_goal(self) -> dict[str, Any]:
        return self.goal | (self.bounds or {})

    def counts(self, x: pd.DataFrame) -> np.ndarray:
        """Which runs keep the bounds, and do not fail."""
        kept = [self.outcomes(x)[name] < limit for name, (_, limit) in (self.bounds or {}).items()]
        return np.all([~self.failed(x), *kept], axis=0)

    def failed(self, x: pd.DataFrame) -> np.ndarray:
        return np.zeros(len(x), bool) if self.fails is None else self.fails(x)

    def gains(self, outcomes: pd.DataFrame) -> np.ndarray:
        """The outcomes, with the sign that makes more better."""
        return np.column_stack([outcomes[name] * (1 if way == "maximize" else -1) for name, way in self.goal.items()])


# Given the problem, the runs so far, their outcomes, which are NaN where they failed, and a seed: the next batch.
Method = Callable[[Problem, pd.DataFrame, pd.DataFrame, int], pd.DataFrame]

POOLS = {
    "buchwald_hartwig": {"yield": "maximize"},
    "direct_arylation": {"yield": "maximize"},
    "crossed_barrel": {"toughness": "maximize"},
    "agnp": {"loss": "minimize"},
    "arylation_yield_cost": {"yield": "maximize", "cost": "minimize"},
}


def branin(x: pd.DataFrame) -> pd.DataFrame:
    valley = x.b - 5.1 / (4 * np.pi**2) * x.a**2 + 5 / np.pi * x.a - 6
    return pd.DataFrame({"y": valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x.a) + 10})


def hartmann(x: pd.DataFrame) -> pd.DataFrame:
    widths = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    wells = np.exp(-np.sum(widths * (x.to_numpy()[:, None] - centres) ** 2, axis=2))
    return pd.DataFrame({"y": -wells @ [1.0, 1.2, 3.0, 3.2]}, x.index)


def reaction(x: pd.DataFrame) -> pd.DataFrame:
    """A yield of at most 92. The best temperature depends on the solvent, and the best time on the temperature."""
    best_temperature = x.solvent.map({"DMF": 95, "THF": 55, "MeCN": 70, "toluene": 105})
    heat = np.exp(-(((x.temperature - best_temperature) / 30) ** 2))
    timing = np.exp(-(((x.hours - 14 + x.temperature / 14) / 9) ** 2))
    loading = 1 - 0.6 * ((x.catalyst - 3.5) / 3) ** 2
    solvent = x.solvent.map({"DMF": 0.85, "THF": 0.6, "MeCN": 1.0, "toluene": 0.7})
    base = x.base.map({"K2CO3": 0.8, "DBU": 1.0, "Et3N": 0.55})
    return pd.DataFrame({"y": 92 * heat * timing * loading * solvent * base})


_REACTION = {"temperature": (20.0, 120.0), "hours": (1.0, 24.0), "catalyst": (0.5, 5.0)}
_REAGENTS = {"solvent": ["DMF", "THF", "MeCN", "toluene"], "base": ["K2CO3", "DBU", "Et3N"]}
RANGES = {
    "branin": Problem({"y": "minimize"}, branin, space={"a": (-5.0, 10.0), "b": (0.0, 15.0)}, best=-0.397887),
    "hartmann": Problem({"y": "minimize"}, hartmann, space=dict.fromkeys("abcdef", (0.0, 1.0)), best=3.32237),
    "reaction": Problem({"y": "maximize"}, reaction, space={**_REACTION, **_REAGENTS}, best=92.0, noise=1.0),
}
TASKS = (*POOLS, *RANGES)


def problem(name: str) -> Problem:
    """The pools have no download: see docs/benchmark-data.md."""
    if name in RANGES:
        return RANGES[name]
    with reading(Source(f"suite/{name}.csv.gz")) as path:
        table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    targets = list(POOLS[name])
    return Problem(POOLS[name], lambda x: table.loc[x.index, targets], pool=table.drop(columns=targets))


def at_random(problem: Problem, x: pd.DataFrame, y: Any, seed: int, count: int = BATCH) -> pd.DataFrame:
    rng = np.random.default_rng([seed, len(x)])
    if problem.pool is not None:
        return problem.pool.drop(x.index).sample(count, random_state=rng)
    assert problem.space

    def draw(values: Any) -> np.ndarray:
        return rng.choice(values, count) if isinstance(values, list) else rng.uniform(values[0], values[1], count)

    return pd.DataFrame({name: draw(values) for name, values in problem.space.items()})


def first_runs(problem: Problem, seed: int) -> pd.DataFrame:
    return at_random(problem, pd.DataFrame(), None, seed, FIRST)


def noise_of(seed: int) -> np.ndarray:
    """That of each run in turn, in deviations."""
    return np.random.default_rng(seed).normal(size=(FIRST + BATCHES * BATCH, 1))


def measured(problem: Problem, x: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The outcomes as a campaign sees them."""
    y = problem.outcomes(x).astype(float)
    y[list(problem.goal)] += problem.noise * noise_of(seed)[: len(x)]
    y[problem.failed(x)] = np.nan
    return y


def runs_of(problem: Problem, method: Method, seed: int) -> pd.DataFrame:
    """Those of one campaign."""
    x = first_runs(problem, seed)
    for _ in range(problem.batches):
        x = pd.concat([x, method(problem, x, measured(problem, x, seed), seed)], ignore_index=problem.pool is None)
    return x


def run(problem: Problem, method: Method, seed: int) -> dict[str, Any]:
    return summary(problem, runs_of(problem, method, seed))


def summary(problem: Problem, x: pd.DataFrame) -> dict[str, Any]:
    """How a campaign with these runs went, with its `progress` after each batch."""
    gains = problem.gains(problem.outcomes(x))
    if problem.pool is not None:
        return _scores(problem, gains)
    found = _scores(problem, np.where(problem.counts(x)[:, None], gains, 0))
    return found | {"failed": problem.failed(x)[FIRST:].mean(), "alike": _alike(problem, x[FIRST:])}


def _alike(problem: Problem, x: pd.DataFrame) -> float:
    """The share of the batches' pairs that have the same categories, and are within 2% of each other in every range."""
    first, second = np.triu_indices(BATCH, 1)
    is_alike = np.ones((len(x) // BATCH, len(first)), bool)
    for name, values in (problem.space or {}).items():
        a, b = (x[name].to_numpy().reshape(-1, BATCH)[:, pair] for pair in (first, second))
        is_alike &= a == b if isinstance(values, list) else np.abs(a - b) <= 0.02 * (values[1] - values[0])
    return float(is_alike.mean())


def timed(problem: Problem, method: Method) -> dict[str, Any]:
    """The seconds of a round, fit included, on random runs: of a first with 46, and the median with 48, 50 and 52."""
    seconds = []
    for runs in (46, 48, 50, 52):
        x = at_random(problem, pd.DataFrame(), None, 0, 52)[:runs]
        start = time.perf_counter()
        method(problem, x, problem.outcomes(x), 0)
        seconds.append(time.perf_counter() - start)
    return {"first": seconds[0], "round": np.median(seconds[1:])}


def _scores(problem: Problem, gains: np.ndarray) -> dict[str, Any]:
    """Progress is the regret on ranges. In a pool it is 0 at the median and 1 at the best, or a hypervolume."""
    so_far = [gains[:runs] for runs in range(FIRST, len(gains) + 1, BATCH)]
    if problem.pool is None:
        regret = [max(problem.best - found.max(), 1e-6) for found in so_far]
        return {"progress": regret, "score": np.mean(np.log10(regret[1:])), "regret": regret[-1]}
    pool = problem.gains(problem.outcomes(problem.pool))
    if pool.shape[1] > 1:
        progress = [_area(found - pool.min(axis=0)) / _area(pool - pool.min(axis=0)) for found in so_far]
        return {"progress": progress, "score": np.mean(progress[1:])}
    progress = [(found.max() - np.median(pool)) / (pool.max() - np.median(pool)) for found in so_far]
    return {"progress": progress, "score": np.mean(progress[1:]), "top": np.sum(gains >= np.quantile(pool, 0.98))}


def _area(points: np.ndarray) -> float:
    """Of the union of the rectangles from the origin to each point."""
    first, second = points[np.argsort(-points[:, 0])].T
    return float(first @ np.diff(np.maximum.accumulate(second), prepend=0))
