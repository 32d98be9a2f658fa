"""Sweeps: many settings of one estimator, trained side by side."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import _safe_indexing

from drbm_gp.data import censoring, targets
from drbm_gp.data.dataset import Data
from drbm_gp.data.folds import folds
from drbm_gp.data.rules import Rules
from drbm_gp.engine.halving import run_trials
from drbm_gp.engine.job import Plan
from drbm_gp.estimators._base import Estimator
from drbm_gp.estimators._run import is_trained, open_run, unfrozen
from drbm_gp.estimators._settings import random_rng
from drbm_gp.estimators.dbn import DBN


class Sweep(NamedTuple):
    """The outcome of `sweep`.

    Attributes:
      results: a row for each trial: its settings, `validation_score` (higher is better), `status`, and the share of
        its epochs that it `trained` for. One that was dropped has no `validation_score`, but an `early_score`.
      best_estimator: the fitted trial with the highest score. It has not trained on the validation rows.
      best_settings: its settings.
      validation_rows: the rows of X that were held out; empty if `X_val` was given.
    """

    results: pd.DataFrame
    best_estimator: Any
    best_settings: dict[str, Any]
    validation_rows: np.ndarray


def sweep(
    estimator: Estimator,
    settings: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    X: Any,
    y: Any = None,
    *,
    n_trials: int | None = None,
    X_unlabeled: Any = None,
    groups: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    holdout: float = 0.2,
    scoring: Callable[[Any, Any, Any], float] | None = None,
    halving: bool = True,
    max_together: int | None = None,
    random_state: int = 0,
) -> Sweep:
    """Fits `estimator` with many settings and scores each on validation data.

    Trials of the same shapes train as one compiled `vmap`, spread over all devices, with the data held once.
    One that diverges is marked, and does not affect the others. If the estimator has a `checkpoint_dir`, the
    sweep resumes from it.

    Args:
      estimator: gives the settings that are not swept.
      settings: values for each swept argument, as for scikit-learn's `GridSearchCV`; `network__epochs` is an
        argument of the network. In a random search a value may be a `scipy.stats` distribution.
      X: the inputs.
      y: the targets; None for a `DBN`.
      n_trials: makes it a random search of this many trials, rather than a grid.
      X_unlabeled: passed to `fit`.
      groups: passed to `fit`. The validation rows are then whole groups too.
      X_val: validation inputs. An `RBMClassifier` also stops early on them.
      y_val: their targets.
      holdout: the share of X to validate on, if there is no `X_val`.
      scoring: maps (fitted estimator, X_val, y_val) to a score. The default is the estimator's `score`:
        accuracy, R², or for a `DBN` the share of variance that it reconstructs.
      halving: of 8 or more trials, finish only those that score best after a part of their epochs. False finishes all.
      max_together: the most trials in one `vmap`. The default is as many as fit in memory, or a pair when halving
        on a CPU.
      random_state: the seed for the split and for a random search.

    >>> from drbm_gp.estimators import sweep
    >>> from drbm_gp.estimators import GPRegressor
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> sweep(GPRegressor(), {"kernel": ["linear", "gaussian"]}, X, np.sin(X[:, 0])).best_settings
    {'kernel': 'gaussian'}
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(f"sweep takes one of our estimators: for {type(estimator).__name__}, use GridSearchCV")
    if X_val is not None and y_val is None and not isinstance(estimator, DBN):
        raise ValueError("X_val and y_val must be given together")
    if n_trials is None:
        candidates = list(sklearn.model_selection.ParameterGrid(settings))
    else:
        candidates = list(sklearn.model_selection.ParameterSampler(settings, n_trials, random_state=random_state))
    for candidate in candidates:
        _trial(estimator, candidate)  # A wrong setting is refused before any work.
    held = np.empty(0, int)

    def read(reader: Estimator, rules: Rules) -> Data:
        nonlocal held
        data = reader._read(rules, X, y, X_unlabeled, groups=groups, X_val=X_val, y_val=y_val)
        if X_val is None:
            data, held = _hold_out(reader, rules, data, holdout, random_state)
        return data

    reader = clone(estimator)
    described = [f"{k}={v}" for candidate in candidates for k, v in sorted(candidate.items())]
    identity = {"trials": described, "max_together": max_together}
    shared, rules, stages = open_run(estimator, lambda rules: read(reader, rules), **identity)
    validation = (X_val, y_val) if X_val is not None else (_rows_of(X, held), _rows_of(y, held))
    best: list[tuple[float, int, Any]] = []  # Only the best trial outlives its plan.
    outcomes: list[dict[str, Any]] = [{} for _ in candidates]

    def plan(i: int) -> Plan[Estimator | FloatingPointError]:
        trial = _trial(estimator, candidates[i])
        # A trained network has its own reading of the table.
        is_read_alike = not any(is_trained(unfrozen(getattr(model, "network", None))) for model in (trial, reader))
        is_read_alike = is_read_alike or "network" not in candidates[i]
        data = shared if is_read_alike else read(trial, rules)
        try:
            yield from trial._adopt_columns(reader if is_read_alike else trial)._plan(data, rules)
        except FloatingPointError as error:
            return error
        return trial

    def judge(i: int, trial: Any, trained: float) -> float:
        row = {"validation_score": math.nan, "status": "ok", "trained": trained, "early_score": math.nan}
        if isinstance(trial, FloatingPointError):
            outcomes[i] = row | {"status": str(trial), "trained": math.nan}
            return math.nan
        score = float(scoring(trial, *validation) if scoring else trial.score(*validation))
        outcomes[i] = row | (
            {"status": "dropped", "early_score": score} if trained < 1 else {"validation_score": score}
        )
        if trained == 1 and not math.isnan(score):
            best[:] = [max([*best, (score, -i, trial)], key=lambda entry: entry[:2])]
        return score

    with estimator._threads(shared.X.shape[0]):
        run_trials(plan, len(candidates), judge, halving=halving, checkpoints=stages, max_together=max_together)
    if not best:
        raise FloatingPointError(f"no trial has a score; the first one's status: {outcomes[0]['status']}")
    results = pd.DataFrame(candidates, dtype=object).infer_objects().join(pd.DataFrame(outcomes))
    _, place, winner = best[0]
    return Sweep(results, winner, candidates[-place], held)


def _trial(estimator: Estimator, settings: dict[str, Any]) -> Estimator:
    trial = clone(estimator)
    vars(trial).pop("_is_clone", None)  # The values are not cloned here, so a network is taken as it is given.
    trial.set_params(**settings)._check_settings()
    return trial


def _hold_out(
    estimator: Estimator, rules: Rules, data: Data, share: float, random_state: int
) -> tuple[Data, np.ndarray]:
    """The data with some of its labelled rows moved to validation, and where those were among the rows of X."""
    if not 0 < share < 1:
        raise ValueError(f"holdout must be between 0 and 1, not {share!r}")
    rows = data.X.shape[0]
    strata, values = np.zeros(rows), None
    if is_regressor(estimator):
        data, values = data._replace(given_y=None), data.y
    elif is_classifier(estimator) and data.target_names is None:
        classes, values = targets.encode_classes(data.y)
        data, strata = data._replace(y=classes[values]), values
    together = rules.held_together(data.features, values, share * rows)
    held = folds(random_rng(random_state), strata, share, data.groups, together)[0]
    validation = data.select(held)
    training = data.select(np.setdiff1d(np.arange(rows), held))
    y_val = censoring.written(validation.y, validation.censored)
    return training._replace(X_val=validation.X, y_val=y_val), validation.positions


def _rows_of(table: Any, rows: np.ndarray) -> Any:
    if table is None:
        return None
    return _safe_indexing(table.tocsr() if scipy.sparse.issparse(table) else table, rows)
