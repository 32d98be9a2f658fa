"""Gaussian-process classification as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.special
from jaxtyping import Float, Int
from sklearn.base import ClassifierMixin

from drbm_gp import deep_kernel, gp
from drbm_gp._arguments.gps import GPClassifierArguments
from drbm_gp.engine.job import Plan
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.targets import encode_classes, more_classes
from drbm_gp.estimators._data.versions import without_noise
from drbm_gp.estimators._gp import BaseGP


class Probabilities:
    """`predict_proba` and `predict`, for a classifier with `predict_log_proba`."""

    def predict_proba(self: Any, X: Any) -> Float[np.ndarray, "rows classes"]:
        """p(y | x), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self: Any, X: Any) -> np.ndarray:
        """The most probable class."""
        best = np.argmax(self.predict_log_proba(X), axis=1)
        return self.classes_[best]


class GPClassifier(Probabilities, ClassifierMixin, BaseGP, GPClassifierArguments):
    __doc__ = GPClassifierArguments.__doc__ or ""

    _migrate: ClassVar = without_noise

    def _likelihood(self) -> gp.Likelihood:
        return (gp.likelihoods.Bernoulli if len(self.classes_) == 2 else gp.likelihoods.OneAgainstRest)(self.likelihood)

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Trains the network on X and `X_unlabeled` unless it is fitted, then fits the GP to y.

        Labels may be of any type; −1 is a class like any other. `groups` is as for `GPRegressor.fit`.
        """
        return self._fit(X, y=y, X_unlabeled=X_unlabeled, groups=groups)

    def _plan(self, X: Any, rules: Rules, y: Any = None, **data: Any) -> Plan[None]:
        self.classes_, classes = encode_classes(self, y, X.shape[0])
        yield from self._plan_gp(X, rules, _signs(classes, len(self.classes_)), self._likelihood(), classes, **data)

    def update(self, X: Any, y: Any) -> Self:
        """Adds labels in place, of new classes too. The network, the kernel and the calibration stay as they are.

        Expectation propagation has no shortcut that is exact, so it is run afresh.
        """
        before, rows = self._labels(), self._rows(X)
        classes, places, new = more_classes(self, y, len(rows))
        old = _signs(places[before.y.argmax(axis=1) if before.y.ndim == 2 else 1 * (before.y > 0)], len(classes))
        likelihood = self.likelihood_ if len(classes) == 2 else gp.likelihoods.OneAgainstRest(self.likelihood_.link)
        self._update(rows, _signs(new, len(classes)), before._replace(y=old.astype(before.y.dtype)), likelihood)
        self.classes_ = classes
        return self

    def leave_one_out(self) -> Float[np.ndarray, "rows classes"]:
        """`predict_proba` of each labelled row given the other labels, from EP's cavities. The kernel has seen all."""
        latent = self._left_out()
        with self._computing():
            return self._labels().as_given(scipy.special.softmax(self.likelihood_.log_probabilities(latent), 1))

    def predict_latent(self, X: Any) -> gp.Moments:
        """The latent mean and variance (Eq. 5): of `classes_[1]` if there are two classes, else a column for each."""
        return self._predict(X)

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(y | x) (Eq. 6), in the order of `classes_`."""
        return scipy.special.log_softmax(self._predict(X, _log_probabilities), 1)


def _signs(classes: Int[np.ndarray, " rows"], count: int) -> Float[np.ndarray, "rows *classes"]:
    return 2.0 * (classes if count == 2 else classes[:, None] == np.arange(count)) - 1


def _log_probabilities(fitted: Any, x: Any) -> Any:
    return fitted.model.likelihood.log_probabilities(deep_kernel.predict(fitted, x))
