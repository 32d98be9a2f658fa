"""The estimators that choose their own model: a weighted mean of least-squares GPs on views of the inputs."""

import sys
from typing import Any, Self

import numpy as np
import pandas as pd

from drbm_gp import deep_kernel, gp
from drbm_gp._arguments.automatic import AutoGPClassifierArguments, AutoGPRegressorArguments
from drbm_gp._warnings import warn
from drbm_gp.auto import entry
from drbm_gp.auto.candidates import Candidate, at_effort
from drbm_gp.auto.fitting import FOLDS, FOLDS_OF_GROUPS, Report
from drbm_gp.auto.importances import importances
from drbm_gp.auto.learning import ViewLearner
from drbm_gp.auto.maps import Rescale
from drbm_gp.auto.views import views_for
from drbm_gp.data.columns import Columns
from drbm_gp.data.dataset import Data
from drbm_gp.data.folds import Folds, is_grouped, partition
from drbm_gp.data.kinds import Kind
from drbm_gp.data.survey import with_gaps_filled
from drbm_gp.deep_kernel.inference import is_held_out
from drbm_gp.deep_kernel.networks import Then
from drbm_gp.deep_kernel.prediction import updating
from drbm_gp.deep_kernel.running import diagnostics
from drbm_gp.deep_kernel.running.host import of_kept
from drbm_gp.engine.job import Plan
from drbm_gp.engine.precision import computing_in, dtype_of
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators._classifier import Classifier
from drbm_gp.estimators._gp import Result, Task
from drbm_gp.estimators._regressor import Regressor
from drbm_gp.estimators._resolved import Settings
from drbm_gp.estimators._run import Run
from drbm_gp.estimators._settings import random_key, random_rng
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.metrics import expected_error
from drbm_gp.gp.likelihoods import LeastSquares, LeastSquaresClasses

# A network adds to components and graphs on many wide signals, such as photographs.
_ROWS_FOR_NETWORK, _COLUMNS_FOR_NETWORK = 5000, 256


def fit_automatic(task: Task) -> Plan[Result]:
    """Learns views from all the rows, and fits the mixture of GPs on them."""
    run, data, labels, likelihood, _, which, censored, bounds = task
    recipe, dtype = run.recipe(), dtype_of("auto")
    candidates = at_effort(recipe.effort, recipe.candidates)
    if labels.groups is not None and not labels.groups.any():
        labels = labels._replace(groups=None)  # One group can be no fold.
    scaling, kind = run.survey(data, "raw", "auto")
    scaling = with_gaps_filled(scaling, data.matrices).replace(dtype=np.dtype(dtype).name)
    learner = ViewLearner(scaling.rows(*data.matrices), kind, scaling)
    x = labels.inputs(scaling.rows(data.X))
    tuning = deep_kernel.Recipe()
    if _wants_network(recipe, candidates, learner.rows, kind):
        learner.network, tuning = yield from _network(run, learner.rows, x, labels.y, kind)

    rng, key = random_rng(recipe.random_state), random_key(recipe.random_state)
    fold = partition(rng, labels, likelihood.classes(labels.y), FOLDS_OF_GROUPS if is_grouped(labels.groups) else FOLDS)
    with computing_in(dtype):
        views = views_for(learner, candidates, len(x)).replace(tuning=tuning, scaling=scaling)
        run.say(f"trying {len(views.families)} candidates")
        folds = Folds.of(fold, is_grouped(labels.together), labels.samples)
        method = deep_kernel.Recipe(bounds=bounds)
        fitted, report = entry.fit_on_host(key, views, x, labels.y, likelihood, folds, method, censored=censored)
        shares = importances(rng, fitted, Rows(data.matrices, dtype=np.float64))

    for message in diagnostics.of_labels(report, labels.y, labels.first):
        warn(message + which)
    table = _table_of(views.names, fitted, report)
    if run.estimator.verbose:
        print(table.query("weight > 0").to_string(index=False, float_format="{:.3g}".format), file=sys.stderr)
    error, error_std = _score(fitted, of_kept(report))
    attributes = {
        "kind_of_data_": kind,
        "recipe_": recipe,
        "candidates_": table,
        "expected_error_": error,
        "expected_error_std_": error_std,
        "feature_importances_": shares,
    }
    return Result(fitted, report, attributes)


class _Automatic:
    """What the two estimators share."""

    def _fit_target(self, task: Task) -> Plan[Result]:
        return fit_automatic(task)

    def _check_size(self, likelihood: gp.Likelihood, y: np.ndarray) -> None:
        with computing_in(dtype_of("auto")):
            entry.check_size(y)


class AutoGPRegressor(_Automatic, Regressor, AutoGPRegressorArguments):
    __doc__ = AutoGPRegressorArguments.__doc__ or ""

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Learns views from all the rows, and GPs on them from y. The arguments are as for `GPRegressor.fit`.

        >>> from drbm_gp.estimators import AutoGPRegressor
        >>> X = np.linspace(0, 6, 30)[:, None]
        >>> model = AutoGPRegressor("low").fit(X, np.sin(X[:, 0]))
        >>> print(model.predict([[np.pi / 2]]).round(1), model.expected_error_ < 0.1)
        [1.] True
        """
        return self._fit(X, y, X_unlabeled, groups=groups)

    def _likelihoods(self, count: int, known_noise: bool) -> list[gp.Likelihood]:
        return [LeastSquares()] * count


class AutoGPClassifier(_Automatic, Classifier, AutoGPClassifierArguments):
    __doc__ = AutoGPClassifierArguments.__doc__ or ""

    def _likelihood(self) -> gp.Likelihood:
        return LeastSquaresClasses()


def _wants_network(recipe: Settings, candidates: list[Candidate], everything: Rows, kind: Kind) -> bool:
    """At medium effort, only where its features have been found to repay their time."""
    if not any(candidate.view in ("network", "network directions") for candidate in candidates):
        return False
    is_asked_for = recipe.effort == "high" or recipe.candidates is not None
    rows, columns = everything.shape
    return is_asked_for or (kind == "signals" and rows >= _ROWS_FOR_NETWORK and columns >= _COLUMNS_FOR_NETWORK)


def _network(run: Run, everything: Rows, x: Rows, y: np.ndarray, kind: Kind) -> Plan[tuple[Then, deep_kernel.Recipe]]:
    """A DBN of all the rows as a view, and the recipe by which to fine-tune it."""
    dbn = DBN(random_state=run.estimator.random_state, verbose=run.estimator.verbose)
    labelled, *others = everything.parts
    yield from dbn._plan(Data(Columns({}, [], {}), labelled, None, *others), run.rules)
    x = dbn.scaling_.rows(*x.parts).select(x.places)
    dropout, adversarial = run.rules.tuning_perturbation(kind, x, y)
    view = Then(Rescale(dbn.scaling_.shift, dbn.scaling_.scale), dbn.stack_)
    return view, deep_kernel.Recipe(fine_tune_dropout=dropout, fine_tune_adversarial=adversarial)


def _table_of(names: list[str], fitted: deep_kernel.Fitted, report: Report) -> pd.DataFrame:
    each = [gp.Moments._make(part[~report.outliers, ..., i] for part in report.each) for i in range(len(names))]
    table = pd.DataFrame(
        {
            "candidate": names,
            "held_out_score": [_score(fitted, own)[0] if is_held_out(own).any() else np.nan for own in each],
            "log_evidence": report.log_evidence,
            "labels": [is_held_out(own).sum() for own in each],
            "weight": report.weights,
        }
    )
    return table.dropna().sort_values(["weight", "held_out_score"], ascending=[False, True], ignore_index=True)


def _score(fitted: deep_kernel.Fitted, held_out: gp.Moments) -> tuple[float, float]:
    """The RMSE or the error rate of the labels that have latent moments, and its standard error."""
    held = is_held_out(held_out)
    moments = fitted.unwarped(updating.of_labels(fitted, held_out))
    predicted: Any = gp.Moments._make(np.asarray(part)[held] for part in moments)
    y = fitted.y_mean + fitted.y_scale * fitted.y[held]
    if (truth := fitted.likelihood.classes(y)) is None:
        return expected_error(y if fitted.warp is None else fitted.warp.inverse(y), predicted.mean, are_classes=False)
    return expected_error(truth, fitted.likelihood.log_odds(predicted).argmax(axis=1), are_classes=True)
