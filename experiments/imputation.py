"""Filling values that are hidden at random, by a default DBN, one Gaussian, and scikit-learn's imputers."""

import functools
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.preprocessing import scale

from drbm_gp.estimators import DBN
from drbm_gp.io import datasets
from experiments.common import fields, program
from experiments.common.program import FLAGS, Record, overrides

# The rows to learn from, and how many of them are scored.
_SIZES = {"mnist": (10_000, 1000), "elevators": (3000, 3000), "pole": (3000, 3000), "gas_kind": (3000, 3000)}
_HIDDEN = 0.3


def define_flags() -> None:
    program.define_subset("tasks", tuple(_SIZES), "The data sets.")


def _error(found: np.ndarray, x: np.ndarray, seen: np.ndarray) -> float:
    x, seen = x[: len(found)], seen[: len(found)]
    return np.sqrt(np.mean((found - x) ** 2, where=np.isnan(seen) & ~np.isnan(x)))


def _rmse(model: Any, x: np.ndarray, seen: np.ndarray, scored: int) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        return {"rmse": _error(clone(model).fit(seen).transform(seen[:scored]), x, seen)}


def _with_one_gaussian(dbn: DBN, x: np.ndarray, seen: np.ndarray, scored: int, rows: Any = None) -> dict[str, float]:
    """The DBN learns from the `rows`, or else from what is seen. It holds the one Gaussian that is its baseline."""
    dbn = clone(dbn).fit(seen if rows is None else rows)
    imputer: Any = dbn.imputer_
    gaussian = dbn.scaling_.invert(
        imputer.plain.fill(dbn.scaling_.apply(seen[:scored])).clip(imputer.low, imputer.high)
    )
    return {"rmse": _error(dbn.impute(seen[:scored]), x, seen), "gaussian": _error(gaussian, x, seen)}


def _neighbours(x: np.ndarray, seen: np.ndarray, scored: int) -> dict[str, float]:
    """Their number is chosen on a further twentieth of the known values of a few rows."""
    fewer = np.where(np.random.default_rng(FLAGS.seed).random(x.shape) < 0.05, np.nan, seen)
    rivals = [KNNImputer(n_neighbors=k, weights="distance") for k in (3, 5, 10, 20, 40)]
    best = min(rivals, key=lambda rival: _rmse(rival, seen, fewer, scored // 5)["rmse"])
    return _rmse(best, x, seen, scored) | {"neighbours": best.n_neighbors}


def main() -> None:
    record = Record("imputation")
    for name in FLAGS.tasks:
        (rows, scored), rng = _SIZES[name], np.random.default_rng(FLAGS.seed)
        x = datasets.mnist()[0] if name == "mnist" else fields.arrays(name)["X"].astype(float)
        x = x[rng.permutation(len(x))[:rows]]
        if name != "mnist":
            x = scale(x[:, x.std(axis=0) > 0])
        given = x, np.where(rng.random(x.shape) < _HIDDEN, np.nan, x), scored
        dbn = DBN(**{"random_state": FLAGS.seed} | overrides(DBN))
        record.cell(f"{name}/rbm", dbn, functools.partial(_with_one_gaussian, dbn, *given))
        if name == "mnist":
            complete = datasets.mnist()[2]  # Other rows than those that are scored.
            record.cell("mnist_complete/rbm", dbn, functools.partial(_with_one_gaussian, dbn, *given, complete))
        record.cell(f"{name}/neighbours", None, functools.partial(_neighbours, *given))
        if name != "mnist":
            record.cell(f"{name}/iterative", None, functools.partial(_rmse, IterativeImputer(), *given))


if __name__ == "__main__":
    program.run(main, define_flags, [DBN])
