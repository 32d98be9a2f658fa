"""Whole jobs on data that they make themselves. Each raises a `ValueError` if its answer is wrong.

A `tiny` one is as small as can still be checked. The bounds on the errors are several times what a CPU gets.
"""

from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from drbm_gp import auto, deep_kernel, estimators
from drbm_gp.auto import Candidate
from drbm_gp.estimators import DBN, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier
from experiments.benchmarks.worker import Work

LABELS = 100


def automatic(tiny: bool = False) -> Work:
    """The automatic GP on a smooth function of two of eight columns. A constant has an RMSE of 0.8."""
    x = np.random.default_rng(0).normal(size=(1000, 8))
    f = np.sin(x[:, 0]) + x[:, 1] / 2
    y = f + 0.1 * np.random.default_rng(1).normal(size=len(f))
    few = [Candidate("scaled", "linear"), Candidate("columns", "table")]

    def work() -> dict[str, Any]:
        model = AutoGPRegressor(candidates=few if tiny else None)
        model.fit(x[:LABELS], y[:LABELS], X_unlabeled=x[LABELS:500])
        return _at_most(0.25, np.sqrt(np.mean((model.predict(x[500:]) - f[500:]) ** 2)))

    return work


def learning_curve(tiny: bool = False) -> Work:
    """64 draws of the labels at each of four sizes, in one `vmap` that is sharded over the devices, in float32.

    The error is the mean RMSE with the most labels. It must also fall with each size.
    """
    x = np.random.default_rng(0).normal(size=(1000, 8))
    f = np.sin(x[:, 0]) + x[:, 1] / 2
    y = f + 0.1 * np.random.default_rng(1).normal(size=len(f))
    sizes, draws = np.array([16, 128] if tiny else [16, 32, 64, 128]), 4 if tiny else 64
    views = auto.learn_views(x[:500], "low" if tiny else "medium")
    devices = jax.devices()[: np.gcd(draws, jax.device_count())]
    by_draw = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "draws"), jax.P("draws"))

    def errors(key: jax.Array) -> jax.Array:
        rows = jax.random.choice(key, 500, (sizes[-1],), replace=False)
        labelled = jax.numpy.asarray(x)[rows], jax.numpy.asarray(y)[rows]

        def error(size: jax.Array) -> jax.Array:
            fitted, _ = auto.fit(key, views, *labelled, known=np.arange(sizes[-1]) < size)
            return ((deep_kernel.predict(fitted, x[500:]).mean - f[500:]) ** 2).mean() ** 0.5

        return jax.lax.map(error, sizes)

    def work() -> dict[str, Any]:
        keys = jax.device_put(jax.random.split(jax.random.key(0), draws), by_draw)
        each = jax.jit(jax.vmap(errors), out_shardings=by_draw)(keys)
        curve = np.asarray(each).mean(axis=0)
        if not np.all(np.diff(curve) < 0):
            raise ValueError(f"the errors do not fall with more labels: {curve}")
        return _at_most(0.5 if tiny else 0.25, curve[-1]) | {"devices": len(each.sharding.device_set)}

    return work


def student(tiny: bool = False, steps: int | None = None) -> Work:
    """Pretraining, a teacher and a student, on classes that 30 labels alone cannot follow."""
    (x, y), (test, truth) = curves(30, 1), curves(500, 3)
    unlabelled, _ = curves(1500 if tiny else 10_000, 2)
    network = DBN((100,) if tiny else (500, 500), epochs=10)
    settings: dict[str, Any] = {"fine_tune_steps": 10, "validation_fraction": 0.5} if tiny else {}

    def work() -> dict[str, Any]:
        model = GPClassifier(network, semi_supervised_steps=steps or (100 if tiny else None), **settings)
        model.fit(x, y, X_unlabeled=unlabelled)
        if model.semi_supervised_.student_loss is None:
            raise ValueError(f"no student was trained: {model.semi_supervised_.reason}")
        return _at_most(0.1, 1 - model.score(test, truth))

    return work


def propose(tiny: bool = False) -> Work:
    """A fit, and four runs towards the top of a hill. The error is the first's distance from it, in ranges."""
    runs, top = pd.DataFrame(np.random.default_rng(0).random((LABELS, 3)), columns=list("abc")), [0.3, 0.7, 0.5]
    y = -np.sum((runs.to_numpy() - top) ** 2, axis=1)

    def work() -> dict[str, Any]:
        model = (GPRegressor() if tiny else AutoGPRegressor()).fit(runs, y)
        proposed = model.propose(dict.fromkeys(runs, (0.0, 1.0)), n=4)
        return _at_most(0.1, np.linalg.norm(proposed.to_numpy()[0] - top))

    return work


def sweep(tiny: bool = False) -> Work:
    """Classification RBMs at rates from far too low to right. The error is the winner's, on other rows."""
    (x, y), (test, truth) = curves(1000 if tiny else 10_000, 4), curves(500, 3)
    rates = np.geomspace(1e-8, 0.02, 2 if tiny else 16).tolist()

    def work() -> dict[str, Any]:
        found = estimators.sweep(RBMClassifier(64 if tiny else 256, epochs=20), {"learning_rate": rates}, x, y)
        return _at_most(0.1, 1 - found.best_estimator.score(test, truth))

    return work


def curves(rows: int, seed: int) -> tuple[Float[np.ndarray, "rows 40"], Int[np.ndarray, " rows"]]:
    """Three classes, each along a long, thin curve."""
    rng = np.random.default_rng(seed)
    y, t = rng.choice(3, rows, p=np.full(3, 1 / 3)), rng.random((rows, 1))
    frequencies, phases = np.random.default_rng(0).normal(size=(2, 3, 40))
    return np.sin(14 * t * frequencies[y] + 9 * phases[y]) + 0.05 * rng.normal(size=(rows, 40)), y


def _at_most(bound: float, error: Any) -> dict[str, Any]:
    if not error <= bound:
        raise ValueError(f"the error is {error:.3g}, and should be at most {bound}")
    return {"error": float(error)}
