"""Work of ours alone: a sweep, streamed pretraining, and each estimator at ten times a usual size."""

import time
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier, sweep
from drbm_gp.io import datasets
from experiments.benchmarks.latency import compilations
from experiments.benchmarks.worker import Work

# For each estimator: its usual size, and the dimensions to grow with the power that the mathematics asks for.
GROWTH: dict[str, tuple[dict[str, int], dict[str, int]]] = {
    "DBN": ({"rows": 10_000, "features": 500}, {"rows": 1, "features": 1}),
    "RBMClassifier": (
        {"rows": 10_000, "features": 500, "classes": 10, "test": 10_000},
        {"rows": 1, "features": 1, "classes": 1, "test": 1},
    ),
    "GPRegressor": ({"rows": 500, "features": 100, "test": 10_000}, {"rows": 3, "features": 1, "test": 1}),
    "GPClassifier": (
        {"rows": 200, "features": 100, "classes": 3, "test": 10_000},
        {"rows": 3, "classes": 1, "test": 1},
    ),
    "GPRegressor, inducing": ({"rows": 10_000, "features": 100, "test": 1000}, {"rows": 1}),
}


def grow(estimator: str, rows: int, features: int, classes: int = 0, test: int = 0) -> Work:
    """A short fit and a prediction on random data."""
    rng = np.random.default_rng(0)
    x, x_test = (rng.random((n, features), np.float32) for n in (rows, test))
    y = x[:, : classes or 1].argmax(axis=1) if classes else np.sin(6 * x[:, 0])
    model: Any = {
        "DBN": DBN((200,), epochs=1),
        "RBMClassifier": RBMClassifier(200, epochs=1),
        "GPRegressor": GPRegressor(max_iter=0),
        "GPClassifier": GPClassifier(max_iter=0),
        "GPRegressor, inducing": GPRegressor(n_inducing=300, max_iter=0),
    }[estimator]

    def work() -> dict[str, Any]:
        began = time.perf_counter()
        model.fit(x, y)
        fitted = time.perf_counter()
        if test:
            model.predict(x_test)
        return {"fit": fitted - began, "predict": time.perf_counter() - fitted}

    return work


def stream(rows: int) -> Work:
    """An epoch of each layer of the paper's Reuters network, on the subset repeated to this many documents."""
    counts = datasets.reuters("subset")[0]
    counts = scipy.sparse.csr_array(counts)[np.arange(rows) % counts.shape[0]]
    return lambda: {"unexplained": DBN((1000, 1000), "poisson", epochs=1).fit(counts).history_[-1][-1]}


def trials(way: str) -> Work:
    """32 small classification RBMs on MNIST: in a "loop" of fits, as a full "grid", or with "halving"."""
    x, y, *_ = datasets.mnist()
    train, other = (x[:3000], y[:3000]), (x[4000:14_000], y[4000:14_000])
    validation: dict[str, Any] = {"X_val": x[3000:4000], "y_val": y[3000:4000]}
    model = RBMClassifier(n_hidden=64, epochs=48, batch_size=50)
    grid = {"learning_rate": [0.001, 0.003, 0.01, 0.03], "dropout": [0.05, 0.2, 0.4, 0.6], "alpha": [0.003, 0.1]}
    compiled = compilations()

    def work() -> dict[str, Any]:
        began = time.perf_counter()
        if way == "loop":
            fits = (clone(model).set_params(**settings).fit(*train, **validation) for settings in ParameterGrid(grid))
            winner = max(fits, key=lambda fitted: fitted.score(*validation.values()))
        else:
            winner = sweep(model, grid, *train, **validation, halving=way == "halving").best_estimator
        return {
            "seconds": time.perf_counter() - began,
            "epoch_compilations": compiled.count("jit(epochs)"),
            "winner": {name: getattr(winner, name) for name in grid},
            "validation_error": 1 - winner.score(*validation.values()),
            "other_error": 1 - winner.score(*other),
        }

    return work
