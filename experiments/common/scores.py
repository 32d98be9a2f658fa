"""Scoring predictive distributions, ours and the rivals' alike."""

from typing import Any

import numpy as np

# The central intervals whose ends are scored. The mean pinball loss at these 40 quantiles is half the CRPS.
LEVELS = (np.arange(20) + 0.5) / 20


def of_numbers(y: np.ndarray, mean: np.ndarray, interval: Any, possible: tuple[float, float]) -> dict[str, float]:
    """`interval` maps a level to the lower and upper ends. A bound is impossible outside the `possible` range."""
    ends = np.array([interval(level) for level in LEVELS])
    quantiles = np.stack([(1 - LEVELS) / 2, (1 + LEVELS) / 2], axis=1)[..., None]
    pinball = np.maximum(quantiles * (y - ends), (quantiles - 1) * (y - ends))
    lower, upper = interval(0.95)
    inside = ((lower <= y) & (y <= upper))[np.argsort(mean, kind="stable")]
    fifth = len(y) // 5
    return {
        "loss": float(np.sqrt(np.mean((mean - y) ** 2))),
        "crps": float(2 * pinball.mean()),
        "coverage": float(inside.mean()),
        "bottom": float(inside[:fifth].mean()),
        "top": float(inside[-fifth:].mean()),
        "impossible": float(np.mean((lower < possible[0]) | (upper > possible[1]))),
    }


def of_classes(y: np.ndarray, classes: np.ndarray, p: np.ndarray) -> dict[str, float]:
    """The loss is the root of the Brier score. A class that training lacked has no probability: log loss takes 1e-4."""
    truth = y[:, None] == classes
    brier = np.sum((p - truth) ** 2, axis=1) + ~truth.any(axis=1)
    return {
        "loss": float(np.sqrt(brier.mean())),
        "log_loss": float(-np.mean(np.log(np.maximum(np.sum(p * truth, axis=1), 1e-4)))),
        "error": float(np.mean(classes[p.argmax(axis=1)] != y)),
    }


def possible_range(y: np.ndarray) -> tuple[float, float]:
    """From all the targets of a table: none below 0 if it has none, and none above 100 if it ends there."""
    return 0.0 if y.min() >= 0 else -np.inf, 100.0 if y.max() == 100 else np.inf
