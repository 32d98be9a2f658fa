"""Eight tables from outside the papers, their protocol, and the rivals that a scientist would try."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, SVR

from drbm_gp.io.datasets._sources import Source, reading

# For each task: its title, its labels, and whether they are classes.
TASKS = {
    "soil": ("Soil carbon from spectra", 100, False),
    "cells": ("Cell types from gene counts", 100, True),
    "solubility": ("Solubility from fingerprints", 100, False),
    "lipophilicity": ("Lipophilicity from fingerprints", 300, False),
    "gas_kind": ("Kind of gas from sensors", 100, True),
    "gas_concentration": ("Its concentration", 100, False),
    "elevators": ("Elevators", 300, False),
    "pole": ("Pole", 300, False),
}
RIVALS = {
    "linear": "Ridge or logistic",
    "components": "The same on components",
    "pls": "PLS",
    "svm": "RBF SVM",
    "trees": "Extra trees",
    "boosting": "Gradient boosting",
}


class Split(NamedTuple):
    """Labelled, test and unlabelled rows."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    unlabeled: np.ndarray


def arrays(name: str) -> dict[str, np.ndarray]:
    """Those of `fields/NAME.npz`, which has no download: see docs/benchmark-data.md."""
    with reading(Source(f"fields/{name}.npz")) as path:
        return dict(np.load(path))


def table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a target, and those targets."""
    found = arrays(name)
    x, y = found["X"].astype(float), found["Y"][:, 1] if name == "soil" else found["coarse" if name == "cells" else "y"]
    return (x[~np.isnan(y)], y[~np.isnan(y)]) if y.dtype.kind == "f" else (x, y)


def positions(rows: int, labels: int, seed: int) -> list[np.ndarray]:
    """In a random order, the labelled rows come first, then up to 1,000 test rows, and the rest are unlabelled."""
    return np.split(np.random.default_rng(seed).permutation(rows), [labels, labels + min(1000, 2 * rows // 5)])


def split(name: str, seed: int) -> Split:
    x, y = table(name)
    known, test, rest = positions(len(y), TASKS[name][1], seed)
    return Split(x[known], y[known], x[test], y[test], x[rest])


class _PLSClassifier(ClassifierMixin, PLSRegression):
    """PLS on an indicator for each class."""

    def fit(self, X: Any, y: Any) -> Any:
        self.classes_ = np.unique(y)
        return super().fit(X, 1.0 * (y[:, None] == self.classes_))

    def predict(self, X: Any) -> Any:
        return self.classes_[super().predict(X).argmax(axis=1)]


def _first(x: np.ndarray, count: int, whiten: np.ndarray | None) -> np.ndarray:
    return (x if whiten is None else x / whiten)[:, :count]


def rival(name: str, data: Split, classes: bool) -> dict[str, Any]:
    """Tunes by five folds of the labels. Scaling, logs of counts and components are learnt from all training rows."""
    x, n = np.vstack([data.x, data.unlabeled, data.x_test]), len(data.y)
    seen = slice(len(x) - len(data.y_test))
    if x.max() > 1 and x.min() == 0 and not np.any(x % 1):
        x = np.log1p(1000 * x / x.sum(axis=1, keepdims=True))
    scale = 1 if np.isin(x, (0, 1)).all() else np.where(x[seen].std(axis=0) > 0, x[seen].std(axis=0), 1)
    x = (x - x[seen].mean(axis=0)) / scale
    spread, (shift, size) = x[seen].var(axis=0).sum(), (0, 1) if classes else (data.y.mean(), data.y.std())
    linear = LogisticRegression(max_iter=300) if classes else Ridge()
    strength = {"C" if classes else "alpha": np.geomspace(1e-3, 1e4, 8 if classes else 15)}
    widths, counts = np.geomspace(0.01, 10, 7) / spread, [k for k in (2, 4, 7, 12, 20, 30) if k <= x.shape[1]]
    methods: dict[str, Any] = {
        "linear": (linear, strength),
        "pls": ((_PLSClassifier if classes else PLSRegression)(scale=False), {"n_components": counts}),
        "svm": (SVC() if classes else SVR(), {"C": [0.3, 1, 3, 10, 100], "gamma": widths}),
        "trees": (
            (ExtraTreesClassifier if classes else ExtraTreesRegressor)(100, random_state=0),
            {"max_features": ["sqrt", 0.3, 1.0]},
        ),
        "boosting": (
            (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
                max_bins=32, max_features=min(1.0, max(0.1, 30 / x.shape[1])), random_state=0
            ),
            {"max_depth": [2, 5], "min_samples_leaf": [3, 10]},
        ),
    }
    if name == "components":
        pca = PCA(min(50, x.shape[1]), random_state=0).fit(x[seen])
        real = pca.explained_variance_ > 1e-6 * pca.explained_variance_[0]
        x, ways = pca.transform(x)[:, real], (None, np.sqrt(pca.explained_variance_[real]))
        grid = {"first__kw_args": [{"count": k, "whiten": w} for k in (12, 30, 50) for w in ways]}
        pipeline = Pipeline([("first", FunctionTransformer(_first)), ("model", clone(linear))])
        methods[name] = pipeline, grid | {f"model__{key}": values for key, values in strength.items()}
    scoring, folds = "accuracy" if classes else "neg_mean_squared_error", KFold(5, shuffle=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        search = GridSearchCV(*methods[name], scoring=scoring, cv=folds)
        found = search.fit(x[:n], data.y if classes else (data.y - shift) / size).predict(x[seen.stop :])
    if classes:
        return {"error": np.mean(found != data.y_test)}
    return {"rmse": np.sqrt(np.mean((shift + size * np.ravel(found) - data.y_test) ** 2))}
