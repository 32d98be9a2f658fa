"""How accurate a model is, and how honest about its uncertainty."""

from typing import Any

import numpy as np
import scipy.stats
import sklearn
from jaxtyping import Float, Int
from sklearn.base import is_classifier, is_regressor

from drbm_gp.deep_kernel.calibration import half_width
from drbm_gp.estimators._data.targets import check_label_sets, check_targets, class_indices

__all__ = ["calibration_error", "classification", "evaluate", "multilabel", "regression"]

Column = Float[np.ndarray, " rows"]


def evaluate(model: Any, X: Any, y: Any) -> dict[str, float]:
    """The `regression`, `classification` or `multilabel` metrics of a fitted estimator; `rmse_NAME` for each target."""
    if is_regressor(model):
        mean, std = model.predict(X, return_std=True)
        y = check_targets(model, y, len(mean), names := getattr(model, "target_names_", None) or [])
        if names:
            each = {name: (j, ~np.isnan(y[:, j])) for j, name in enumerate(names) if not np.isnan(y[:, j]).all()}
            scores = {name: regression(y[i, j], mean[i, j], std[i, j]) for name, (j, i) in each.items()}
            return {f"{metric}_{name}": value for name in scores for metric, value in scores[name].items()}
        reach = half_width(0.95, getattr(model, "residuals_", None)) * std
        return regression(y, mean, std) | {"coverage": float(np.mean(np.abs(y - mean) <= reach))}
    if getattr(model, "multilabel_", False):
        p = model.predict_proba(X)
        return multilabel(check_label_sets(y, *p.shape), p)
    if is_classifier(model):
        return classification(class_indices(model.classes_, y), model.predict_proba(X))
    raise ValueError(f"a {type(model).__name__} predicts no target, so there is nothing to evaluate")


def regression(y: Column, mean: Column, std: Column) -> dict[str, float]:
    """The RMSE, the share of targets inside the 95% intervals, and the mean log predictive density."""
    return {
        "rmse": float(sklearn.metrics.root_mean_squared_error(y, mean)),
        "coverage": float(np.mean(np.abs(y - mean) <= scipy.stats.norm.ppf(0.975) * std)),
        "log_density": float(np.mean(scipy.stats.norm.logpdf(y, mean, std))),
    }


def classification(y: Int[np.ndarray, " rows"], p: Float[np.ndarray, "rows classes"]) -> dict[str, float]:
    """The error rate, log loss and calibration error for class indices y; with two classes, 1 − AUROC too."""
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
    """ECE = Σ_b (n_b / N) |accuracy_b − confidence_b| over equal-width bins of confidence."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, correct - confidence)).sum() / len(correct))
