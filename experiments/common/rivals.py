"""What a scientist would try on a table instead. Each is tuned, and calibrated, on five folds of the labels."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import scipy.stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import KFold
from sklearn.svm import SVC, SVR

from drbm_gp.deep_kernel.calibration import temperature
from experiments.common import scores
from experiments.common.suite import Split

RIVALS = {
    "linear": "Ridge or logistic",
    "pls": "PLS",
    "svm": "RBF SVM",
    "forest": "Random forest",
    "trees": "Extra trees",
    "catboost": "CatBoost",
}
# A method takes rows, their targets and new rows, and yields its predictions for each setting in turn, or for the one
# `chosen`. Targets are a standardised column, or an indicator for each class, for which it gives log odds.
Method = Callable[..., Iterator[np.ndarray]]


def rival(name: str, data: Split, classes: bool, possible: tuple[float, float]) -> dict[str, float]:
    """The test scores of the setting with the least held-out loss. Intervals are normal, with its held-out error."""
    x, x_test = _as_numbers(data)
    known = np.unique(data.y)
    y = 1.0 * (data.y[:, None] == known) if classes else (data.y[:, None] - data.y.mean()) / data.y.std()
    folds = list(KFold(5, shuffle=True, random_state=0).split(x))
    with warnings.catch_warnings(action="ignore"):
        by_fold = [np.array(list(_METHODS[name](x[seen], y[seen], x[held]))) for seen, held in folds]
        held_out = np.concatenate(by_fold, axis=1)[:, np.argsort(np.concatenate([held for _, held in folds]))]
        if classes:
            temperatures = [temperature(log_odds, y) for log_odds in held_out]
            held_out = scipy.special.softmax(held_out / np.reshape(temperatures, (-1, 1, 1)), axis=2)
        losses = np.mean(np.sum((held_out - y) ** 2, axis=2), axis=1)
        best = int(np.nanargmin(losses))
        (found,) = _METHODS[name](x, y, x_test, chosen=best)
    if classes:
        return scores.of_classes(data.y_test, known, scipy.special.softmax(found / temperatures[best], axis=1))
    mean, std = data.y.mean() + data.y.std() * found[:, 0], data.y.std() * np.sqrt(losses[best])
    return scores.of_numbers(data.y_test, mean, lambda level: scipy.stats.norm.interval(level, mean, std), possible)


def _as_numbers(data: Split) -> tuple[np.ndarray, np.ndarray]:
    """Indicators of categories and of gaps, logs of counts, and standardised numbers, learnt from all training rows."""
    table = pd.get_dummies(pd.concat([data.x, data.unlabeled, data.x_test]), dtype=float)
    x, seen = table.to_numpy(float), slice(len(table) - len(data.y_test))
    if x.max() > 1 and x.min() == 0 and not np.any(x % 1) and np.mean(x == 0) > 0.8 and x.shape[1] > 1000:
        x = np.log1p(1000 * x / x.sum(axis=1, keepdims=True))
    gaps = np.isnan(x)
    x = np.hstack([np.where(gaps, np.nanmedian(x[seen], axis=0), x), gaps[:, gaps.any(axis=0)]])
    is_bit, deviation = np.all((x == 0) | (x == 1), axis=0), x[seen].std(axis=0)
    x = (x - x[seen].mean(axis=0)) / np.where(is_bit | (deviation == 0), 1, deviation)
    return x[: len(data.y)], x[seen.stop :]


def _settings(grid: Any, chosen: int | None) -> list[Any]:
    return list(grid) if chosen is None else [list(grid)[chosen]]


def _log_odds(p: np.ndarray, y: np.ndarray, seen: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Of the probabilities of the classes that were `seen`. A number stays as it is."""
    if y.shape[1] == 1:
        return p.reshape(-1, 1)
    every = np.zeros((len(p), y.shape[1]))
    every[:, seen] = p
    return np.log(every + 0.003)


def _linear(x: np.ndarray, y: np.ndarray, new: np.ndarray, chosen: int | None = None) -> Iterator[np.ndarray]:
    for strength in _settings(np.geomspace(1e-3, 1e4, 15 if y.shape[1] == 1 else 8), chosen):
        if y.shape[1] == 1 or np.count_nonzero(y.any(axis=0)) < 2:
            yield Ridge(strength).fit(x, y).predict(new).reshape(len(new), -1)
        else:
            model = LogisticRegression(C=1 / strength, max_iter=200).fit(x, y.argmax(axis=1))
            yield _log_odds(model.predict_proba(new), y, model.classes_)


def _pls(x: np.ndarray, y: np.ndarray, new: np.ndarray, chosen: int | None = None) -> Iterator[np.ndarray]:
    for count in _settings((1, 2, 4, 7, 12, 20), chosen):
        model = PLSRegression(min(count, x.shape[1], len(x) - 2), scale=False).fit(x, y)
        yield np.nan_to_num(model.predict(new)).reshape(len(new), -1) * (1 if y.shape[1] == 1 else 6)


def _svm(x: np.ndarray, y: np.ndarray, new: np.ndarray, chosen: int | None = None) -> Iterator[np.ndarray]:
    """One for each class against the rest."""
    among, to_new = (euclidean_distances(rows, x, squared=True) / x.var(axis=0).sum() for rows in (x, new))
    for gamma, C in _settings([(gamma, C) for gamma in (0.01, 0.05, 0.2, 0.7, 2.5) for C in (0.5, 3, 30)], chosen):
        K, k = np.exp(-gamma * among), np.exp(-gamma * to_new)
        if y.shape[1] == 1:
            yield SVR(kernel="precomputed", C=C).fit(K, y[:, 0]).predict(k)[:, None]
            continue
        machine = SVC(kernel="precomputed", C=C)
        margins = (machine.fit(K, t).decision_function(k) if np.ptp(t) else 0 * k[:, 0] + 2 * t[0] - 1 for t in y.T)
        yield 2 * np.column_stack(list(margins))


def _forests(kind: type) -> Method:
    """On indicators, a regression forest splits by the Gini index, and gives a classifier's probabilities."""

    def method(x: np.ndarray, y: np.ndarray, new: np.ndarray, chosen: int | None = None) -> Iterator[np.ndarray]:
        for share, leaf in _settings(
            [("sqrt", 1), (min(0.33, 60 / x.shape[1]), 3), (min(1.0, 120 / x.shape[1]), 1)], chosen
        ):
            model = kind(40 if chosen is None else 300, max_features=share, min_samples_leaf=leaf, random_state=0)
            yield _log_odds(model.fit(x, y.squeeze()).predict(new), y)

    return method


def _catboost(x: np.ndarray, y: np.ndarray, new: np.ndarray, chosen: int | None = None) -> Iterator[np.ndarray]:
    """The depth and the number of trees are tuned."""
    import catboost  # It is in the extra `rivals`.

    counts, is_number = (25, 50, 100, 200, 400), y.shape[1] == 1
    grid = _settings([(depth, count) for depth in (3, 6) for count in counts], chosen)
    common = {"learning_rate": 0.08, "rsm": min(1.0, 30 / x.shape[1]), "border_count": 32, "thread_count": 1}
    for depth in sorted({depth for depth, _ in grid}):
        wanted = [count for own, count in grid if own == depth]
        if not np.ptp(y, axis=0).any():  # CatBoost refuses a fold whose labels are all alike.
            yield from [_log_odds(np.tile(y[0], (len(new), 1)), y)] * len(wanted)
            continue
        kind = catboost.CatBoostRegressor if is_number else catboost.CatBoostClassifier
        model = kind(iterations=max(wanted), depth=depth, verbose=False, allow_writing_files=False, **common)
        model.fit(x, y[:, 0] if is_number else y.argmax(axis=1))
        for count in wanted:
            if is_number:
                yield model.predict(new, ntree_end=count)[:, None]
            else:
                yield _log_odds(model.predict_proba(new, ntree_end=count), y, model.classes_)


_METHODS: dict[str, Method] = {
    "linear": _linear,
    "pls": _pls,
    "svm": _svm,
    "forest": _forests(RandomForestRegressor),
    "trees": _forests(ExtraTreesRegressor),
    "catboost": _catboost,
}
