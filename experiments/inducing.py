"""Digit magnitude with more labels than an exact GP can take."""

import functools

import numpy as np
from absl import flags

from drbm_gp.estimators import DBN, GPRegressor
from experiments import digits
from experiments.benchmarks.worker import peak_memory_gib
from experiments.common import program
from experiments.common.program import FLAGS, Record, overrides


def main() -> None:
    record, task = Record("inducing"), digits.make_tasks()[0]
    gp = task.gp(**{"n_inducing": 1000, "verbose": True} | overrides(GPRegressor))

    def compute(labels: int) -> dict[str, float]:
        return task.evaluate(task.fit(gp, np.arange(labels), deep=True)) | {"peak_gib": peak_memory_gib()}

    record.cell("pretraining", task.dbn, lambda: {"seconds": task.network.fit_seconds_})
    for labels in sorted(map(int, FLAGS.labels)):
        record.cell(str(labels), [gp, task.dbn], functools.partial(compute, labels))


def define_flags() -> None:
    flags.DEFINE_list("labels", ["15000", "60000"], "The numbers of labels.")


if __name__ == "__main__":
    program.run(main, define_flags, [DBN, GPRegressor])
