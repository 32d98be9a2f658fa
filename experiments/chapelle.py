"""Four benchmarks of Chapelle, Schölkopf and Zien (2006). The rows without a label are also the test rows."""

import functools
import itertools
import warnings
from typing import Any

import numpy as np
from absl import flags
from sklearn.base import clone
from sklearn.model_selection import KFold, ParameterGrid

from drbm_gp.estimators import DBN, AutoGPClassifier, GPClassifier
from drbm_gp.io.datasets._sources import Source, reading
from experiments.common import baselines, program
from experiments.common.networks import cached_fit
from experiments.common.program import FLAGS, Record

SETS = ("Digit1", "COIL", "g241c", "BCI")
METHODS = {
    "svm": "RBF SVM, labels alone",
    "spreading": "Label spreading",
    "alone": "`AutoGPClassifier`, labels alone",
    "auto": "`AutoGPClassifier`",
    "dbn": "`GPClassifier(DBN())`",
}


def define_flags() -> None:
    program.define_subset("sets", SETS, "The data sets.")
    program.define_subset("methods", tuple(METHODS), "The methods.")
    program.define_subset("labels", ("100", "10"), "The numbers of labels.")
    flags.DEFINE_integer("splits", 12, "How many of the book's splits.", lower_bound=1, upper_bound=12)


def main() -> None:
    record = Record("chapelle")
    for name in FLAGS.sets:
        with reading(Source(f"suite/chapelle_{name}.npz")) as path:
            data = dict(np.load(path))
        x, y = data["X"], np.unique(data["y"], return_inverse=True)[1]
        for method, labels, split in itertools.product(FLAGS.methods, FLAGS.labels, range(FLAGS.splits)):
            known = data[f"labelled_{labels}"][split].astype(int)
            record.cell(f"{name}/{labels}/{method}/{split}", None, functools.partial(_error, method, x, y, known))


def _error(method: str, x: np.ndarray, y: np.ndarray, known: np.ndarray) -> dict[str, float]:
    rest = np.delete(np.arange(len(y)), known)
    with warnings.catch_warnings(action="ignore"):
        if method in ("svm", "spreading"):
            rival = baselines.rbf_svm(x) if method == "svm" else baselines.label_spreading(x, x[:1])
            x = x if method == "svm" else baselines.row_numbers(np.arange(len(y)))
            model = _tuned(rival, x[known], y[known])
        elif method == "dbn":
            model = GPClassifier(cached_fit(DBN(), x)).fit(x[known], y[known], X_unlabeled=x[rest])
        else:
            model = AutoGPClassifier().fit(x[known], y[known], X_unlabeled=x[rest] if method == "auto" else None)
        return {"error": float(np.mean(model.predict(x[rest]) != y[rest]))}


def _tuned(rival: baselines.Method, x: np.ndarray, y: np.ndarray) -> Any:
    """By the errors on five folds of the labels."""
    folds = [(seen, held) for seen, held in KFold(5, shuffle=True, random_state=0).split(x) if np.ptp(y[seen])]

    def errors(model: Any) -> int:
        return sum(np.sum(model.fit(x[seen], y[seen]).predict(x[held]) != y[held]) for seen, held in folds)

    return min((clone(rival.estimator).set_params(**s) for s in ParameterGrid(rival.grid)), key=errors).fit(x, y)


if __name__ == "__main__":
    program.run(main, define_flags)
