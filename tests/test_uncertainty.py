"""Targets and rows on which a GP has been confidently wrong."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from drbm_gp import auto, deep_kernel, load, save
from drbm_gp.deep_kernel.prediction.predicting import interval_of_mean
from drbm_gp.estimators import DBN, AutoGPClassifier, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier, metrics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(100, 4)), RNG.normal(size=(500, 4))


def signal(x):
    return np.sin(x[:, 0]) + 0.5 * x[:, 1]


Y, Y_NEW = (signal(x) + 0.3 * RNG.normal(size=len(x)) for x in (X, X_NEW))
SKEWED, SKEWED_NEW = (np.exp(x[:, 0] + 0.5 * x[:, 1] + 0.3 * RNG.normal(size=len(x))) for x in (X, X_NEW))
REGRESSORS = pytest.mark.parametrize("make", [GPRegressor, pytest.param(AutoGPRegressor, marks=pytest.mark.slow)])


def deep():
    return GPRegressor(DBN((30,), epochs=50), fine_tune_steps=20)


WITH_DEEP = pytest.mark.parametrize(
    "make", [GPRegressor, *(pytest.param(make, marks=pytest.mark.slow) for make in (AutoGPRegressor, deep))]
)


@REGRESSORS
def test_hits_that_their_inputs_explain_are_learnt(make):
    x = np.c_[np.arange(100) < 4, X[:, 1:]]
    model = make().fit(x, 10 * x[:, 0] + Y - signal(X))
    np.testing.assert_allclose(model.predict(np.c_[np.ones(5), X_NEW[:5, 1:]]), 10, atol=1.0)


@REGRESSORS
def test_a_lone_hit_is_inside_its_interval_and_is_looked_near(make):
    model = make().fit(X, np.where(np.arange(100) == 7, 85, np.random.default_rng(1).uniform(0, 2, 100)))
    pool = np.random.default_rng(2).normal(size=(2000, 4))
    distances = np.linalg.norm(pool - X[7], axis=1)
    assert model.predict_interval(X[7:8])[1] > 80
    assert distances[model.suggest(pool, 4, "maximize")].max() < np.quantile(distances, 0.02)


@WITH_DEEP
@pytest.mark.parametrize(("outlier", "offset"), [(100, 0), (-999, 0), (1000, 5)])
def test_an_outlier_is_named_and_does_no_harm(make, outlier, offset):
    clean = metrics.evaluate(make().fit(X, Y + offset), X_NEW, Y_NEW + offset)
    with pytest.warns(UserWarning, match=rf"row 7 \({outlier}\).*taken for an outlier"):
        model = make().fit(X, np.where(np.arange(100) == 7, outlier, Y + offset))
    assert metrics.evaluate(model, X_NEW, Y_NEW + offset)["rmse"] < 1.15 * clean["rmse"]
    assert model.held_out_.y[7] == outlier and abs(model.held_out_.prediction[7] - Y[7] - offset) < 1


def test_an_outlier_among_new_labels_does_no_harm():
    model = GPRegressor().fit(X[:90], Y[:90]).update(X[90:], np.r_[-999, Y[91:]])
    assert metrics.evaluate(model, X_NEW, Y_NEW)["rmse"] < 0.4


@REGRESSORS
@pytest.mark.parametrize(("slope", "start"), [(2, 0), (-2, 21)], ids=["rising", "falling through 0"])
def test_a_trend_continues_with_growing_doubt(make, slope, start):
    x, beyond = np.random.default_rng(1).uniform(0, 10, (100, 1)), np.array([[13.0], [15], [20]])
    model = make().fit(x, start + slope * x[:, 0] + (Y - signal(X)) / 3)
    truth, (lower, upper) = start + slope * beyond[:, 0], model.predict_interval(beyond)
    np.testing.assert_allclose(model.predict(beyond), truth, atol=3)
    assert np.all((lower < truth) & (truth < upper)) and np.all(np.diff(upper - lower) > 0)


@WITH_DEEP
def test_a_skewed_target_is_covered_at_its_top_and_never_negative(make):
    model = make().fit(X, SKEWED)
    lower, upper = model.predict_interval(X_NEW)
    inside = (lower <= SKEWED_NEW) & (upper >= SKEWED_NEW)
    assert inside[np.argsort(model.predict(X_NEW))[-50:]].mean() >= 0.85 and 0.9 < inside.mean() < 0.99
    assert lower.min() >= 0 and model.sample_y(X_NEW[:20], 200).min() >= 0


def test_a_warped_model_agrees_with_its_own_draws_its_file_and_its_trace(tmp_path, x64):
    model = GPRegressor().fit(X[:80], SKEWED[:80]).update(X[80:], SKEWED[80:])
    rows = X_NEW[[0, 1, 2, 4]]  # Row 3 is beyond the labels, where the mean leaves out the bend.
    mean, std = model.predict(rows, return_std=True)
    draws = model.sample_y(rows, 20_000)
    np.testing.assert_allclose([draws.mean(axis=1), draws.std(axis=1)], [mean, std], rtol=0.04)
    np.testing.assert_allclose(np.quantile(draws, [0.05, 0.95], axis=1), model.predict_interval(rows, 0.9), rtol=0.04)
    save(model, tmp_path / "m")
    traced = jax.jit(deep_kernel.interval)(load(tmp_path / "m").fitted_, X_NEW[:5])
    np.testing.assert_allclose(traced, model.predict_interval(X_NEW[:5]))


@pytest.mark.parametrize("y", [Y, SKEWED, np.where(np.arange(100) == 7, 100, Y)], ids=["plain", "skewed", "an outlier"])
def test_the_density_is_that_of_the_draws(y, x64):
    model, grid = GPRegressor().fit(X, y), np.linspace(-300, 300, 60_001)
    density = np.exp(jax.jit(deep_kernel.log_density)(model.fitted_, np.tile(X[7], (len(grid), 1)), grid))
    shares = [0.1, 0.5, 0.9]
    quantiles = np.quantile(model.sample_y(X[7:8], 20_000), shares)
    np.testing.assert_allclose(np.interp(quantiles, grid, np.cumsum(density) * 0.01), shares, atol=0.02)


def test_a_skewed_target_is_scored_by_its_own_density_even_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), GPRegressor()).fit(X, SKEWED)
    median = np.exp(X_NEW[:, 0] + 0.5 * X_NEW[:, 1])
    truth = scipy.stats.lognorm.logpdf(SKEWED_NEW, 0.3, scale=median).mean()
    found = metrics.evaluate(pipeline, X_NEW, SKEWED_NEW)["log_density"]
    as_a_normal = metrics.regression(SKEWED_NEW, *pipeline.predict(X_NEW, return_std=True))["log_density"]
    assert as_a_normal + 0.02 < found < truth < found + 0.15


@pytest.mark.parametrize(("precision", "unit"), [("float64", 2.0**-100), ("float64", 2.0**100), ("float32", 2.0**-40)])
@pytest.mark.parametrize("y", [Y, 30 - SKEWED, SKEWED], ids=["signed", "positive", "skewed"])
def test_the_units_of_a_target_change_nothing(y, precision, unit):
    def answers(unit):
        model, new = GPRegressor(precision=precision).fit(X[:60], unit * y[:60]), X[60:]
        mean, covariance = model.predict(new, return_cov=True)
        in_units = [mean, model.predict(new, True)[1], covariance[0] / unit, *model.predict_interval(new)]
        density = metrics.evaluate(model, new, unit * y[60:])["log_density"] + np.log(unit)
        return np.r_[np.ravel(in_units) / unit, density, model.suggest(new, 3, "maximize")]

    np.testing.assert_allclose(answers(unit), answers(2.0**-8), rtol=1e-3, atol=1e-3)


def test_a_target_whose_variance_would_underflow_is_refused():
    with pytest.raises(ValueError, match=r"float32 takes .* other units"):
        GPRegressor(precision="float32").fit(X, 1e-20 * Y)


def test_the_papers_recipe_takes_targets_for_normal():
    model = GPRegressor(recipe="paper").fit(X[:30], SKEWED[:30])
    assert model.fitted_.warp is None and len(model.fitted_.members) == 1


@REGRESSORS
@pytest.mark.parametrize("y", [RNG.poisson(np.exp(X[:, 0])), np.maximum(Y - 0.7, 0)], ids=["counts", "mostly 0"])
def test_counts_and_piles_of_zeros_are_never_negative(make, y):
    model = make().fit(X, y)
    assert model.predict(3 * X_NEW).min() >= 0 and model.predict_interval(3 * X_NEW)[0].min() == 0


def test_each_of_several_targets_keeps_its_own_bounds():
    model = GPRegressor().fit(X[:60], np.c_[SKEWED, Y, np.clip(50 + 60 * Y, 0, 100)][:60])
    lower, upper = model.predict_interval(X_NEW)
    assert lower[:, [0, 2]].min() >= 0 > lower[:, 1].min() and upper[:, 2].max() == 100


@pytest.mark.slow
@pytest.mark.parametrize("make", [GPRegressor, AutoGPRegressor])
@pytest.mark.parametrize("labels", [3, 5, 8, 10])
def test_a_few_labels_give_intervals_that_cover(make, labels):
    def coverage(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(labels, 4))
        return metrics.evaluate(make().fit(x, signal(x) + 0.3 * rng.normal(size=labels)), X_NEW, Y_NEW)["coverage"]

    assert np.mean([coverage(seed) for seed in range(12)]) >= 0.9


@pytest.mark.slow
def test_two_labels_to_a_class_promise_little():
    model = AutoGPClassifier().fit([[0, 0], [0.5, 0.2], [3, 3], [3.2, 2.5]], [0, 0, 1, 1])
    assert model.expected_error_ > 0.15 and model.expected_error_std_ > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_class_with_one_label_is_found(seed):
    centres = 6 * np.array([[0, 0], [1, 0], [0.5, 0.87]])
    x, y = make_blobs([49, 50, 301], centers=centres, random_state=seed, shuffle=False)
    # The recall that can be had depends on where the one label fell: from 0.86 to 0.96 for `GPClassifier`.
    recalls = [np.mean(make().fit(x[:100], y[:100]).predict(x[100:]) == 2) for make in (AutoGPClassifier, GPClassifier)]
    assert recalls[0] > max(0.7, recalls[1] - 0.15)


def spectra(rng, rows):
    peaks = np.exp(-(((np.arange(120) - np.array([[30], [60], [85]])) / 12) ** 2))
    amounts = rng.lognormal(0, 0.3, (rows, 3))
    return amounts @ peaks + 0.01 * rng.normal(size=(rows, 120)), amounts[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize("make", [GPRegressor, lambda: DBN((4,), epochs=1), lambda: RBMClassifier(4, epochs=1)])
@pytest.mark.parametrize("rows", [300, 1200])
def test_a_spike_is_novel_and_one_ordinary_row_in_twenty(make, rows):
    rng = np.random.default_rng(0)
    (x, y), (new, _) = spectra(rng, rows), spectra(rng, 2000)
    model = make().fit(x, np.where(np.arange(rows) < 60, y > 1, np.nan))
    found = model.novelty(new)
    assert np.mean(found > 0.95) == pytest.approx(0.05, abs=0.03) and found.mean() == pytest.approx(0.5, abs=0.08)
    assert model.novelty(new[:50] + 0.15 * (np.arange(120) == 60)).min() > 0.95


def test_an_unseen_category_a_far_row_and_a_changed_constant_are_novel(tmp_path):
    table, new = (
        pd.DataFrame(x, columns=list("abcd")).assign(site=np.resize(["n", "s"], len(x)), on=1) for x in (X, X_NEW)
    )
    save(GPRegressor().fit(table, Y), tmp_path / "m")
    model = load(tmp_path / "m")
    assert np.mean(model.novelty(new) > 0.95) < 0.12
    for strange in (new.assign(site="west"), new.assign(c=8.0), new.assign(on=0)):
        assert model.novelty(strange).min() > 0.95


def test_a_column_that_varies_in_one_row_of_thousands_does_no_harm():
    x = np.c_[np.random.default_rng(0).normal(size=(12_000, 4)), np.full(12_000, 0.1)]
    x[101, 4] = 0.2
    model = AutoGPRegressor(candidates=[auto.Candidate("columns", "table"), auto.Candidate("scaled")])
    model.fit(x[:60], signal(x[:60]), X_unlabeled=x[60:])
    assert model.predict(x[101:102]) == pytest.approx(signal(x[101:102]), abs=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_the_largest_label_of_a_lognormal_does_not_veto_its_logarithm(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (60, 1))
    model = GPRegressor().fit(x, np.exp(2 * x[:, 0] + 0.5 * rng.normal(size=60)))
    truth = np.exp(-2 + np.array([[-0.98], [0.98]]))
    np.testing.assert_allclose(model.predict_interval([[-1.0]]), truth, rtol=0.4)


def test_the_interval_of_the_mean_is_that_of_the_lognormal():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (60, 1))
    fitted = GPRegressor().fit(x, np.exp(2 * x[:, 0] + 0.5 * rng.normal(size=60))).fitted_
    draws = deep_kernel.sample(jax.random.key(0), fitted, x[:5], 20_000, include_noise=False)
    # For g = log, E[y | f] is exp(f) times a constant, which the mean gives.
    draws = np.asarray(draws) * (deep_kernel.predict(fitted, x[:5]).mean / np.mean(draws, axis=1))[:, None]
    np.testing.assert_allclose(interval_of_mean(fitted, x[:5]), np.quantile(draws, [0.025, 0.975], axis=1), rtol=0.03)
