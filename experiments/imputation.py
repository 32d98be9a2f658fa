"""Filling values that are hidden at random, by an RBM and by scikit-learn's imputers. None sees a complete row."""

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


def _rmse(model: Any, x: np.ndarray, seen: np.ndarray, scored: int) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        model = clone(model).fit(seen)
        found = (model.impute if isinstance(model, DBN) else model.transform)(seen[:scored])
    return {"rmse": np.sqrt(np.mean((found - x[:scored]) ** 2, where=np.isnan(seen[:scored]) & ~np.isnan(x[:scored])))}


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
        dbn = DBN((500,), sparsity=0.0, centred=True, cd_steps=3, mean_field=False, random_state=FLAGS.seed)
        if name != "mnist":
            x = scale(x[:, x.std(axis=0) > 0])
            dbn.set_params(hidden_sizes=(200,), visible="gaussian", learn_variance=True, epochs=300)
        given = x, np.where(rng.random(x.shape) < _HIDDEN, np.nan, x), scored
        record.cell(f"{name}/rbm", dbn.set_params(**overrides(DBN)), functools.partial(_rmse, dbn, *given))
        record.cell(f"{name}/neighbours", None, functools.partial(_neighbours, *given))
        if name != "mnist":
            record.cell(f"{name}/iterative", None, functools.partial(_rmse, IterativeImputer(), *given))


if __name__ == "__main__":
    program.run(main, define_flags, [DBN])
