"""The automatic GPs on the features of public pretrained networks, with 1 to 20 labels to a class."""

import functools
import itertools
import warnings
from typing import Any

import numpy as np
import scipy.stats
from absl import flags
from scipy.special import softmax

from drbm_gp import deep_kernel
from drbm_gp.estimators import AutoGPClassifier, AutoGPRegressor, metrics
from experiments.common import embeddings, program
from experiments.common.few_shot import Rivals, tuned
from experiments.common.program import FLAGS, Record, overrides

METHODS = {
    "linear": "Logistic regression",
    "means": "Nearest class mean",
    "spreading": "Label spreading",
    "ours": "Automatic GP",
}
WAYS = ("even", "random")
_TRAINING_ROWS = embeddings.ROWS - embeddings.TEST_ROWS
# The rivals are tuned on these last training rows, with labels from these seeds among the others.
_VALIDATION_ROWS = 500
_TUNING_SEEDS = (100, 101, 102)
# A number's "classes" are this many quantiles.
_STRATA = 10


def define_flags() -> None:
    program.define_subset("sets", embeddings.SETS, "The features. All but the first need torch and transformers.")
    program.define_subset("methods", tuple(METHODS), "The methods.")
    program.define_subset("ways", WAYS, "Whether each class gets as many labels, or they are drawn at random.")
    flags.DEFINE_list("labels", ["1", "2", "5", "10", "20"], "The numbers of labels to a class.")
    flags.DEFINE_integer("draws", 3, "How many times the labels are drawn.", lower_bound=1)


def main() -> None:
    record = Record("pretrained")
    for name in FLAGS.sets:
        x, y = embeddings.read(name)
        is_numeric = name in embeddings.NUMERIC
        y = y.astype(float if is_numeric else int)
        seen = _TRAINING_ROWS - _VALIDATION_ROWS
        for_tuning, for_testing = Rivals(x[:_TRAINING_ROWS], seen, is_numeric), Rivals(x, _TRAINING_ROWS, is_numeric)
        for way, labels, method in itertools.product(FLAGS.ways, map(int, FLAGS.labels), FLAGS.methods):
            others = [draw(y[:seen], labels, way, seed) for seed in _TUNING_SEEDS]
            chosen = functools.cache(functools.partial(tuned, for_tuning, method, others, y, y[seen:_TRAINING_ROWS]))
            for repeat in range(FLAGS.draws):
                rows = draw(y[:_TRAINING_ROWS], labels, way, FLAGS.seed + repeat)
                cell = f"{name}/{way}/{labels}/{method}/{repeat}"
                if method == "ours":
                    model = (AutoGPRegressor if is_numeric else AutoGPClassifier)(**overrides(AutoGPRegressor))
                    record.cell(cell, model, functools.partial(_ours, model, x, y, rows))
                else:
                    record.cell(cell, None, functools.partial(_rival, for_testing, method, chosen, y, rows))


def draw(y: np.ndarray, labels: int, way: str, seed: int) -> np.ndarray:
    """The first rows of a random order: this many of each class, or as many in all."""
    order = np.random.default_rng(seed).permutation(len(y))
    strata = y if y.dtype.kind == "i" else y.argsort().argsort() * _STRATA // len(y)
    if way == "random":
        return order[: labels * (strata.max() + 1)]
    return np.concatenate([order[strata[order] == k][:labels] for k in np.unique(strata)])


def _ours(model: Any, x: np.ndarray, y: np.ndarray, rows: np.ndarray) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        model.fit(x[rows], y[rows], X_unlabeled=np.delete(x[:_TRAINING_ROWS], rows, axis=0))
        x_test, y_test = x[_TRAINING_ROWS:], y[_TRAINING_ROWS:]
        if y.dtype.kind == "i":
            return _of_classes(y_test, model.classes_, model.predict_proba(x_test))
        log_density = deep_kernel.log_density(model.fitted_, model.encode(x_test), y_test)
        return _of_numbers(y_test, model.predict(x_test), log_density)


def _rival(rivals: Rivals, method: str, chosen: Any, y: np.ndarray, rows: np.ndarray) -> dict[str, float]:
    setting, scale = chosen()
    scores, y_test = list(getattr(rivals, method)(rows, y[rows]))[setting](), y[_TRAINING_ROWS:]
    if y.dtype.kind == "i":
        return _of_classes(y_test, np.unique(y[rows]), softmax(scale * scores, axis=1))
    return _of_numbers(y_test, scores[:, 0], scipy.stats.norm.logpdf(y_test, scores[:, 0], scale))


def _of_classes(y: np.ndarray, classes: np.ndarray, p: np.ndarray) -> dict[str, float]:
    """A row of a class without a label is an error, and has no log loss."""
    has_label = np.isin(y, classes)
    found = metrics.classification(np.searchsorted(classes, y[has_label]), p[has_label])
    return found | {"error": float(np.mean(classes[p.argmax(axis=1)] != y))}


def _of_numbers(y: np.ndarray, mean: np.ndarray, log_density: np.ndarray) -> dict[str, float]:
    return {"error": float(np.sqrt(np.mean((mean - y) ** 2))), "log_loss": float(-np.mean(log_density))}


if __name__ == "__main__":
    program.run(main, define_flags, [AutoGPRegressor])
