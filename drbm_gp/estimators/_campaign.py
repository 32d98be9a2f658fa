"""What a GP estimator would measure next, in the user's tables and names."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from drbm_gp import deep_kernel
from drbm_gp._names import listing, match
from drbm_gp._names import suggest as hint
from drbm_gp._warnings import warn
from drbm_gp.data.columns import Columns
from drbm_gp.data.goals import Goals
from drbm_gp.data.space import Rule, Space, Unit
from drbm_gp.data.tables import as_table, stacked
from drbm_gp.data.targets import are_runs
from drbm_gp.deep_kernel.acquisition import batches
from drbm_gp.deep_kernel.acquisition.improvement import Aim
from drbm_gp.deep_kernel.prediction.updating import at_labels
from drbm_gp.engine.rows import as_dense
from drbm_gp.estimators._labelled import MOST_CELLS
from drbm_gp.estimators._reading import outcomes
from drbm_gp.estimators._settings import random_rng

# The best is usually near the best so far, where points that fill a space of many columns seldom fall. So a search also
# starts from this many points about the best runs, at these distances.
_NEAR_POINTS, _BEST_RUNS, _DISTANCES = 256, 4, (0.02, 0.06, 0.2)


def unfinished(columns: Columns, rows: Any) -> np.ndarray:
    """Encoded runs without a target, as a model keeps them: the latest, if there is no room for all."""
    return columns.blanked(as_dense(rows[-max(MOST_CELLS // rows.shape[1], 1) :]).astype(float))


def suggest(model: Any, pool: Any, n: int, goal: Any, pending: Any) -> Int[np.ndarray, " n"]:
    _check_count(n)
    aim = _aim(model, goal)
    if not as_table(pool).shape[0]:
        raise ValueError("the pool has no rows")
    rows = model._rows(_without_outcomes(model, as_table(pool)))
    running, failed = _running(model, pending, aim), _unfinished(model, aim)
    allowed = model._labelled.are_new(model.scaling_, rows, running, distinct=True)
    untried = allowed & model._labelled.are_new(model.scaling_, rows, failed) if len(failed) else allowed
    if untried.any():  # Otherwise the rows without a target are the pool itself.
        allowed, running = untried, np.vstack([running, failed])
    if allowed.sum() < n:
        why = "have no label yet, are not pending, and did not come without a value"
        warn(f"only {allowed.sum()} different rows of the pool {why}")
    if not allowed.any():
        return np.empty(0, int)
    return deep_kernel.suggest(model.fitted_, rows, min(n, int(allowed.sum())), aim, allowed, running)


def propose(model: Any, given: Any, n: int, goal: Any, where: Rule | None, pending: Any, seed: Any) -> pd.DataFrame:
    _check_count(n)
    rng = random_rng(seed)
    if not model.__sklearn_is_fitted__():
        return start(Space.of(given, where), n, pending, rng)
    aim, runs = _aim(model, goal), _runs(model)
    fractional = [name for name, x in runs.items() if x.dtype.kind == "f" and np.any(x.dropna() % 1)]
    space = Space.of(given, where, fractional)
    inputs = _inputs(model, space)
    encode = _encoder(model, space, inputs)
    running = np.vstack([_running(model, pending, aim), _unfinished(model, aim)])
    is_new = functools.partial(model._labelled.are_new, model.scaling_, others=running)

    points = space.fill(rng, n + len(running) + len(model._labelled.places))
    model._check(encode(points))
    if aim != "learn" and len(runs):
        best = runs.iloc[_best_runs(model, aim)][list(inputs.values())].set_axis(list(inputs), axis=1)
        points = np.vstack([points, _near(rng, space, space.place(best))])
    points = points[is_new(encode(points), distinct=True)]
    n = _at_most(n, len(points))
    if n and aim == "learn":
        points = points[deep_kernel.suggest(model.fitted_, encode(points), n, pending=running)]
    elif n:
        points = batches.from_space(model.fitted_, space, points, n, aim, encode, is_new, running)
    table = space.table(points)[list(inputs)]
    return table.rename(columns=inputs) if hasattr(model, "feature_names_in_") else table


def start(space: Space, n: int, pending: Any, rng: np.random.Generator) -> pd.DataFrame:
    """Conditions that fill the space, apart from the `pending` ones."""
    running = space.table(np.empty((0, len(space.names)))) if pending is None else pd.DataFrame(as_table(pending))
    if absent := [name for name in space.names if name not in running]:
        raise ValueError(f"the pending runs lack {listing(absent)}")
    table = space.table(space.fill(rng, n + len(running)))
    is_running = pd.MultiIndex.from_frame(table).isin(pd.MultiIndex.from_frame(running[space.names]))
    return table[~is_running].head(_at_most(n, np.sum(~is_running))).reset_index(drop=True)


def pareto_front(model: Any, goal: Any) -> pd.DataFrame:
    goals, runs = _goals(model, goal), _runs(model)
    measured = outcomes(model)
    table = pd.concat([runs.set_axis(measured.index), measured], axis=1) if len(runs) else measured
    return table.iloc[goals.front(measured.to_numpy(float))]


def _check_count(n: Any) -> None:
    if not isinstance(n, numbers.Integral) or n < 1:
        raise ValueError(f"n must be at least 1, not {n!r}")


def _at_most(n: int, left: int) -> int:
    if left < n:
        warn(f"the space has only {left} conditions that have not been run")
    return min(n, left)


def _goals(model: Any, goal: Any) -> Goals:
    if isinstance(goal, Mapping) and (own := model.target_name_) and None in match(list(map(str, goal)), [own]):
        raise ValueError(f"the goal names {listing(list(goal))}, and the model's one target is {own!r}")
    goals = Goals.of(goal, model._target_names)
    if len(goals.lower) and not model._parts[0].likelihood.additive:
        raise ValueError("bounds are for targets that are numbers: maximize or minimize a label instead")
    return goals


def _aim(model: Any, goal: Any) -> Any:
    if isinstance(goal, str) and goal == "learn":
        return goal
    return deep_kernel.aim(model.fitted_, _goals(model, goal), _values(model))


def _values(model: Any) -> np.ndarray:
    """The model's mean of each target at each row that it was given."""
    return np.column_stack([model._labelled.as_given(at_labels(part), i) for i, part in enumerate(model._parts)])


def _running(model: Any, pending: Any, aim: Any) -> np.ndarray:
    """Encoded. They may have other columns too."""
    table = None if pending is None else as_table(pending)
    if table is None or not table.shape[0]:
        return _without_result(model, None, aim)
    if table.ndim < 2:
        raise ValueError("pending must be a DataFrame or a matrix of runs, like a pool, and not their positions in it")
    if isinstance(table, pd.DataFrame) and hasattr(model, "feature_names_in_"):
        table = table.rename(columns=str).filter(list(model.feature_names_in_))
    return _without_result(model, model.encode(table), aim)


def _unfinished(model: Any, aim: Any) -> np.ndarray:
    """The runs that came without a target, or without one that the aim needs."""
    partly, data = ~_is_measured(model, aim), model._labelled.data
    rows = data.X[partly] if data is not None and are_runs(partly.sum(), np.sum(~partly)) else None
    return _without_result(model, stacked(model.unfinished_, rows), aim)


def _without_result(model: Any, rows: Any, aim: Any) -> np.ndarray:
    """Those of the rows that have not been measured since, once each."""
    if rows is None or not rows.shape[0]:
        return np.empty((0, model.n_features_in_))
    measured = model._labelled._replace(digests=model._labelled.digests[_is_measured(model, aim)])
    return np.asarray(as_dense(rows[measured.are_new(model.scaling_, rows, distinct=True)]), float)


def _is_measured(model: Any, aim: Any) -> Bool[np.ndarray, " given"]:
    """Which of the labelled rows have all the targets of the aim."""
    if aim == "learn" or model._target_names is None or model.held_out_ is None:
        return np.ones(len(model._labelled.digests), bool)
    return outcomes(model).iloc[:, list(aim.targets)].notna().all(axis=1).to_numpy()


def _without_outcomes(model: Any, pool: Any) -> Any:
    """A pool may be the table of runs itself."""
    names = set(model._target_names or [model.target_name_]) - set(_names(model))
    return pool.drop(columns=list(names), errors="ignore") if isinstance(pool, pd.DataFrame) else pool


def _runs(model: Any) -> pd.DataFrame:
    """The labelled rows, if the model has kept them."""
    data = model._labelled.data
    return pd.DataFrame() if data is None else data.columns.decode(data.X, _names(model))


def _names(model: Any) -> list[Any]:
    return list(getattr(model, "feature_names_in_", range(model.n_features_in_)))


def _inputs(model: Any, space: Space) -> dict[Any, Any]:
    """The model's name for each column of the space that it needs, in its own order."""
    names, given = _names(model), list(map(str, space.names))
    if not hasattr(model, "feature_names_in_") and len(given) == len(names) and set(space.names) != set(names):
        return dict(zip(space.names, names, strict=True))  # It has no names to go by.
    found = match(list(map(str, names)), given)
    for unknown in set(range(len(given))) - set(found):
        raise ValueError(f"the model has no column {given[unknown]!r}; {hint(given[unknown], list(map(str, names)))}")
    if absent := [name for j, name in enumerate(names) if found[j] is None and j not in model.columns_.left_out]:
        remedy = "give it a range, a list or one value; or if it is no condition, fit without it (in a shell, --ignore)"
        raise ValueError(f"the space lacks the model's column {listing(absent)}: {remedy}")
    fixed = {name for name, levels in space.levels.items() if len(levels) == 1}
    for j, reason in model.columns_.left_out.items():
        if (i := found[j]) is not None and space.names[i] not in fixed:
            remedy = "if it is a category, fit with it declared as one: astype('category'), or --categorical"
            raise ValueError(f"the space varies {names[j]!r}, which the model left out since it {reason}; {remedy}")
    for j in set(model.columns_.categories) - set(model.columns_.left_out):
        if space.is_ordered[found[j]]:
            raise ValueError(f"{names[j]!r} is a category, so the space must list its values, and not give a range")
    return {space.names[i]: name for i, name in zip(found, names, strict=True) if i is not None}


def _encoder(model: Any, space: Space, inputs: dict[Any, Any]) -> Callable[[Unit], np.ndarray]:
    """From points to the model's rows. Each level is read once, as it would be in a table."""
    table = space.table(np.zeros((max(map(len, space.levels.values()), default=1), len(space.names))))
    for name, levels in space.levels.items():
        table[name] = np.resize(levels, len(table))
    codes = np.asarray(model.encode(table[list(inputs)].rename(columns=inputs)), float)
    places = {name: _names(model).index(column) for name, column in inputs.items()}
    for name, j in places.items():
        if j not in model.columns_.left_out and (unread := np.isnan(codes[:, j])).any():
            raise ValueError(
                f"the model takes {name!r} for numbers, and the space has {table[name][unread.argmax()]!r}: fit "
                "with that column declared a category, by astype('category') or --categorical"
            )

    def encode(points: Unit) -> np.ndarray:
        rows = np.full((len(points), codes.shape[1]), np.nan)
        for name, values in space.columns(points).items():
            rows[:, places[name]] = codes[values, places[name]] if name in space.levels else values
        return rows

    return encode


def _best_runs(model: Any, aim: Aim) -> Int[np.ndarray, " few"]:
    """The leading ones in each objective."""
    gains = aim.signs * _values(model)[:, aim.targets[: len(aim.signs)]]
    return np.argsort(-gains, axis=0)[:_BEST_RUNS].ravel()


def _near(rng: np.random.Generator, space: Space, centres: Unit) -> Unit:
    moves = rng.choice(_DISTANCES, (_NEAR_POINTS, 1)) * rng.normal(size=(_NEAR_POINTS, centres.shape[1]))
    points = (rng.choice(centres, _NEAR_POINTS) + moves).clip(0, 1)
    return points[space.allows(points)]
