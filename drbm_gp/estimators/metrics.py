"""How accurate a model is, and how honest about its uncertainty."""

from typing import Any

import numpy as np
import scipy.stats
import sklearn
from jaxtyping import Bool, Float, Int
from sklearn.base import is_classifier, is_regressor

from drbm_gp import deep_kernel
from drbm_gp.data import targets
from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.estimators._reading import read_numbers, read_targets

__all__ = ["calibration_error", "classification", "evaluate", "multilabel", "regression"]

Column = Float[np.ndarray, " rows"]

# About one ordinary row in twenty is above this novelty. A model of few rows may put up to this share there.
NOVEL = 0.95
_ORDINARY_SHARE = 0.2
_CHANCE = 0.01


def evaluate(model: Any, X: Any, y: Any) -> dict[str, float]:
    """The `regression`, `classification` or `multilabel` metrics of a fitted estimator; `rmse_NAME` for each target.

    A regressor of ours is scored by its own intervals and density, and any other as a normal.
    """
    if isinstance(model, sklearn.pipeline.Pipeline):
        return evaluate(model[-1], model[:-1].transform(X) if len(model) > 1 else X, y)
    if is_regressor(model):
        return _of_regressor(model, X, y)
    if not is_classifier(model):
        raise ValueError(f"a {type(model).__name__} predicts no target, so there is nothing to evaluate")
    p = model.predict_proba(X)
    y, known = _labels(model, y, len(p))
    if getattr(model, "multilabel_", False):
        return multilabel(y, p[known])
    return classification(targets.class_indices(model.classes_, y), p[known])


def expected_error(y: np.ndarray, prediction: np.ndarray, are_classes: bool) -> tuple[float, float]:
    """The RMSE, or the error rate (k + 1) / (n + 2) after k errors in n; and its standard error."""
    n = len(y)
    if are_classes:
        # Laplace's rule of succession: a few labels that are all right do not promise that the next will be.
        rate = (np.sum(prediction != y) + 1) / (n + 2)
        return float(rate), float(np.sqrt(rate * (1 - rate) / (n + 3)))
    squares = (prediction - y) ** 2
    rmse = float(np.sqrt(squares.mean()))
    return rmse, float(squares.std() / np.sqrt(n) / (2 * rmse or 1.0))


def too_many_novel(novelty: Column) -> str | None:
    """In words, if so many rows are novel that they are of another kind than those of training."""
    count = int(np.sum(novelty > NOVEL))
    if scipy.stats.binom.sf(count - 1, len(novelty), _ORDINARY_SHARE) > _CHANCE:
        return None
    return (
        f"{count:,} of {len(novelty):,} rows have a novelty above {NOVEL}, where one in twenty would: they are unlike "
        "those of training, and the error to expect does not hold for them"
    )


def accuracy(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The share of the labelled rows that a classifier gets right. One with several labels needs all its known ones."""
    predicted = model.predict(X)
    y, known = _labels(model, y, len(predicted))
    weights = None if sample_weight is None else np.asarray(sample_weight)[known]
    if not model.multilabel_:
        return float(sklearn.metrics.accuracy_score(y, predicted[known], sample_weight=weights))
    return float(np.average(~np.any(np.abs(predicted[known] - y) == 1, axis=1), weights=weights))


def _labels(model: Any, y: Any, rows: int) -> tuple[np.ndarray, Bool[np.ndarray, " rows"]]:
    """The labels that are known, and which rows have them."""
    is_multilabel = getattr(model, "multilabel_", False)
    y = targets.in_order(*read_targets(model, y, rows), model.classes_.tolist() if is_multilabel else None)
    known = targets.has_target(y, model.classes_)
    return (targets.as_label_sets if is_multilabel else targets.as_labels)(np.asarray(y)[known]), known


def _of_regressor(model: Any, X: Any, y: Any) -> dict[str, float]:
    mean, std = model.predict(X, return_std=True)
    names = getattr(model, "target_names_", None)
    y = read_numbers(model, y, mean, names)
    if hasattr(model, "fitted_"):
        rows = model.encode(X)
        lower, upper = deep_kernel.interval(model.fitted_, rows)
        inside, log_density = (lower <= y) & (y <= upper), deep_kernel.log_density(model.fitted_, rows, y)
    else:
        inside, log_density = _under_a_normal(y, mean, std)
    of_rows = np.reshape([y, mean, inside, log_density], (4, len(y), -1))
    scores: dict[str, float] = {}
    for j, suffix in enumerate([f"_{name}" for name in names] if names else [""]):
        if (known := ~np.isnan(of_rows[0, :, j])).any():
            scores |= {metric + suffix: value for metric, value in _averages(*of_rows[:, known, j]).items()}
    return scores


def _under_a_normal(y: Column, mean: Column, std: Column) -> tuple[Bool[np.ndarray, " rows"], Column]:
    """Whether each target is inside its 95% interval, and its log density."""
    return np.abs(y - mean) <= half_width(0.95) * std, scipy.stats.norm.logpdf(y, mean, std)


def _averages(y: Column, mean: Column, inside: Bool[np.ndarray, " rows"], log_density: Column) -> dict[str, float]:
    return {
        "rmse": float(sklearn.metrics.root_mean_squared_error(y, mean)),
        "coverage": float(np.mean(inside)),
        "log_density": float(np.mean(log_density)),
    }


def regression(y: Column, mean: Column, std: Column) -> dict[str, float]:
    """The RMSE, the share of targets inside the 95% intervals, and the mean log density, of normal predictions.

    >>> from drbm_gp.estimators.metrics import regression
    >>> regression(np.array([0.0, 3.0]), mean=np.zeros(2), std=np.ones(2))["coverage"]
    0.5
    """
    return _averages(y, mean, *_under_a_normal(y, mean, std))


def classification(y: Int[np.ndarray, " rows"], p: Float[np.ndarray, "rows classes"]) -> dict[str, float]:
    """The error rate, log loss and calibration error for class indices y; with two classes, 1 − AUROC too.

    >>> from drbm_gp.estimators.metrics import classification
    >>> scores = classification(np.array([0, 1]), np.array([[0.8, 0.2], [0.6, 0.4]]))
    >>> print(scores["error"], scores["one_minus_auroc"])
    0.5 0.0
    """
    correct = np.argmax(p, axis=1) == y
    metrics = {
        "error": float(np.mean(~correct)),
        "log_loss": float(-np.mean(np.log(np.maximum(p[np.arange(len(y)), y], 1e-15)))),
        "calibration_error": calibration_error(correct, p.max(axis=1)),
    }
    if p.shape[1] == 2 == len(np.unique(y)):
        # The log odds keep apart the predictions that round to 1.
        log_p = np.log(np.maximum(p, 1e-300))
        metrics["one_minus_auroc"] = float(1 - sklearn.metrics.roc_auc_score(y, log_p[:, 1] - log_p[:, 0]))
    return metrics


def multilabel(y: Float[np.ndarray, "rows labels"], p: Float[np.ndarray, "rows labels"]) -> dict[str, float]:
    """`classification` of all the labels that are not NaN, and the share of rows with any of them wrong."""
    known = ~np.isnan(y)
    pooled = classification(y[known].astype(int), np.column_stack([1 - p[known], p[known]]))
    return pooled | {"row_error": float(np.mean(np.any(known & ((p > 0.5) != y), axis=1)))}


def calibration_error(correct: np.ndarray, confidence: Column, bins: int = 15) -> float:
    """ECE = Σ_b (n_b / N) |accuracy_b − confidence_b| over equal-width bins of confidence.

    >>> from drbm_gp.estimators.metrics import calibration_error
    >>> round(calibration_error(correct=np.array([1, 0]), confidence=np.array([0.9, 0.9])), 2)
    0.4
    """
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, correct - confidence)).sum() / len(correct))
