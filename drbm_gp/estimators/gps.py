"""Gaussian processes on raw inputs, or on the features of a network, as scikit-learn estimators."""

from typing import Any, ClassVar, Self

import numpy as np

from drbm_gp import gp
from drbm_gp._arguments.gps import GPClassifierArguments, GPRegressorArguments
from drbm_gp.engine.job import Plan
from drbm_gp.engine.precision import computing_in
from drbm_gp.estimators._classifier import Classifier
from drbm_gp.estimators._deep import check_arguments, check_size, fit_deep
from drbm_gp.estimators._gp import Result, Task
from drbm_gp.estimators._regressor import Regressor
from drbm_gp.gp.multitarget import Correlated, correlation
from drbm_gp.gp.noise import KnownNoise, StudentT


class GPRegressor(Regressor, GPRegressorArguments):
    __doc__ = GPRegressorArguments.__doc__ or ""

    __metadata_request__fit: ClassVar = {"groups": True, "X_unlabeled": True, "noise": True}

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None, noise: Any = None) -> Self:
        """Pretrains the network on all the rows unless it is fitted, then fits the GP to y.

        A row whose y is NaN or None is unlabelled, like those of `X_unlabeled`. y may have a column for each of
        several targets, with NaN where one was not measured.

        `groups` names each label's source, such as a person. Held-out folds are then whole groups, and the
        uncertainty is that for a new group.

        `noise` is each label's known variance, in the squared units of y. A common variance is learnt on top of it.

        >>> from drbm_gp.estimators import GPRegressor
        >>> X = np.linspace(0, 6, 30)[:, None]
        >>> mean, std = GPRegressor().fit(X, np.sin(X[:, 0])).predict([[np.pi / 2], [20]], return_std=True)
        >>> print(mean[0].round(1), std[1] > 10 * std[0])
        1.0 True
        """
        return self._fit(X, y, X_unlabeled, groups=groups, noise=noise)

    @property
    def target_correlation_(self) -> np.ndarray:
        """The learnt correlation between the latent functions of several targets."""
        with computing_in(self.fitted_.precision):
            return np.asarray(correlation(self.fitted_.likelihood.B))

    def _fit_target(self, task: Task) -> Plan[Result]:
        return fit_deep(task)

    def _likelihoods(self, count: int, known_noise: bool) -> list[gp.Likelihood]:
        """Several targets are correlated in an exact GP with one normal noise, and otherwise separate."""
        if self.likelihood == "student_t":
            return [StudentT()] * count
        if known_noise:
            return [KnownNoise()] * count
        if count > 1 and not self.n_inducing:
            return [Correlated(None, *np.zeros((2, count, count)))]
        return [gp.likelihoods.Gaussian()] * count

    def _check_size(self, likelihood: gp.Likelihood, y: np.ndarray) -> None:
        check_size(self, likelihood, y)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_arguments(self)


class GPClassifier(Classifier, GPClassifierArguments):
    __doc__ = GPClassifierArguments.__doc__ or ""

    def _fit_target(self, task: Task) -> Plan[Result]:
        return fit_deep(task)

    def _likelihood(self) -> gp.Likelihood:
        return gp.likelihoods.Bernoulli(self.likelihood)

    def _check_size(self, likelihood: gp.Likelihood, y: np.ndarray) -> None:
        check_size(self, likelihood, y)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_arguments(self)
