"""Random laboratory problems: peaks, plateaus, categories, a bound, a region where runs fail, and noise."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from experiments.common.campaigns import Problem, at_random

Effect = Callable[[pd.DataFrame], np.ndarray]

# The number of ranges, and the levels of each category. Problems of one shape share their compiled programs.
_SHAPES = (3, ()), (2, (4,)), (3, (4, 3)), (5, ())
_BATCHES = 6
# The best yield is found among this many random runs, and then among as many about the best of those.
_SEARCHED = 2**15


def random_problem(seed: int) -> Problem:
    """A yield whose best, where runs keep any bound and do not fail, is 100. A third have each of those."""
    rng = np.random.default_rng([seed, 41])
    ranges, sizes = _SHAPES[seed % len(_SHAPES)]
    numbers = [f"x{j}" for j in range(ranges)]
    categories = {f"c{j}": list("ABCD"[:size]) for j, size in enumerate(sizes)}
    space: dict[str, Any] = {**dict.fromkeys(numbers, (0.0, 1.0)), **categories}
    effects = [_of_number(rng, name, categories) for name in numbers]
    effects += [_of_category(rng, name, levels) for name, levels in categories.items()]
    problem = Problem({"y": "maximize"}, pd.DataFrame, space=space, best=100.0, batches=_BATCHES)
    sample = at_random(problem, pd.DataFrame(), None, seed, _SEARCHED)

    centre, direction = rng.random(ranges), rng.normal(size=ranges) * (rng.random(ranges) < 0.5)
    direction[rng.integers(ranges)] += 2 * rng.choice([-1, 1])

    def raw(x: pd.DataFrame) -> pd.DataFrame:
        distance = np.sum((x[numbers].to_numpy() - centre) ** 2, axis=1)
        return pd.DataFrame({"y": np.prod([effect(x) for effect in effects], axis=0), "impurity": distance}, x.index)

    trait = ("plain", "bound", "failures")[seed % 3]
    if trait == "bound":
        limit = float(raw(sample).impurity.quantile(rng.choice([0.03, 0.15, 0.5])))
        problem = problem._replace(bounds={"impurity": ("<", limit)})
    if trait == "failures":
        edge = np.quantile(sample[numbers] @ direction, rng.uniform(0.6, 0.85))
        problem = problem._replace(fails=lambda x: (x[numbers] @ direction > edge).to_numpy())
    best = _best(rng, problem._replace(outcomes=raw), sample, numbers)

    def outcomes(x: pd.DataFrame) -> pd.DataFrame:
        found = raw(x)
        return found.assign(y=100 * found.y / best)[[*problem.goal, *(problem.bounds or ())]]

    return problem._replace(outcomes=outcomes, noise=float(rng.choice([0.0, 1.0, 3.0])))


def _of_number(rng: np.random.Generator, name: str, categories: dict[str, list[str]]) -> Effect:
    """A peak, which may move with the first category; two peaks; a plateau; or a faint slope."""
    kind = rng.choice(["peak", "two peaks", "plateau", "faint"], p=[0.45, 0.15, 0.25, 0.15])
    width, knee, height = rng.uniform(0.2, 0.5), 10 ** rng.uniform(-1.5, -0.5), rng.uniform(0.5, 0.9)
    centre = rng.uniform(0.1, 0.9)
    centres = (centre + rng.choice([0, 0.25]) * rng.normal(size=4)).clip(0, 1)

    def effect(x: pd.DataFrame) -> np.ndarray:
        u = x[name].to_numpy()
        if kind in ("plateau", "faint"):
            return u / (u + knee) if kind == "plateau" else 1 - 0.1 * u
        own = x["c0"].map(dict(zip("ABCD", centres, strict=True))).to_numpy(float) if categories else centre
        if kind == "peak":
            return np.exp(-(((u - own) / width) ** 2))
        return np.exp(-((2 * (u - own) / width) ** 2)) + height * np.exp(-((2 * (u - (own + 0.5) % 1) / width) ** 2))

    return effect


def _of_category(rng: np.random.Generator, name: str, levels: list[str]) -> Effect:
    factors = dict(zip(levels, rng.uniform(0.4, 1, len(levels)), strict=True))
    return lambda x: x[name].map(factors).to_numpy(float)


def _best(rng: np.random.Generator, problem: Problem, sample: pd.DataFrame, numbers: list[str]) -> float:
    for reach in (0.05, 0.01, 0.0):
        y = np.where(problem.counts(sample), problem.outcomes(sample).y, 0)
        sample = sample.iloc[np.resize(np.argsort(-y)[:16], len(sample))].reset_index(drop=True)
        sample[numbers] = (sample[numbers] + reach * rng.normal(size=(len(sample), len(numbers)))).clip(0, 1)
    return float(y.max())
