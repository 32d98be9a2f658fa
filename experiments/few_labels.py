"""Error against the number of labels, with all the training rows as unlabelled ones. Test rows are never among them."""

import dataclasses
import functools
import itertools
import time
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from sklearn.base import clone

from drbm_gp.estimators import DBN, GPClassifier, GPRegressor
from drbm_gp.io import datasets
from experiments import digits, faces, reuters
from experiments.benchmarks.worker import peak_memory_gib
from experiments.common import baselines, program
from experiments.common.baselines import row_numbers
from experiments.common.gp_table import Task
from experiments.common.program import FLAGS, Record

TASKS = ("classes", "magnitude", "parity", "uneven", "unseen", "fashion", "faces", "reuters")
METHODS = {
    "ours": "drbm_gp",
    "no_pretraining": "the same without pretraining",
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
    """`uneven` thins the digits, training and test alike, to shares of 10 to 1, and draws labels at random.

    `unseen` has 20,000 digits, and labels none of the 6s to 9s.
    """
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
    if name == "unseen":
        x, y, has_labels = x[:20_000], y[:20_000], y[:20_000] < 6
        return Task(name, GPClassifier, x[has_labels], y[has_labels], x_test, y_test, x, strata=y[has_labels])
    task = Task(name, GPClassifier, x, y, x_test, y_test, unlabeled=x)
    return task if name == "uneven" else dataclasses.replace(task, strata=y)


def main() -> None:
    record = Record("few_labels")
    for name in FLAGS.tasks:
        task = make_task(name)
        # The paper's procedure keeps the paper's network.
        usual = dataclasses.replace(task, hidden_sizes=None)
        tasks = {
            "ours": usual,
            "labels_alone": usual,
            "no_pretraining": dataclasses.replace(usual, epochs=0),
            "paper": task,
        }
        graph = functools.cache(functools.partial(baselines.label_spreading, task.x, task.x_test))
        for method, labels, draw in itertools.product(FLAGS.methods, map(int, FLAGS.labels), range(FLAGS.draws)):
            rows, cell = task.draw(labels, draw), f"{name}/{method}/{labels}/{draw}"
            if method in tasks:
                gp, own = task.gp(**_SETTINGS.get(method, {})), tasks[method]
                record.cell(cell, [gp, own.dbn], functools.partial(_fit, own, gp, rows, method not in _SETTINGS))
            elif name == "classes":
                record.cell(cell, None, functools.partial(_rival, task, rows, graph if method == "spreading" else None))
    record.figure("few_labels", draw_errors({name: cell["metrics"] for name, cell in record.cells.items()}))


def _fit(task: Task, gp: Any, rows: np.ndarray, unlabelled: bool) -> dict[str, Any]:
    """A GP that has a student pretrains its own network, and more briefly. The others share one."""
    network, start = task.dbn if unlabelled else task.network, time.perf_counter()
    model = clone(gp).set_params(network=network)
    model.fit(task.x[rows], task.y[rows], X_unlabeled=task.unlabeled if unlabelled else None)
    cost = {"seconds": time.perf_counter() - start, "peak_gib": peak_memory_gib()}
    verdict = model.semi_supervised_._asdict() if unlabelled else {}
    return (_on_unseen(task, model) if task.name == "unseen" else task.evaluate(model)) | verdict | cost


def _on_unseen(task: Task, model: Any) -> dict[str, float]:
    """The error on the classes that had labels, and how sure the model is of those and of the others."""
    p, known = model.predict_proba(task.x_test), np.isin(task.y_test, model.classes_)
    sure, novelty = p.max(axis=1) > 0.9, model.novelty(task.x_test)
    error = np.mean(p.argmax(axis=1) != task.y_test, where=known)
    return {
        "error": error,
        "sure_known": sure[known].mean(),
        "sure_unseen": sure[~known].mean(),
        "novelty_known": np.median(novelty[known]),
        "novelty_unseen": np.median(novelty[~known]),
    }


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
