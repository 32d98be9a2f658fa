"""Ordinary inputs on which a GP can return nonsense without a word."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats

from drbm_gp import load, save
from drbm_gp.data.folds import folds, split
from drbm_gp.data.labels import equal_rows, find_labels
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier, metrics, sweep
from tests import tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]
RNG = np.random.default_rng(0)
U = RNG.uniform(size=(400, 2))
F = np.sin(3 * U).sum(axis=1)
Y = F[:200] + 0.05 * RNG.normal(size=200)
LINE, BETWEEN = np.linspace(0, 1, 200)[:, None], np.linspace(0.002, 0.998, 333)[:, None]


def rmse(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


def predictions(x, **settings):
    return GPRegressor(**settings).fit(x[:200], Y).predict(x[200:])


@pytest.fixture(scope="module")
def clean():
    found = predictions(10 * U)
    assert rmse(found, F[200:]) < 0.016
    return found


def wave(x, cycles, noise=0.0):
    return np.sin(2 * np.pi * cycles * x[:, 0]) + noise * np.random.default_rng(1).normal(size=len(x))


@pytest.mark.parametrize("settings", [{}, {"n_inducing": 60}, {"precision": "float32"}], ids=str)
@pytest.mark.parametrize("cycles", [5, 10])
def test_a_short_length_scale_is_found(cycles, settings):
    model = GPRegressor(**settings).fit(LINE, wave(LINE, cycles, 0.1))
    assert rmse(model.predict(BETWEEN), wave(BETWEEN, cycles)) < 0.06


def test_a_length_scale_too_short_for_a_sample_of_the_rows_is_found():
    x = np.linspace(0, 1, 1200)[:, None]
    assert rmse(GPRegressor().fit(x, wave(x, 150, 0.1)).predict(BETWEEN), wave(BETWEEN, 150)) < 0.08


def test_ard_finds_a_short_scale_in_one_column_of_many():
    x = np.random.default_rng(0).uniform(size=(400, 6))
    model = GPRegressor(ard=True).fit(x[:200, ::-1], wave(x[:200], 5, 0.1))
    assert rmse(model.predict(x[200:, ::-1]), wave(x[200:], 5)) < 0.06


def test_a_classifier_finds_narrow_stripes():
    assert GPClassifier().fit(LINE, wave(LINE, 10) > 0).score(BETWEEN, wave(BETWEEN, 10) > 0) > 0.93


@pytest.mark.parametrize("model", [GPRegressor(), GPRegressor(ard=True), GPClassifier()], ids=repr)
def test_a_fit_that_learnt_nothing_says_so(model):
    noise = np.random.default_rng(2).normal(size=200)
    with pytest.warns(UserWarning, match="no better than a constant"):
        model.fit(U[:200], noise > 0 if isinstance(model, GPClassifier) else noise)


def test_of_separate_targets_the_warning_names_the_one_that_it_is_of():
    Y = np.column_stack([F[:200] > np.median(F[:200]), np.random.default_rng(2).normal(size=200) > 0])
    with pytest.warns(UserWarning, match="no better than a constant") as said:
        GPClassifier().fit(U[:200], Y.astype(int))
    assert [str(each.message).rpartition("(")[2] for each in said] == ["target 1)"]


def test_a_bound_draws_a_warning_only_where_it_limits_the_fit():
    GPRegressor().fit(U[:200], F[:200])
    with pytest.warns(UserWarning, match="noise ended on its bound.*float64"):
        GPRegressor(precision="float32").fit(U[:200], F[:200])
    with pytest.warns(UserWarning, match="length scale ended on its bound"):
        GPRegressor().fit(np.vstack([LINE[:-1], [4e5]]), wave(LINE, 3, 0.1))


def test_one_far_input_does_not_hide_the_others():
    model = GPRegressor().fit(np.vstack([LINE[:-1], [1e4]]), wave(LINE, 3, 0.1))
    assert rmse(model.predict(BETWEEN), wave(BETWEEN, 3)) < 0.06


@pytest.mark.parametrize("units", [[1, 1], [1, 0.001], [1e-20, 1e12]], ids=str)
def test_the_units_of_a_table_change_nothing(clean, units):
    np.testing.assert_allclose(predictions(U * units), clean, atol=1e-4)


@pytest.mark.parametrize(
    ("training", "test"),
    [([0.7, 0.1 * 7], np.float32(0.7)), ([0.7, np.float32(0.7)], 0.7), ([0, 0.1 + 0.2 - 0.3], 0), ([5, 5], 5)],
)
def test_a_column_that_is_constant_up_to_rounding_is_ignored(clean, training, test):
    column = np.concatenate([np.tile(training, 100), np.full(200, test)])
    np.testing.assert_allclose(predictions(np.column_stack([10 * U, column])), clean, atol=1e-4)


def test_times_that_vary_in_their_last_digits_are_not_constant(clean):
    np.testing.assert_allclose(predictions(1.7e9 + 10 * U), clean, atol=1e-4)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_constant_column_that_changes_is_ignored_and_named(clean, standardize, tmp_path):
    table = pd.DataFrame(10 * U, columns=["a", "b"]).assign(pressure=np.repeat([1013, 1020], 200))
    save(GPRegressor(standardize=standardize).fit(table[:200], Y), tmp_path / "model")
    with pytest.warns(UserWarning, match="column 'pressure' was 1013 and is 1020"):
        np.testing.assert_allclose(load(tmp_path / "model").predict(table[200:]), clean, atol=0.01)


def test_a_network_ignores_a_constant_column_too():
    x = np.column_stack([U, np.full(400, 1013)])
    dbn = DBN((8,), epochs=20).fit(x)
    with pytest.warns(UserWarning, match="column 2 was 1013"):
        np.testing.assert_array_equal(dbn.transform(x + np.array([0, 0, 7])), dbn.transform(x))
    assert np.all(dbn.sample(x, 2)[:, 2] == 1013) and np.isfinite(dbn.log_likelihood(x).forward)


@pytest.mark.parametrize("settings", [{}, {"n_inducing": 60}], ids=str)
@pytest.mark.parametrize("value", [999, -4])
def test_a_wild_target_is_named(value, settings):
    with pytest.warns(UserWarning, match=rf"target of row 7 \({value}\), counting"):
        warnings.filterwarnings("ignore", "on held-out labels")
        GPRegressor(**settings).fit(10 * U[:200], np.where(np.arange(200) == 7, value, Y))


def test_a_skewed_target_or_a_step_is_not_wild():
    GPRegressor().fit(U[:200], np.exp(6 * U[:200, 0]) + Y)
    GPRegressor().fit(LINE, 1.0 * (LINE[:, 0] > 0.5))


@pytest.mark.parametrize("model", [GPRegressor(), GPClassifier()], ids=repr)
def test_rows_that_were_entered_four_times_count_once(model):
    y = F[:50] + 0.3 * np.random.default_rng(1).normal(size=50)
    y, output = (y, "predict") if isinstance(model, GPRegressor) else (y > 1.3, "predict_proba")
    once = getattr(model.fit(U[:50], y), output)(U[200:])
    with pytest.warns(UserWarning, match="150 rows repeat others exactly"):
        model.fit(np.repeat(U[:50], 4, axis=0), np.repeat(y, 4))
    np.testing.assert_allclose(getattr(model, output)(U[200:]), once, atol=1e-9)


def test_repeated_measurements_all_count():
    for y in (Y, 1.0 * (Y.round(1) > 1.3), np.where(np.arange(200) == 57, Y[7], Y)):
        assert len(find_labels(np.tile(U[:50], (4, 1)), y, None, are_numbers=True).y) == 200
    assert equal_rows(np.tile(U[:5], (40, 1))) is None


@pytest.mark.parametrize("groups", [None, np.arange(200) // 2])
@pytest.mark.parametrize("matrix", [np.asarray, scipy.sparse.csr_array])
def test_repeated_rows_never_straddle_a_fold(matrix, groups):
    x, rng = np.vstack([U[:180], U[:20]]), np.random.default_rng(0)
    repeats = equal_rows(matrix(x))
    for held in [*folds(rng, np.zeros(200), 0.2, groups, repeats), split(rng, np.zeros(200), 40, repeats)[0]]:
        assert 25 < len(held) < 55 and not set(x[held, 0]) & set(np.delete(x[:, 0], held))


def test_copies_do_not_flatter_validation():
    x, y = np.tile(np.random.default_rng(0).normal(size=(100, 20)), (4, 1)), np.tile(np.arange(100) % 2, 4)
    model = RBMClassifier(50, epochs=150, learning_rate=0.05, validation_fraction=0.3)
    assert model.fit(x, y).history_["validation_error"][-1] > 0.25
    assert sweep(model, {"validation_fraction": [0.0]}, x, y, holdout=0.3).results.validation_score[0] < 0.75


@pytest.mark.parametrize("names", [[400, 402], [400.5, "b"], [0, 1], [1, 0]], ids=str)
def test_columns_named_by_numbers_are_refused_in_another_order(clean, names, tmp_path):
    table = pd.DataFrame(10 * U, columns=names)
    save(GPRegressor().fit(table[:200], Y), tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(table[200:]), clean)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[names[::-1]])
    with pytest.raises(ValueError, match="same order"):
        model.fit(table[:200], Y, X_unlabeled=table[names[::-1]])


def test_a_float64_models_pytrees_warn_outside_x64():
    model = GPRegressor().fit(U[:200], F[:200])
    with pytest.warns(UserWarning, match="enable x64"):
        model.hyperparameters_.kernel(model.features_, model.scaling_.apply(U))


def test_precision_belongs_to_the_fitted_model(monkeypatch):
    model = GPRegressor().fit(U[:200], F[:200])
    expected = model.predict(U[200:], return_std=True)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    np.testing.assert_array_equal(model.predict(U[200:], return_std=True), expected)
    np.testing.assert_array_equal(model.set_params(precision="float32").predict(U[200:], return_std=True), expected)


def test_ard_is_calibrated_on_labels_that_its_scales_have_not_seen():
    (x, y), test = tiny.curve(60, columns=40), tiny.curve(1000, seed=1, columns=40)
    y, test = (
        y + 0.3 * np.random.default_rng(2).normal(size=60),
        (test[0], test[1] + 0.3 * np.random.default_rng(3).normal(size=1000)),
    )
    with warnings.catch_warnings(action="ignore"):
        raw, calibrated = (
            metrics.evaluate(GPRegressor(ard=True, ard_spread=None, validation_fraction=share).fit(x, y), *test)
            for share in (0, 0.2)
        )
    assert raw["coverage"] < 0.8 and 0.92 <= calibrated["coverage"] <= 0.99 and raw["rmse"] == calibrated["rmse"]


def test_inducing_points_are_calibrated():
    (x, y), test = tiny.curve(3000, columns=5), tiny.curve(3000, seed=1, columns=5)
    assert 0.93 < metrics.evaluate(GPRegressor(n_inducing=60).fit(x, y), *test)["coverage"] < 0.985


def test_groups_widen_a_plain_gps_intervals_to_those_for_a_new_group():
    warnings.filterwarnings("ignore", "on held-out labels")  # Thirty groups say little of eight columns.
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(200), 10)
    x = rng.uniform(size=(200, 8))[groups] + 0.003 * rng.normal(size=(2000, 8))
    y = np.sin(3 * x[:, 0]) + 0.2 * rng.normal(size=200)[groups] + 0.01 * rng.normal(size=2000)
    alone, grouped = (GPRegressor().fit(x[:300], y[:300], groups=g) for g in (None, groups[:300]))
    assert grouped.calibration_ != alone.calibration_
    assert 0.9 < metrics.evaluate(grouped, x[300:], y[300:])["coverage"] < 0.995
