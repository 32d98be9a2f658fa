"""Error against the number of labels, with all the training rows as unlabelled ones. Test rows are never among them."""

import dataclasses
import functools
import itertools
import time
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from drbm_gp.estimators import DBN, GPClassifier, GPRegressor
from drbm_gp.io import datasets
from experiments import digits, faces, reuters
from experiments.benchmarks.worker import peak_memory_gib
from experiments.common import baselines, program
from experiments.common.baselines import row_numbers
from experiments.common.gp_table import Task
from experiments.common.program import FLAGS, Record

TASKS = ("classes", "magnitude", "parity", "uneven", "fashion", "faces", "reuters")
METHODS = {
    "ours": "drbm_gp",
    "labels_alone": "semi_supervised=False",
    "paper": "the paper's procedure",
    "spreading": "label spreading",
    "self_training": "self-training, SVM",
}
# MNIST error without knowledge of the pixel layout, by the number of labels.
RECORDS = {
    "ladder network (Rasmus et al. 2015)": {100: 0.0106, 1000: 0.0084},
    "virtual adversarial training (Miyato et al. 2018)": {100: 0.0136, 1000: 0.0127},
    "feature-matching GAN (Salimans et al. 2016)": {100: 0.0093},
}
_SETTINGS: dict[str, dict[str, Any]] = {"labels_alone": {"semi_supervised": False}, "paper": {"recipe": "paper"}}


def define_flags() -> None:
    program.define_subset("tasks", TASKS, "The tasks. The rivals run on `classes` alone.")
    program.define_subset("methods", tuple(METHODS), "The methods.")
    flags.DEFINE_list("labels", ["100", "300", "1000"], "The numbers of labels.")
    flags.DEFINE_integer("draws", 3, "How many times the labels are drawn.", lower_bound=0)


def make_task(name: str) -> Task:
    """`uneven` thins the digits, training and test alike, to shares of 10 to 1, and draws labels at random."""
    if name == "faces":
        return faces.make_task(name, datasets.rotated_faces(seed=FLAGS.seed))
    if name == "reuters":
        return reuters.make_task("subset", ["CCAT", "ECAT"])
    if name in ("magnitude", "parity"):
        return digits.make_tasks()[name == "parity"]
    x, y, x_test, y_test = datasets.fashion_mnist() if name == "fashion" else datasets.mnist()
    if name == "uneven":
        rng = np.random.default_rng([FLAGS.seed, 10])
        share = rng.permutation(np.geomspace(1, 0.1, 10))
        kept, tested = (rng.random(len(part)) < share[part] for part in (y, y_test))
        x, y, x_test, y_test = x[kept], y[kept], x_test[tested], y_test[tested]
    task = Task(name, GPClassifier, x, y, x_test, y_test, unlabeled=x)
    return task if name == "uneven" else dataclasses.replace(task, strata=y)


def main() -> None:
    record = Record("few_labels")
    for name in FLAGS.tasks:
        task = make_task(name)
        graph = functools.cache(functools.partial(baselines.label_spreading, task.x, task.x_test))
        for method, labels, draw in itertools.product(FLAGS.methods, map(int, FLAGS.labels), range(FLAGS.draws)):
            rows, cell = task.draw(labels, draw), f"{name}/{method}/{labels}/{draw}"
            if method in ("ours", *_SETTINGS):
                gp = task.gp(**_SETTINGS.get(method, {}))
                record.cell(cell, [gp, task.dbn], functools.partial(_fit, task, gp, rows, method == "ours"))
            elif name == "classes":
                record.cell(cell, None, functools.partial(_rival, task, rows, graph if method == "spreading" else None))
    record.figure("few_labels", draw_errors({name: cell["metrics"] for name, cell in record.cells.items()}))


def _fit(task: Task, gp: Any, rows: np.ndarray, unlabelled: bool) -> dict[str, Any]:
    """Its seconds leave out pretraining."""
    pretraining, start = task.network.fit_seconds_, time.perf_counter()
    model = task.fit(gp, rows, deep=True, X_unlabeled=task.unlabeled if unlabelled else None)
    cost = {"seconds": time.perf_counter() - start, "pretraining": pretraining, "peak_gib": peak_memory_gib()}
    verdict = model.semi_supervised_._asdict() if unlabelled else {}
    return task.evaluate(model) | verdict | cost


def _rival(task: Task, rows: np.ndarray, graph: Any) -> dict[str, Any]:
    if graph is None:
        return baselines.self_trained_svm(task.x[rows], task.y[rows], task.unlabeled, task.x_test, task.y_test)
    test_rows = row_numbers(len(task.y) + np.arange(len(task.y_test)))
    return baselines.cross_validated(graph(), row_numbers(rows), task.y[rows], test_rows, task.y_test, "accuracy")


def draw_errors(cells: dict[str, dict[str, Any]]) -> Figure:
    """Ten-class MNIST: the mean of the draws, with a band over their range, and the published records."""
    figure = Figure(figsize=(8.5, 4), dpi=110, layout="constrained")
    ax = figure.add_subplot(xlabel="labels", ylabel="MNIST test error (%)", xscale="log", yscale="log")
    for method, title in METHODS.items():
        errors: dict[int, list[float]] = {}
        for name, metrics in cells.items():
            if name.startswith(f"classes/{method}/"):
                errors.setdefault(int(name.split("/")[2]), []).append(100 * metrics["error"])
        if counts := sorted(errors):
            (line,) = ax.plot(counts, [np.mean(errors[n]) for n in counts], marker="o", label=title)
            ends = ([end(errors[n]) for n in counts] for end in (min, max))
            ax.fill_between(counts, *ends, color=line.get_color(), alpha=0.15, linewidth=0)  # type: ignore[arg-type]
    for (title, published), marker in zip(RECORDS.items(), "s^x", strict=True):
        ax.plot(list(published), 100 * np.array(list(published.values())), marker, color="0.4", label=title)
    ax.set_xticks([100, 300, 1000], ["100", "300", "1,000"])
    ax.set_yticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


if __name__ == "__main__":
    program.run(main, define_flags, [DBN, GPRegressor, GPClassifier])
