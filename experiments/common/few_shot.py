"""The usual ways to use a few labels on pretrained features, each tuned on further labels that ours never sees."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.special import log_softmax
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.preprocessing import normalize

Rows = Int[np.ndarray, " labels"]
# For classes, log odds with a column for each one that has a label. For a number, its mean in one column.
Scores = Float[np.ndarray, "new columns"]

_SHARPNESSES = np.geomspace(0.1, 100, 61)
_COMPONENTS = 64
_SPREADING_STEPS = 60


class Rivals:
    """On the features x, of which the first `seen` rows may be used without their labels, and the rest are new.

    A method takes the labelled rows and their targets, and yields a function for each of its settings.
    """

    def __init__(self, x: np.ndarray, seen: int, is_numeric: bool) -> None:
        self._seen, self._is_numeric = seen, is_numeric
        centred = x - x[:seen].mean(axis=0)
        deviation = centred[:seen].std(axis=0)
        components = PCA(_COMPONENTS, random_state=0).fit(centred[:seen]).transform(centred)
        standardised = centred / np.where(deviation > 0, deviation, 1)
        self._spaces = [normalize(space) for space in (centred, standardised, components)]

    def linear(self, rows: Rows, y: np.ndarray) -> Iterator[Callable[[], Scores]]:
        """Logistic regression; for a number, ridge regression."""

        def scores(x: np.ndarray, C: float) -> Scores:
            span = np.linalg.qr(x[rows].T)[0]  # The weights lie in it, and are found far sooner there.
            known, new = x[rows] @ span, x[self._seen :] @ span
            if self._is_numeric:
                return Ridge(1 / C).fit(known, y).predict(new)[:, None]
            with warnings.catch_warnings(action="ignore"):
                return LogisticRegression(C=C).fit(known, y).predict_log_proba(new)

        return (functools.partial(scores, *each) for each in itertools.product(self._spaces, (0.3, 3, 30, 300)))

    def means(self, rows: Rows, y: np.ndarray) -> Iterator[Callable[[], Scores]]:
        """The nearest class mean, with or without the classes' shares; for a number, the nearest labels."""

        def of_classes(x: np.ndarray, has_shares: bool) -> Scores:
            classes, counts = np.unique(y, return_counts=True)
            means = np.stack([x[rows[y == k]].mean(axis=0) for k in classes])
            squared = euclidean_distances(x[self._seen :], means if has_shares else normalize(means), squared=True)
            return has_shares * np.log(counts) / 10 - squared

        def of_numbers(x: np.ndarray, k: int) -> Scores:
            return KNeighborsRegressor(k, weights="distance").fit(x[rows], y).predict(x[self._seen :])[:, None]

        scores, settings = (of_numbers, (1, 3, 8)) if self._is_numeric else (of_classes, (False, True))
        return (functools.partial(scores, *each) for each in itertools.product(self._spaces, settings))

    def spreading(self, rows: Rows, y: np.ndarray) -> Iterator[Callable[[], Scores]]:
        """Label spreading (Zhou et al., 2004). A new row takes a vote of its neighbours."""

        def scores(space: int, k: int, alpha: float) -> Scores:
            walk, votes = self._graph(space, k)
            given = np.c_[y, np.ones(len(y))] if self._is_numeric else y[:, None] == np.unique(y)
            start = np.zeros((self._seen, given.shape[1]))
            start[rows] = given
            spread = start
            for _ in range(_SPREADING_STEPS):
                spread = alpha * (walk @ spread) + (1 - alpha) * start
            if self._is_numeric:
                return votes @ (spread[:, :1] / (spread[:, 1:] + 1e-30))
            return np.log(votes @ normalize(spread + 1e-30, "l1") + 1e-9)

        settings = itertools.product(range(len(self._spaces)), (5, 10, 20), (0.5, 0.8, 0.95))
        return (functools.partial(scores, *each) for each in settings)

    @functools.cache  # noqa: B019
    def _graph(self, space: int, k: int) -> tuple[Any, Any]:
        x = self._spaces[space]
        index = NearestNeighbors(n_neighbors=k).fit(x[: self._seen])
        edges = scipy.sparse.csr_array(index.kneighbors_graph())
        edges = edges + edges.T
        root = np.sqrt(edges.sum(axis=1))
        return (edges / root / root[:, None]).tocsr(), index.kneighbors_graph(x[self._seen :]) / k


def tuned(rivals: Rivals, method: str, draws: list[Rows], y: np.ndarray, y_new: np.ndarray) -> tuple[int, float]:
    """The setting with the least log loss on the new rows over these draws; and its sharpness, or its RMSE."""
    each = np.array(
        [[_losses(run(), y[rows], y_new) for run in getattr(rivals, method)(rows, y[rows])] for rows in draws]
    )
    losses = each.mean(axis=0)
    setting, sharpness = np.unravel_index(losses.argmin(), losses.shape)
    return int(setting), float(np.sqrt(losses.min()) if y.dtype.kind == "f" else _SHARPNESSES[sharpness])


def _losses(scores: Scores, y: np.ndarray, y_new: np.ndarray) -> np.ndarray:
    """The mean squared error; or the log loss at each sharpness, on the classes that have a label."""
    if y.dtype.kind == "f":
        return np.array([np.mean((scores[:, 0] - y_new) ** 2)])
    truth = y_new[:, None] == np.unique(y)
    return -log_softmax(_SHARPNESSES[:, None, None] * scores, axis=2)[:, truth].mean(axis=1)
