"""`drbm-gp suggest`."""

from typing import Any

import numpy as np
import pandas as pd
from absl import flags
from sklearn.utils import _safe_indexing

from drbm_gp._names import listing, match
from drbm_gp.campaigns.files import read_space
from drbm_gp.cli import console
from drbm_gp.cli.campaign import read_pool, standing
from drbm_gp.cli.goals import parse_goal
from drbm_gp.cli.models import load_model, make_reader
from drbm_gp.cli.outputs import REGRESSION_COLUMNS, plain, predictions, write
from drbm_gp.cli.parsing import UsageError
from drbm_gp.data.cells import RUN_MARKS
from drbm_gp.estimators import AutoGPRegressor
from drbm_gp.estimators._regressor import by_target
from drbm_gp.io.schema import Schema

Cells = dict[str, np.ndarray]
# The chosen rows, their cells, their places in a pool, and the arguments of `standing` that say what they came from.
Chosen = tuple[Any, Cells, Cells, dict[str, Any]]


def run(values: flags.FlagValues) -> None:
    goal = parse_goal(values.goal or ("maximize" if values.space else "learn"))
    if not values.model_file:
        return write(_first_runs(values, goal), {}, values.out)
    model, schema = load_model(values.model_file)
    if not hasattr(model, "suggest"):
        raise UsageError(f"{values.model_file} holds a {type(model).__name__}, and only a GP can suggest rows")
    if isinstance(goal, dict) and schema.target and None in match(list(goal), [schema.target]):
        raise ValueError(f"--goal names {listing(list(goal))}, and the model's one target is {schema.target!r}")
    X, cells, places, search = (_from_space if values.space else _from_pool)(values, model, schema, goal)
    if values.figure:
        from drbm_gp import plots

        plots.save_figure(plots.pareto_front(model, goal, X), values.figure)
    _write_under_the_table(model, schema, cells, places | predictions(model, X, 0.95), values.out)
    if goal != "learn" and hasattr(model, "standing") and model.labelled_.data is not None:
        for line in standing(values, model, schema, goal=goal, batch=X, **search).lines():
            console.say(line)


def _first_runs(values: flags.FlagValues, goal: Any) -> Cells:
    """A table to begin with. It has the headings of the predictions that later rows will bring."""
    table = _proposed(values, AutoGPRegressor(), goal, None)
    targets = list(goal) if isinstance(goal, dict) else []
    blank = np.full((len(table), len(targets)), "")
    headings = by_target(dict.fromkeys(REGRESSION_COLUMNS, blank), targets) if len(targets) > 1 else REGRESSION_COLUMNS
    later = dict.fromkeys([*targets, *headings, "novelty"] if targets else [], np.full(len(table), ""))
    return _cells(table) | {name: column for name, column in later.items() if name not in table}


def _from_space(values: flags.FlagValues, model: Any, schema: Schema, goal: Any) -> Chosen:
    """Each row of the table of runs, if there is one, is labelled already or pending."""
    with console.unless_it_fails():
        runs = make_reader(values).features(values.data, schema) if values.data else None
    table = _proposed(values, model, goal, runs)
    space, where = read_space(values.space)
    return table, _cells(table), {}, {"options": space, "where": where, "pending": runs}


def _proposed(values: flags.FlagValues, model: Any, goal: Any, pending: Any) -> pd.DataFrame:
    space, where = read_space(values.space)
    table = model.propose(space, values.n, goal, where, pending, values.random_state)
    if table.empty:
        raise ValueError(f"every condition in {values.space} has been run already")
    return table


def _from_pool(values: flags.FlagValues, model: Any, schema: Schema, goal: Any) -> Chosen:
    X, kept, copies, marked = read_pool(values, model, schema)
    chosen = model.suggest(X, values.n, goal, marked)
    if not len(chosen):
        remedy = ": blank the marks of the rows that have not been started, and fit again" * (marked is not None)
        raise ValueError(f"every row of {values.data} is labelled already, or marked as running or failed{remedy}")
    rows, search = np.flatnonzero(kept)[chosen], {"options": X, "pending": marked}
    return _safe_indexing(X, chosen), {name: cells[rows] for name, cells in copies.items()}, {"row": rows + 1}, search


def _write_under_the_table(model: Any, schema: Schema, cells: Cells, ours: Cells, out: str | None) -> None:
    """The training table's columns come first, in its order. An outcome that is a number is marked as running."""
    count = len(next(iter(ours.values())))
    header = schema.header if schema.header and set(schema.names or ()) <= set(cells) else []
    targets = [header[j] for j in match(schema.targets or [schema.target or ""], header) if j is not None]
    mark = RUN_MARKS[0] if hasattr(model, "predict_interval") else ""
    table = dict.fromkeys(header, np.full(count, "")) | cells | dict.fromkeys(targets, np.full(count, mark))
    # An earlier suggestion may have brought our headings to the table.
    pasted = {name: ours.pop(name) for name in header if name in ours and name not in [*(schema.names or ()), *targets]}
    write(table | pasted, ours, out)


def _cells(table: pd.DataFrame) -> Cells:
    return {name: plain(column) for name, column in table.items()}
