"""The automatic GPs against six tuned rivals, on eight tables from other fields."""

import functools
import itertools
from typing import Any

from absl import flags

from drbm_gp.estimators import AutoGPClassifier, AutoGPRegressor, metrics
from experiments.common import fields, program
from experiments.common.program import FLAGS, Record, overrides


def define_flags() -> None:
    program.define_subset("tasks", tuple(fields.TASKS), "The tasks.")
    program.define_subset("methods", ("ours", *fields.RIVALS), "The methods.")
    flags.DEFINE_integer("splits", 3, "How many splits, from --seed on.", lower_bound=1)


def main() -> None:
    record = Record("fields")
    for task, seed in itertools.product(FLAGS.tasks, range(FLAGS.splits)):
        data, classes = fields.split(task, FLAGS.seed + seed), fields.TASKS[task][2]
        for method in FLAGS.methods:
            if method == "ours":
                model = (AutoGPClassifier if classes else AutoGPRegressor)(**overrides(AutoGPRegressor))
                record.cell(f"{task}/ours/{seed}", model, functools.partial(_ours, model, data))
            else:
                record.cell(f"{task}/{method}/{seed}", None, functools.partial(fields.rival, method, data, classes))


def _ours(model: Any, data: fields.Split) -> dict[str, Any]:
    model.fit(data.x, data.y, X_unlabeled=data.unlabeled)
    found = {"expected": model.expected_error_, "heaviest": model.candidates_.candidate[0]}
    return metrics.evaluate(model, data.x_test, data.y_test) | found


if __name__ == "__main__":
    program.run(main, define_flags, [AutoGPRegressor])
