"""Random ordinary regression problems, each with its truth, for measuring how often an interval is badly wrong.

A problem is a function, a design, a kind of noise and a habit of recording, drawn independently. It has test rows
inside the labels' range, and rows beyond it: their first column goes on for a quarter to three quarters of that range.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

Rows = Float[np.ndarray, "rows columns"]
Column = Float[np.ndarray, " rows"]

_TEST_ROWS = 200
# One label in this many is −999, where that is the habit.
_LABELS_PER_OUTLIER = 30


class Family(NamedTuple):
    """What problems are drawn from.

    Attributes:
      functions: each takes rows in the unit cube, repeated to three columns, and varies by about 1 there.
      designs: each draws n rows of d columns.
      noises: each gives errors of about unit size, from the rows and the true values.
    """

    functions: dict[str, Callable[[Rows], Column]]
    designs: dict[str, Callable[[Any, int, int], Rows]]
    noises: dict[str, Callable[[Any, Rows, Column], Column]]


_USUAL = Family(
    {
        "linear": lambda x: x[:, 0] + 0.5 * x[:, 1],
        "curved": lambda x: x[:, 0] ** 2 + 0.3 * x[:, 1],
        "growth": lambda x: np.exp(3 * x[:, 0] + 0.5 * x[:, 1]) / 20,
        "saturating": lambda x: x[:, 0] / (0.25 + x[:, 0]) * (0.7 + 0.3 * x[:, 1]),
        "peak": lambda x: np.exp(-(((x[:, 0] - 0.7) / 0.35) ** 2) - ((x[:, 1] - 0.5) / 0.6) ** 2),
        "wave": lambda x: 0.4 * np.sin(5 * x[:, 0]) + 0.4 * x[:, 1] + 0.5,
        "interaction": lambda x: x[:, 0] * x[:, 1] + 0.3 * x[:, 2],
        "threshold": lambda x: 0.6 * (x[:, 1] > 0.5) + 0.5 * x[:, 0],
    },
    {
        "uniform": lambda rng, n, d: rng.random((n, d)),
        "central": lambda rng, n, d: rng.beta(3, 3, (n, d)),
        "levels": lambda rng, n, d: rng.integers(6, size=(n, d)) / 5,
    },
    {
        "normal": lambda rng, x, f: rng.normal(size=len(x)),
        "heavy": lambda rng, x, f: 0.7 * rng.standard_t(3, len(x)),
        "proportional": lambda rng, x, f: 2 * f * rng.normal(size=len(x)),
        "regional": lambda rng, x, f: np.where(x[:, 1] > 0.75, 2.0, 0.4) * rng.normal(size=len(x)),
    },
)
FAMILIES = {
    "usual": _USUAL,
    "laboratory": _USUAL._replace(
        functions={
            "decay": lambda x: np.exp(-3 * x[:, 0]) * (0.6 + 0.4 * x[:, 1]),
            "logarithm": lambda x: np.log1p(6 * x[:, 0]) / 2 + 0.2 * x[:, 2],
            "dose": lambda x: 1 / (1 + np.exp(-8 * (x[:, 0] - 0.6))) + 0.2 * x[:, 1],
            "optimum": lambda x: 1 - 1.5 * (x[:, 0] - 0.8) ** 2 - (x[:, 1] - 0.4) ** 2,
            "plateau": lambda x: np.minimum(x[:, 0], 1.1) + 0.3 * x[:, 1],
            "ratio": lambda x: (0.2 + x[:, 0]) / (0.8 + x[:, 1]),
        },
    ),
    # No setting was chosen on these.
    "unseen": Family(
        {
            "arrhenius": lambda x: 12 * np.exp(-5 / (1 + x[:, 0])) * (0.8 + 0.2 * x[:, 1]),
            "inhibition": lambda x: 2.5 * x[:, 0] / (0.3 + x[:, 0] + 1.2 * x[:, 0] ** 2) * (1 - 0.3 * x[:, 2]),
            "hinge": lambda x: 2 * np.maximum(x[:, 0] - 0.6, 0) + 0.4 * x[:, 1],
            "ripple": lambda x: 0.7 * x[:, 0] + 0.15 * np.sin(9 * x[:, 0]) + 0.3 * x[:, 2],
            "distance": lambda x: 1.5 * np.hypot(x[:, 0] - 0.4, x[:, 1] - 0.6),
            "elsewhere": lambda x: 0.5 * np.sin(3 * x[:, 1]) + 0.5 * x[:, 2] + 0.1 * x[:, 0],
        },
        {
            "uniform": _USUAL.designs["uniform"],
            "skewed": lambda rng, n, d: rng.beta(1, 2, (n, d)),
            "correlated": lambda rng, n, d: 0.6 * rng.random((n, 1)) + 0.4 * rng.random((n, d)),
        },
        {
            "normal": _USUAL.noises["normal"],
            "skewed": lambda rng, x, f: rng.exponential(size=len(x)) - 1,
            "growing": lambda rng, x, f: (0.3 + 1.4 * x[:, 2]) * rng.normal(size=len(x)),
            "contaminated": lambda rng, x, f: np.where(rng.random(len(x)) < 0.04, 4, 0.6) * rng.normal(size=len(x)),
        },
    ),
}


class Problem(NamedTuple):
    """`tests` has rows and their targets, "inside" and "beyond"."""

    traits: dict[str, Any]
    X: Rows
    y: Column
    tests: dict[str, tuple[Rows, Column]]


def problem(family: Family, seed: int) -> Problem:
    """The one with this seed."""
    rng = np.random.default_rng(seed)
    traits = {
        "function": rng.choice(list(family.functions)),
        "design": rng.choice(list(family.designs)),
        "noise": rng.choice(list(family.noises)),
        "habit": rng.choice(["exact", "rounded", "outliers"], p=[0.55, 0.3, 0.15]),
        "labels": rng.choice([12, 25, 50, 100]),
        "columns": rng.choice([1, 3, 6]),
        "size": rng.choice([0.02, 0.05, 0.15]),
    }
    offset, unit = rng.choice([0.0, 0.2, 5.0, -0.5]), 10 ** rng.uniform(-1, 3)

    def measure(x: Rows) -> Column:
        x = np.tile(x, 3)
        f = family.functions[traits["function"]](x)
        y = f + traits["size"] * family.noises[traits["noise"]](rng, x, f)
        return unit * (offset + (np.round(20 * y) / 20 if traits["habit"] == "rounded" else y))

    design = family.designs[traits["design"]]
    X, inside, beyond = (design(rng, n, traits["columns"]) for n in (traits["labels"], _TEST_ROWS, _TEST_ROWS))
    beyond[:, 0] = rng.uniform(1.25, 1.75, _TEST_ROWS)
    y = measure(X)
    if traits["habit"] == "outliers":
        y[: 1 + len(y) // _LABELS_PER_OUTLIER] = -999 * max(1, unit)
    return Problem(traits, X, y, {"inside": (inside, measure(inside)), "beyond": (beyond, measure(beyond))})


def scores(truth: Column, lower: Column, upper: Column) -> tuple[float, float]:
    """The coverage of 95% intervals, and their interval score (Gneiting and Raftery, 2007)."""
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return float(np.mean(miss == 0)), float(np.mean(upper - lower + 2 / 0.05 * miss))
