"""Whole default fits, by this tree and by an earlier revision of it. They use only what both have."""

import pathlib
import subprocess
import sys
import tarfile
import tempfile
from typing import Any

import numpy as np
from sklearn.datasets import load_digits, load_iris

from experiments.benchmarks.worker import Work


def fit(job: str, revision: str | None, **data: np.ndarray) -> Work:
    """The package must not have been imported yet, so this is for a new process."""
    folder = tempfile.TemporaryDirectory()
    if revision is not None:
        archive = pathlib.Path(folder.name, "source.tar")
        subprocess.run(["git", "archive", f"--output={archive}", revision, "drbm_gp"], check=True)
        with tarfile.open(archive) as source:
            source.extractall(folder.name, filter="data")
        sys.path.insert(0, folder.name)
    from drbm_gp import estimators

    def work() -> dict[str, Any]:
        with folder:
            return JOBS[job](estimators, **data)

    return work


def _dbn(estimators: Any) -> dict[str, Any]:
    x = load_digits().data
    return {"explained_variance": estimators.DBN().fit(x[:100]).score(x[100:])}


def _iris(estimators: Any) -> dict[str, Any]:
    x, y = load_iris(return_X_y=True)
    held = np.arange(len(y)) % 5 == 0
    return {"validation_error": 1 - estimators.RBMClassifier().fit(x[~held], y[~held]).score(x[held], y[held])}


def _mnist(estimators: Any, x: Any, y: Any, unlabelled: Any, x_val: Any, y_val: Any) -> dict[str, Any]:
    model = estimators.GPClassifier(estimators.DBN()).fit(x, y, X_unlabeled=unlabelled)
    return {"validation_error": 1 - model.score(x_val, y_val)}


JOBS: dict[str, Any] = {"dbn": _dbn, "iris": _iris, "mnist": _mnist}
