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


def trials(together: bool, columns: int) -> Work:
    """16 small classification RBMs over 4 seeds, on MNIST at every pixel or at a few."""
    x, y, *_ = datasets.mnist()
    x = x[:, np.sort(np.argsort(-x[:2000].var(axis=0))[:columns])]
    train = x[:5000], y[:5000]
    validation: dict[str, Any] = {"X_val": x[5000:6000], "y_val": y[5000:6000]}
    model = RBMClassifier(n_hidden=32, epochs=10, batch_size=50)
    grid = {"learning_rate": [0.001, 0.003, 0.01, 0.03], "random_state": [0, 1, 2, 3]}
    compiled = compilations()

    def work() -> dict[str, Any]:
        if together:
            scores = list(sweep(model, grid, *train, **validation).results.validation_score)
        else:
            fits = (clone(model).set_params(**settings).fit(*train, **validation) for settings in ParameterGrid(grid))
            scores = [fitted.score(*validation.values()) for fitted in fits]
        return {"best": max(scores), "epoch_compilations": compiled.count("jit(epochs)")}

    return work
