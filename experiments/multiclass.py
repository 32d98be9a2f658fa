"""Ten-class MNIST from a few labels: one GP on a shared network, beside an SVM on the same features."""

import dataclasses
import functools
from typing import Any

import numpy as np
from absl import flags

from drbm_gp.estimators import DBN, GPClassifier
from drbm_gp.training.conditioning import embed
from experiments import baselines, digits, program
from experiments.program import FLAGS, Record


def main() -> None:
    record, task = Record("multiclass"), dataclasses.replace(digits.make_tasks()[0], estimator=GPClassifier)
    rows = task.draw(FLAGS.labels, 0)
    fit = functools.cache(lambda fine_tune: task.fit(task.gp(fine_tune=fine_tune), rows, deep=True))

    def svm(fine_tune: bool) -> dict[str, Any]:
        stack = fit(True).stack_ if fine_tune else task.network.stack_
        f, f_test = (embed(stack, task.network.scaling_.rows(x), np.float32) for x in (task.x[rows], task.x_test))
        return baselines.cross_validated(baselines.rbf_svm(f), f, task.y[rows], f_test, task.y_test)

    for name, fine_tune in {"greedy": False, "fine": True}.items():
        settings = [task.gp(fine_tune=fine_tune), task.dbn, FLAGS.labels]
        record.cell(f"gp/{name}", settings, functools.partial(lambda tune: task.evaluate(fit(tune)), fine_tune))
        record.cell(f"svm/{name}", settings, functools.partial(svm, fine_tune))


def define_flags() -> None:
    flags.DEFINE_integer("labels", 1000, "The number of labels.", lower_bound=50)


if __name__ == "__main__":
    program.run(main, define_flags, [DBN, GPClassifier])
