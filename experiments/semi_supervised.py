"""The poster's semi-supervised setting: 800 labels, 200 more to validate on, and the other training rows unlabelled."""

from typing import Any

import numpy as np
from absl import flags
from sklearn.model_selection import train_test_split

from drbm_gp.estimators import RBMClassifier
from experiments.common import baselines, poster, program
from experiments.common.baselines import row_numbers
from experiments.common.poster import Split, classifier
from experiments.common.program import FLAGS, Record

_ROWS = ("supervised", "semi_supervised", "self_training", "soft_labels", "label_spreading", "svm")
_LABELS, _VALIDATION = 800, 200
_REGULARISED = {"dropout": 0.7, "weight_decay": 0.3, "learning_rate": 0.005}
_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "mnist": {
        "supervised": {"n_hidden": 500, "epochs": 200},
        "semi_supervised": {"n_hidden": 500, "epochs": 6},
        "self_training": {"n_hidden": 500, "epochs": 6, "self_training": 1.0},
        "soft_labels": {"n_hidden": 500, "epochs": 10},
    },
    "newsgroups": {
        "supervised": {"n_hidden": 100, "epochs": 150} | _REGULARISED,
        "semi_supervised": {"n_hidden": 100, "epochs": 30, "learning_rate": 0.005},
        "self_training": {"n_hidden": 100, "epochs": 30, "self_training": 1.0, "beta": 0.01, "alpha": 0.001}
        | _REGULARISED,
        "soft_labels": {"n_hidden": 100},
    },
}


def define_flags() -> None:
    poster.define_flags(_ROWS)
    program.define_subset("data", tuple(_SETTINGS), "The data sets.")
    flags.DEFINE_integer("labels", _LABELS, "The number of labels to train on.", lower_bound=20)


def main() -> None:
    record = Record("semi_supervised")
    for name in FLAGS.data:
        full = getattr(poster, name)()
        rows, rest = _draw(np.arange(len(full.y)), full.y, FLAGS.labels)
        held, rest = _draw(rest, full.y, _VALIDATION)
        split = Split(full.x[rows], full.y[rows], full.x[held], full.y[held], full.x_test, full.y_test)
        for row in (row for row in _SETTINGS[name] if row in FLAGS.rows):
            data = {} if row == "supervised" else {"X_unlabeled": full.x[rest]}
            model = classifier(semi_supervised=row == "soft_labels", **_SETTINGS[name][row])
            poster.rbm_row(record, split, f"{name}/{row}", model, seeds=FLAGS.seeds, **data)
        if "svm" in FLAGS.rows:
            svm = baselines.rbf_svm(split.x) if name == "mnist" else baselines.tfidf_svm()
            poster.baseline_row(record, split, f"{name}/svm", svm)
        if "label_spreading" in FLAGS.rows:
            test_rows = len(full.y) + np.arange(len(full.y_test))
            numbered = split._replace(x=row_numbers(rows), x_val=row_numbers(held), x_test=row_numbers(test_rows))
            spreading = baselines.label_spreading(full.x, full.x_test)
            poster.baseline_row(record, numbered, f"{name}/label_spreading", spreading)


def _draw(rows: np.ndarray, y: np.ndarray, n: int) -> list[np.ndarray]:
    """n of the rows, with the classes in proportion, and the others."""
    return train_test_split(rows, train_size=n, stratify=y[rows], random_state=FLAGS.seed)


if __name__ == "__main__":
    program.run(main, define_flags, [RBMClassifier])
