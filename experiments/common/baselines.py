"""The rival methods, each with the grid on which it is tuned."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import Pipeline
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.svm import SVC, LinearSVC

from drbm_gp.engine.rows import Rows, as_dense, call_on_rows
from drbm_gp.estimators import metrics
from drbm_gp.graph.projecting import projection


class Method(NamedTuple):
    """An estimator and the values to try for its arguments."""

    estimator: Any
    grid: dict[str, list[Any]]


class _MostProbable(ClassifierMixin, BaseEstimator):
    """Predicts the class that a subclass's `predict_proba` ranks first."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def _variance(x: Any) -> float:
    """The total variance of the rows."""
    return float(as_dense(x[:2000]).var(axis=0).sum())


def rbf_svm(x: Any) -> Method:
    """An SVM with a Gaussian kernel, whose widths bracket the spread of x."""
    gammas = [float(f"{factor / _variance(x):.2g}") for factor in (0.1, 0.3, 0.8, 1.6)]
    return Method(SVC(cache_size=2000), {"C": [1, 5, 30], "gamma": gammas})


class SoftmaxSVM(_MostProbable):
    """An SVM for each class against the rest, and a softmax of their margins at a cross-fitted temperature."""

    def __init__(self, C: float = 1.0, gamma: float = 1.0) -> None:
        self.C, self.gamma = C, gamma

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        svms, K = OneVsRestClassifier(SVC(C=self.C, kernel="precomputed")), rbf_kernel(X, gamma=self.gamma)
        self.classes_, self.x_, self.svms_ = np.unique(y), X, svms.fit(K, y)
        margins = cross_val_predict(svms, K, y, cv=_folds(5), method="decision_function")
        right = y[:, None] == self.classes_
        self.sharpness_ = min(np.geomspace(0.5, 50, 200), key=lambda s: -log_softmax(s * margins, 1)[right].sum())
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return softmax(self.sharpness_ * self.svms_.decision_function(rbf_kernel(X, self.x_, self.gamma)), 1)


def softmax_svm(x: Any) -> Method:
    """`rbf_svm` with probabilities for more than two classes."""
    return rbf_svm(x)._replace(estimator=SoftmaxSVM())


def tfidf_svm() -> Method:
    """A linear SVM on tf-idf."""
    pipeline = Pipeline([("tfidf", TfidfTransformer()), ("svm", LinearSVC(random_state=0))])
    return Method(pipeline, {"tfidf__sublinear_tf": [True], "svm__C": [0.03, 0.1, 0.2, 0.3, 0.5, 1, 3]})


class KernelRegression(_MostProbable):
    """Nadaraya–Watson: p(y | x) is the Gaussian-weighted vote of the labels. β is `width` times their variance."""

    def __init__(self, width: float = 0.1) -> None:
        self.width = width

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes_, self.x_, self.y_ = np.unique(y), X, y
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        d = euclidean_distances(X, self.x_, squared=True).astype(float)
        weights = np.exp((d.min(axis=1, keepdims=True) - d) / (2 * self.width * _variance(self.x_)))
        votes = weights @ (self.y_[:, None] == self.classes_)
        return votes / votes.sum(axis=1, keepdims=True)


def kernel_regression() -> Method:
    return Method(KernelRegression(), {"width": [0.01, 0.02, 0.03, 0.05, 0.08, 0.12, 0.2]})


class Spreading(_MostProbable):
    """scikit-learn's label spreading on a fixed neighbour graph. Its inputs are row numbers, as a column.

    `neighbours` lists the nearest of the first `n_nodes` rows for every row. Those rows form the graph; the
    others, such as test rows, only take a vote of their neighbours.
    """

    def __init__(self, neighbours: np.ndarray, n_nodes: int, k: int = 10, alpha: float = 0.9) -> None:
        self.neighbours, self.n_nodes, self.k, self.alpha = neighbours, n_nodes, k, alpha

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        labels = np.full(self.n_nodes, -1)
        labels[X[:, 0]] = y
        edges = self._edges(np.arange(self.n_nodes))
        graph = scipy.sparse.csr_matrix(edges + edges.T)
        model = LabelSpreading(kernel=lambda *_: graph, alpha=self.alpha, max_iter=50)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(np.arange(self.n_nodes)[:, None], labels)
        self.classes_, self.distributions_ = model.classes_, model.label_distributions_
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        votes = self._edges(X[:, 0]) @ self.distributions_ + 1e-9
        return votes / votes.sum(axis=1, keepdims=True)

    def _edges(self, rows: np.ndarray) -> scipy.sparse.csr_array:
        ends = self.neighbours[rows, : self.k].ravel()
        starts = np.arange(0, len(ends) + 1, self.k)
        return scipy.sparse.csr_array((np.ones(len(ends)), ends, starts), shape=(len(rows), self.n_nodes))


def label_spreading(x: Any, x_other: Any) -> Method:
    """Label spreading over the rows of x, by tf-idf for text and by 50 principal components for images.

    Row i of `x_other` has the number len(x) + i.
    """
    embedding = (TfidfTransformer() if scipy.sparse.issparse(x) else PCA(50, random_state=0)).fit(x)
    index = NearestNeighbors(n_neighbors=40, algorithm="brute").fit(embedding.transform(x))
    neighbours = [index.kneighbors(embedding.transform(part), return_distance=False) for part in (x, x_other)]
    return Method(Spreading(np.concatenate(neighbours), x.shape[0]), {"k": [6, 12, 40], "alpha": [0.8, 0.99]})


def row_numbers(rows: Any) -> np.ndarray:
    """Rows as `Spreading` takes them."""
    return np.asarray(rows)[:, None]


def validated(method: Method, x: Any, y: np.ndarray, x_val: Any, y_val: np.ndarray) -> tuple[Any, dict[str, Any]]:
    """The fitted candidate with the lowest validation error, and what was chosen."""
    best: tuple[float, Any, Any] = (np.inf, None, None)
    for settings in ParameterGrid(method.grid):
        model = clone(method.estimator).set_params(**settings).fit(x, y)
        best = min(best, (1 - model.score(x_val, y_val), model, settings), key=lambda entry: entry[0])
    return best[1], {"validation_error": best[0], "chosen": best[2]}


def cross_validated(
    method: Method, x: Any, y: np.ndarray, x_test: Any, y_test: np.ndarray, scoring: str | None = None
) -> dict[str, Any]:
    """Test metrics after tuning on the labels alone, by three folds. An SVM's probabilities are cross-fitted."""
    scoring = scoring or ("roc_auc" if len(np.unique(y)) == 2 else "neg_log_loss")
    search = GridSearchCV(method.estimator, method.grid, scoring=scoring, cv=_folds(3), error_score="raise").fit(x, y)
    model = search.best_estimator_
    if not hasattr(model, "predict_proba"):
        model = CalibratedClassifierCV(model, cv=_folds(5), ensemble=False).fit(x, y)
    return metrics.classification(y_test, model.predict_proba(x_test)) | {"chosen": search.best_params_}


def self_trained_svm(x: Any, y: np.ndarray, unlabeled: Any, x_test: Any, y_test: np.ndarray) -> dict[str, Any]:
    """An SVM on our graph's projection, tuned on the labels, that then labels 5,000 rows as it grows sure of them.

    Of two calibrations and four thresholds, these did best on held-back training digits.
    """
    project = projection(Rows((unlabeled,)), "images")
    z, z_more, z_test = (call_on_rows(project, Rows((part,))) for part in (x, unlabeled[:5000], x_test))
    search = GridSearchCV(*rbf_svm(z), cv=_folds(3)).fit(z, y)
    svm = CalibratedClassifierCV(search.best_estimator_, method="temperature", cv=_folds(3), ensemble=False)
    model = SelfTrainingClassifier(svm, threshold=0.5)
    model.fit(np.r_[z, z_more], np.r_[y, np.full(len(z_more), -1)])
    return metrics.classification(y_test, model.predict_proba(z_test)) | {"chosen": search.best_params_}


def _folds(n: int) -> StratifiedKFold:
    """The labels come sorted by digit, so that folds in order would each hold out whole digits."""
    return StratifiedKFold(n, shuffle=True, random_state=0)
