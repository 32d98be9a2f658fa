"""Automatic classification."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin

from drbm_gp import gp
from drbm_gp._arguments.automatic import AutoGPClassifierArguments
from drbm_gp.auto.members import Targets
from drbm_gp.deep_kernel.calibration import temperature
from drbm_gp.estimators._data.targets import encode_classes, more_classes
from drbm_gp.estimators.automatic._base import BaseAuto, raw
from drbm_gp.estimators.gp_classifier import Probabilities

# Least squares on 0 and 1 gives log odds that are about this many times too small.
_SHARPNESS = 6.0


class AutoGPClassifier(Probabilities, ClassifierMixin, BaseAuto):
    __doc__ = AutoGPClassifierArguments.__doc__

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Learns views from X and `X_unlabeled`, and GPs on them from y. `groups` is as for `GPRegressor.fit`."""
        X, unlabelled = self._read(X, X_unlabeled)
        self.classes_, classes = encode_classes(self, y, X.shape[0])
        indicators = np.eye(len(self.classes_))[classes]
        self.shares_ = indicators.mean(axis=0)
        self._choose(X, unlabelled, indicators - self.shares_, classes, groups, np.arange(len(classes)))
        return self

    def update(self, X: Any, y: Any) -> Self:
        """Adds labels in place, of new classes too, in O(N²) each. The candidates and weights stay as they are."""
        before, X = self._exact_labels(), self._complete(X)
        classes, places, new = more_classes(self, y, X.shape[0])
        widen = np.eye(len(classes))[places]
        members = [
            m._replace(posterior=m.posterior._replace(weights=widen.T @ m.posterior.weights))
            for m in self.ensemble_.members
        ]
        shares = self.shares_ @ widen
        after = before._replace(y=before.y @ widen).plus(raw(X), np.eye(len(classes))[new] - shares)
        with self._computing():
            self.ensemble_ = self.ensemble_._replace(members=tuple(members)).extended(raw(X), after.y)
        self.classes_, self.shares_, self.labelled_ = classes, shares, after
        return self

    def leave_one_out(self) -> Float[np.ndarray, "rows classes"]:
        """`predict_proba` of each labelled row given the other labels. The kernels and weights have seen all."""
        labels = self._exact_labels()
        with self._computing():
            latent = self.ensemble_.left_out(labels.y)
        return labels.as_given(softmax(self._log_odds(latent, 0.0) / self.temperature_, axis=1))

    def _errors(self, mean: Targets, y: Targets) -> tuple[float, float]:
        wrong = np.argmax(mean + self.shares_, axis=1) != np.argmax(y + self.shares_, axis=1)
        rate = (wrong.sum() + 1) / (len(y) + 2)
        return float(wrong.mean()), float(np.sqrt(rate * (1 - rate) / len(y)))

    def _calibrate(self, held_out: gp.Moments, y: Targets) -> None:
        self.usual_variance_ = float(np.quantile(held_out.variance, 0.9)) + 1e-6
        self.temperature_ = temperature(self._log_odds(held_out, 0.0), y + self.shares_)

    def _log_odds(self, latent: gp.Moments, doubt: Any) -> Float[np.ndarray, "rows classes"]:
        """They fade for a row whose variance is far above that of the held-out labels."""
        fading = np.maximum((latent.variance + doubt) / (2 * self.usual_variance_), 1) ** -0.5
        return _SHARPNESS * (np.asarray(latent.mean) + self.shares_) * fading[:, None]

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """log p(y | x), in the order of `classes_`."""
        return log_softmax(self._log_odds(*self._predict(X)) / self.temperature_, axis=1)
