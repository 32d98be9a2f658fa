"""Random laboratory problems: peaks, plateaus, categories, a bound, a region where runs fail, and noise."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from drbm_gp._pytrees import namespace
from experiments.common.campaigns import Problem, at_random

Rows = Float[Any, "runs columns"]

# The number of ranges, and the levels of each category. Problems of one shape share their compiled programs.
SHAPES = (3, ()), (2, (4,)), (3, (4, 3)), (5, ())
BATCHES = 6
TRAITS = "plain", "bound", "failures"
_LEVELS = "ABCD"
# The chances that a range has a peak, two peaks, a plateau and a faint slope.
_KINDS = 0.45, 0.15, 0.25, 0.15
# The best yield is found among this many random runs, and then among as many about the best of those.
_SEARCHED = 2**15


class Laboratory(NamedTuple):
    """A problem as arrays, so that those of one shape can be stacked. A row has its ranges, and then its categories.

    The yield is a product of one effect for each column. A peak moves with the first category.
    """

    kinds: Int[Any, " ranges"]
    widths: Float[Any, " ranges"]
    knees: Float[Any, " ranges"]
    second_heights: Float[Any, " ranges"]
    peaks: Float[Any, "ranges levels"]
    factors: Float[Any, "categories levels"]
    purest: Float[Any, " ranges"]
    towards_failure: Float[Any, " ranges"]
    most_impurity: Any = np.inf
    edge: Any = np.inf
    scale: Any = 1.0
    noise: Any = 0.0

    def yields(self, rows: Rows) -> Float[Any, " runs"]:
        xp, ranges = namespace(self, rows), len(self.kinds)
        u, levels = rows[:, :ranges], rows[:, ranges:].astype(int)
        peak = self.peaks.T[levels[:, 0] if len(self.factors) else 0]

        def bump(centre: Any, width: Any) -> Any:
            return xp.exp(-(((u - centre) / width) ** 2))

        two = bump(peak, self.widths / 2) + self.second_heights * bump((peak + 0.5) % 1, self.widths / 2)
        each = xp.stack([bump(peak, self.widths), two, u / (u + self.knees), 1 - 0.1 * u], axis=-1)
        effects = each[:, np.arange(ranges), self.kinds], self.factors[np.arange(len(self.factors)), levels]
        return self.scale * xp.hstack(effects).prod(axis=1)

    def impurities(self, rows: Rows) -> Float[Any, " runs"]:
        return ((rows[:, : len(self.kinds)] - self.purest) ** 2).sum(axis=1)

    def fails(self, rows: Rows) -> Bool[Any, " runs"]:
        return rows[:, : len(self.kinds)] @ self.towards_failure > self.edge


def space_of(seed: int) -> dict[str, Any]:
    ranges, sizes = SHAPES[seed % len(SHAPES)]
    return {f"x{j}": (0.0, 1.0) for j in range(ranges)} | {f"c{j}": list(_LEVELS[:n]) for j, n in enumerate(sizes)}


def as_rows(x: pd.DataFrame) -> Rows:
    return np.column_stack([x[name].map(_LEVELS.index) if name[0] == "c" else x[name] for name in x]).astype(float)


def laboratory(seed: int) -> Laboratory:
    """One whose best yield, where runs keep any bound and do not fail, is 100. A third have each of the `TRAITS`."""
    rng = np.random.default_rng([seed, 41])
    ranges, sizes = SHAPES[seed % len(SHAPES)]
    of_ranges = map(np.array, zip(*(_of_range(rng, bool(sizes)) for _ in range(ranges)), strict=True))
    factors = np.reshape([np.resize(rng.uniform(0.4, 1, size), len(_LEVELS)) for size in sizes], (-1, len(_LEVELS)))
    purest, direction = rng.random(ranges), rng.normal(size=ranges) * (rng.random(ranges) < 0.5)
    direction[rng.integers(ranges)] += 2 * rng.choice([-1, 1])
    lab = Laboratory(*of_ranges, factors, purest, direction)  # type: ignore[call-arg]

    sample = as_rows(at_random(Problem({}, pd.DataFrame, space=space_of(seed)), pd.DataFrame(), None, seed, _SEARCHED))
    if trait_of(seed) == "bound":
        lab = lab._replace(most_impurity=np.quantile(lab.impurities(sample), rng.choice([0.03, 0.15, 0.5])))
    if trait_of(seed) == "failures":
        lab = lab._replace(edge=np.quantile(sample[:, :ranges] @ direction, rng.uniform(0.6, 0.85)))
    return lab._replace(scale=100 / _best(rng, lab, sample), noise=rng.choice([0.0, 1.0, 3.0]))


def trait_of(seed: int) -> str:
    return TRAITS[seed % len(TRAITS)]


def random_problem(seed: int) -> Problem:
    """That `laboratory`, for methods that take tables."""
    lab, trait = laboratory(seed), trait_of(seed)
    bounds = {"impurity": ("<", float(lab.most_impurity))} if trait == "bound" else None

    def outcomes(x: pd.DataFrame) -> pd.DataFrame:
        found = pd.DataFrame({"y": lab.yields(as_rows(x)), "impurity": lab.impurities(as_rows(x))}, x.index)
        return found[["y", *(bounds or ())]]

    fails = (lambda x: lab.fails(as_rows(x))) if trait == "failures" else None
    return Problem({"y": "maximize"}, outcomes, None, space_of(seed), 100.0, lab.noise, bounds, fails, BATCHES)


def _of_range(rng: np.random.Generator, moves: bool) -> tuple[Any, ...]:
    """Its entries in the first five fields of a `Laboratory`."""
    kind = rng.choice(len(_KINDS), p=_KINDS)
    width, knee, height = rng.uniform(0.2, 0.5), 10 ** rng.uniform(-1.5, -0.5), rng.uniform(0.5, 0.9)
    centre = rng.uniform(0.1, 0.9)
    shifts = rng.choice([0, 0.25]) * rng.normal(size=len(_LEVELS))
    return kind, width, knee, height, (centre + moves * shifts).clip(0, 1)


def _best(rng: np.random.Generator, lab: Laboratory, sample: Rows) -> float:
    ranges = len(lab.kinds)
    for reach in (0.05, 0.01, 0.0):
        y = lab.yields(sample) * (lab.impurities(sample) < lab.most_impurity) * ~lab.fails(sample)
        sample = sample[np.resize(np.argsort(-y)[:16], len(sample))]
        sample[:, :ranges] = (sample[:, :ranges] + reach * rng.normal(size=(len(sample), ranges))).clip(0, 1)
    return float(y.max())
