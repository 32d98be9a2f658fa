"""Ten-class MNIST from a few labels: one GP on a shared network, beside an SVM on the same features."""

import dataclasses
import functools
from typing import Any

import numpy as np
from absl import flags

from drbm_gp.deep_kernel.networks import embed
from drbm_gp.estimators import DBN, GPClassifier
from experiments import digits
from experiments.common import baselines, program
from experiments.common.gp_table import Task
from experiments.common.program import FLAGS, Record


def main() -> None:
    record, task = Record("multiclass"), dataclasses.replace(digits.make_tasks()[0], estimator=GPClassifier)
    for draw in range(FLAGS.draws):
        for name, fine_tune in {"greedy": False, "fine": True}.items():
            _compare(record, task, task.gp(fine_tune=fine_tune), task.draw(FLAGS.labels, draw), f"{name}/{draw}")


def _compare(record: Record, task: Task, gp: GPClassifier, rows: np.ndarray, name: str) -> None:
    fitted = functools.cache(lambda: task.fit(gp, rows, deep=True))

    def svm() -> dict[str, Any]:
        stack, scaling = fitted().stack_, fitted().scaling_
        f, f_test = (embed(stack, scaling.rows(x), np.float64) for x in (task.x[rows], task.x_test))
        return baselines.cross_validated(baselines.softmax_svm(f), f, task.y[rows], f_test, task.y_test)

    settings = [gp, task.dbn, len(rows)]
    record.cell(f"gp/{name}", settings, lambda: task.evaluate(fitted()))
    record.cell(f"svm/{name}", settings, svm)


def define_flags() -> None:
    flags.DEFINE_integer("labels", 1000, "The number of labels.", lower_bound=100)
    flags.DEFINE_integer("draws", 3, "How many times the labels are drawn.", lower_bound=1)


if __name__ == "__main__":
    program.run(main, define_flags, [DBN, GPClassifier])
