"""Small work, where importing and compiling take most of the time."""

import importlib.util
import os
import pathlib
import subprocess
import sys
import tempfile
from typing import Any
from unittest import mock

import numpy as np

from experiments.benchmarks.worker import Work

_FIT = """
import numpy as np
x = np.random.default_rng(0).normal(size=(400, 10))
y = np.sin(x[:, 0]) + x[:, 1] / 2 + 0.1 * np.random.default_rng(1).normal(size=400)
{}
model.fit(x[:300], y[:300]).predict(x[300:], return_std=True)
"""
_PEER = """from sklearn.gaussian_process import GaussianProcessRegressor, kernels
model = GaussianProcessRegressor(1.0 * kernels.RBF(10**0.5) + kernels.WhiteKernel(0.1), normalize_y=True)"""
_OURS = "from drbm_gp.estimators import GPRegressor\nmodel = GPRegressor()"
_PROGRAMS = {
    "fit": ["-c", _FIT.format(_OURS)],
    "cached_fit": ["-c", _FIT.format(f"import drbm_gp\ndrbm_gp.use_cache()\n{_OURS}")],
    "peer_fit": ["-c", _FIT.format(_PEER)],
    "help": ["-m", "drbm_gp.cli", "fit", "--help"],
    "numpy": ["-c", "import numpy"],
}


def process(program: str, cache: bool = False) -> Work:
    """A new Python each time. With a `cache`, the first run fills it.

    Each has its modules' bytecode, as after an installation, even where Python is told to write none.
    """
    folder = tempfile.TemporaryDirectory()
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str(int(cache)), "DRBM_GP_CACHE": folder.name}
    for name in "PYTHONDONTWRITEBYTECODE", "JAX_COMPILATION_CACHE_DIR":
        environment.pop(name, None)

    def work() -> dict[str, Any]:
        subprocess.run([sys.executable, *_PROGRAMS[program]], check=True, capture_output=True, env=environment)
        return {"entries": len(list(pathlib.Path(folder.name).rglob("*-cache")))} if cache else {}

    return work


def compilations() -> list[str]:
    """A list that gets the name of each program as it is compiled."""
    import jax

    names: list[str] = []

    def listen(event: str, duration_secs: float, **kwargs: Any) -> None:
        if event.endswith("backend_compile_duration"):
            names.append(kwargs["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    return names


def sizes(ours: bool) -> Work:
    """Fits on 100 to 130 rows, and how many of them have compiled anything."""
    from drbm_gp.estimators import GPRegressor

    scope: dict[str, Any] = {}
    exec(_PEER, scope)
    model, names, compiled = GPRegressor() if ours else scope["model"], compilations(), []
    x = np.random.default_rng(0).normal(size=(230, 10))
    y = np.sin(x[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=230)

    def work() -> dict[str, Any]:
        for n in range(100, 131):
            names.clear()
            model.fit(x[:n], y[:n]).predict(x[130:])
            compiled.append(bool(names))
        return {"sets": sum(compiled)} if ours else {}

    return work


def choice(ours: bool) -> Work:
    """100 labels of the diabetes table: the automatic GP, or tuning each of its rivals that is installed."""
    from sklearn.datasets import load_diabetes

    from drbm_gp.estimators import AutoGPRegressor
    from experiments.common import rivals, suite

    x, y = load_diabetes(return_X_y=True, as_frame=True)
    data = suite.split(x, y.to_numpy(), 100, seed=0)
    assert data is not None
    names = [name for name in rivals.RIVALS if name != "catboost" or importlib.util.find_spec(name)]

    def automatic() -> dict[str, Any]:
        AutoGPRegressor().fit(data.x, data.y, X_unlabeled=data.unlabeled).predict(data.x_test, return_std=True)
        return {}

    def tuning() -> dict[str, Any]:
        for name in names:
            rivals.rival(name, data, False, (0, np.inf))
        return {"rivals": len(names)}

    return automatic if ours else tuning


def flowers(ours: bool) -> Work:
    """A default classification RBM on 150 rows; or a perceptron of as many units, for as many steps."""
    from sklearn.datasets import load_iris
    from sklearn.neural_network import MLPClassifier

    from drbm_gp.estimators import RBMClassifier

    model = RBMClassifier() if ours else MLPClassifier((100,), max_iter=1500, n_iter_no_change=1500, random_state=0)
    x, y = load_iris(return_X_y=True)
    return lambda: {"accuracy": model.fit(x, y).score(x, y)}


def reads() -> Work:
    """A default DBN on 100 rows, and the times that the host waited for the device."""
    import jax
    from sklearn.datasets import load_digits

    from drbm_gp.estimators import DBN

    x, count = load_digits().data[:100], [0]

    def counted(tree: Any, get: Any = jax.device_get) -> Any:
        count[0] += any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))
        return get(tree)

    def work() -> dict[str, Any]:
        with mock.patch.object(jax, "device_get", counted):
            DBN().fit(x)
        return {"reads": count[0]}

    return work
