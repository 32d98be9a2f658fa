"""Table 2 of the DBN paper: the magnitude of an MNIST digit, and odd against even, on one pretrained network."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from absl import flags

from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier
from drbm_gp.io import datasets
from experiments.common import baselines, gp_table, program
from experiments.common.baselines import Method, row_numbers
from experiments.common.gp_table import Task
from experiments.common.program import FLAGS, Record

_PANELS = ("magnitude", "parity", "parity_rivals")


def define_flags() -> None:
    gp_table.define_flags()
    program.define_subset("panels", _PANELS, "The tasks; the rivals are other methods on odd against even.")
    flags.DEFINE_integer("rival_unlabeled", 10_000, "The unlabelled rows that the RBM network trains on.")


def make_tasks() -> tuple[Task, Task]:
    """Regression on the digit's value, and odd against even, each with as many labels of every digit."""
    x, y, x_test, y_test = datasets.mnist()
    magnitude = Task("magnitude", GPRegressor, x, y, x_test, y_test, unlabeled=x, strata=y)
    return magnitude, dataclasses.replace(magnitude, name="parity", estimator=GPClassifier, y=y % 2, y_test=y_test % 2)


def main() -> None:
    record, (magnitude, parity) = Record("digits"), make_tasks()
    for task in (magnitude, parity):
        if task.name in FLAGS.panels:
            gp_table.run(record, task)
    if "parity_rivals" in FLAGS.panels:
        _rivals(record, parity)


def _rivals(record: Record, task: Task) -> None:
    """The classification RBM as the GP's network, and the methods that the paper leaves to future work."""
    unlabeled = task.unlabeled[: FLAGS.rival_unlabeled]
    test_features = functools.cache(lambda: task.network.transform(task.x_test))
    graph = functools.cache(lambda: baselines.label_spreading(task.x, task.x_test))
    gp = task.gp(network=RBMClassifier(n_hidden=500, epochs=10, validation_fraction=0, random_state=FLAGS.seed))
    gp.semi_supervised = False

    def on_rbm(rows: np.ndarray) -> dict[str, float]:
        return task.evaluate(gp.fit(task.x[rows], task.y[rows], X_unlabeled=unlabeled))

    def on_features(method: Callable[[np.ndarray], Method], rows: np.ndarray) -> dict[str, float]:
        f = task.network.transform(task.x[rows])
        return baselines.cross_validated(method(f), f, task.y[rows], test_features(), task.y_test)

    def spreading(rows: np.ndarray) -> dict[str, float]:
        test_rows = row_numbers(len(task.y) + np.arange(len(task.y_test)))
        return baselines.cross_validated(graph(), row_numbers(rows), task.y[rows], test_rows, task.y_test)

    gp_table.column(record, task, "rbm_network/spherical", [gp, len(unlabeled)], on_rbm)
    for name, method in (("svm", baselines.rbf_svm), ("kernel_regression", lambda _: baselines.kernel_regression())):
        gp_table.column(record, task, f"{name}/spherical", task.dbn, functools.partial(on_features, method))
    gp_table.column(record, task, "label_spreading/spherical", None, spreading)


if __name__ == "__main__":
    program.run(main, define_flags, [DBN, GPRegressor, GPClassifier])
