"""Remedies for the over-confidence of a fine-tuned GP, compared on validation data taken from the training sets."""

import dataclasses
import functools
from typing import Any

import numpy as np

from drbm_gp import plots
from drbm_gp.deep_kernel import PAPER
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor
from drbm_gp.io import datasets
from experiments import digits, faces
from experiments.common import program
from experiments.common.gp_table import Task
from experiments.common.program import FLAGS, Record

_PAPER = PAPER._asdict()
_PAPER_RATES = (0.001, 0.003, 0.01)
REMEDIES: dict[str, dict[str, Any]] = {
    "no fine-tuning": {"fine_tune": False, "validation_fraction": 0.0},
    "the paper's procedure": _PAPER,
    "held-out folds": _PAPER | {"validation_fraction": 0.2},
    "perturbed mini-batches": {"validation_fraction": 0.0},
    "both (the default)": {},
    "both, with groups": {},
}


def main() -> None:
    record = Record("uncertainty")
    if "faces" in FLAGS.tasks:
        data = datasets.rotated_faces(occluded=False, seed=FLAGS.seed)
        new = data.person_train >= np.unique(data.person_train)[-8]
        _compare(record, _validating_on(faces.make_task("faces", data), new), 1000, data.person_train[~new])
    for task in digits.make_tasks() if {"magnitude", "parity"} & set(FLAGS.tasks) else ():
        if task.name in FLAGS.tasks:
            _compare(record, _validating_on(task, np.arange(len(task.y)) >= 55_000), 100)


def _validating_on(task: Task, held: np.ndarray) -> Task:
    """The task with some training rows in the place of its test rows."""
    rest = {"x": task.x[~held], "y": task.y[~held], "strata": None if task.strata is None else task.strata[~held]}
    return dataclasses.replace(task, x_test=task.x[held], y_test=task.y[held], **rest)


def _compare(record: Record, task: Task, labels: int, people: np.ndarray | None = None) -> None:
    rows, predictions = task.draw(labels, 0), {}

    def compute(name: str, gp: Any, **data: Any) -> dict[str, float]:
        model = task.fit(gp, rows, deep=True, **data)
        found = model.predict(task.x_test, True) if task.score == "rmse" else [model.predict_proba(task.x_test)[:, 1]]
        predictions[name] = task.y_test, *found
        return task.evaluate(model)

    def configured(remedy: dict[str, Any], rate: float) -> Any:
        """The paper's procedure gets the rate that suits the task; the other remedies keep the default."""
        remedy = remedy | ({"fine_tune_rate": rate} if "fine_tune_steps" in remedy else {})
        return task.gp(**{k: v for k, v in remedy.items() if k in task.gp().get_params()})

    def paper_score(rate: float) -> float:
        gp = configured(_PAPER, rate)
        trial = functools.partial(task.fit_and_evaluate, gp, True, rows)
        return record.cell(f"rates/{task.name}/{rate}", [gp, task.dbn, labels], trial)[task.score]

    rate = min(_PAPER_RATES, key=paper_score)
    cells: dict[str, tuple[Any, dict[str, Any]]] = {}
    for name, remedy in REMEDIES.items():
        if "groups" not in name:
            cells[name] = configured(remedy, rate), {}
        elif people is not None:
            cells[name] = configured(remedy, rate), {"groups": people[rows]}
    for name, (gp, data) in cells.items():
        record.cell(f"{task.name}/{name}", [gp, task.dbn, labels], functools.partial(compute, name, gp, **data))
    if len(predictions) == len(cells):
        draw: Any = plots.interval_calibration if task.score == "rmse" else plots.reliability
        record.figure(f"calibration_{task.name}", draw(predictions))


def define_flags() -> None:
    program.define_subset("tasks", ("faces", "magnitude", "parity"), "The tasks.")


if __name__ == "__main__":
    program.run(main, define_flags, [DBN, GPRegressor, GPClassifier])
