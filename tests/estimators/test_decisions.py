"""The joint posterior, `update` and `suggest` on every kind of GP; several targets; labels of unequal quality."""

import copy
import functools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from drbm_gp import auto, deep_kernel, load, save
from drbm_gp.estimators import DBN, AutoGPClassifier, AutoGPRegressor, GPClassifier, GPRegressor, metrics

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, size=(300, 2))
F = 10 + 3 * np.sin(3 * X[:, 0]) + X[:, 1]
Y, KINDS = F + 0.2 * RNG.normal(size=300), np.array(["c", "a", "b"])[np.digitize(X[:, 0], [-0.3, 0.3])]
CHEAP = [auto.Candidate("scaled", "matern52"), auto.Candidate("scaled", "gaussian")]
TUNED = {"network": DBN((6,), epochs=10), "fine_tune_steps": 10, "validation_fraction": 0.5}
REGRESSORS = {
    "plain": GPRegressor(),
    "inducing": GPRegressor(n_inducing=15),
    "deep": GPRegressor(**TUNED),
    "student": GPRegressor(likelihood="student_t"),
    "auto": AutoGPRegressor(candidates=CHEAP),
}


@functools.cache
def _fitted(name):
    return REGRESSORS[name].fit(X[:40], Y[:40])


@pytest.fixture(params=REGRESSORS)
def model(request):
    return copy.deepcopy(_fitted(request.param))


def rmse(model):
    return np.sqrt(np.mean((model.predict(X[100:]) - F[100:]) ** 2))


def test_the_covariance_the_deviations_and_the_draws_agree(model):
    rows = np.r_[X[50:53], X[50:51]]
    (mean, std), (same, C) = model.predict(rows, return_std=True), model.predict(rows, return_cov=True)
    np.testing.assert_allclose([same, np.diag(C)], [mean, std**2], rtol=1e-4)
    assert C[0, 3] == pytest.approx(model.predict(rows, return_std=True, include_noise=False)[1][0] ** 2, rel=1e-3)
    np.testing.assert_allclose(np.cov(model.sample_y(rows, 20_000)), C, atol=0.05 * C.max())
    latent = model.sample_y(rows, 3, include_noise=False)
    np.testing.assert_allclose(latent[0], latent[3], atol=1e-3)


def test_a_label_that_is_added_and_then_left_out_is_predicted_as_before(model, tmp_path):
    save(model, tmp_path / "m")
    model = load(tmp_path / "m")
    model.fitted_ = model.fitted_.replace(uneven_noise=None)  # A label that is left out has the usual noise.
    before = model.predict(X[40:41], return_std=True)
    mean, std = model.update(X[40:41], Y[40:41]).leave_one_out()
    np.testing.assert_allclose([mean[40:], std[40:]], before, rtol=0.02 if isinstance(model, GPRegressor) else 1e-3)


def test_updating_is_conditioning_afresh_by_a_peer():
    model = (
        GPRegressor(average=False, adapt_targets=False)
        .fit(X[:40], Y[:40])
        .update(X[40:45], Y[40:45])
        .update(X[45:46], Y[45:46], noise=[2.0])
    )
    found, x = model.hyperparameters_, model.scaling_.apply(X)
    noise = found.noise + np.r_[np.zeros(45), 2.0] / model.y_scale_**2
    peer = GaussianProcessRegressor(float(found.alpha) * kernels.RBF(found.beta**0.5), alpha=noise, optimizer=None)
    mean, C = peer.fit(x[:46], (Y[:46] - model.y_mean_) / model.y_scale_).predict(x[50:55], return_cov=True)
    ours = model.predict(X[50:55], return_cov=True, include_noise=False)
    np.testing.assert_allclose(ours[0], model.y_mean_ + model.y_scale_ * mean, rtol=1e-5)
    np.testing.assert_allclose(ours[1], model.y_scale_**2 * C, atol=1e-6)
    assert model.log_evidence_ == pytest.approx(
        peer.log_marginal_likelihood_value_ - 46 * np.log(model.y_scale_), abs=1e-3
    )
    with pytest.raises(ValueError, match="needs that of the new ones"):
        model.update(X[:1], Y[:1])


def test_a_batch_holds_no_labelled_row_and_no_row_twice(model):
    pool = np.r_[X[:100], X[:100]]
    for goal in "learn", "maximize", "minimize":
        rows = model.suggest(pool, 5, goal) % 100
        assert len(set(rows)) == 5 and rows.min() >= 40
        assert goal == "learn" or (F[rows].mean() - 10) * (1 if goal == "maximize" else -1) > 1.5
    with pytest.warns(UserWarning, match="only 0 different rows"):
        assert not len(model.update(X[rows[:1]], Y[rows[:1]]).suggest(X[np.r_[rows[:1], :9]]))


def test_rows_are_told_apart_as_they_were_given():
    x = np.c_[X[:40], np.zeros(40)]
    pool = np.r_[x, x[:2] + np.eye(3)[2]].astype(np.float32)
    with pytest.warns(UserWarning, match="constant in training"):
        assert sorted(GPRegressor().fit(x, Y[:40]).suggest(pool, 2)) == [40, 41]


def test_to_learn_it_spreads_over_what_is_unknown():
    x = np.linspace(0, 12, 121)[:, None]
    chosen = np.sort(x[GPRegressor().fit(x[:40], np.sin(3 * x[:40, 0]) + Y[:40] / 99).suggest(x, 4), 0])
    assert chosen[0] > 4.5 and np.diff(chosen).min() > 0.8


@pytest.mark.parametrize(
    "classifier", [GPClassifier(max_iter=5), AutoGPClassifier(candidates=CHEAP)], ids=["plain", "auto"]
)
def test_a_classifier_asks_near_its_boundary_and_learns_a_new_class(classifier):
    first = np.flatnonzero(KINDS != "a")[:40]
    model = classifier.fit(X[first], KINDS[first])
    assert np.abs(X[model.suggest(X, 5), 0]).mean() < 0.3
    assert set(KINDS[model.suggest(X, 3, "maximize")]) == {"c"}
    new = np.flatnonzero(KINDS == "a")[:20]
    model.update(X[new[:19]], KINDS[new[:19]])
    assert model.classes_.tolist() == ["a", "b", "c"] and model.score(X, KINDS) > 0.8
    before = model.predict_proba(X[new[19:]])
    np.testing.assert_allclose(model.update(X[new[19:]], ["a"]).leave_one_out()[-1:], before, atol=0.03)
    with pytest.raises(ValueError, match="one target or two classes"):
        model.suggest(X, goal="minimize")
    with pytest.raises(ValueError, match="classes are like 'a'"):
        model.update(X[:1], [1])


def test_a_copy_that_counts_once_is_left_out_with_its_twin():
    with pytest.warns(UserWarning, match="count once"):
        mean, _ = GPRegressor().fit(X[np.r_[0, :40]], Y[np.r_[0, :40]]).leave_one_out()
    assert mean[0] == mean[1] and np.abs(mean[1:] - F[:40]).mean() < 0.3


def test_a_target_with_few_labels_borrows_from_another(tmp_path):
    table = pd.DataFrame({"many": Y[:40], "few": np.where(np.arange(40) < 6, 100 - 20 * Y[:40], np.nan)})
    save(GPRegressor().fit(X[:40], table), tmp_path / "m")
    model, truth = load(tmp_path / "m"), pd.DataFrame({"few": 100 - 20 * Y, "many": Y})
    found = metrics.evaluate(model, X[100:], truth[100:])
    assert found["rmse_few"] < 9 and found["coverage_few"] > 0.85 and model.target_correlation_[0, 1] < -0.9
    std, C = model.predict(X[:3], return_std=True)[1], model.predict(X[:3], return_cov=True)[1]
    np.testing.assert_allclose(np.einsum("iit->it", C), std**2, rtol=1e-5)
    assert np.corrcoef(model.sample_y(X[:1], 500)[0])[0, 1] < -0.7
    before = model.predict(X[40:41])
    np.testing.assert_allclose(model.update(X[40:41], truth[40:41]).leave_one_out()[0][40:], before, rtol=1e-4)
    assert model.score(X[100:], truth[100:]) > 0.95 and len(model.suggest(X, 3)) == 3


def test_known_noise_and_students_t_discount_bad_labels():
    y, variances = Y[:40].copy(), np.where(np.arange(40) < 4, 1e4, 0.04)
    y[:4] = [13, 5, 999, -60]
    known = GPRegressor().fit(X[:40], y, noise=variances)
    assert known.leave_one_out()[1][0] == pytest.approx(100, rel=0.01)
    for found in known, GPRegressor(likelihood="student_t").fit(X[:40], y):
        assert rmse(found) < 1.3 * rmse(GPRegressor().fit(X[4:40], Y[4:40])) < 0.3
        assert metrics.evaluate(found, X[100:], Y[100:])["coverage"] > 0.85
        assert np.median(found.predict(X[100:], return_std=True)[1]) < 0.5


@pytest.mark.parametrize("settings", [TUNED | {"fine_tune_batch_size": 16}, {"ard": True}], ids=["deep", "ard"])
def test_each_works_with_folds(settings):
    wild, table = np.r_[999, Y[1:50]], np.c_[Y[:50], np.where(np.arange(50) % 3, -Y[:50], np.nan)]
    usual = rmse(GPRegressor(**settings).fit(X[:50], Y[:50]))
    for model in (
        GPRegressor(**settings, likelihood="student_t").fit(X[:50], wild),
        GPRegressor(**settings).fit(X[:50], wild, noise=np.r_[1e8, np.full(49, 0.04)]),
    ):
        assert rmse(model) < 2 * usual and metrics.evaluate(model, X[100:], Y[100:])["coverage"] > 0.85
    found = metrics.evaluate(GPRegressor(**settings).fit(X[:50], table), X[100:], np.c_[Y, -Y][100:])
    assert found["rmse_1"] < 0.2 + 2 * usual and found["coverage_1"] > 0.85


def test_the_method_takes_several_targets_without_an_estimator():
    from drbm_gp.gp.multitarget import Correlated

    model = deep_kernel.DeepKernel(likelihood=Correlated(None, *np.zeros((2, 2, 2))))
    fitted, _ = deep_kernel.fit(jax.random.key(0), model, X[:40], np.c_[Y[:40], np.r_[np.nan, -Y[1:40]]])
    assert np.abs(deep_kernel.predict(fitted, X[100:]).mean - np.c_[F, -F][100:]).mean() < 0.3


@pytest.mark.parametrize(
    ("message", "y", "noise"),
    [
        ("finite variance", Y[:9], -1.0),
        ("each of the 9", Y[:9], [1, 2]),
        ("no row has a target", np.full(9, np.nan), None),
        ("target 1 has no measured", np.c_[Y[:9], np.full(9, np.nan)], None),
    ],
)
def test_refusals(message, y, noise):
    with pytest.raises(ValueError, match=message):
        GPRegressor().fit(X[:9], y, noise=noise)
