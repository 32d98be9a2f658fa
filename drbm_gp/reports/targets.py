"""A target's labels beside their predictions, be they held out or new, and the measures of those."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import is_regressor
from sklearn.metrics import precision_score, r2_score, recall_score, roc_auc_score

from drbm_gp import deep_kernel, gp
from drbm_gp.data import targets
from drbm_gp.estimators._classifier import class_table
from drbm_gp.estimators._reading import outcomes, read_numbers, read_targets, row_names
from drbm_gp.estimators._regressor import by_target
from drbm_gp.estimators.metrics import expected_error
from drbm_gp.reports.page import shown
from drbm_gp.reports.reading import outliers, repeats, target_names

# Those at which the intervals are checked.
LEVELS = np.r_[np.arange(1, 20) / 20, 0.99]


class Error(NamedTuple):
    """An RMSE or an error rate, with its standard error."""

    value: float
    std: float
    is_rate: bool

    def __str__(self) -> str:
        if self.is_rate:
            return f"{self.value:.1%} ± {self.std:.1%}"
        return f"{shown(float(f'{self.value:.3g}'))} ± {shown(float(f'{self.std:.2g}'))}"


class Target(NamedTuple):
    """One target's columns as in `held_out_`, for the rows that count.

    A class has its probabilities `p`. A number has the share of labels that the intervals of each of `LEVELS` hold.
    """

    name: str
    rows: pd.DataFrame
    p: pd.DataFrame | None
    coverage: Float[np.ndarray, " levels"] | None

    def error_of(self, y: Any, prediction: Any) -> Error:
        return Error(*expected_error(np.asarray(y), np.asarray(prediction), self.p is not None), self.p is not None)

    @property
    def error(self) -> Error:
        return self.error_of(self.rows.y, self.rows.prediction)

    @property
    def measure(self) -> str:
        return "RMSE" if self.p is None else "error rate"

    @property
    def is_covered(self) -> pd.Series:
        """Which labels are within their 95% intervals."""
        return self.rows.y.between(self.rows.lower, self.rows.upper)

    def measures(self) -> dict[str, str]:
        """Bias is the mean of prediction − label, and the slope that of the labels against the predictions."""
        found = {self.measure: str(self.error)}
        if self.p is not None:
            return found
        y, mean = self.rows.y.astype(float), self.rows.prediction
        slope = y.cov(mean) / mean.var() if mean.nunique() > 1 else np.nan
        found["R²"] = f"{r2_score(y, mean):.3f}" if y.nunique() > 1 else shown(np.nan)
        found |= {"bias": shown(float((mean - y).mean())), "slope": shown(round(slope, 3))}
        return found | {"within the 95% intervals": f"{self.is_covered.mean():.0%}"}

    def by_class(self) -> pd.DataFrame:
        """Each class that has labels, against the rest: the rarest first."""
        assert self.p is not None
        found = {}
        for label, count in self.rows.y.value_counts(ascending=True).items():
            is_true, is_predicted = self.rows.y == label, self.rows.prediction == label
            found[label] = {
                "labels": count,
                "precision": precision_score(is_true, is_predicted, zero_division=np.nan),
                "recall": recall_score(is_true, is_predicted),
                "AUROC": np.nan if is_true.all() else roc_auc_score(is_true, self.p[label]),
            }
        return pd.DataFrame(found).T


def held_out_targets(model: Any) -> list[Target]:
    """Outliers and copies are left out, as in the fit."""
    if getattr(model, "held_out_", None) is None:
        return []
    is_inside = None
    if (moments := getattr(model, "held_out_moments_", None)) is not None:
        lower, upper = np.stack([model.fitted_.interval(gp.Moments(*moments), level) for level in LEVELS], axis=1)
        y = outcomes(model).to_numpy(float).reshape(lower.shape[1:])
        is_inside = (lower <= y) & (y <= upper)
    return _targets(model, model.held_out_, counted(model), is_inside)


def counted(model: Any) -> np.ndarray:
    """Which of the targets in `held_out_` count."""
    return ~outliers(model) & ~repeats(model)[:, None]


def new_targets(model: Any, X: Any, y: Any) -> list[Target]:
    """Those of new rows, some of which may lack theirs. A censored one counts as the nearest value that it may have."""
    names, is_inside = row_names(X if hasattr(X, "shape") else np.asarray(X)), None
    if is_regressor(model):
        mean, std = model.predict(X, return_std=True)
        y = read_numbers(model, y, mean, model.target_names_)
        lower, upper = deep_kernel.interval(model.fitted_, model.encode(X), [0.95, *LEVELS])
        columns = {"y": y, "prediction": mean, "std": std, "lower": lower[0], "upper": upper[0]}
        whole, is_inside = pd.DataFrame(by_target(columns, model.target_names_)), (lower[1:] <= y) & (y <= upper[1:])
    else:
        y = targets.in_order(
            *read_targets(model, y, len(names)), model.classes_.tolist() if model.multilabel_ else None
        )
        known = targets.has_target(y, model.classes_)
        y, names = np.asarray(y)[known], names[known]
        y = y if model.multilabel_ else model.classes_[targets.class_indices(model.classes_, y, "y_new")]
        whole = class_table(y, model.predict_proba(X)[known], model)
    return _targets(model, whole.set_axis(names), np.ones((len(whole), len(target_names(model))), bool), is_inside)


def _targets(model: Any, whole: pd.DataFrame, counts: np.ndarray, is_inside: np.ndarray | None) -> list[Target]:
    found = []
    for j, name in enumerate(target_names(model)):
        suffix = "" if "y" in whole else f"_{name}"
        titles = [title for title in ("y", "prediction", "std", "lower", "upper", "p") if title + suffix in whole]
        used = whole[[f"y{suffix}", f"prediction{suffix}"]].notna().all(axis=1).to_numpy() & counts[:, j]
        rows, p, coverage = whole.loc[used, [title + suffix for title in titles]].set_axis(titles, axis=1), None, None
        if "p" in rows:
            rows, p = rows.astype({"y": int, "prediction": int}), pd.DataFrame({0: 1 - rows.p, 1: rows.p})
        elif hasattr(model, "classes_"):
            p = whole.loc[used, [f"p_{label}" for label in model.classes_]].set_axis(model.classes_, axis=1)
            rows = rows.astype({"y": model.classes_.dtype, "prediction": model.classes_.dtype})
        elif is_inside is not None:
            coverage = is_inside.reshape(len(LEVELS), len(whole), -1)[:, used, j].mean(axis=1)
        found.append(Target(name, rows, p, coverage))
    return found
