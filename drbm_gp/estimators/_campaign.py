"""What a GP estimator would measure next, in the user's tables and names."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from drbm_gp import deep_kernel
from drbm_gp._names import listing, match
from drbm_gp._warnings import warn
from drbm_gp.campaigns.climbing import check_goals, from_space, near_best
from drbm_gp.campaigns.coordinates import Coordinates
from drbm_gp.campaigns.filling import fill
from drbm_gp.campaigns.runs import Runs, aim_after, without_lines
from drbm_gp.campaigns.screening import screen
from drbm_gp.campaigns.space import Rule, Space, Unit
from drbm_gp.data.goals import Goals
from drbm_gp.data.tables import as_table
from drbm_gp.data.targets import are_runs
from drbm_gp.deep_kernel.acquisition.improvement import Aim
from drbm_gp.deep_kernel.fitted import Fitted, Separate, parts_of
from drbm_gp.deep_kernel.prediction.updating import at_labels
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import as_dense, thin
from drbm_gp.estimators._reading import outcomes
from drbm_gp.estimators._runs import Open, is_measured, open_runs
from drbm_gp.estimators._settings import random_rng
from drbm_gp.estimators._spaces import column_names, encoder, inputs_of

# The options by which columns are ranked.
_RANKED = 2048
# Expectation propagation takes about a second on 512 runs, and more leave no room for a misfit.
_MOST_RUNS = 512


class Search(NamedTuple):
    """The encoded `rows` to choose from, of which some are `allowed`, and the model by which they are chosen.

    The `aim` is None if it is to learn. So then are the `values`, the model's means at the runs that it was given.
    """

    rows: Any
    allowed: Bool[np.ndarray, " rows"]
    runs: Open
    fitted: Fitted | Separate
    aim: Aim | None = None
    values: Any = None

    @property
    def pending(self) -> np.ndarray:
        """An aim knows of failures in its own way. To learn, it is enough to stay away from them."""
        return np.vstack(self.runs if self.aim is None else [self.runs.running, self.runs.blank])


class InSpace(NamedTuple):
    """A search whose rows are these `points`. `inputs` has the model's name for each column that it needs."""

    search: Search
    space: Space
    points: Unit
    is_complete: bool
    inputs: dict[Any, Any]
    encode: Callable[[Unit], np.ndarray]


def suggest(model: Any, pool: Any, n: int, goal: Any, pending: Any) -> Int[np.ndarray, " n"]:
    _check_count(n)
    goals = None if _is_learning(goal) else goals_of(model, goal)
    search = in_pool(model, pool, goals, pending)
    if (left := int(search.allowed.sum())) < n:
        why = "have no label yet, are not pending, and did not come without a value"
        warn(f"only {left} different rows of the pool {why}")
    if not left:
        return np.empty(0, int)
    if search.aim and goals and goals.screens:
        return screen(model.fitted_, search.rows, n, search.aim, search.allowed)
    aim = search.aim or "learn"
    return deep_kernel.suggest(model.fitted_, search.rows, min(n, left), aim, search.allowed, search.pending)


def propose(model: Any, given: Any, n: int, goal: Any, where: Rule | None, pending: Any, seed: Any) -> pd.DataFrame:
    _check_count(n)
    rng = random_rng(seed)
    if not model.__sklearn_is_fitted__():
        return start(Space.of(given, where), n, pending, rng)
    goals = None if _is_learning(goal) else goals_of(model, goal)
    search, space, points, is_complete, inputs, encode = in_space(rng, model, given, n, goals, where, pending)
    if not (n := _at_most(n, len(points), is_complete)):
        points = points[:0]
    elif search.aim is None:
        points = points[deep_kernel.suggest(model.fitted_, search.rows, n, pending=search.pending)]
    else:
        is_new = functools.partial(model._labelled.are_new, model.scaling_, others=np.vstack(search.runs))
        points = from_space(rng, search.fitted, space, points, n, search.aim, encode, is_new, search.pending)
    table = space.table(points)[list(inputs)]
    return table.rename(columns=inputs) if hasattr(model, "feature_names_in_") else table


def in_pool(model: Any, pool: Any, goals: Goals | None, pending: Any) -> Search:
    if not as_table(pool).shape[0]:
        raise ValueError("the pool has no rows")
    rows = model._rows(_without_outcomes(model, as_table(pool)))
    runs = open_runs(model, pending, goals and goals.targets)
    allowed = model._labelled.are_new(model.scaling_, rows, np.vstack([runs.failed, runs.running]), distinct=True)
    untried = allowed & model._labelled.are_new(model.scaling_, rows, runs.blank) if len(runs.blank) else allowed
    if not untried.any():  # The rows without a target are the pool itself.
        untried, runs = allowed, runs._replace(blank=runs.blank[:0])
    search = Search(rows, untried, runs, model.fitted_)
    return search if goals is None else _aimed(search, model, goals, by_category=False)


def in_space(
    rng: np.random.Generator, model: Any, given: Any, n: int, goals: Goals | None, where: Rule | None, pending: Any
) -> InSpace:
    """With at least n points that have not been run, if there are so many."""
    if goals is not None:
        check_goals(goals)
    done, runs = labelled_runs(model), open_runs(model, pending, goals and goals.targets)
    fractional = [name for name, x in done.items() if x.dtype.kind == "f" and np.any(x.dropna() % 1)]
    space = Space.of(given, where, fractional)
    inputs = inputs_of(model, space)
    encode = encoder(model, space, inputs)
    known = None
    if len(done):  # The space may give one value to a column that the model lacks.
        known = space.place(done[list(inputs.values())].set_axis(list(inputs), axis=1).reindex(columns=space.names))

    points, is_complete = fill(rng, space, n + sum(map(len, runs)) + len(model._labelled.places), known)
    model._check(rows := encode(points))
    search = Search(rows, np.ones(len(rows), bool), runs, model.fitted_)
    if goals is not None:
        search = _aimed(search._replace(fitted=without_lines(model.fitted_)), model, goals, by_category=True)
    if goals is not None and known is not None:
        near = near_best(rng, space, known, search.values, goals)
        points = np.vstack([points, near[space.allows(near)]])
    points = points[model._labelled.are_new(model.scaling_, encode(points), np.vstack(runs), distinct=True)]
    search = search._replace(rows=encode(points), allowed=np.ones(len(points), bool))
    return InSpace(search, space, points, is_complete, inputs, encode)


def start(space: Space, n: int, pending: Any, rng: np.random.Generator) -> pd.DataFrame:
    """Conditions that fill the space, apart from the `pending` ones."""
    running = space.table(np.empty((0, len(space.names)))) if pending is None else pd.DataFrame(as_table(pending))
    if absent := [name for name in space.names if name not in running]:
        raise ValueError(f"the pending runs lack {listing(absent)}")
    points, is_complete = fill(rng, space, n + len(running))
    table = space.table(points)
    is_running = pd.MultiIndex.from_frame(table).isin(pd.MultiIndex.from_frame(running[space.names]))
    return table[~is_running].head(_at_most(n, np.sum(~is_running), is_complete)).reset_index(drop=True)


def pareto_front(model: Any, goal: Any) -> pd.DataFrame:
    return measured_runs(model).iloc[goals_of(model, goal).front(outcomes(model).to_numpy(float))]


def goals_of(model: Any, goal: Any) -> Goals:
    if isinstance(goal, Mapping) and (own := model.target_name_) and None in match(list(map(str, goal)), [own]):
        raise ValueError(f"the goal names {listing(list(goal))}, and the model's one target is {own!r}")
    goals = Goals.of(goal, model._target_names)
    if len(goals.lower) and not model._parts[0].likelihood.additive:
        raise ValueError("bounds are for targets that are numbers: maximize or minimize a label instead")
    return goals


def labelled_runs(model: Any) -> pd.DataFrame:
    """The labelled rows, if the model has kept them."""
    data = model._labelled.data
    return pd.DataFrame() if data is None else data.columns.decode(data.X, column_names(model))


def measured_runs(model: Any) -> pd.DataFrame:
    """Those beside their outcomes."""
    runs, measured = labelled_runs(model), outcomes(model)
    return pd.concat([runs.set_axis(measured.index), measured], axis=1) if len(runs) else measured


def _aimed(search: Search, model: Any, goals: Goals, by_category: bool) -> Search:
    parts = enumerate(parts_of(search.fitted))
    values = np.column_stack([model._labelled.as_given(at_labels(part), i) for i, part in parts])
    tried = _tried(model, goals, search.rows, search.runs, by_category)
    errors = None if tried is None else _unexplained(model)
    return search._replace(aim=aim_after(search.fitted, goals, values, errors, tried), values=values)


def _tried(model: Any, goals: Goals, options: Any, runs: Open, by_category: bool) -> Runs | None:
    """None if the model has not kept its rows."""
    if (data := model._labelled.data) is None:
        return None
    # Many blank targets are a pool, which says nothing of failure.
    failed = np.vstack([runs.failed, runs.blank]) if are_runs(len(runs.blank), len(data.X)) else runs.failed
    rows = np.vstack([data.X, failed])
    sample = as_dense(options[thin(np.arange(options.shape[0]), _RANKED)])
    coordinates = Coordinates.of(np.vstack([sample, rows]), model.columns_.categories, model.columns_.left_out)
    worked = np.pad(is_measured(model, goals.targets), (0, len(failed)))
    has_failed = np.arange(len(rows)) >= len(data.X)
    some = thin(np.arange(len(rows)), _MOST_RUNS)  # It keeps the last row, and so a failure if there is one.
    known, worked, has_failed = (padded(mask, mode="constant") for mask in (some >= 0, worked[some], has_failed[some]))
    return Runs(padded(rows[some]), known, worked, has_failed, coordinates, by_category)


def _unexplained(model: Any) -> np.ndarray:
    """For each target, the held-out squared error over the variance; NaN if no label was held out."""
    measured = outcomes(model)
    if not model._parts[0].likelihood.additive:
        return np.full(measured.shape[1], np.nan)
    errors = model.held_out_.filter(regex="^prediction").set_axis(measured.columns, axis=1) - measured
    return ((errors**2).mean() / measured.var()).to_numpy(float)


def _is_learning(goal: Any) -> bool:
    return isinstance(goal, str) and goal == "learn"


def _check_count(n: Any) -> None:
    if not isinstance(n, numbers.Integral) or n < 1:
        raise ValueError(f"n must be at least 1, not {n!r}")


def _at_most(n: int, left: int, is_complete: bool) -> int:
    if left < n:
        warn(f"{'the space has' if is_complete else 'the search found'} only {left} conditions that have not been run")
    return min(n, left)


def _without_outcomes(model: Any, pool: Any) -> Any:
    """A pool may be the table of runs itself."""
    names = set(model._target_names or [model.target_name_]) - set(column_names(model))
    return pool.drop(columns=list(names), errors="ignore") if isinstance(pool, pd.DataFrame) else pool
