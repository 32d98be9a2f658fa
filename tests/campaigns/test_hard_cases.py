"""Campaigns on ordinary laboratory problems, on which a plain expected improvement wastes its runs."""

import itertools

import numpy as np
import pandas as pd
import pytest

from drbm_gp import load, save
from drbm_gp.estimators import AutoGPRegressor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

CUBE = dict.fromkeys("abcd", (0.0, 1.0))


def test_while_no_run_keeps_the_bound_it_seeks_one_that_does():
    def outcomes(x):
        return pd.DataFrame({"y": -x.sum(axis=1), "off": ((x - 0.85) ** 2).sum(axis=1)})

    runs = pd.DataFrame(np.random.default_rng(0).uniform(0, 0.6, (20, 4)), columns=list(CUBE))
    goal, model = {"y": "maximize", "off": ("<", 0.05)}, AutoGPRegressor()
    assert model.fit(runs, outcomes(runs)).standing(CUBE, goal).best.empty
    for _ in range(3):
        runs = pd.concat([runs, model.fit(runs, outcomes(runs)).propose(CUBE, 1, goal)], ignore_index=True)
    assert outcomes(runs).off.min() < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_on_a_saturating_yield_is_six_different_experiments(seed):
    space = {"catalyst": (0.1, 5.0), "T": (20.0, 100.0), "ligand": ["P", "Q", "R"]}

    def result(x):
        ligand = x.ligand.map({"P": 95, "Q": 70, "R": 50})
        return ligand * x.catalyst / (x.catalyst + 0.5) / (1 + np.exp(-(x["T"] - 45) / 8))

    runs = AutoGPRegressor().propose(space, 24, random_state=seed)
    model = AutoGPRegressor().fit(runs, result(runs) + np.random.default_rng(seed).normal(size=24))
    best = model.propose(space, 1)
    batch = pd.concat([best, model.propose(space, 6, pending=best)])
    for a, b in itertools.combinations(batch.itertuples(), 2):
        assert a.ligand != b.ligand or abs(a.catalyst - b.catalyst) > 0.1 or abs(a.T - b.T) > 1.6


def test_a_solvent_whose_first_runs_were_unlucky_is_found():
    space = {"T": (20.0, 120.0), "hours": (1.0, 10.0), "solvent": ["first", "second", "third"]}

    def result(x):
        best_temperature = x.solvent.map({"first": 50, "second": 95, "third": 70})
        height = x.solvent.map({"first": 70, "second": 95, "third": 40})
        return height * np.exp(-(((x["T"] - best_temperature) / 25) ** 2) - ((x.hours - 6) / 8) ** 2)

    runs = AutoGPRegressor().propose(space | {"T": (20.0, 70.0)}, 12)
    assert result(runs).groupby(runs.solvent).max().idxmax() == "first"
    for _ in range(4):
        runs = pd.concat([runs, AutoGPRegressor().fit(runs, result(runs)).propose(space, 4)], ignore_index=True)
    assert result(runs).max() > 75


@pytest.mark.parametrize("mark", ["failed", np.nan])
def test_it_learns_where_runs_fail(mark, tmp_path):
    space, failed = {"a": (0.0, 1.0), "b": (0.0, 1.0)}, []
    for rng in map(np.random.default_rng, range(4)):
        runs = pd.DataFrame({"a": np.r_[rng.uniform(0, 0.7, 20), rng.uniform(0.7, 1, 8)], "b": rng.random(28)})
        for _ in range(3):
            y = (10 * runs.a - (runs.b - 0.5) ** 2).astype(object).where(runs.a < 0.7, mark)
            save(AutoGPRegressor().fit(runs, y), tmp_path / "model")
            runs = pd.concat([runs, load(tmp_path / "model").propose(space, 4)], ignore_index=True)
        assert runs.a[28:][runs.a < 0.7].max() > 0.6 and runs.a[28:].max() < 0.85
        failed.append(runs.a[28:] >= 0.7)
    assert np.mean(failed) < 0.5
