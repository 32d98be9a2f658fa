"""A GP estimator whose targets are classes, or several yes-or-no labels."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.special
from jaxtyping import Float
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from drbm_gp import deep_kernel, gp
from drbm_gp.data import targets
from drbm_gp.data.dataset import Data
from drbm_gp.deep_kernel.acquisition.pools import sample_classes
from drbm_gp.deep_kernel.prediction.predicting import log_probabilities_at
from drbm_gp.deep_kernel.prediction.updating import relabel
from drbm_gp.estimators import _updating
from drbm_gp.estimators._gp import GPEstimator
from drbm_gp.estimators._regressor import by_target
from drbm_gp.estimators._settings import random_key
from drbm_gp.estimators.metrics import accuracy
from drbm_gp.gp.likelihoods import signs

Probabilities = Float[np.ndarray, "rows classes"]


class Classifier(ClassifierMixin, GPEstimator):
    """A matrix y of 0, 1 and NaN holds several labels. Each then has a GP, and a column in every prediction."""

    classes_: np.ndarray
    multilabel_: bool

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Learns from the labels y, of any type, and from the rows without one: those of `X_unlabeled`, NaN or None.

        `groups` is as for `GPRegressor.fit`.

        >>> from drbm_gp.estimators import GPClassifier
        >>> model = GPClassifier().fit(np.arange(20.0)[:, None], ["low"] * 10 + ["high"] * 10)
        >>> print(model.predict([[2], [17]]))
        ['low' 'high']
        """
        return self._fit(X, y, X_unlabeled, groups=groups)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, or 0 or 1 for each of several labels."""
        return decided(self.predict_proba(X), self)

    def predict_proba(self, X: Any) -> Probabilities:
        """p(y | x), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Probabilities:
        """log p(y | x) (Eq. 6), in the order of `classes_`."""
        return self._log_probabilities(self.predict_latent(X))

    def predict_latent(self, X: Any) -> gp.Moments:
        """The latent mean and variance (Eq. 5): of `classes_[1]` if there are two classes, else a column for each."""
        rows = self._rows(X)
        return gp.Moments._make(part.astype(float) for part in deep_kernel.predict(self.fitted_, rows))

    # scikit-learn's scorers take two columns of `predict_proba` for two classes, and leave these as they are.
    @available_if(lambda self: getattr(self, "multilabel_", False))
    def decision_function(self, X: Any) -> Float[np.ndarray, "rows labels"]:
        """The log odds of each of several labels."""
        return scipy.special.logit(self.predict_proba(X))

    def sample_y(self, X: Any, n_samples: int = 1, random_state: int | None = 0) -> np.ndarray:
        """Joint draws of the labels of these rows, along a last axis. Rows that the model ties together agree."""
        if n_samples < 1:
            raise ValueError(f"n_samples must be at least 1, not {n_samples!r}")
        rows = self._rows(X)
        drawn = sample_classes(random_key(random_state), self.fitted_, rows, n_samples)
        return drawn if self.multilabel_ else self.classes_[drawn]

    def leave_one_out(self) -> Probabilities:
        """`predict_proba` of each labelled row given the other labels, or the other groups. The kernel has seen all."""
        return np.exp(self._log_probabilities(self._left_out()))

    def update(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Adds labels in place, of new classes too. The network, the kernel and the calibration stay as they are.

        If the rows of a table bring a new category, or vary in a column that was constant, it is fitted again.
        """
        _updating.update(self, X, y, groups=groups)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows with a label. One with several counts if all its known ones are right."""
        return accuracy(self, X, y, sample_weight)

    def _likelihood(self) -> Any:
        """That of two classes."""
        raise NotImplementedError

    def _learn_targets(self, data: Data) -> list[gp.Likelihood]:
        self.multilabel_ = data.target_names is not None
        if data.target_names is None:
            self.classes_ = targets.encode_classes(data.y)[0]
            return [self._likelihood().for_classes(len(self.classes_))]
        self.classes_ = np.array(data.target_names)
        if (empty := np.isnan(targets.as_label_sets(data.y)).all(axis=0)).any():
            raise ValueError(f"the label {self.classes_[empty.argmax()]} has no known value")
        return [self._likelihood()] * len(self.classes_)

    def _laid_out(self, data: Data, sets: int) -> list[np.ndarray]:
        if self.multilabel_:
            return list(2.0 * targets.as_label_sets(data.y).T.astype(float) - 1)
        return [signs(targets.class_indices(self.classes_, data.y), len(self.classes_))]

    def _checked_targets(self, new: Data, is_declared: bool) -> Data:
        if self.multilabel_:
            return new._replace(y=targets.as_label_sets(new.y))
        y = targets.as_labels(new.y)
        if self.classes_.dtype.kind in "biu" and y.dtype.kind == "f" and np.all(y.astype(self.classes_.dtype) == y):
            y = y.astype(self.classes_.dtype)  # A gap beside them made them floats.
        classes = targets.more_classes(self.classes_, y)
        if -1 not in self.classes_.tolist() and not is_declared:
            targets.check_minus_one(np.concatenate([self.classes_, y]))
        verdict = getattr(self, "semi_supervised_", None)
        if len(classes) > len(self.classes_) and verdict and verdict.used:
            raise ValueError("this model is a student, whose features tell only its own classes apart: fit it again")
        return new._replace(y=y)

    def _making_room(self, new: Data) -> Self:
        model = copy.copy(self)
        if self.multilabel_:
            return model
        model.classes_ = targets.more_classes(self.classes_, new.y)
        if (count := len(model.classes_)) > len(self.classes_):
            likelihood = self.fitted_.likelihood
            y = signs(targets.class_indices(model.classes_, self.classes_)[likelihood.classes(self.fitted_.y)], count)
            y_mean, y_scale = likelihood.location(y)
            fitted = self.fitted_.replace(y_mean=y_mean, y_scale=y_scale)
            y = likelihood.standardized(y, y_mean, y_scale)
            model.fitted_ = relabel(fitted, y, lambda likelihood: likelihood.for_classes(count))
        return model

    def _table(self, y: np.ndarray, moments: gp.Moments) -> pd.DataFrame:
        return class_table(y, np.exp(self._log_probabilities(moments)), self)

    def _log_probabilities(self, latent: gp.Moments) -> Probabilities:
        """Of each class, or of each label's being 1. In float64 they sum to 1 as closely as scikit-learn asks."""

        def of_part(fitted: deep_kernel.Fitted, *moments: Any) -> np.ndarray:
            log_p = np.asarray(log_probabilities_at(fitted, gp.Moments(*moments)), float)
            return log_p - scipy.special.logsumexp(log_p, axis=1, keepdims=True)

        if not self.multilabel_:
            return of_part(self.fitted_, *latent)
        return np.column_stack([p[:, 1] for p in map(of_part, self._parts, latent.mean.T, latent.variance.T)])

    @property
    def _target_names(self) -> list[Any] | None:
        return self.classes_.tolist() if self.multilabel_ else None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def decided(p: Probabilities, model: Any) -> np.ndarray:
    """A classifier's most probable class, or 0 or 1 for each of several labels."""
    return (p > 0.5).astype(int) if model.multilabel_ else model.classes_[np.argmax(p, axis=1)]


def class_table(y: np.ndarray, p: Probabilities, model: Any) -> pd.DataFrame:
    """Labels beside a classifier's predictions and probabilities, as in `held_out_`."""
    if model.multilabel_:
        prediction = np.where(np.isnan(p), np.nan, decided(p, model))
        columns = {"y": targets.as_label_sets(y), "prediction": prediction, "p": p}
        return pd.DataFrame(by_target(columns, model.classes_.tolist()))
    label = pd.Series(decided(p, model)).where(~np.isnan(p[:, 0]))
    probabilities = {f"p_{label}": column for label, column in zip(model.classes_, p.T, strict=True)}
    return pd.DataFrame({"y": targets.as_labels(y), "prediction": label} | probabilities)
