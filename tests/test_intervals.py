"""Intervals beyond the labels, under outliers and uneven noise, at bounds, and after an update."""

import jax
import numpy as np
import pandas as pd
import pytest

from drbm_gp import auto, deep_kernel, gp, load, save
from drbm_gp.cli import main
from drbm_gp.data import censoring
from drbm_gp.deep_kernel.calibration import fit_variance
from drbm_gp.deep_kernel.noise import fit_noise
from drbm_gp.estimators import AutoGPRegressor, GPClassifier, GPRegressor, metrics, sweep
from drbm_gp.reports.reading import outliers
from tests.test_uncertainty import X_NEW, Y_NEW, X, Y, deep, signal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
slow = pytest.mark.slow
REGRESSORS = pytest.mark.parametrize("make", [GPRegressor, AutoGPRegressor])
LINE = np.linspace(0, 1, 40)[:, None]


def rmse(model, x=X_NEW, y=Y_NEW):
    return metrics.evaluate(model, x, y)["rmse"]


def covered(model, x, y):
    lower, upper = model.predict_interval(x)
    return (lower <= y) & (y <= upper)


def noisy(values, size, seed=0):
    return values + size * np.random.default_rng(seed).normal(size=np.shape(values))


# Beyond the labels.


@slow
@pytest.mark.parametrize("make", [GPRegressor, lambda: GPRegressor(ard=True), AutoGPRegressor])
@pytest.mark.parametrize("seed", range(2))
def test_a_wave_is_covered_beyond_its_labels(make, seed):
    rng = np.random.default_rng(seed)
    x, new = rng.random((100, 6)), np.c_[rng.uniform(1.5, 2, 300), rng.random((300, 5))]
    y, truth = (np.exp(noisy(np.sin(4 * rows[:, 0]) + rows[:, 1], 0.1)) for rows in (x, new))
    assert covered(make().fit(x, y), new, truth).mean() > 0.85


@slow
@REGRESSORS
def test_growth_under_a_logarithm_may_go_on(make):
    model = make().fit(5 * LINE, np.exp(noisy(5 * LINE[:, 0], 0.05)))
    assert covered(model, [[6.0]], np.exp(6)) and np.all(np.diff(model.predict(5 + 3 * LINE)) > 0)


@slow
def test_one_novel_row_does_not_explode_under_a_logarithm():
    model = AutoGPRegressor().fit(X, np.exp(noisy(X[:, 0] + X[:, 1] / 2, 0.4)))
    novel = np.array([[4.0, 4, 6, -6]])
    tempered, (lower, upper) = model.predict(novel), model.predict_interval(novel)
    assert tempered < deep_kernel.predict(model.fitted_.replace(bend=None), novel).mean / 1.3
    assert lower < model.held_out_.y.max() < tempered < upper


def test_the_bend_changes_nothing_among_the_labels_and_never_moves_the_mean():
    fitted = GPRegressor().fit(X, np.exp(Y)).fitted_
    nothing = 0 * fitted.bend.slopes
    straight, far = fitted.replace(bend=fitted.bend.replace(slopes=nothing, curvatures=nothing)), 30 * X_NEW[:50]
    np.testing.assert_array_equal(deep_kernel.interval(fitted, X), deep_kernel.interval(straight, X))
    (mean, variance), (expected, less) = (deep_kernel.predict(model, far) for model in (fitted, straight))
    assert np.array_equal(mean, expected) and np.all(variance > less)


@slow
def test_draws_and_the_acquisition_share_the_bend(x64):
    fitted = GPRegressor().fit(LINE, noisy(-LINE[:, 0] - 3, 0.01)).fitted_
    rows, aim = np.array([[-0.4], [-0.5], [1.5]]), deep_kernel.aim(fitted, "maximize")
    draws = deep_kernel.sample(jax.random.key(0), fitted, rows, 40_000, include_noise=False)
    np.testing.assert_allclose(
        np.quantile(draws, [0.025, 0.975], axis=1), deep_kernel.interval(fitted, rows), atol=0.05
    )
    np.testing.assert_allclose(np.corrcoef(draws)[0, 1:], [1, 0], atol=0.1)
    gains = np.maximum(draws - aim.front[0, 0], 0)
    np.testing.assert_allclose(np.exp(deep_kernel.log_improvement(fitted, rows[:2], aim)), gains[:2].mean(1), rtol=0.02)
    beside = np.exp(deep_kernel.log_improvement(fitted, rows[1:2], aim, pending=rows[:1]))
    assert beside == pytest.approx(np.mean(gains[:2].max(axis=0) - gains[0]), rel=0.1)


def test_calibration_never_narrows_the_latent_variance():
    rng = np.random.default_rng(0)
    assert fit_variance(0.01 * rng.normal(size=200), rng.uniform(0.5, 1, 200))[0] >= 1


# The noise.


@pytest.mark.parametrize("make", [GPRegressor, *(pytest.param(make, marks=slow) for make in (AutoGPRegressor, deep))])
@pytest.mark.parametrize("count", [3, 12])
def test_outliers_do_not_shield_one_another(make, count):
    with pytest.warns(UserWarning, match=r"row 0 \(-999\), row 1 \(-999\), row 2 \(-999\).*outlier"):
        model = make().fit(X, np.where(np.arange(100) < count, -999, Y))
    assert rmse(model) < 1.05 * rmse(make().fit(X[count:], Y[count:])) and len(model.held_out_) == 100


@slow
@pytest.mark.parametrize(("count", "hits"), [(100, 0), (0, 15)])
def test_beyond_the_pilots_sample_outliers_are_found_and_hits_are_kept(count, hits):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 4))
    y = noisy(signal(x), 0.3) + hits * np.maximum(x[:, 3] - 2.3, 0)
    y[:count] = rng.choice([-1, 1], count) * rng.uniform(10, 1000, count)
    _, report = deep_kernel.fit(jax.random.key(0), deep_kernel.DeepKernel(), x, y)
    assert np.array_equal(np.flatnonzero(report.outliers), np.arange(count))


@slow
def test_an_outlier_does_no_harm_beside_another_target_or_known_noise():
    wild = np.where(np.arange(100) == 7, -999, Y)
    with pytest.warns(UserWarning, match=r"row 7 \(-999\)"):
        both = GPRegressor().fit(X, np.c_[X[:, 2], wild])
    found = metrics.evaluate(both, X_NEW, np.c_[X_NEW[:, 2], Y_NEW])
    assert found["rmse_0"] < 0.05 and found["rmse_1"] < 0.45 and covered(both, X[7:8], [X[7, 2], -999]).all()
    assert np.argwhere(outliers(both)).tolist() == [[7, 1]]
    assert rmse(GPRegressor().fit(X, wild, noise=np.full(100, 0.01))) < 0.4


@slow
def test_a_constant_target_does_not_harm_the_others():
    y = np.c_[Y, noisy(X[:, 2], 0.1)]
    three = GPRegressor().fit(X, np.c_[y, np.full(100, 5)])
    np.testing.assert_allclose(three.predict(X_NEW)[:, :2], GPRegressor().fit(X, y).predict(X_NEW), atol=0.01)
    np.testing.assert_allclose(np.array(three.predict_interval(X_NEW))[..., 2], 5, atol=1e-3)


@slow
@REGRESSORS
def test_intervals_follow_noise_that_varies_with_a_column(make):
    def measured(x, seed):
        return noisy(signal(x), np.where(x[:, 0] > 0.67, 1, 0.1), seed)

    is_loud, coverage, widths = X_NEW[:, 0] > 0.67, [], []
    for seed in range(8):
        model = make().fit(X, measured(X, seed))
        coverage.append(covered(model, X_NEW, measured(X_NEW, 100 + seed)))
        widths.append(np.diff(model.predict_interval(X_NEW), axis=0)[0])
    assert min(np.mean(np.array(coverage)[:, rows]) for rows in (is_loud, ~is_loud)) > 0.88
    assert np.mean(widths, axis=0)[~is_loud].mean() < np.mean(widths, axis=0)[is_loud].mean() / 3


@pytest.mark.parametrize("loud", [1.0, 5.0])
def test_many_errors_give_the_true_variance_of_their_noise(loud):
    rng = np.random.default_rng(0)
    f, mean = rng.random((4000, 3)), rng.normal(size=4000)
    variance = np.where(f[:, 1] > 0.75, loud, 1.0) ** 2
    found = fit_noise(f, noisy(0 * mean, np.sqrt(variance)), gp.Moments(mean, 0 * mean), variance.mean())
    ratio = (found.along_target(mean) + found.along_features(f)) * variance.mean() / variance
    np.testing.assert_allclose(np.quantile(ratio, [0.05, 0.95]), 1, atol=0.3)


# Bounds and censoring.


@slow
@REGRESSORS
def test_ties_are_no_bound(make):
    x = np.r_[1:13, 12, 12][:, None]
    model = make().fit(x, 3 * x[:, 0] + 5)
    assert model.predict([[15]]) == pytest.approx(50, abs=0.5)
    assert model.propose({0: (1.0, 24.0)}, n=1).iloc[0, 0] > 20


@slow
def test_no_rounded_line_has_an_interval_of_no_width():
    for seed in range(60):
        x = np.random.default_rng(seed).random((25, 1))
        model = GPRegressor().fit(x, np.round(noisy(8 * x[:, 0], 0.1, seed)))
        assert np.all(np.diff(model.predict_interval([[-0.5], [0.0], [1.0], [1.5]]), axis=0) > 0)
        assert covered(model, [[1.5]], 12)


@slow
@REGRESSORS
def test_stated_bounds_hold_everywhere(make, tmp_path):
    x, corner = np.random.default_rng(2).random((12, 3)), np.ones((1, 3))
    y = 97 * (1 - np.exp(-9 * x.prod(axis=1) * (0.3 + x[:, 0])))
    assert covered(make().fit(x, y), corner, 97)
    save(make(bounds=(0, 100)).fit(x, y), tmp_path / "m")
    model, far = load(tmp_path / "m"), 3 * X_NEW[:50, :3]
    found = np.c_[model.predict(far), *model.predict_interval(far), model.sample_y(far, 20)]
    assert covered(model, corner, 97) and found.min() == 0 and found.max() == 100
    assert np.all(np.diff(model.predict_interval(far), axis=0) > 0)
    with pytest.raises(ValueError, match=r"101 in labelled row 0, outside the bounds"):
        model.update(corner, [101])


@slow
@pytest.mark.parametrize("settings", [{}, {"n_inducing": 20}, {"adapt_targets": False}], ids=str)
def test_each_target_has_its_own_stated_bounds(settings):
    model = GPRegressor(bounds=[(None, 3), (-3, None)], **settings).fit(X, np.c_[Y, Y].clip(-3, 3))
    lower, upper = model.predict_interval(5 * X_NEW)
    assert upper[:, 0].max() == 3 < upper[:, 1].max() and lower[:, 0].min() < -3 == lower[:, 1].min()


@pytest.mark.parametrize(
    ("bounds", "message"),
    [((1, 0), "must be below"), ((0, 1, 2), "lowest, highest"), ([(0, 9)] * 2, "2 pairs"), ((0, None), "outside")],
)
def test_wrong_bounds_are_refused(bounds, message):
    with pytest.raises(ValueError, match=message):
        GPRegressor(bounds=bounds).fit(X, Y)


def test_censored_cells_are_read_and_written():
    values, sides = censoring.read(np.array(["0.8", " <0.5", "≥ 100", "n.d.", "<LOQ", "NA", None, 2], object))
    np.testing.assert_array_equal(values, [0.8, 0.5, 100, 0.5, 0.5, np.nan, np.nan, 2])
    assert sides.tolist() == [0, -1, 1, -1, -1, 0, 0, 0]
    np.testing.assert_array_equal(censoring.read(censoring.written(values, sides)), (values, sides))
    for cells, message in (["1", "high"], "not 'high'"), (["n.d.", "<LOQ"], "does not name"), (["1,234"], "could be"):
        with pytest.raises(ValueError, match=message):
            censoring.read(np.array(cells))


@slow
@REGRESSORS
def test_values_below_an_unnamed_limit_stay_labels(make):
    y = np.maximum(noisy(signal(X[:40]) + 0.4, 0.1), 0)
    clean = np.argsort(y)[:13]
    typed = y.astype(object)
    typed[clean] = "<LOQ"
    model, cleanest = make().fit(X[:40], typed), X[[signal(X[:40]).argmin()]]
    assert len(model.held_out_) == 40 and model.predict(X_NEW).min() >= 0
    assert covered(model, cleanest, 0) and model.predict(cleanest) < np.sort(y)[13]


@slow
@pytest.mark.parametrize("make", [GPRegressor, AutoGPRegressor, deep, lambda: GPRegressor(recipe="paper")])
def test_a_censored_value_is_not_taken_for_its_limit(make):
    model, clipped = make().fit(X, np.where(Y > 0.5, ">0.5", Y.astype(str))), make().fit(X, np.minimum(Y, 0.5))
    assert rmse(model) < 0.95 * rmse(clipped) and covered(model, X_NEW, Y_NEW).mean() > 0.88
    assert model.held_out_.prediction[Y > 0.5].isna().all()
    assert model.score(X[Y > 1.2], [">0.5"] * np.sum(Y > 1.2)) == 1


@slow
def test_censored_labels_are_masks_under_a_trace(x64):
    y, side, views = np.minimum(Y, 0.5), 1 * (Y > 0.5), auto.learn_views(X, "low")

    def intervals(known):
        fitted, _ = auto.fit(jax.random.key(0), views, X, y, known=known, censored=side, bounds=(-5, 5))
        return deep_kernel.interval(fitted, 2 * X_NEW[:20])

    known = np.arange(100) < 80
    np.testing.assert_allclose(jax.jit(intervals)(known), intervals(known), atol=1e-3)
    with pytest.raises(ValueError, match="f plus noise"):
        auto.fit(jax.random.key(0), views, X, side, classes=2, censored=side)


@slow
@pytest.mark.parametrize("targets", ["--target=y", "--targets=y,z"])
def test_a_file_with_censored_targets_gives_the_model_that_python_does(targets, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    y = np.exp(Y[:60]).round(3)
    table = pd.DataFrame(X[:60].round(3), columns=list("abcd"))
    table["y"] = np.select([y < 0.3, y < 0.5, y > 3], ["n.d.", "<0.5", "> 3"], y.astype(str))
    wanted = table.y if "," not in targets else table[["y"]].assign(z=y)
    table.assign(**pd.DataFrame(wanted)).to_csv("runs.csv", index=False)
    assert main(["fit", "--train=runs.csv", targets, "--bounds=0,none", "--effort=low", "--out=m"]) == 0
    assert "read as censored" in capsys.readouterr().err
    expected = AutoGPRegressor("low", bounds=(0, None)).fit(table[list("abcd")], wanted)
    np.testing.assert_allclose(
        load("m").predict_interval(table.iloc[:, :4]), expected.predict_interval(table.iloc[:, :4])
    )
    assert (
        main(["evaluate", "--model_file=m", "--data=runs.csv"])
        == main(["report", "--model_file=m", "--out=r.html"])
        == 0
    )


@slow
def test_a_sweep_scores_censored_labels():
    found = sweep(GPRegressor(), {"kernel": ["linear", "gaussian"]}, X, np.where(Y > 0.5, ">0.5", Y.astype(str)))
    assert found.results.validation_score.min() > 0.5 and found.best_estimator.predict(X).max() > 1


# Updates.


@slow
@REGRESSORS
def test_an_update_that_shows_a_new_effect_is_a_new_fit(make):
    has_gap = np.arange(500) % 10 < 3
    x, y = np.where(has_gap[:, None] & (np.arange(4) == 2), np.nan, X_NEW), Y_NEW + 3 * has_gap
    model = make().fit(X, Y).update(x[:100], y[:100])
    assert rmse(model, x[100:], y[100:]) < 0.4 and covered(model, x[100:], y[100:]).mean() > 0.92


@pytest.mark.parametrize("most_cells", [2**20, 0], ids=["rows kept", "rows not kept"])
@pytest.mark.parametrize("make", [GPRegressor, pytest.param(GPClassifier, marks=slow)])
def test_rows_that_a_model_has_count_once(make, most_cells, monkeypatch):
    monkeypatch.setattr("drbm_gp.estimators._labelled.MOST_CELLS", most_cells)
    y = Y if make is GPRegressor else Y > 0
    model = make().fit(X[:90], y[:90])
    with pytest.warns(UserWarning, match="50 rows repeat others"):
        model.update(X[40:], y[40:])
    assert len(model.fitted_.y) == 100


@slow
def test_a_label_beyond_the_range_ends_the_bend_only_if_the_trend_foresaw_it(x64):
    fitted, row = GPRegressor().fit(LINE, noisy(LINE[:, 0] - 3, 0.01)).fitted_, np.array([[1.5]])
    on_trend, off_trend = (deep_kernel.interval(deep_kernel.update(fitted, row, [y]), row) for y in (-1.5, -2.0))
    assert np.diff(on_trend, axis=0) < 0.1 and off_trend[0] < -2 < off_trend[1]


@slow
def test_a_model_without_known_noise_takes_labels_that_have_it():
    model = GPRegressor().fit(X[:97], Y[:97]).update(X[97:], Y[97:], noise=0.04)
    assert model.fitted_.y.shape == (100, 2) and rmse(model) < 0.4


@slow
def test_a_target_with_one_label_is_not_taken_for_a_constant():
    lower, upper = GPRegressor().fit(X, np.c_[Y, np.r_[3.7, np.full(99, np.nan)]]).predict_interval(X_NEW)
    assert np.median(upper - lower, axis=0)[1] > 1


@slow
def test_stated_bounds_hold_beside_an_outlier_and_through_an_update():
    model = GPRegressor(bounds=(0.1, 70.7), precision="float32").fit(X, np.r_[70.7, 5 + Y[1:]])
    found = np.c_[*model.predict_interval(X[:1]), model.sample_y(X[:1], 200)]
    np.testing.assert_allclose([found.min(), found.max()], [0.1, 70.7], rtol=1e-6)
    warp = deep_kernel.update(model.fitted_, X_NEW[:2], [0.1, 70.7]).warp
    assert np.isfinite([warp.floor, warp.ceiling]).all()
    with pytest.raises(ValueError, match="outside the bounds"):
        deep_kernel.update(model.fitted_, X_NEW[:1], [-1])


@slow
def test_each_replicate_is_censored_by_itself():
    sample = np.arange(60) // 3
    y = np.where(np.arange(60) < 4, "<9", (9 + (Y[sample] - Y[1]) ** 2).astype(str))
    model = GPRegressor().fit(noisy(X[sample], 1e-3), y, groups=sample)
    assert model.held_out_.prediction.isna().tolist() == [True] * 4 + [False] * 56
