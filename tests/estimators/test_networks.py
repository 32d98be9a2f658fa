import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from sklearn.base import clone

from drbm_gp import classrbm, rbm
from drbm_gp.engine import batches
from drbm_gp.estimators import DBN, RBMClassifier, metrics
from drbm_gp.estimators._settings import random_key
from tests import tiny

(X, Y), TEST = tiny.prototypes(), tiny.prototypes(300, seed=1)
CLASSIFIER = RBMClassifier(8, epochs=60, batch_size=40, learning_rate=0.05)


@pytest.mark.parametrize(
    ("scale", "shift", "family"), [(1, 0, "bernoulli"), (255, 0, "bernoulli"), (2, 0, "poisson"), (5, 100, "gaussian")]
)
def test_units_suit_the_data_and_learn_it(scale, shift, family):
    x = scale * X + shift
    dbn = DBN((10, 6), epochs=100, batch_size=40, learning_rate=0.02, sparsity=0).fit(x)
    assert dbn.scaling_.visible == family and dbn.score(x) > 0.3
    np.testing.assert_allclose(dbn.transform(x), rbm.features(dbn.stack_, dbn.scaling_.apply(x)), atol=1e-6)
    assert np.mean(dbn.sample(x, 5, mean_field=True)) == pytest.approx(x.mean(), rel=0.15)


@pytest.mark.parametrize("hidden", [4, 24])
def test_persistent_training_beats_independent_units_in_likelihood(hidden, monkeypatch):
    monkeypatch.setattr("drbm_gp.training.annealing._MOST_EXACT_UNITS", 10)  # Or the visible states would be listed.
    dbn = DBN((hidden,), epochs=200, batch_size=40, learning_rate=0.02, persistent=True, monitor="pseudo_likelihood")
    found, params = dbn.fit(X).log_likelihood(TEST[0], steps=300), dbn.stack_.layers[0]
    exact = -rbm.free_energy(params, TEST[0]).mean() - scipy.special.logsumexp(
        -rbm.free_energy(params, tiny.states(12))
    )
    np.testing.assert_allclose([found.forward, found.reverse], exact, atol=0.1)
    # Independent units reach 12 × 0.657 = 7.9 nats.
    assert exact > -7.5 and (found.forward_error == 0) == (hidden == 4)
    gap = rbm.free_energy(params, X)[:, None] - rbm.free_energy(params, np.abs(X[:, None] - np.eye(12)))
    assert dbn.history_[0][-20:].mean() == pytest.approx(np.logaddexp(0, gap).mean(), abs=0.06)


@pytest.mark.parametrize("model", [DBN((6, 4), epochs=3, batch_size=20), clone(CLASSIFIER).set_params(epochs=3)])
def test_streaming_from_disk_or_csr_equals_training_in_memory(model, tmp_path, monkeypatch):
    expected = clone(model).fit(X, Y).transform(X)
    np.save(tmp_path / "x.npy", X)
    monkeypatch.setattr("drbm_gp.engine.memory.resident_bytes", lambda: 0)
    monkeypatch.setattr(batches, "BLOCK_BYTES", 4000)
    for x in (np.load(tmp_path / "x.npy", mmap_mode="r"), scipy.sparse.csr_array(X)):
        np.testing.assert_allclose(clone(model).fit(x, Y).transform(x), expected, atol=1e-5)


def test_a_generative_classifier_draws_inputs_of_the_class_asked_for():
    names = np.array(["a", "b", "c"])
    model = clone(CLASSIFIER).set_params(objective="generative", validation_fraction=0).fit(X, names[Y])
    assert model.score(TEST[0], names[TEST[1]]) > 0.95
    assert np.mean(model.predict(model.sample(names[Y], steps=20)) == names[Y]) > 0.8


def test_early_stopping_returns_the_best_epoch():
    noisy = np.where(np.arange(300) % 3 == 0, 1, TEST[1])
    model = clone(CLASSIFIER).set_params(patience=3).fit(X, Y, X_val=TEST[0], y_val=noisy)
    errors = model.history_["validation_error"]
    assert len(errors) == model.best_epoch_ + 3 < 60
    assert 1 - model.score(TEST[0], noisy) == pytest.approx(errors.min())


def test_alpha_zero_gives_the_drbm():
    hybrid, drbm = (clone(CLASSIFIER).set_params(alpha=0, objective=o).fit(X, Y) for o in ("hybrid", "discriminative"))
    np.testing.assert_allclose(hybrid.predict_proba(X), drbm.predict_proba(X), atol=1e-4)


def test_the_posters_sgd_runs_as_printed():
    settings = {"optimizer": "sgd", "batch_size": 1, "anneal": 0, "dropout": 0, "adversarial": 0, "averaging": 0}
    model = RBMClassifier(4, "discriminative", epochs=1, hidden_bias=0, learning_rate=0.5, delta=0.01, **settings)
    found = model.fit(X[:2], Y[:2]).params_
    outcomes = []
    for order in ([0, 1], [1, 0]):
        p = classrbm.init(jax.random.split(random_key(0))[0], X[:2].mean(axis=0), 4, 2)
        for i in order:
            p = jax.tree.map(lambda a, g: a + 0.5 * g, p, classrbm.exact_gradient(p, X[i], Y[i]))
            p = p._replace(c=p.c - 0.01)
        outcomes.append(max(np.abs(a - b).max() for a, b in zip(p, found, strict=True)))
    assert min(outcomes) < 1e-6 < 1e-3 < max(outcomes)


@pytest.mark.parametrize("inference", ["exact", "mean_field"])
def test_several_labels_are_learnt_despite_missing_ones(inference):
    def labels(y):
        return pd.DataFrame({"first": y == 0, "not last": y < 2, "middle": y == 1}, dtype=float)

    partial = labels(Y).mask(np.random.default_rng(0).random((120, 3)) < 0.3)
    model = clone(CLASSIFIER).set_params(inference=inference, validation_fraction=0).fit(X, partial)
    assert list(model.classes_) == list(partial.columns)
    assert 1 - model.score(TEST[0], labels(TEST[1])) == pytest.approx(
        metrics.evaluate(model, TEST[0], labels(TEST[1]))["row_error"]
    )
    assert model.score(TEST[0], labels(TEST[1])) > 0.9
    assert model.transform(X).shape == (120, 8) and model.sample([[1, 1, 0]], steps=2).shape == (1, 12)
    with pytest.raises(ValueError, match="row 0, column 0"):
        model.fit(X, 2 * labels(Y))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DBN(hidden_sizes=(0,)), "hidden_sizes must be a list with each item a whole number ≥ 1"),
        (DBN((3, 3), epochs=(1, 2, 3)), "epochs has 3 values for 2 layers"),
        (RBMClassifier(objective="hybird"), "objective must be 'hybrid' or"),
        (RBMClassifier(dropout=1), r"dropout must be a number in \[0, 1\) or None"),
    ],
)
def test_a_wrong_setting_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
