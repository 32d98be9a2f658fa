"""The automatic GPs against six tuned rivals, on 25 tables with 20, 100 and 1,000 labels, and under shift."""

import functools
import itertools
import warnings
from typing import Any

import numpy as np
from absl import flags

from drbm_gp import deep_kernel
from drbm_gp.estimators import AutoGPClassifier, AutoGPRegressor
from experiments.common import program, scores, suite
from experiments.common.program import FLAGS, Record, overrides
from experiments.common.rivals import RIVALS, rival


def define_flags() -> None:
    program.define_subset("tasks", suite.TABLES, "The tables.")
    program.define_subset("methods", ("ours", *RIVALS), "The methods. CatBoost needs the extra `rivals`.")
    flags.DEFINE_list("labels", ["20", "100", "1000"], "The numbers of labels.")
    program.define_subset("shifts", suite.SHIFTS, "The regressions are also split by these, with 100 labels.")
    flags.DEFINE_integer("splits", 3, "How many splits, from --seed on. With 1,000 labels, one.", lower_bound=1)


def main() -> None:
    record = Record("suite")
    for setting, task in itertools.product([*FLAGS.labels, *FLAGS.shifts], FLAGS.tasks):
        x, y = suite.read(task)
        classes = task in suite.CLASSIFICATIONS
        possible = (0.0, 0.0) if classes else scores.possible_range(y)
        for seed, method in itertools.product(range(FLAGS.splits), FLAGS.methods):
            if (data := _split(x, y, classes, setting, seed)) is None:
                continue
            name = f"{task}/{setting}/{method}/{seed}"
            if method == "ours":
                model = (AutoGPClassifier if classes else AutoGPRegressor)(**overrides(AutoGPRegressor))
                record.cell(name, model, functools.partial(ours, model, data, possible))
            else:
                record.cell(name, None, functools.partial(rival, method, data, classes, possible))


def _split(x: Any, y: np.ndarray, classes: bool, setting: str, repeat: int) -> suite.Split | None:
    """For a number of labels, or for a shift."""
    if setting in suite.SHIFTS:
        return None if classes else suite.shifted(x, y, setting, 100, FLAGS.seed + repeat)
    return None if repeat and int(setting) >= 1000 else suite.split(x, y, int(setting), FLAGS.seed + repeat)


def ours(model: Any, data: suite.Split, possible: tuple[float, float]) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        model.fit(data.x, data.y, X_unlabeled=data.unlabeled)
        rows = model.encode(data.x_test)
        if hasattr(model, "classes_"):
            return scores.of_classes(data.y_test, model.classes_, model.predict_proba(data.x_test))
        mean, levels = model.predict(data.x_test), [*scores.LEVELS, 0.95]
        ends = dict(
            zip(levels, zip(*deep_kernel.interval(model.fitted_, rows, np.array(levels)), strict=True), strict=True)
        )
        return scores.of_numbers(data.y_test, mean, ends.get, possible)


if __name__ == "__main__":
    program.run(main, define_flags, [AutoGPRegressor])
