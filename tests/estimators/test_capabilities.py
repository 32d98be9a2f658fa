"""What one GP estimator can do, all can."""

import functools

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor

from drbm_gp import deep_kernel, load, save
from drbm_gp.auto import Candidate
from drbm_gp.estimators import DBN, AutoGPClassifier, AutoGPRegressor, GPClassifier, GPRegressor, metrics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["a", "b"]).assign(site=RNG.choice(["east", "west"], 300))
F = np.sin(TABLE.a) + 0.5 * TABLE.b + (TABLE.site == "east") - 0.5
Y = (F + 0.1 * RNG.normal(size=300)).to_numpy()
TABLE.loc[::9, "b"] = np.nan
KNOWN, NEW = slice(50), slice(200, None)

CANDIDATES = [Candidate("scaled", "linear"), Candidate("scaled", "gaussian")]
TUNING = {"fine_tune_steps": 10, "validation_fraction": 0.5}
MLP = eqx.nn.MLP(4, 3, 8, 1, activation=jax.nn.tanh, key=jax.random.key(0))
MODELS = {
    "regressor": GPRegressor(),
    "classifier": GPClassifier(),
    "automatic regressor": AutoGPRegressor(candidates=CANDIDATES),
    "automatic classifier": AutoGPClassifier(candidates=CANDIDATES),
    "inducing points": GPRegressor(n_inducing=30),
    "deep regressor": GPRegressor(DBN((12,), epochs=20), **TUNING),
    "deep classifier": GPClassifier(DBN((12,), epochs=20), **TUNING),
    "own network": GPRegressor(MLP, **TUNING),
}
QUICK = "regressor", "automatic classifier"
every_model = pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)


def target(name):
    return Y if is_regressor(MODELS[name]) else np.where(Y > 0, "high", "low")


@functools.cache
def fitted(name):
    return clone(MODELS[name]).fit(TABLE[KNOWN], target(name)[KNOWN])


def moments(model, table):
    if not is_regressor(model):
        return model.predict_latent(table)
    mean, std = model.predict(table, return_std=True)
    return mean, std**2


@every_model
def test_it_reads_text_and_gaps(name):
    assert fitted(name).score(TABLE[NEW], target(name)[NEW]) > 0.7


@every_model
def test_its_pytree_predicts_the_same_under_jit_and_vmap(name, x64):
    model, table = fitted(name), TABLE[NEW][:12].assign(site=["east", "west", "north", None] * 3)
    rows, expected = model.encode(table), moments(model, table)
    np.testing.assert_allclose(jax.jit(deep_kernel.predict)(model.fitted_, rows), expected, rtol=1e-3, atol=1e-4)
    each = jax.jit(jax.vmap(deep_kernel.predict, (None, 0)))(model.fitted_, rows)
    np.testing.assert_allclose(each, expected, rtol=1e-3, atol=1e-4)


@every_model
def test_its_gradient_is_the_slope_of_its_predictions(name, x64):
    model, table = fitted(name), TABLE[205:210]
    slopes = jax.jit(jax.grad(lambda rows: deep_kernel.predict(model.fitted_, rows).mean.sum()))(model.encode(table))
    above, below = (moments(model, table.assign(a=table.a + step))[0] for step in (0.01, -0.01))
    np.testing.assert_allclose(slopes[:, 0], (above - below) / 0.02, rtol=0.02, atol=0.01)


@every_model
def test_a_trace_in_float32_is_refused_and_an_eager_call_is_right(name):
    model, rows = fitted(name), fitted(name).encode(TABLE[NEW])
    with pytest.raises(ValueError, match="enable_x64"):
        jax.jit(deep_kernel.predict)(model.fitted_, rows)
    np.testing.assert_allclose(deep_kernel.predict(model.fitted_, rows), moments(model, TABLE[NEW]))


@every_model
def test_it_and_its_pytree_can_be_saved(name, tmp_path):
    model = fitted(name)
    network = model.network if name == "own network" else None
    save(model, tmp_path / "model")
    save(model.fitted_, tmp_path / "pytree")
    pd.testing.assert_frame_equal(load(tmp_path / "model", network).held_out_, model.held_out_)
    found = deep_kernel.predict(
        load(tmp_path / "pytree", network), load(tmp_path / "model", network).encode(TABLE[NEW])
    )
    np.testing.assert_allclose(found, moments(model, TABLE[NEW]))


@every_model
def test_held_out_predictions_are_about_as_good_as_new_ones(name):
    model, held = fitted(name), fitted(name).held_out_
    assert held.y.tolist() == target(name)[KNOWN].tolist() and held.notna().all(axis=None)
    new = metrics.evaluate(model, TABLE[NEW], target(name)[NEW])
    if is_regressor(model):
        assert 0.5 < np.sqrt(np.mean((held.y - held.prediction) ** 2)) / new["rmse"] < 2
        assert held.y.between(held.lower, held.upper).mean() > 0.85
    else:
        assert np.mean(held.y != held.prediction) == pytest.approx(new["error"], abs=0.15)
        np.testing.assert_allclose(held.p_high + held.p_low, 1)


@every_model
def test_a_row_without_a_target_is_an_unlabelled_row(name):
    y = pd.Series(target(name)[:80]).where(np.arange(80) < 50)
    marked = clone(MODELS[name]).fit(TABLE[:80], y)
    apart = clone(MODELS[name]).fit(TABLE[KNOWN], y[KNOWN], X_unlabeled=TABLE[50:80])
    np.testing.assert_allclose(moments(marked, TABLE[NEW]), moments(apart, TABLE[NEW]))
    assert marked.score(TABLE[:80], y) == pytest.approx(marked.score(TABLE[KNOWN], y[KNOWN]))


@every_model
def test_it_suggests_new_rows_and_learns_from_them(name, tmp_path):
    model, y = clone(MODELS[name]).fit(TABLE[KNOWN], target(name)[KNOWN]), target(name)
    chosen = model.suggest(TABLE[:200], 10)
    assert len(set(chosen)) == 10 and chosen.min() >= 50
    before = moments(model, TABLE.iloc[chosen])[1]
    model.update(TABLE.iloc[chosen], y[chosen])
    assert moments(model, TABLE.iloc[chosen])[1].mean() < before.mean()
    assert model.held_out_.index[50:].tolist() == chosen.tolist()
    assert not set(model.suggest(TABLE[:200], 10)) & set(chosen)
    highest = "maximize" if is_regressor(model) else "minimize"  # "high" is the first class.
    complete = TABLE.dropna()  # The best row has a label by now, so a row with a gap is the likeliest to beat it.
    assert F[complete.index[model.suggest(complete, 5, highest)]].mean() > 0.8


@every_model
def test_joint_draws_have_the_predicted_marginals_and_tie_like_rows(name):
    model = fitted(name)
    table = pd.DataFrame({"a": [5.0, 5.0, 0.0], "b": [-4.0, -4.0, np.nan], "site": "west"})
    draws = model.sample_y(table, 4000)
    if is_regressor(model):
        mean, std = model.predict(table, return_std=True)
        np.testing.assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.06)
        np.testing.assert_allclose(draws.std(axis=1), std, rtol=0.06)
        np.testing.assert_allclose(np.diag(model.predict(table, return_cov=True)[1]), std**2, rtol=1e-4)
        assert np.corrcoef(model.sample_y(table, 500, include_noise=False))[0, 1] > 0.99
    else:
        np.testing.assert_allclose(np.mean(draws == "high", axis=1), model.predict_proba(table)[:, 0], atol=0.03)
        assert np.corrcoef(draws == "high")[0, 1] > 0.03


@every_model
def test_whole_groups_are_held_out(name):
    """Each group has an offset that its own place gives away, and that no other group does."""
    groups = np.arange(60) // 6
    x = np.random.default_rng(1).normal(size=(10, 4))[groups] + 0.35 * np.random.default_rng(2).normal(size=(60, 4))
    y = np.resize([-1.0, 1.0], 10)[groups] + 0.15 * np.random.default_rng(3).normal(size=60)
    y = y if is_regressor(MODELS[name]) else y > 0
    within, across = (clone(MODELS[name]).fit(x, y, groups=given).held_out_ for given in (None, groups))
    errors = [np.mean((held.y - held.get("p_True", held.prediction)) ** 2) for held in (within, across)]
    assert errors[1] > 1.3 * errors[0]


@pytest.mark.slow
@every_model
def test_several_targets_with_gaps(name):
    both = pd.DataFrame({"up": Y, "down": -Y})
    both = both if is_regressor(MODELS[name]) else 1.0 * (both > 0)
    seen = both[KNOWN].mask(np.arange(50)[:, None] % 5 == [0, 1])
    model = clone(MODELS[name]).fit(TABLE[KNOWN], seen)
    assert model.predict(TABLE[NEW]).shape == (100, 2) and model.score(TABLE[NEW], both[NEW]) > 0.6
    np.testing.assert_array_equal(model.held_out_[["y_up", "y_down"]], seen)
    assert model.sample_y(TABLE[:3], 7).shape == (3, 2, 7) and np.shape(model.leave_one_out())[-2:] == (50, 2)
    chosen = model.suggest(TABLE[:200], 8)
    model.update(TABLE.iloc[chosen], both.iloc[chosen, ::-1].assign(up=np.nan))
    np.testing.assert_array_equal(model.held_out_.y_down[50:], both.down[chosen])
    with jax.enable_x64(True):
        traced = jax.jit(deep_kernel.predict)(model.fitted_, model.encode(TABLE[:4]))
    np.testing.assert_allclose(traced, moments(model, TABLE[:4]), rtol=1e-3, atol=1e-4)
