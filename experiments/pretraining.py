"""What a DBN's features add to the automatic GP's components and graphs, with 100 labels."""

import functools
import warnings
from typing import Any

import numpy as np
from absl import flags

from drbm_gp import auto
from drbm_gp.estimators import AutoGPClassifier, AutoGPRegressor, metrics
from drbm_gp.io import datasets
from experiments.common import fields, program
from experiments.common.program import FLAGS, Record

TASKS = {
    "faces": ("Face orientation from photographs", "rmse"),
    "mnist": ("MNIST", "error"),
    "lipophilicity": ("Lipophilicity from fingerprints", "rmse"),
    "cells": ("Cell types from gene counts", "error"),
    "gas_kind": ("Kind of gas from sensors", "error"),
    "pole": ("Pole, a table", "rmse"),
}
CANDIDATES = {
    "without": [c for c in auto.CANDIDATES if not str(c.view).startswith("network")],
    "with": list(auto.CANDIDATES),
}
_LABELS, _ROWS = 100, 12_000


def define_flags() -> None:
    program.define_subset("tasks", tuple(TASKS), "The data sets.")
    flags.DEFINE_integer("draws", 2, "How many times the labels are drawn.", lower_bound=1)


def main() -> None:
    record = Record("pretraining")
    for task in FLAGS.tasks:
        for draw in range(FLAGS.draws):
            for name, candidates in CANDIDATES.items():
                model = (AutoGPClassifier if TASKS[task][1] == "error" else AutoGPRegressor)(candidates=candidates)
                record.cell(f"{task}/{name}/{draw}", None, functools.partial(_scores, model, task, FLAGS.seed + draw))


def _scores(model: Any, task: str, seed: int) -> dict[str, float]:
    if task in ("faces", "mnist"):
        faces = datasets.rotated_faces() if task == "faces" else None
        x, y, x_test, y_test = (faces.x_train, faces.y_train, faces.x_test, faces.y_test) if faces else datasets.mnist()
        known, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [_LABELS])
    else:
        x, y = fields.table(task)
        known, test, rest = fields.positions(len(y), _LABELS, seed)
        x_test, y_test = x[test], y[test]
    with warnings.catch_warnings(action="ignore"):
        model.fit(x[known], y[known], X_unlabeled=x[rest[:_ROWS]])
        on_network = model.candidates_.candidate.str.contains("network")
        return metrics.evaluate(model, x_test, y_test) | {"weight": model.candidates_.weight[on_network].sum()}


if __name__ == "__main__":
    program.run(main, define_flags)
