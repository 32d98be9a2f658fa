"""Where a campaign stands, the marks on its runs, and screening."""

import numpy as np
import pandas as pd
import pytest

from drbm_gp import load, report, save
from drbm_gp.campaigns.standing import chance_of_better
from drbm_gp.deep_kernel import aim
from drbm_gp.estimators import GPClassifier, GPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPACE = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
RUNS = GPRegressor().propose(SPACE, 60)


def hill(x):
    return (100 * np.exp(-((x.a - 0.7) ** 2 + (x.b - 0.6) ** 2) / 0.1)).rename("yield")


@pytest.mark.slow
def test_marks_mean_the_same_to_fit_and_to_update_and_the_latest_result_counts():
    y = hill(RUNS[:24]).astype(object)
    y[20:] = ["failed", " Running", "PENDING", None]
    whole = GPRegressor().fit(RUNS[:24], y)
    later = GPRegressor().fit(RUNS[:20], y[:20]).update(RUNS[20:24], y[20:])
    for model in whole, later:
        found = model.standing(SPACE)
        assert len(model.held_out_) == 20
        np.testing.assert_array_equal(found.failed, RUNS.iloc[[20, 23]])
        np.testing.assert_array_equal(found.running, RUNS[21:23])
    found = later.update(RUNS[20:23], [hill(RUNS)[20], "failed", "running"]).standing(SPACE)
    np.testing.assert_array_equal(found.failed, RUNS.iloc[[21, 23]])
    np.testing.assert_array_equal(found.running, RUNS[22:23])


def test_for_a_classifier_failed_is_a_class():
    model = GPClassifier().fit(RUNS[:20], np.where(RUNS.a[:20] > 0.5, "failed", "worked"))
    assert list(model.classes_) == ["failed", "worked"] and not len(model.failed_)


@pytest.mark.slow
def test_much_is_left_to_gain_at_the_foot_of_a_hill_and_nothing_on_its_top():
    foot = RUNS[hill(RUNS) < 40][:20]
    early = GPRegressor().fit(foot, hill(foot)).standing(SPACE)
    runs = pd.concat([RUNS, pd.DataFrame({"a": [0.7], "b": [0.6]})], ignore_index=True)
    late = GPRegressor().fit(runs, hill(runs)).standing(SPACE, margin=10)
    assert early.chance > 0.8 and early.expected_gain > 3 and early.best["yield"].item() == hill(foot).max()
    assert late.chance < 0.1 and late.expected_gain < 1 and late.best.to_numpy().tolist() == [[0.7, 0.6, 100]]
    assert "a 0.7, b 0.6, yield 100" in str(late) and "better by 10 in yield" in str(late)


@pytest.mark.slow
def test_the_chance_is_that_among_the_models_own_draws():
    model = GPRegressor().fit(RUNS[:12], hill(RUNS[:12]))
    best, options = RUNS.iloc[[hill(RUNS[:12]).argmax()]], RUNS[12:]
    draws = model.sample_y(pd.concat([options, best]), 8000, include_noise=False)
    gains = draws[:-1].max(axis=0) - draws[-1]
    margin, rng = np.quantile(gains, [0.6]), np.random.default_rng(0)
    rows = model.encode(options), model.encode(best)
    found = chance_of_better(rng, model.fitted_, aim(model.fitted_, "maximize"), *rows, margin)
    assert found == pytest.approx(0.4, abs=0.05)


@pytest.mark.slow
def test_several_objectives_have_a_front_and_a_margin_each(tmp_path):
    y = pd.DataFrame({"yield": hill(RUNS[:20]), "<b>cost": RUNS.a[:20]})
    model, goal = GPRegressor().fit(RUNS[:20], y), {"yield": "maximize", "<b>cost": "minimize"}
    found = model.update(RUNS[20:21], [["failed", None]]).standing(RUNS, goal, margin={"yield": 5})
    assert len(found.best) > 1 and found.margin["yield"] == 5 and 0 < found.margin["<b>cost"] < 0.1
    report(model, tmp_path / "page.html", standing=found)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "on the Pareto front" in page and "Failed, or without a result" in page and "<b>" not in page
    for margin, message in (5, "must be a dict"), ({"cost": 1}, "names 'cost'"), ({"yield": -1}, "at least 0"):
        with pytest.raises(ValueError, match=message):
            model.standing(RUNS, goal, margin=margin)


@pytest.mark.parametrize("sign", [1, -1])
def test_screening_takes_the_rows_that_are_likeliest_to_be_hits(sign):
    pool, goal = GPRegressor().propose(SPACE, 1000, random_state=1), "screen_high" if sign > 0 else "screen_low"
    model = GPRegressor().fit(RUNS, sign * hill(RUNS))
    assert len(set(model.suggest(pool, 20, goal)) & set(hill(pool).nlargest(20).index)) >= 17
    with pytest.raises(ValueError, match="best rows of a pool"):
        model.propose(SPACE, 2, goal)


def test_screening_tries_a_second_family_of_rows_before_it_repeats_the_first():
    x = np.linspace(0, 1, 12)[:, None]
    model = GPRegressor(kernel="matern52").fit(x, np.sin(12 * x[:, 0]))
    families = np.r_[np.linspace(30, 30.001, 100), np.linspace(-10, -10.001, 100)][:, None]
    assert sorted(model.suggest(families, 2, "screen_high") // 100) == [0, 1]
    assert len(set(model.suggest(np.linspace(2, 3, 300)[:, None], 280, "screen_high"))) == 280


@pytest.mark.slow
def test_screening_keeps_a_bound():
    model = GPRegressor().fit(RUNS, pd.DataFrame({"yield": hill(RUNS), "cost": RUNS.a}))
    pool = GPRegressor().propose(SPACE, 1000, random_state=1)
    chosen = pool.iloc[model.suggest(pool, 8, {"yield": "screen_high", "cost": ("<", 0.68)})]
    assert chosen.a.max() < 0.69 and hill(chosen).min() > 85


@pytest.mark.slow
def test_a_run_keeps_a_category_that_no_label_has_and_can_be_tried_again(tmp_path):
    space, run = SPACE | {"solvent": ["DMF", "THF"]}, pd.DataFrame({"a": [0.5], "b": [0.5], "solvent": ["water"]})
    runs = GPRegressor().propose(space, 16)
    save(GPRegressor().fit(runs, hill(runs)).update(run, ["failed"]).update(run, ["running"]), tmp_path / "model")
    model = load(tmp_path / "model")
    found = model.standing(space, margin={"Yield": 1})
    assert found.failed.solvent.tolist() == found.running.solvent.tolist() == ["water"]
    assert model.update(run, ["failed"]).standing(space).running.empty
    assert model.suggest(run.assign(solvent="DMF"), 1, "maximize").tolist() == [0]


def test_equal_outcomes_say_nothing_of_what_is_left():
    assert "nothing can be said" in str(GPRegressor().fit(RUNS[:14], np.zeros(14)).standing(SPACE))
