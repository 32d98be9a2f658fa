"""The races against peers: the same data for all, turns taken in alternation, and answers compared."""

import contextlib
import pathlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from drbm_gp.io import datasets
from experiments.benchmarks import worker

# A contestant whose run takes this many times as long as ours, and over 5 s, is not timed again.
_HOPELESS = 10
_SHORT_SECONDS = 0.5
# The last contestant's threads spin for a while after its work is done.
_SETTLING_SECONDS = 0.3


class Race(NamedTuple):
    """The data, and for each contestant its function and further arguments. A `cold` race has no warm-up.

    One with a `title` is in the summary.
    """

    data: Callable[[], dict[str, Any]]
    contestants: dict[str, tuple[str, dict[str, Any]]]
    cold: bool = False
    title: str = ""

    def lead(self, figures: dict[str, Any]) -> tuple[str, float]:
        """The fastest peer in what `run` returned, and how many times as fast we were."""
        peers = [name for name, (function, _) in self.contestants.items() if function.startswith("peers.")]
        seconds, peer = min((figures[peer]["seconds"], peer) for peer in peers)
        return peer, seconds / figures["ours"]["seconds"]


def _images(rows: int, dtype: type = np.float32) -> dict[str, np.ndarray]:
    x, y, *_ = datasets.mnist()
    return {"x": x[:rows].astype(dtype), "y": y[:rows]}


def _classifier(n_hidden: int, objective: str, epochs: int) -> Race:
    def data() -> dict[str, Any]:
        normal = np.random.default_rng(0).standard_normal
        weights = {"W": 0.01 * normal((n_hidden, 784), np.float32), "U": 0.1 * normal((n_hidden, 10), np.float32)}
        return _images(10_000) | weights

    settings = {"objective": objective, "epochs": epochs}
    contestants = {
        "ours": ("ours.classifier", settings),
        "ours, bfloat16": ("ours.classifier", settings | {"bfloat16": True}),
        "learnergy": ("peers.learnergy", settings),
    }
    return Race(data, contestants, title=f"{'H' * (objective == 'hybrid')}DRBM, {n_hidden:,} units")


def _evidence(rows: int, columns: int) -> Race:
    def data() -> dict[str, Any]:
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows, columns))
        return {"x": x, "y": np.sin(x[:, 0]), "beta": columns * rng.uniform(0.5, 2, columns)}

    functions = {"ours": "ours.evidence"} | {n: f"peers.{n.lower()}" for n in ("GPyTorch", "GPy", "GPJax", "tinygp")}
    contestants: dict[str, Any] = {name: (function, {"noise": 0.1}) for name, function in functions.items()}
    contestants["ours, two BLAS threads"] = "ours.evidence", {"noise": 0.1, "blas_threads": 2}
    return Race(data, contestants, title=f"Evidence and gradient, N = {rows:,}, D = {columns:,}")


def _parity() -> dict[str, np.ndarray]:
    x, y = _images(1000, np.float64).values()
    return {"K": 10 * rbf_kernel(x, gamma=0.01), "y": 2.0 * (y % 2) - 1}


def _classes() -> dict[str, Any]:
    x, y = _images(2000, np.float64).values()
    return {"x": x, "signs": 2 * np.eye(10)[y] - 1}


def _against(peer: str, functions: tuple[str, str], **settings: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    return {"ours": (f"ours.{functions[0]}", settings), peer: (f"peers.{functions[1]}", settings)}


def _validated_images() -> dict[str, np.ndarray]:
    x, y = _images(60_000).values()
    return {"x": x[:50_000], "y": y[:50_000], "x_val": x[50_000:], "y_val": y[50_000:]}


def few_labelled_images() -> dict[str, np.ndarray]:
    """The first ten of each digit keep their labels."""
    data = _validated_images()
    rows = np.concatenate([np.flatnonzero(data["y"] == digit)[:10] for digit in range(10)])
    return data | {"x": data["x"][rows], "y": data["y"][rows], "unlabelled": data["x"]}


RACES = {
    "cd": Race(
        lambda: {"x": _images(10_000)["x"]},
        {
            "ours": ("ours.cd", {"epochs": 8}),
            "ours, defaults": ("ours.cd", {"epochs": 8, "defaults": True}),
            "ours, bfloat16": ("ours.cd", {"epochs": 8, "bfloat16": True}),
            "matrix products": ("ours.products", {"epochs": 8}),
            "CD's products alone": ("ours.batch_products", {"epochs": 8}),
            "scikit-learn": ("peers.sklearn_cd", {"epochs": 8}),
        },
        title="CD-1, 784×1000",
    ),
    "drbm": _classifier(500, "discriminative", 10),
    "hdrbm": _classifier(1500, "hybrid", 3),
    "evidence_1000": _evidence(1000, 1000),
    "evidence_3000": _evidence(3000, 100),
    "ep": Race(
        _parity,
        {
            "ours": ("ours.ep", {"tolerance": 1e-3}),
            "ours, logistic": ("ours.ep", {"tolerance": 1e-3, "likelihood": "logistic"}),
            "GPy": ("peers.gpy_ep", {}),
        },
        title="Probit EP, N = 1,000",
    ),
    "classes": Race(
        _classes,
        _against("GPy", ("classes", "gpy_classes"), inducing=200, beta=50.0),
        title="Ten classes, 2,000 rows, 200 inducing points",
    ),
    "graph": Race(
        lambda: {"x": _images(10_000)["x"]},
        _against("scikit-learn", ("graph", "sklearn_graph")),
        title="A graph's 100 eigenvectors, 10,000 rows",
    ),
    "student": Race(
        lambda: _images(10_000),
        _against("PyTorch", ("student", "torch_student"), steps=100),
        title="A student's steps, 784-500-500",
    ),
    "gp_fit": Race(
        lambda: _images(2000, np.float64),
        {
            "ours": ("ours.gp_fit", {}),
            "ours, defaults": ("ours.gp_fit", {"adapt_targets": True}),
            "scikit-learn": ("peers.sklearn_gp_fit", {}),
        },
        cold=True,
        title="A GP's whole fit, 2,000 rows",
    ),
    "accuracy": Race(
        _validated_images,
        {
            "ours": ("ours.to_accuracy", {}),
            "scikit-learn SVC": ("peers.sklearn_svc", {}),
            "learnergy": ("peers.learnergy_to_accuracy", {}),
        },
        cold=True,
    ),
    "few_labels": Race(
        few_labelled_images,
        {
            "ours": ("ours.few_labels", {"steps": 1500}),
            "ours, defaults": ("ours.few_labels", {}),
            "PyTorch VAT": ("peers.torch_vat", {}),
        },
        cold=True,
    ),
}


# Against scikit-learn or NumPy in our own environment.
SMALL = {
    "process": Race(
        dict,
        {"ours": ("latency.process", {"program": "fit"}), "peer": ("latency.process", {"program": "peer_fit"})},
        title="New process: import, fit on 300 × 10, predict",
    ),
    "cached": Race(
        dict,
        {
            "ours": ("latency.process", {"program": "cached_fit", "cache": True}),
            "peer": ("latency.process", {"program": "peer_fit"}),
        },
        title="The same, with a warm cache",
    ),
    "choice": Race(
        dict,
        {who: ("latency.choice", {"ours": who == "ours"}) for who in ("ours", "peer")},
        title="`AutoGPRegressor()` on 100 labels",
    ),
    **{
        f"transfers/{job}": Race(
            dict, {"ours": ("transfers.counted", {"job": job})}, cold=True, title=f"The job `{job}`"
        )
        for job in ("automatic", "student", "propose")
    },
    "help": Race(
        dict,
        {"ours": ("latency.process", {"program": "help"}), "peer": ("latency.process", {"program": "numpy"})},
        title="`drbm-gp fit --help`",
    ),
    "sizes": Race(
        dict,
        {who: ("latency.sizes", {"ours": who == "ours"}) for who in ("ours", "peer")},
        title="GP fits on 100, 101, …, 130 rows",
    ),
    "flowers": Race(
        dict,
        {who: ("latency.flowers", {"ours": who == "ours"}) for who in ("ours", "peer")},
        title="`RBMClassifier()` on 150 × 4",
    ),
    "reads": Race(dict, {"ours": ("latency.reads", {})}, cold=True, title="`DBN()` on 100 × 64"),
}


def run(race: Race, peer_python: str, repeats: int) -> dict[str, Any]:
    """For each contestant: the median seconds, what the first run took beyond that, peak memory and its figures."""
    runs: dict[str, list[dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as processes:
        np.savez(data := str(pathlib.Path(folder, "data.npz")), **race.data())
        waiting = {}
        for name, (function, arguments) in race.contestants.items():
            with contextlib.ExitStack() as process:
                python = peer_python if function.startswith("peers.") else sys.executable
                work = process.enter_context(worker.start(python, function, data=data, **arguments))
                runs[name] = [work()]
                if race.cold:
                    continue
                if _hopeless(runs, name):
                    runs[name].append(work())
                else:
                    waiting[name] = work
                    processes.push(process.pop_all())
        for turn in range(3 * repeats):
            # Short work is noisier, and cheap to repeat.
            if turn >= repeats and runs["ours"][-1]["seconds"] > _SHORT_SECONDS:
                break
            for name, work in waiting.items():
                if turn == 0 or not _hopeless(runs, name):
                    time.sleep(_SETTLING_SECONDS)
                    runs[name].append(work())
    for name, (first, *_) in runs.items():
        if "check" in first and not np.allclose(first["check"], runs["ours"][0]["check"], rtol=1e-3):
            raise ValueError(f"{name} computes {first['check']}, and we compute {runs['ours'][0]['check']}")
    return {name: _summary(figures) for name, figures in runs.items()}


def _hopeless(runs: dict[str, list[dict[str, Any]]], name: str) -> bool:
    return runs[name][-1]["seconds"] > max(5, _HOPELESS * runs["ours"][-1]["seconds"])


def _summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    seconds = [run["seconds"] for run in runs[1:] or runs]
    median = statistics.median(seconds)
    return runs[-1] | {
        "seconds": median,
        "runs": len(seconds),
        "range": [min(seconds), max(seconds)],
        "warm_up": max(runs[0]["seconds"] - median, 0.0),
    }
