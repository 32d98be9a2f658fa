"""Inputs on which RBM and GP libraries are known to go wrong."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from drbm_gp import gp, rbm
from drbm_gp.engine.batches import Feed
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier
from drbm_gp.storage import archive
from tests import tiny

pytestmark = pytest.mark.slow

(X, Y), (BITS, CLASSES), KEY = tiny.curve(20), tiny.prototypes(20, classes=2), jax.random.key(0)
TWINS, ONES = np.zeros((2, 1)), np.ones(2)


def test_two_identical_rows(x64):
    K_y = gp.kernel(TWINS) + 0.1 * np.eye(2)
    np.testing.assert_allclose(gp.log_marginal(K_y, ONES), -1.533744, atol=1e-6)
    np.testing.assert_allclose(
        gp.predict(gp.condition(K_y, ONES), np.ones((2, 1)), 1.0), [[0.952381], [0.047619]], atol=1e-6
    )


@pytest.mark.parametrize("wide", [True, False])
def test_identical_rows_without_noise(wide):
    with jax.enable_x64(wide):
        value, gradient = jax.value_and_grad(lambda x: gp.log_marginal(gp.kernel(x), ONES))(TWINS)
        factor = gp.cholesky(gp.kernel(TWINS))
        assert np.isfinite(value) and np.isfinite(gradient).all() and factor.jitter > 0 and not factor.failed


def test_fine_tuning_on_duplicate_rows():
    x, y = np.tile(X[:4], (5, 1)), np.tile(Y[:4], 5)
    model = GPRegressor(DBN((8,), epochs=20), validation_fraction=0, fine_tune_dropout=0).fit(x, y)
    assert model.n_steps_ == 60 and np.isfinite([model.log_evidence_, model.jitter_]).all()
    np.testing.assert_allclose(model.predict(x), y, atol=0.02)


def test_only_the_indefinite_matrix_of_a_batch_fails():
    assert jax.vmap(gp.cholesky)(jnp.array([np.eye(2), [[1, 2], [2, 1]]])).failed.tolist() == [False, True]


def test_float32_far_from_the_origin():
    x = np.float32([[10000], [10001]])
    np.testing.assert_allclose([gp.kernel(x)[0, 1], gp.kernel(x[:1], x[1:])[0, 0]], 0.606531, atol=1e-6)


def test_float32_variances_stay_in_range():
    K = gp.kernel(np.linspace(0, 1, 100, dtype=np.float32)[:, None])
    _, variance = gp.predict(gp.condition(K + 1e-6 * jnp.eye(100), jnp.ones(100)), K, 1.0)
    assert variance.dtype == np.float32 and np.all((variance >= 0) & (variance <= 1))


@pytest.mark.parametrize("rows", [1, 2])
def test_a_constant_target(rows):
    mean, std = GPRegressor().fit(X[:rows], [3] * rows).predict(X, return_std=True)
    assert np.all(mean == 3) and np.isfinite(std).all()


def test_the_scale_of_the_target_carries_through():
    small, large = (GPRegressor().fit(X, scale * Y).predict(X + 0.1, return_std=True) for scale in (1, 1000))
    np.testing.assert_allclose(large, 1000 * np.array(small), rtol=1e-5)


def test_many_test_rows_are_predicted_in_blocks(monkeypatch):
    from drbm_gp.engine import rows

    model, seen, compiled = GPRegressor().fit(X[:5], Y[:5]), [], rows.compiled
    monkeypatch.setattr(rows, "compiled", lambda *f: lambda *a: seen.append(len(a[-1])) or compiled(*f)(*a))
    assert model.predict(np.tile(X, (5000, 1)), return_std=True)[1].shape == (100_000,)
    assert max(seen) <= 512


@pytest.mark.parametrize("model", [GPRegressor(), GPClassifier(), RBMClassifier(4, epochs=5)], ids=type)
def test_rows_are_predicted_independently_and_refitting_forgets(model):
    def output(fitted, x):
        return getattr(fitted, "predict_proba", fitted.predict)(x)

    fresh = output(model.fit(X[:6], CLASSES[:6]), X)
    np.testing.assert_allclose(output(model, X[:1]), fresh[:1], atol=1e-6)
    np.testing.assert_array_equal(output(model.fit(X[6:11], CLASSES[:5]).fit(X[:6], CLASSES[:6]), X), fresh)


def test_probit_ep_on_one_point(x64):
    result = gp.ep(np.ones((1, 1)), np.ones(1), "probit", tolerance=1e-9)
    p = jnp.exp(gp.log_predictive(gp.Moments(result.mean, result.variance), 1, "probit"))
    np.testing.assert_allclose(np.hstack([*result[:3], p]), [-0.693147, 0.564190, 0.681690, 0.668242], atol=1e-6)


@pytest.mark.parametrize("model", [GPClassifier(), RBMClassifier(4, epochs=5)], ids=type)
def test_the_type_of_the_labels_changes_nothing(model):
    expected = model.fit(X[:6], CLASSES[:6]).predict_proba(X)
    for pair in ([-1, 1], [False, True], ["no", "yes"]):
        np.testing.assert_array_equal(model.fit(X[:6], [pair[i] for i in CLASSES[:6]]).predict_proba(X), expected)
        assert model.classes_.tolist() == pair


def test_the_mills_ratio_far_in_the_tail(x64):
    np.testing.assert_allclose(gp.inverse_mills_ratio(-30.0), 30.033260, atol=1e-6)
    assert (
        -1 < jax.grad(gp.inverse_mills_ratio)(-30.0) < -0.99 and 0 < jax.hessian(gp.inverse_mills_ratio)(-30.0) < 1e-3
    )


def test_a_huge_pre_activation():
    assert rbm.free_energy(rbm.Params(jnp.array([[1000.0]]), jnp.zeros(1), jnp.zeros(1)), jnp.ones(1)) == -1000


@pytest.mark.parametrize("rows", [13, 3])
def test_every_row_is_used_once_and_padding_has_no_weight(rows):
    ((block,),) = Feed([np.arange(rows)], 10).epoch([0])
    batches = [(block.take(step), block.weights[step]) for step in range(len(block.rows))]
    assert sorted(np.concatenate([data[weights > 0] for data, weights in batches])) == list(range(rows))
    np.testing.assert_allclose(block.weights.sum(axis=1), 1, rtol=1e-6)


@pytest.mark.filterwarnings("error")
def test_very_sparse_counts_give_features_that_vary():
    counts = scipy.sparse.random_array((300, 3000), density=0.001, rng=0, format="csr")
    counts.data = np.ceil(3 * counts.data)
    dbn = DBN((20,), epochs=30).fit(counts)
    assert dbn.scaling_.visible == "poisson" and np.median(dbn.transform(counts).std(axis=0)) > 0.01


def test_stuck_units_draw_a_warning():
    with pytest.warns(UserWarning, match="layer 1 are dead.*learning_rate"):
        DBN((8,), epochs=20, learning_rate=30.0, sparsity=1000, sparsity_target=0).fit(BITS)


def test_a_constant_column_with_gaussian_units():
    x = np.column_stack([X, np.full(20, 7.1)])
    assert np.isfinite(DBN((8,), "gaussian", 20).fit(x).transform(x + 1)).all()


@pytest.mark.parametrize("estimator", [DBN, RBMClassifier])
@pytest.mark.parametrize(
    ("visible", "value", "remedy"),
    [("bernoulli", 255, "rescale"), ("bernoulli", np.inf, "mend"), ("poisson", -1, "mend")],
)
def test_a_value_outside_the_support_is_named(estimator, visible, value, remedy):
    table = pd.DataFrame(BITS).add_prefix("pixel")
    table.loc[4, "pixel7"] = value
    with pytest.raises(ValueError, match=f"column 'pixel7'.*{remedy}"):
        estimator(visible=visible).fit(table, CLASSES)


@pytest.mark.parametrize("sampler", ["poisson", "multinomial"])
def test_extreme_poisson_logits_and_empty_documents(sampler):
    units, documents = rbm.Poisson(sampler), jnp.array([[4.0, 6], [0, 0]])
    rates = units.mean(jnp.array([1000.0, 0]), jnp.zeros((2, 2)), documents)
    np.testing.assert_array_equal(rates, [[10, 0], [0, 0]])
    np.testing.assert_array_equal(units.sample(KEY, rates)[1], 0)
    assert np.isnan(units.sample(KEY, rates * np.nan)).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            DBN((8, 8), epochs=20, optimizer="sgd", learning_rate=(0.01, 1e38)),
            r"layer 2 diverged in epoch \d+: lower learning_rate",
        ),
        (
            DBN((8,), epochs=20, optimizer="sgd", learning_rate=50),
            r"layer 1 diverged in epoch \d+: lower learning_rate",
        ),
        (RBMClassifier(4, "generative", optimizer="sgd", learning_rate=1e4), r"epoch \d+: lower learning_rate"),
        (GPRegressor(DBN((8,), epochs=20), fine_tune_rate=1e3, validation_fraction=0), "lower fine_tune_rate"),
    ],
)
def test_divergence_is_an_error_and_leaves_nothing_to_save(model, message):
    with pytest.raises(FloatingPointError, match=message):
        model.fit(X, CLASSES)
    assert not model.__sklearn_is_fitted__()


def test_a_transposed_array_survives_the_file(tmp_path):
    archive.write(tmp_path / "file", "test", array := np.arange(6.0).reshape(2, 3).T)
    np.testing.assert_array_equal(archive.read(tmp_path / "file", "test"), array, strict=True)


IMPORTS = """
import importlib, pkgutil, sys, jax, drbm_gp, experiments
from absl import app, flags
from drbm_gp import classrbm, gp, load, rbm, save
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
from drbm_gp import deep_kernel, engine
assert "sklearn" not in sys.modules
import optax
before = dict(jax.config.values), set(flags.FLAGS)
for package in (drbm_gp, experiments):
    for found in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not found.name.endswith("botorch_rival"):  # It needs an extra.
            importlib.reload(importlib.import_module(found.name))
assert before == (dict(jax.config.values), set(flags.FLAGS))
assert not jax._src.xla_bridge.backends_are_initialized()
"""


def test_importing_everything_twice_changes_nothing(request):
    subprocess.run([sys.executable, "-c", IMPORTS], check=True, cwd=request.config.rootpath)
