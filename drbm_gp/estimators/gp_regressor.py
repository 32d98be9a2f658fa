"""Gaussian-process regression as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from drbm_gp import deep_kernel, gp
from drbm_gp._arguments.gps import GPRegressorArguments
from drbm_gp.deep_kernel import targets
from drbm_gp.deep_kernel.conditioning import embed
from drbm_gp.engine.job import Plan
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.targets import check_noise, check_targets
from drbm_gp.estimators._decisions import whole
from drbm_gp.estimators._gp import BaseGP
from drbm_gp.estimators._regression import Regression
from drbm_gp.gp.multitarget import Correlated
from drbm_gp.gp.noise import KnownNoise, StudentT


class GPRegressor(RegressorMixin, BaseGP, Regression, GPRegressorArguments):
    __doc__ = GPRegressorArguments.__doc__ or ""

    __metadata_request__fit: ClassVar = {"groups": True, "X_unlabeled": True, "noise": True}

    def _likelihood(self) -> gp.Likelihood:
        return gp.likelihoods.Gaussian()

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None, noise: Any = None) -> Self:
        """Pretrains the network on X and `X_unlabeled` unless it is fitted, then fits the GP to y.

        y may have a column for each of several targets, with NaN where one was not measured.

        `groups` names each label's source, such as a person. Held-out folds are then whole groups, and the
        uncertainty is that for a new group.

        `noise` is each label's known variance, in the squared units of y. A common variance is learnt on top of it.
        """
        return self._fit(X, y=y, X_unlabeled=X_unlabeled, groups=groups, **({} if noise is None else {"noise": noise}))

    def _plan(self, X: Any, rules: Rules, y: Any = None, noise: Any = None, **data: Any) -> Plan[None]:
        names, y = getattr(y, "columns", None), check_targets(self, y, X.shape[0])
        self.target_names_ = None if y.ndim == 1 else list(map(str, range(y.shape[1]) if names is None else names))
        likelihood = StudentT() if self.likelihood == "student_t" else self._likelihood()
        if y.ndim == 2:
            if noise is not None or self.likelihood != "gaussian" or self.n_inducing:
                raise ValueError("several targets do not go with noise, student_t or n_inducing: fit each by itself")
            for j in np.flatnonzero(np.isnan(y).all(axis=0)):
                raise ValueError(f"the target {self.target_names_[j]} has no measured value")  # type: ignore[index]
            likelihood = Correlated(None, *np.zeros((2, y.shape[1], y.shape[1])))
        elif noise is not None:
            y, likelihood = np.c_[y, check_noise(noise, len(y))], _with_known_noise(likelihood)
        fitted, *_ = yield from self._plan_gp(X, rules, y, likelihood, **data)
        self.y_mean_, self.y_scale_ = fitted.y_mean, fitted.y_scale

    def update(self, X: Any, y: Any, noise: Any = None) -> Self:
        """Adds labels in place. The network, the kernel, the scaling and the calibration stay as they are.

        For an exact GP of one target with Gaussian noise, each takes O(N²). Any other is conditioned afresh.
        """
        before, rows, likelihood = self._labels(), self._rows(X), self.likelihood_
        y, several = check_targets(self, y, len(rows), self.target_names_ or []), self.target_names_ is not None
        if noise is not None and several:
            raise ValueError("several targets do not go with noise")
        if noise is None and before.y.ndim == 2 and not several:
            raise ValueError("this model was given the noise of its labels, and needs that of the new ones too")
        if noise is not None:
            y, likelihood = np.c_[y, check_noise(noise, len(y))], _with_known_noise(likelihood)
            before = before._replace(y=np.column_stack(gp.noise.split(before.y)))
        self._update(rows, targets.standardized(likelihood, y, self.y_mean_, self.y_scale_), before, likelihood)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². For several targets it is their mean, each over the rows where it was measured."""
        if getattr(self, "target_names_", None) is None:
            return super().score(X, y, sample_weight)
        mean = self.predict(X)
        y = check_targets(self, y, len(mean), self.target_names_)
        weights = ~np.isnan(y.T) * np.asarray(1.0 if sample_weight is None else sample_weight)
        each = zip(np.nan_to_num(y.T), mean.T, weights, strict=True)
        return float(np.mean([sklearn.metrics.r2_score(a, b, sample_weight=w) for a, b, w in each if w.any()]))

    def _latent(self, X: Any) -> gp.Moments:
        return self._predict(X, _without_noise)

    def _left_out(self) -> gp.Moments:
        """A label's own known variance takes the place of the median one."""
        (mean, variance), y = super()._left_out(), self._labels().y
        known = gp.noise.split(y)[1] if isinstance(self.likelihood_, KnownNoise) else 0.0
        return gp.Moments(mean, variance + np.maximum(known - np.median(known), -self.calibration_.noise))

    def _covariance(self, X: Any, include_noise: bool) -> np.ndarray:
        _, scale, noise = self.calibration_
        if self.target_names_ is None:
            C = self._outlook(X).covariance
            with self._computing():
                return (found := whole(C)) + include_noise * noise * np.eye(len(found))
        rows = self._rows(X)
        with self._computing():
            (network, kernel, several), basis, posterior, *_ = self._fitted()
            f, Sigma = embed(network, rows, basis.dtype), np.asarray(several.Sigma)  # type: ignore[attr-defined]
            found = np.asarray(several.covariance(posterior, kernel(basis, f), kernel(f)))  # type: ignore[attr-defined, arg-type]
        signal, errors = np.resize(np.sqrt(scale), len(found)), np.sqrt(noise / np.diag(Sigma))
        return np.outer(signal, signal) * found + include_noise * np.kron(
            np.eye(len(f)), np.outer(errors, errors) * Sigma
        )

    @property
    def target_correlation_(self) -> np.ndarray:
        """The learnt correlation between the latent functions of several targets."""
        with self._computing():
            B = np.asarray(self.likelihood_.B)
        return B / np.sqrt(np.outer(np.diag(B), np.diag(B)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _with_known_noise(likelihood: Any) -> KnownNoise:
    return likelihood if isinstance(likelihood, KnownNoise) else KnownNoise(likelihood.log_noise)


def _without_noise(fitted: deep_kernel.Fitted, x: Any) -> gp.Moments:
    return deep_kernel.predict(fitted._replace(calibration=fitted.calibration._replace(noise=0.0)), x)
