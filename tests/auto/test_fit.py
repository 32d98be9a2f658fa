"""`auto.fit` as a function: under `jit` and `vmap`, on the host, and behind the estimators."""

import jax
import numpy as np
import pytest
import scipy.optimize

from drbm_gp import auto, deep_kernel, load, save
from drbm_gp.auto.stacking import stack
from drbm_gp.estimators import AutoGPClassifier, AutoGPRegressor
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:on held-out labels")
KEY, (ROWS, TARGETS) = jax.random.key(0), tiny.curve(300, columns=4)
X, Y, NEW = ROWS[:64], TARGETS[:64], ROWS[200:]
THREE = np.digitize(Y, np.quantile(Y, [1 / 3, 2 / 3]))
MASKS = np.arange(64) < np.array([[30], [64]])
CHEAP = [auto.Candidate("scaled", "linear"), auto.Candidate("scaled", "gaussian")]


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("candidates", "y", "settings"),
    [
        pytest.param(CHEAP, Y, {}, id="two candidates"),
        slow(None, np.exp(Y), {}, id="all"),
        slow(CHEAP, THREE, {"classes": 3}, id="classes"),
        slow(CHEAP, Y, {"n_inducing": 16, "groups": np.arange(64) // 4}, id="inducing points and groups"),
        slow([CHEAP[0], auto.Candidate("whitened", "gaussian", fine_tune=True)], Y, {}, id="fine-tuned"),
    ],
)
def test_a_mask_under_vmap_is_a_fit_to_those_rows_alone(candidates, y, settings, x64):
    views = auto.learn_views(ROWS[:200], candidates=candidates)
    predict = deep_kernel.log_probabilities if "classes" in settings else deep_kernel.interval

    def outcome(views, known):
        fitted, report = auto.fit(KEY, views, X, y, known=known, **settings)
        return predict(fitted, NEW), report.weights, report.held_out, report.each

    together = jax.jit(jax.vmap(outcome, (None, 0)))(views, MASKS)
    for i, known in enumerate(MASKS):
        found, alone = jax.tree.map(lambda part, i=i: part[i], together), outcome(views, known)
        is_screened = "n_inducing" in settings  # The host then gives only some candidates all the labels.
        tiny.assert_trees_close(found[: 4 - is_screened], alone[: 4 - is_screened], atol=5e-3, rtol=5e-3)


def test_an_estimator_is_the_function_on_its_table(x64, tmp_path):
    rows = np.where(np.arange(200)[:, None] % 9 == np.arange(4), np.nan, 50 + 10 * ROWS[:200])
    model = AutoGPRegressor(candidates=CHEAP).fit(rows[:64], Y, X_unlabeled=rows[64:])
    save(auto.fit(KEY, auto.learn_views(rows, candidates=CHEAP), rows[:64], Y)[0], tmp_path / "model")
    mean, variance = deep_kernel.predict(load(tmp_path / "model"), rows[64:])
    np.testing.assert_allclose(model.predict(rows[64:]), mean, atol=1e-6)
    # The noise is fitted to held-out errors, and an estimator draws its own folds.
    np.testing.assert_allclose(model.predict(rows[64:], return_std=True)[1], np.sqrt(variance), rtol=0.03)


@pytest.mark.slow
def test_a_view_that_fails_gets_no_weight_and_spoils_nothing(x64):
    def broken(sample):
        return jax.tree_util.Partial(lambda x: x * np.nan)

    def mean(views):
        return deep_kernel.predict(auto.fit(KEY, views, X, Y)[0], NEW).mean

    sound, mixed = (auto.learn_views(ROWS, candidates=c) for c in (CHEAP, [auto.Candidate(broken), *CHEAP]))
    np.testing.assert_allclose([mean(mixed), jax.jit(mean)(mixed)], [mean(sound)] * 2, atol=1e-6)
    with pytest.raises(ValueError, match="none of the candidates suits"):
        mean(auto.learn_views(ROWS, candidates=[auto.Candidate(broken)]))


@pytest.mark.parametrize(
    ("x", "y", "settings", "message"),
    [
        (X[:, :3], Y, {}, "learnt from 4 columns"),
        (X, Y[1:], {}, "a y for each row"),
        (X, THREE, {"classes": 2}, "whole numbers from 0 to 1"),
        (X, Y * np.nan, {}, "finite"),
        (X * np.inf, Y, {}, "finite"),
    ],
)
def test_wrong_arguments_are_refused(x, y, settings, message):
    with pytest.raises(ValueError, match=message):
        auto.fit(KEY, auto.learn_views(ROWS, "low"), x, y, **settings)


def test_the_weights_are_those_of_a_quadratic_program(x64):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=200)
    errors = np.array([shared + rng.normal(size=200), rng.normal(size=200), 9 * shared, 1.5 * rng.normal(size=200)])
    ridge = 30 * np.mean(errors**2, axis=1).min()
    best = scipy.optimize.minimize(
        lambda w: (np.sum((w @ errors) ** 2) + ridge * w @ w) / 200,
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(stack(errors, np.zeros(200)), best.x, atol=1e-5)


@pytest.mark.slow
def test_a_first_fit_compiles_a_dozen_programs_and_a_later_one_none(compilations):
    jax.clear_caches()
    AutoGPRegressor().fit(ROWS[:100], TARGETS[:100], X_unlabeled=ROWS[100:])
    assert 0 < len(compilations) <= 12
    compilations.clear()
    AutoGPRegressor(random_state=1).fit(ROWS[:100], 3 * TARGETS[:100], X_unlabeled=ROWS[100:])
    assert not compilations


@pytest.mark.slow
@pytest.mark.parametrize("model", [AutoGPRegressor("low"), AutoGPClassifier("low")], ids=repr)
def test_on_a_tpu_the_gps_are_in_float32_on_the_device(model, monkeypatch):
    y = TARGETS if isinstance(model, AutoGPRegressor) else np.median(TARGETS) < TARGETS
    expected = model.fit(X, y[:64]).score(NEW, y[200:])
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(jax, "default_device", None)  # Nothing may turn to the host.
    assert model.fit(X, y[:64]).score(NEW, y[200:]) == pytest.approx(expected, abs=0.02)
    assert model.fitted_.precision == "float32"
