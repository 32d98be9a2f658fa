"""What `suggest`, several targets and Student's t gain on the tables from other fields."""

import functools
import itertools
import warnings
from typing import Any

import jax
import numpy as np
from absl import flags

from drbm_gp.estimators import AutoGPClassifier, AutoGPRegressor, GPRegressor
from experiments.common import fields, program
from experiments.common.program import FLAGS, Record

_FIRST, _BATCH, _REFITS = 20, 10, (20, 60, 120)


def define_flags() -> None:
    program.define_subset("tasks", tuple(TASKS), "The tasks.")
    flags.DEFINE_integer("splits", 5, "How many splits, from --seed on.", lower_bound=1)


def main() -> None:
    record = Record("decisions")
    for task, seed in itertools.product(FLAGS.tasks, range(FLAGS.splits)):
        with warnings.catch_warnings(action="ignore"):
            record.cell(f"{task}/{seed}", None, functools.partial(TASKS[task], task.split("/")[1], FLAGS.seed + seed))
        jax.clear_caches()


def _shuffled(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    found = fields.arrays(name)
    order = np.random.default_rng(seed).permutation(len(found["X"]))
    return found["X"][order].astype(float), found["Y" if name == "soil" else "y"][order]


def _loss(found: np.ndarray, y: np.ndarray) -> Any:
    return np.sqrt(np.nanmean((found - y) ** 2, axis=0)) if y.dtype.kind == "f" else np.mean(found != y)


def _fit(x: np.ndarray, y: np.ndarray, rows: np.ndarray) -> Any:
    model = AutoGPRegressor() if y.dtype.kind == "f" else AutoGPClassifier()
    return model.fit(x[rows], y[rows], X_unlabeled=np.delete(x, rows, axis=0))


def _campaign(x: np.ndarray, y: np.ndarray, labels: int, goal: str) -> np.ndarray:
    """The rows that end up labelled. Between the fits, the model is only updated."""
    rows = np.arange(_FIRST)
    while len(rows) < labels:
        model: Any = _fit(x, y, rows) if len(rows) in _REFITS else model.update(x[rows[-_BATCH:]], y[rows[-_BATCH:]])
        rows = np.r_[rows, model.suggest(x, _BATCH, goal)]
    return rows


def learn(name: str, seed: int) -> dict[str, float]:
    """The loss with 120 suggested labels and with random ones. Test rows are not in the pool."""
    x, y = _shuffled(name, seed)
    tested = min(1000, 2 * len(y) // 5)
    x, y, x_test, y_test = x[tested:], y[tested:], x[:tested], y[:tested]
    chosen = {"suggested": _campaign(x, y, 120, "learn"), "random_120": np.arange(120), "random_200": np.arange(200)}
    return {name: _loss(_fit(x, y, rows).predict(x_test), y_test) for name, rows in chosen.items()}


def search(name: str, seed: int) -> dict[str, float]:
    """How many of the top 2% are among 200 labels, and how many random picks would find on average."""
    x, y = _shuffled(name, seed)
    top = y >= np.quantile(y, 0.98)
    return {"suggested": top[_campaign(x, y, 200, "screen_high")].sum(), "random": 200 * top.mean()}


def together(name: str, seed: int) -> dict[str, float]:
    """Each target's RMSE from 150 rows, fitted together and apart, on 12 whitened principal components."""
    x, y = _shuffled(name, seed)
    x = np.linalg.svd((x - x.mean(axis=0)) / x.std(axis=0), full_matrices=False)[0][:, :12]
    x, y = x[~np.isnan(y).all(axis=1)], y[~np.isnan(y).all(axis=1)]
    model, known = GPRegressor(kernel="matern32", ard=True, validation_fraction=0), ~np.isnan(y[:150].T)
    apart = np.transpose([model.fit(x[:150][rows], y[:150][rows, j]).predict(x[150:]) for j, rows in enumerate(known)])
    found = {"apart": apart, "together": model.fit(x[:150], y[:150]).predict(x[150:])}
    return {f"{way}_{j}": rmse for way in found for j, rmse in enumerate(_loss(found[way], y[150:]))}


def wild(name: str, seed: int) -> dict[str, float]:
    """The RMSE when 5% of the training targets are 5 to 50 standard deviations from their mean."""
    data, rng = fields.split(name, seed), np.random.default_rng(seed)
    spoilt, count = data.y.copy(), len(data.y) // 20
    spoilt[:count] = data.y.mean() + data.y.std() * rng.choice([-1, 1], count) * 5 * 10 ** rng.random(count)
    fits = {"clean": ("gaussian", data.y), "gaussian": ("gaussian", spoilt), "student_t": ("student_t", spoilt)}
    return {
        way: _loss(GPRegressor(likelihood=likelihood).fit(data.x, y).predict(data.x_test), data.y_test)  # type: ignore[arg-type]
        for way, (likelihood, y) in fits.items()
    }


TASKS = {f"learn/{name}": learn for name in ("gas_kind", "cells", "solubility")}
TASKS |= {"search/lipophilicity": search, "together/soil": together}
TASKS |= {f"wild/{name}": wild for name, (*_, classes) in fields.TASKS.items() if not classes}

if __name__ == "__main__":
    program.run(main, define_flags)
