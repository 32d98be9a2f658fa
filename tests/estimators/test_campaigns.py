"""`propose`, several goals, and runs that are pending or failed."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest

from drbm_gp import deep_kernel, load, plots, save
from drbm_gp.estimators import AutoGPRegressor, GPRegressor, _campaign

pytestmark = pytest.mark.slow

SPACE = {"T": (20.0, 120.0), "hours": (1.0, 10.0), "solvent": ["DMF", "THF"]}
BOTH = {"yield": "maximize", "cost": "minimize"}
RUNS = GPRegressor().propose(SPACE, 24)
POOL = GPRegressor().propose(SPACE, 300, random_state=1)


def outcomes(x):
    """The best yield is 90, at 80 degrees for 6 hours in THF."""
    peak = np.exp(-(((x["T"] - 80) / 40) ** 2) - ((x.hours - 6) / 6) ** 2)
    return pd.DataFrame({"yield": (70 + 20 * (x.solvent == "THF")) * peak, "cost": x.hours, "impurity": x["T"] / 30})


def test_the_estimators_seed_starts_another_campaign():
    other = GPRegressor(random_state=1).propose(SPACE, 24)
    assert other.equals(POOL[:24]) and not other.equals(RUNS)


@functools.cache
def _fitted(several):
    y = outcomes(RUNS)
    return GPRegressor(kernel="matern52").fit(RUNS, y if several else y["yield"])


@pytest.fixture
def model():
    return copy.deepcopy(_fitted(False))


@pytest.fixture
def several():
    return _fitted(True)


def test_a_start_fills_the_space_and_can_be_run_as_written():
    space = {"T": (20, 120, 5), "rate": (1e-4, 1e-1, "log"), "n": (1, 4), "x": (0.1, 0.5, 0.1), "gas": "argon"}
    space |= {("a", "b", "c"): 1, "base": ["K", "Cs"], "pH": (6.0, 8.0)}
    runs = AutoGPRegressor().propose(space, 64)
    assert set(runs["T"]) == set(range(20, 121, 5)) and set(runs.x) == {0.1, 0.2, 0.3, 0.4, 0.5}
    assert runs.n.value_counts().tolist() == [16] * 4 and runs.n.dtype.kind == "i" and set(runs.gas) == {"argon"}
    assert np.abs(np.histogram(np.log10(runs.rate), [-4, -3, -2, -1])[0] - 21).max() <= 2
    np.testing.assert_allclose(runs[["a", "b", "c"]].sum(axis=1), 1)
    assert max(len(str(value)) for value in runs[["a", "b", "c", "pH"]].to_numpy().ravel()) <= 5
    more = AutoGPRegressor().propose(space, 4, pending=runs)
    assert not pd.concat([runs, more]).duplicated().any()


def test_it_climbs_past_any_point_of_a_dense_pool(model):
    dense, best = GPRegressor().propose(SPACE, 4000, random_state=2), model.propose(SPACE, 1)
    aim = _campaign.in_pool(model, dense, _campaign.goals_of(model, "maximize"), None).aim
    heights = deep_kernel.log_improvement(model.fitted_, model.encode(pd.concat([best, dense])), aim)
    assert heights.argmax() == 0


def test_three_rounds_find_the_best_conditions_and_compile_once(model, compilations):
    for turn in range(3):
        runs = model.propose(SPACE, 3)
        model.update(runs, outcomes(runs)["yield"])
        assert not turn or not compilations
        compilations.clear()
    assert model.held_out_.y.max() > 89.9 > 89.1 > outcomes(RUNS)["yield"].max()


def test_a_rule_holds_and_the_best_is_on_its_edge(model):
    runs = model.propose(SPACE, 3, where=lambda table: table["T"] <= 60)
    assert runs["T"][0] > 59 and runs["T"].max() <= 60 and list(runs) == list(SPACE)


@pytest.mark.parametrize("goal", ["maximize", "learn"])
def test_pending_runs_are_as_if_they_were_of_the_batch(model, goal):
    whole = model.suggest(POOL, 4, goal)
    running = POOL.iloc[whole[:2]].assign(note="started on Monday")
    assert model.suggest(POOL, 2, goal, pending=running).tolist() == whole[2:].tolist()


@pytest.mark.parametrize("how", ["fit", "update"])
def test_a_failed_run_is_not_proposed_again(model, how, tmp_path):
    (best,), y = model.suggest(POOL, 1, "maximize"), outcomes(RUNS)["yield"]
    failed = pd.concat([POOL.iloc[[best]], model.propose(SPACE, 1)])
    if how == "fit":
        model.fit(pd.concat([RUNS, failed]), np.r_[y, np.nan, np.nan])
    else:
        model.update(failed, [np.nan, None])
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    assert best not in model.suggest(POOL, 40, "maximize")
    assert not pd.concat([failed, model.propose(SPACE, 2)]).duplicated().any()


def test_rows_without_a_target_can_be_the_pool_itself():
    table = pd.concat([RUNS, POOL[:6]])
    model = GPRegressor(kernel="matern52").fit(table, outcomes(RUNS)["yield"].reindex(range(30)))
    assert sorted(model.suggest(table, 6, "maximize")) == list(range(24, 30))


def test_a_typed_value_counts_as_the_same_value_of_a_grid():
    grid, typed = np.linspace(0, 1, 11)[:, None], np.array([[0.0], [0.3], [0.6], [0.7], [1.0]])
    with pytest.warns(UserWarning, match="only 6 different"):
        chosen = GPRegressor().fit(typed, -((typed[:, 0] - 0.6) ** 2)).suggest(grid, 7, "maximize")
    assert sorted(chosen) == [1, 2, 4, 5, 8, 9]


def test_fewer_come_back_only_when_no_more_exist(model):
    small = {"T": (50, 70, 10), "hours": 5, "solvent": ["DMF", "THF"]}
    runs = model.propose(small, 4)
    model.update(runs[:3], outcomes(runs[:3])["yield"])
    with pytest.warns(UserWarning, match="only 2 conditions"):
        rest = model.propose(small, 4, pending=runs[3:])
    assert len(pd.concat([runs, rest]).drop_duplicates()) == 6


def test_a_bound_holds_the_search_back(several):
    goal = {"yield": "maximize", "impurity": ("<", 2)}
    for runs in several.propose(SPACE, 2, goal), POOL.iloc[several.suggest(POOL, 2, goal)]:
        assert runs["T"].between(50, 61).all() and set(runs.solvent) == {"THF"}


def test_two_objectives_spread_along_their_front(several, tmp_path):
    runs = several.propose(SPACE, 4, BOTH)
    assert runs["T"].between(65, 95).all() and runs.hours.max() < 7.5 and np.diff(np.sort(runs.hours)).min() > 0.3
    y, front = outcomes(RUNS), several.pareto_front(BOTH)
    beaten = [((y["yield"] > row["yield"]) & (y.cost <= row.cost)).any() for _, row in y.iterrows()]
    assert sorted(front.index) == list(y.index[~np.array(beaten)]) and list(front) == [*RUNS, *y]
    drawn = plots.pareto_front(several, BOTH, runs).axes[0].lines[0].get_xydata()
    np.testing.assert_array_equal(drawn[::-1], front[list(BOTH)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": SPACE | {"T": (120.0, 20.0)}}, "'T'.* the lower first"),
        ({"space": SPACE | {"T": (0.0, 20.0, "log")}}, "above 0"),
        ({"space": SPACE | {"T": (0, 20, 50)}}, "a step that fits"),
        ({"space": SPACE | {"solvent": []}}, "a list of values"),
        ({"space": SPACE | {"solvent": (0, 1)}}, "'solvent' is a category"),
        ({"space": SPACE | {"hour": 1}}, "no column 'hour'; did you mean 'hours'"),
        ({"space": {"T": 20, "hours": 1}}, "lacks the model's column 'solvent'"),
        ({"space": SPACE | {("T", "hours"): 1}}, "'T', 'hours' twice"),
        ({"space": {}}, "must be a dict"),
        ({"where": lambda table: table["T"] > 200}, "meets the rule"),
        ({"where": lambda table: table["t"] > 200}, "KeyError: 't'"),
        ({"where": lambda table: table["T"]}, "True or False"),
        ({"goal": "maximize"}, "has 3 targets"),
        ({"goal": {"yeild": "maximize"}}, "did you mean 'yield'"),
        ({"goal": {"yield": "up"}}, "not 'up'"),
        ({"goal": {"cost": ("<", 2)}}, "1 to 3 targets, not 0"),
        ({"goal": BOTH | {"impurity": (3, 2)}}, "nothing lies within"),
        ({"pending": [1, 2]}, "not their positions"),
        ({"n": 0}, "at least 1"),
    ],
)
def test_what_cannot_be_done_is_named(several, arguments, message):
    with pytest.raises(ValueError, match=message):
        several.propose(**{"space": SPACE, "goal": BOTH} | arguments)


def test_an_empty_pool_is_an_error(model):
    with pytest.raises(ValueError, match="pool has no rows"):
        model.suggest(POOL[:0])


def test_a_whole_plate_of_failed_runs_is_remembered(model):
    plate = POOL.iloc[model.suggest(POOL, 40, "maximize")]
    model.update(plate, np.full(40, np.nan))
    assert not set(model.suggest(POOL.assign(**{"yield": np.nan}), 2, "maximize")) & set(plate.index)


def test_a_run_whose_cost_alone_is_known_is_pending(several):
    model, goal = copy.deepcopy(several), {"yield": "maximize"}
    first = model.suggest(POOL, 2, goal)
    run = POOL.iloc[first[:1]]
    assert model.update(run, outcomes(run).assign(**{"yield": np.nan})).suggest(POOL, 1, goal) == first[1]


def test_a_model_takes_its_own_proposals_and_knows_its_one_target(model):
    assert model.predict(model.propose(dict(reversed(SPACE.items())), 1, {"yield": "maximize"})) > 85
    with pytest.raises(ValueError, match="one target is 'yield'"):
        model.propose(SPACE, 1, {"cost": "minimize"})


def test_every_mixture_of_a_grid_can_be_had():
    assert len(GPRegressor().propose({tuple("abcde"): (100, 10)}, 1001)) == 1001


@pytest.mark.parametrize("from_pool", [False, True])
def test_a_batch_spreads_though_calibration_takes_every_error_for_noise(from_pool):
    runs = pd.DataFrame({"a": [0.05, 0.1, 0.15, 0.2, 0.25, 0.3], "b": [0.2, 0.3, 0.1, 0.25, 0.15, 0.05]})
    model = GPRegressor().fit(runs, np.sin(9 * runs.a) + np.cos(7 * runs.b))
    model.fitted_ = model.fitted_.replace(calibration=deep_kernel.Calibration(variance_scale=1e-8, noise=0.5))
    space = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
    pool = GPRegressor().propose(space, n=4000)
    batch = pool.iloc[model.suggest(pool, 4, "maximize")] if from_pool else model.propose(space, 4, "maximize")
    assert np.ptp(batch.to_numpy(), axis=0).max() > 0.2
