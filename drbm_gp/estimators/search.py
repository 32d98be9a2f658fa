"""Sweeps: many settings of one estimator, trained side by side."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from drbm_gp.deep_kernel.splitting import folds
from drbm_gp.engine.job import Plan
from drbm_gp.engine.plans import run_together
from drbm_gp.estimators._base import Estimator, open_checkpoints, rules_of
from drbm_gp.estimators._data.rules import Rules
from drbm_gp.estimators._data.targets import check_label_sets, check_targets, encode_classes, is_label_sets
from drbm_gp.estimators._settings import random_rng
from drbm_gp.estimators.dbn import DBN
from drbm_gp.estimators.rbm_classifier import RBMClassifier


class Sweep(NamedTuple):
    """The outcome of `sweep`.

    Attributes:
      results: a row for each trial: its settings, `validation_score` (higher is better) and `status`.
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
      groups: passed to a GP's `fit`. The validation rows are then whole groups too.
      X_val: validation inputs. An `RBMClassifier` also stops early on them.
      y_val: their targets.
      holdout: the share of X to validate on, if there is no `X_val`.
      scoring: maps (fitted estimator, X_val, y_val) to a score. The default is the estimator's `score`:
        accuracy, R², or for a `DBN` the share of variance that it reconstructs.
      max_together: the most trials in one `vmap`. The default is as many as fit in memory.
      random_state: the seed for the split and for a random search.
    """
    if not hasattr(estimator, "_check_settings"):
        raise TypeError(
            f"sweep takes a DBN, RBMClassifier, GPRegressor or GPClassifier: for {type(estimator).__name__}, "
            "use scikit-learn's GridSearchCV"
        )
    candidates = list(
        sklearn.model_selection.ParameterGrid(settings)
        if n_trials is None
        else sklearn.model_selection.ParameterSampler(settings, n_trials, random_state=random_state)
    )
    trials: list[Any] = [clone(estimator) for _ in candidates]
    for trial, candidate in zip(trials, candidates, strict=True):
        vars(trial).pop("_is_clone", None)  # The values are not cloned here, so a network is taken as it is given.
        trial.set_params(**candidate)._check_settings()
    if X_val is not None and y_val is None and not isinstance(estimator, DBN):
        raise ValueError("X_val and y_val must be given together")
    if groups is not None and isinstance(estimator, DBN | RBMClassifier):
        raise ValueError("groups applies only to the GP estimators")
    checker = clone(estimator)
    data = checker._check_data(X, y=y, X_unlabeled=X_unlabeled, groups=groups, X_val=X_val, y_val=y_val)
    rules = rules_of(estimator.checkpoint_dir)
    held = np.empty(0, int) if X_val is not None else _hold_out(checker, rules, data, holdout, random_state)

    described = [f"{k}={v}" for candidate in candidates for k, v in sorted(candidate.items())]
    stages = open_checkpoints(estimator, data, trials=described, max_together=max_together)
    validation = data["X_val"], data["y_val"]
    if hasattr(checker, "feature_names_in_"):
        validation = pd.DataFrame(validation[0], columns=checker.feature_names_in_), validation[1]
    unused = ("groups",) if isinstance(estimator, RBMClassifier) else ("X_val", "y_val")
    data = {name: value for name, value in data.items() if name not in unused}
    best: list[tuple[float, int, Any]] = []

    def plan(i: int) -> Plan[dict[str, Any]]:
        trial, trials[i] = trials[i]._adopt_columns(checker), None  # Only the best trial outlives its plan.
        try:
            yield from trial._plan(rules=rules, **data)
        except FloatingPointError as error:
            return {"validation_score": math.nan, "status": str(error)}
        score = float(scoring(trial, *validation) if scoring else trial.score(*validation))
        if not math.isnan(score):
            best[:] = [max([*best, (score, -i, trial)], key=lambda entry: entry[:2])]
        return {"validation_score": score, "status": "ok"}

    with estimator._threads(data["X"].shape[0]):
        outcomes = run_together([plan(i) for i in range(len(trials))], stages, max_together)
    if not best:
        raise FloatingPointError(f"no trial has a score; the first one's status: {outcomes[0]['status']}")
    results = pd.DataFrame(candidates, dtype=object).infer_objects().join(pd.DataFrame(outcomes))
    return Sweep(results, best[0][2], candidates[-best[0][1]], held)


def _hold_out(estimator: Estimator, rules: Rules, data: dict[str, Any], share: float, random_state: int) -> np.ndarray:
    """Moves some rows of `data` to its X_val and y_val, and returns them."""
    if not 0 < share < 1:
        raise ValueError(f"holdout must be between 0 and 1, not {share!r}")
    rows = data["X"].shape[0]
    strata = np.zeros(rows)
    if isinstance(estimator, RBMClassifier) and is_label_sets(data["y"]):
        check_label_sets(data["y"], rows)
    elif is_classifier(estimator):
        classes, strata = encode_classes(estimator, data["y"], rows)
        data["y"] = classes[strata]
    elif not isinstance(estimator, DBN):
        values = check_targets(estimator, data["y"], rows)
        data["y"] = data["y"] if values.ndim == 2 and isinstance(data["y"], pd.DataFrame) else values
    held = folds(random_rng(random_state), strata, share, data["groups"], rules.held_together(data["X"], share * rows))[
        0
    ]
    kept = np.setdiff1d(np.arange(rows), held)
    data["X_val"], data["X"] = data["X"][held], data["X"][kept]
    if data["y"] is not None:
        data["y_val"], data["y"] = _safe_indexing(data["y"], held), _safe_indexing(data["y"], kept)
    if data["groups"] is not None:
        data["groups"] = np.asarray(data["groups"])[kept]
    return held
