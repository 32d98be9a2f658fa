"""What the automatic regressor and classifier share: taking a table as it comes, and the call to `auto`."""

import sys
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse
import threadpoolctl
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from drbm_gp import gp
from drbm_gp._arguments.annotations import check_settings
from drbm_gp._arguments.automatic import AutoArguments
from drbm_gp.auto.candidates import CANDIDATES, EFFORTS
from drbm_gp.auto.fitting import choose, sensitivity
from drbm_gp.auto.imputation import fit_factors
from drbm_gp.auto.members import Problem, Targets
from drbm_gp.auto.views import Rescale, Views
from drbm_gp.deep_kernel.model import Then
from drbm_gp.deep_kernel.recipes import Recipe
from drbm_gp.deep_kernel.splitting import arrange, equal_rows, partition
from drbm_gp.engine.rows import Rows, as_dense
from drbm_gp.estimators._data import tables
from drbm_gp.estimators._data.inputs import named, warn_of_ignored_columns
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.scaling import constant, ranges, uniform
from drbm_gp.estimators._decisions import Decisions, Labelled, Outlook
from drbm_gp.estimators._posterior import computing_in
from drbm_gp.estimators._settings import random_key, random_rng
from drbm_gp.estimators.dbn import DBN

_FOLDS, _DRAWS, _SAMPLE_ROWS = 5, 8, 5000


class BaseAuto(Decisions, BaseEstimator, AutoArguments):
    """A weighted mean of least-squares GPs."""

    __metadata_request__fit: ClassVar = {"groups": True, "X_unlabeled": True}

    def _errors(self, mean: Targets, y: Targets) -> tuple[float, float]:
        """The score of predictions of standardised targets, and its standard error."""
        raise NotImplementedError

    def _calibrate(self, held_out: gp.Moments, y: Targets) -> None:
        raise NotImplementedError

    def _read(self, X: Any, X_unlabeled: Any) -> tuple[Any, Any]:
        """Both as complete matrices of numbers."""
        check_settings(self)
        for candidate in self.candidates or ():
            if isinstance(candidate.view, str) and candidate.view not in Views.NAMES:
                raise ValueError(f"no view {candidate.view!r}: the names are {', '.join(Views.NAMES)}")
        given = [X] + [X_unlabeled] * (X_unlabeled is not None and np.shape(X_unlabeled)[0] > 0)
        self.levels_: tables.Levels | None = None
        if isinstance(X, pd.DataFrame):
            alike = [
                part.set_axis(X.columns, axis=1) for part in map(pd.DataFrame, given) if part.shape[1] == X.shape[1]
            ]
            self.levels_ = tables.find_levels(pd.concat(alike))
        parts = [self._numbers(part, reset=i == 0, training=True) for i, part in enumerate(given)]
        self.factors_ = fit_factors(Rows(tuple(parts), dtype=np.float64).spread(_SAMPLE_ROWS))
        parts = [self.factors_.fill(as_dense(part)) if _incomplete(part).any() else part for part in parts]
        return parts[0], parts[1] if len(parts) > 1 else None

    def _numbers(self, X: Any, reset: bool = False, training: bool = False) -> Any:
        checks: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        if self.levels_ is None or scipy.sparse.issparse(X):
            return validate_data(self, named(self, X, reset), reset=reset, **checks)
        validate_data(self, named(self, X, reset), reset=reset, skip_check_array=True)
        return check_array(tables.as_numbers(pd.DataFrame(X), self.levels_, training), input_name="X", **checks)

    def _choose(self, X: Any, unlabelled: Any, y: Targets, strata: Any, groups: Any, usable: np.ndarray) -> None:
        """Fits standardised targets. Rows that are not `usable` count as unlabelled."""
        rng, key, repeats = random_rng(self.random_state), random_key(self.random_state), equal_rows(X)
        rows = np.intersect1d(arrange(rng, y, False, 0.0, groups, repeats).rows, usable)
        own = [None if part is None else np.asarray(part)[rows] for part in (groups, repeats)]
        fold = partition(rng, strata[rows], 2 * _FOLDS if groups is not None else _FOLDS, *own)
        everything = Rows((X,) if unlabelled is None else (X, unlabelled), dtype=np.float64)
        together = groups is not None or (repeats is not None and len(set(repeats[rows])) < len(rows))
        problem, rules = Problem(everything.select(rows), y[rows], fold, together), Rules()
        self.kind_of_data_, (low, high) = rules.survey(everything, "raw", "auto")[1], ranges(*everything.parts)
        fixed = constant(everything.spread(1000), low, high)
        self.scaling_ = uniform("gaussian", len(low)).ignoring(fixed, low)
        chosen = [c for c in self.candidates or CANDIDATES if EFFORTS.index(c.effort) <= EFFORTS.index(self.effort)]

        network, recipe = None, Recipe()
        if any(candidate.view == "network" for candidate in chosen):
            width = int(np.clip(4 * len(low), 100, 500))
            dbn = DBN((width, width), random_state=self.random_state, verbose=self.verbose)
            dbn.fit(X if unlabelled is None else _stacked(X, unlabelled))
            network = Then(Rescale(dbn.scaling_.shift, dbn.scaling_.scale), dbn.stack_)
            perturbation = rules.tuning_perturbation(self.kind_of_data_, dbn.scaling_.rows(X).select(rows), y[rows])
            recipe = Recipe(fine_tune_dropout=perturbation.dropout, fine_tune_adversarial=perturbation.adversarial)
        with computing_in(np.float64), threadpoolctl.threadpool_limits(1, "blas"):
            views = Views(everything, self.kind_of_data_, fixed, network)
            choice = choose(key, chosen, views, problem, recipe, self.verbose)
            self._calibrate(choice.held_out, problem.y)
            slopes = sensitivity(key, choice.ensemble, views.sample)
        shares = np.bincount(tables.sources(self.levels_), slopes, self.n_features_in_) if self.levels_ else slopes
        self.feature_importances_ = shares / (shares.sum() or 1.0)
        self.expected_error_, self.expected_error_std_ = self._errors(np.asarray(choice.held_out.mean), problem.y)
        table = [
            (
                c.name,
                self._errors(trial.held_out.mean.clip(*choice.ensemble.bounds), seen.y)[0],  # type: ignore[arg-type]
                trial.log_evidence,
                len(seen.y),
                w,
            )
            for (c, trial, seen), w in zip(choice.tried, choice.weights, strict=True)
        ]
        columns = ["candidate", "held_out_score", "log_evidence", "labels", "weight"]
        self.candidates_ = pd.DataFrame(table, columns=columns).sort_values(
            ["weight", "held_out_score"], ascending=[False, True], ignore_index=True
        )
        self.ensemble_, self.labelled_ = choice.ensemble, Labelled.of(raw(X), y, rows, problem.y)
        if self.verbose:
            print(
                self.candidates_.query("weight > 0").to_string(index=False, float_format="{:.3g}".format),
                file=sys.stderr,
            )

    def _predict(self, X: Any) -> tuple[gp.Moments, np.ndarray]:
        """The latent moments of standardised targets, and the variance that missing values add to the mean."""
        check_is_fitted(self)
        X = self._numbers(X)

        def predict(x: Any) -> gp.Moments:
            with computing_in(np.float64):
                return self.ensemble_.predict(raw(x))

        doubt, lacking = np.zeros(X.shape[0]), _incomplete(X)
        if lacking.any():
            # Each row has the same random numbers, so that its prediction does not depend on the other rows.
            draws = [
                [self.factors_.fill(row[None], np.random.default_rng(i))[0] for row in as_dense(X[lacking])]
                for i in range(_DRAWS)
            ]
            doubt[lacking] = np.var([predict(np.array(x)).mean for x in draws], axis=0, ddof=1).mean(axis=1)
            X = self.factors_.fill(as_dense(X))
        if not any(self.levels_ or ()) and self.kind_of_data_ not in ("words", "images"):
            warn_of_ignored_columns(self, self.scaling_, X)
        return predict(X), doubt

    def _computing(self) -> Any:
        return computing_in(np.float64)

    def _complete(self, X: Any) -> Any:
        check_is_fitted(self)
        X = self._numbers(X)
        return self.factors_.fill(as_dense(X)) if _incomplete(X).any() else X

    def _outlook(self, X: Any) -> Outlook:
        """Uncalibrated. Of two classes, the mean is that of the second."""
        X = self._complete(X)
        with self._computing():
            mean, covariance, noise = self.ensemble_.joint(raw(X))
        return Outlook(raw(X), mean[:, -1] if mean.shape[1] < 3 else mean, covariance, noise)

    def _exact_labels(self) -> Labelled:
        count = len(self._labels().y)
        if any(len(member.basis) != count for member in self.ensemble_.members):
            raise ValueError(
                "with this many labels the model has inducing points, and does not keep them: fit it again"
            )
        return self._labels()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ensemble_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def raw(X: Any) -> Rows:
    """As the views take them."""
    return Rows((X,), dtype=np.float64)


def _incomplete(X: Any) -> np.ndarray:
    return np.isnan(np.asarray(X.sum(axis=1), float).ravel())


def _stacked(*parts: Any) -> Any:
    if any(map(scipy.sparse.issparse, parts)):
        return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, parts)), format="csr")
    return np.concatenate(parts)
