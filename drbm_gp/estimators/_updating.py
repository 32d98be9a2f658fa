"""More labels for a fitted GP estimator: by conditioning where that agrees with a new fit, and else by one."""

import copy
import numbers
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from drbm_gp import deep_kernel
from drbm_gp._warnings import warn
from drbm_gp.data import censoring, targets
from drbm_gp.data.dataset import Data
from drbm_gp.data.rules import Rules
from drbm_gp.data.tables import as_table
from drbm_gp.deep_kernel.prediction.predicting import predict_warped
from drbm_gp.deep_kernel.prediction.updating import labels_of
from drbm_gp.engine import plans
from drbm_gp.estimators import _ranges, _reading, _runs


def update(model: Any, X: Any, y: Any, **more: Any) -> None:
    """Nothing changes unless it succeeds. Rows without a target are only noted, as runs not to suggest."""
    labelled = model._labelled
    table = _reading.with_left_out_columns(model, as_table(X))
    y, names = _reading.read_targets(model, y, table.shape[0])
    y = targets.in_order(y, names, model._target_names)
    censored, marks = None, _runs.marks_of(model, y, table.shape[0])
    if is_regressor(model):
        y, censored = censoring.read(y, least=_reading.least_target(model))
    has_target = targets.has_target(y, getattr(model, "classes_", None))
    known = np.flatnonzero(has_target)
    draft = copy.copy(model)
    if labelled.data is not None and isinstance(table, pd.DataFrame):
        draft.columns_ = model.columns_.widened(table.iloc[known])
    rows = draft.encode(table)
    without_result = np.flatnonzero(~has_target | (marks != ""))
    runs: dict[str, Any] = _runs.noted(draft, rows[without_result], marks[without_result], before=model)
    runs["run_categories_"] = _runs.new_categories(draft, table)
    if not len(known):
        model.__dict__.update(runs)
        return
    index = _reading.row_names(table, start=_next_row(model))
    new = Data(draft.columns_, rows, np.asarray(y), None, model._target_names, index, **_reading.per_row(rows, **more))
    new = new._replace(censored=censored)
    new = draft._checked_targets(new.select(known), is_declared=isinstance(y, pd.Categorical))
    updated = _refitted(draft, new) if _needs_a_fit(model, new) else _conditioned(model, _without_copies(model, new))
    model.__dict__.update(vars(updated), **runs)


def _next_row(model: Any) -> int:
    """The first position after those in `held_out_`."""
    names = () if model.held_out_ is None else model.held_out_.index
    positions = (int(name) + 1 for name in names if isinstance(name, numbers.Integral))
    return max(positions, default=len(model._labelled.places))


def _needs_a_fit(model: Any, new: Data) -> bool:
    """Whether a new fit could differ from conditioning. A model that has not kept its rows can only warn of that."""
    if model._labelled.data is None:
        if reason := model._why_refit(new):
            warn(f"{reason}: this model has not kept its rows, so fit it again on all of them")
        return False
    if any(part.member.samples is not None for part in model._parts):
        return True
    if new.columns != model.columns_ or _ranges.changed_constants(model, model.scaling_, new.X):
        return True
    return not model._labelled.are_new(model.scaling_, new.X, distinct=True).all() or bool(model._why_refit(new))


def _without_copies(model: Any, new: Data) -> Data:
    """A row that the model has already, target and all, counts once."""
    if model.held_out_ is None or model._labelled.are_new(model.scaling_, new.X).all():
        return new
    digests = model._labelled.plus(new, model.scaling_, np.zeros((len(new.y), len(model._parts)), int)).digests
    y = np.concatenate([_reading.outcomes(model), new.y.reshape(len(new.y), -1)])
    is_copy = pd.DataFrame(y).assign(row=digests[:, 0]).duplicated().to_numpy()[-len(new.y) :]
    if is_copy.any():
        warn(f"{is_copy.sum()} rows repeat others exactly, target and all, and count once")
    return new.select(np.flatnonzero(~is_copy))


def _refitted(model: Any, new: Data) -> Any:
    data = model._labelled.data_with(new)
    if is_regressor(model):  # Older files hold the targets as they were given.
        data = data._replace(y=data.y.astype(float))
    with model._threads(len(data.y)):
        plans.run(model._plan(data, Rules()))
    return model


def _conditioned(old: Any, new: Data) -> Any:
    if not len(new.y):
        return old
    old._check(new.X)
    model = old._making_room(new)
    moments = predict_warped(model.fitted_, new.X)
    before = model._table(new.y, moments).set_axis(new.index.tolist())
    if is_regressor(old) and old.held_out_moments_ is not None:
        model.held_out_moments_ = tuple(map(np.concatenate, zip(old.held_out_moments_, moments, strict=True)))
    parts = list(model._parts)
    places = np.full((len(new.y), len(parts)), -1)
    for part, y in enumerate(model._laid_out(new, len(parts))):
        known = np.flatnonzero(targets.has_target(parts[part].likelihood.values(y)))
        if len(known):
            own = new.select(known)
            labels = Rules().labels(own.features, y[known], own.groups, is_regressor(model))
            places[known, part] = len(labels_of(parts[part])) + labels.place
            parts[part] = deep_kernel.update(parts[part], own.X[labels.first], labels.y, labels.samples)
    model._keep(parts)
    model.labelled_ = old._labelled.plus(new, old.scaling_, places)
    model.held_out_ = pd.concat([old.held_out_, before])[before.columns]
    return model
