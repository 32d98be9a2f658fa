"""`standing`, in the user's tables and names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from drbm_gp import deep_kernel
from drbm_gp._names import listing, match
from drbm_gp.campaigns.space import is_number
from drbm_gp.campaigns.standing import Standing, chance_of_better, expected_gain
from drbm_gp.engine.rows import as_dense
from drbm_gp.estimators import _campaign
from drbm_gp.estimators._reading import outcomes
from drbm_gp.estimators._runs import Open, as_given, encoded, open_runs
from drbm_gp.estimators._settings import random_rng
from drbm_gp.estimators._spaces import column_names

# The batch whose gain is told, unless one is given.
_BATCH = 4


def standing(model: Any, options: Any, goal: Any, batch: Any, margin: Any, where: Any, pending: Any) -> Standing:
    data = model._labelled.data
    if data is None:
        raise ValueError("a standing needs the runs, and this model has not kept them: it keeps only a small table")
    goals, rng = _campaign.goals_of(model, goal)._replace(screens=False), random_rng(model.random_state)
    if isinstance(options, Mapping):
        search = _campaign.in_space(rng, model, options, _BATCH, goals, where, pending).search
    else:
        search = _campaign.in_pool(model, options, goals, pending)
    assert search.aim is not None
    rows, measured = as_dense(search.rows[np.flatnonzero(search.allowed)]), outcomes(model)
    batch = encoded(model, batch)
    if batch is None and len(rows):
        batch = rows[deep_kernel.suggest(search.fitted, rows, min(_BATCH, len(rows)), search.aim, None, search.pending)]
    batch = rows[:0] if batch is None else as_dense(batch)

    objectives = list(goals.targets[: len(goals.signs)])
    margins = _margins(model, measured.iloc[:, objectives], objectives, search.aim.margin, margin)
    best = goals.front(search.values)[: 1 if len(objectives) == 1 else None]
    gain = expected_gain(search.fitted, search.aim, batch, search.pending) if len(best) else np.nan
    rows = np.vstack([rows, batch, search.pending])
    chance = chance_of_better(rng, search.fitted, search.aim, rows, data.X[best], np.array(list(margins.values())))
    if (measured.iloc[:, objectives].nunique() == 1).any():  # Nothing then says how large a gain could be.
        gain = chance = np.nan
    best_runs = _campaign.measured_runs(model).iloc[best].dropna(axis=1, how="all")
    return Standing(best_runs, gain, chance, margins, *without_result(model, search.runs))


def without_result(model: Any, runs: Open | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs that failed or are blank, and those that are running."""
    runs = runs or open_runs(model, None, None)
    names = column_names(model)
    return as_given(model, np.vstack([runs.failed, runs.blank]), names), as_given(model, runs.running, names)


def _margins(model: Any, measured: Any, objectives: list[int], least: Any, given: Any) -> dict[Any, float]:
    """For each objective, from one number, a dict of some of them, or None."""
    with_noise, without = (
        deep_kernel.predict(model.fitted_, model._labelled.data.X, include_noise=noisy).variance
        for noisy in (True, False)
    )
    noise = np.sqrt(np.median((with_noise - without).clip(0).reshape(len(measured), -1), axis=0))[objectives]
    usual = dict(zip(measured, np.maximum(noise, least).tolist(), strict=True))
    if given is None:
        return usual
    if not isinstance(given, Mapping) and len(usual) > 1:
        raise ValueError(f"with several objectives, margin must be a dict of some of {listing(list(usual))}")
    given = dict(given) if isinstance(given, Mapping) else dict.fromkeys(usual, given)
    places = match(list(map(str, given)), list(map(str, usual)))
    if unknown := [name for name, place in zip(given, places, strict=True) if place is None]:
        raise ValueError(f"margin names {listing(unknown)}, and the objectives are {listing(list(usual))}")
    if not all(is_number(value) and 0 <= value < np.inf for value in given.values()):
        raise ValueError(f"a margin must be a number that is at least 0, not {listing(list(given.values()))}")
    return usual | {list(usual)[place or 0]: value for place, value in zip(places, given.values(), strict=True)}
