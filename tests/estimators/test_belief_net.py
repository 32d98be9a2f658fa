"""`DBN` with other hidden units, and as one model."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression

from drbm_gp import load, rbm, report, save
from drbm_gp.estimators import DBN, GPClassifier
from tests.rbm.test_families import Spin

pytestmark = pytest.mark.slow
DIGITS, DIGIT = load_digits(return_X_y=True)
BITS = (DIGITS > 8).astype(np.float32)


@pytest.mark.parametrize("hidden", ["relu", "gaussian", Spin()])
def test_a_stack_of_other_units_gives_features_fills_gaps_and_lies_under_a_gp(hidden, tmp_path):
    dbn = DBN((40, 30), hidden=hidden).fit(BITS[:1500])
    features = dbn.transform(BITS)
    assert (features.min() > 0) == (hidden == "relu") and (features.max() > 1) == isinstance(hidden, str)
    assert (
        LogisticRegression(max_iter=500).fit(features[:1500], DIGIT[:1500]).score(features[1500:], DIGIT[1500:]) > 0.75
    )
    gaps = np.random.default_rng(0).random(BITS[1500:].shape) < 0.2
    filled = dbn.impute(np.where(gaps, np.nan, BITS[1500:]))
    assert np.mean((filled - BITS[1500:])[gaps] ** 2) < 0.75 * BITS.var(axis=0).mean()
    model = GPClassifier(dbn, fine_tune_steps=10, fine_tune_gibbs_steps=1).fit(BITS[:100], DIGIT[:100] % 2)
    assert model.score(BITS[1500:], DIGIT[1500:] % 2) > 0.75 and model.stack_.hidden == dbn.stack_.hidden
    if isinstance(hidden, str):
        save(model, tmp_path / "m")
        np.testing.assert_array_equal(load(tmp_path / "m").predict_proba(BITS[:5]), model.predict_proba(BITS[:5]))
    else:
        with pytest.raises(TypeError, match="Spin"):
            save(dbn, tmp_path / "m")


def test_gaussian_units_on_both_sides_learn_the_normal_density():
    x = np.random.default_rng(0).normal(size=(3000, 2)) @ np.array([[1.0, 0.8], [0, 0.6]])
    dbn = DBN((2,), "gaussian", 60, hidden="gaussian", persistent=True, cd_steps=5, learn_variance=True).fit(x)
    best = -np.log(2 * np.pi * np.e) - np.linalg.slogdet(np.cov(x.T))[1] / 2
    assert dbn.log_likelihood(x, steps=500).forward == pytest.approx(best, abs=0.05)
    np.testing.assert_allclose(np.cov(dbn.sample(3000, 100).T), np.cov(x.T), atol=0.2)

    (layer,) = dbn.stack_.layers
    dbn.stack_ = dbn.stack_._replace(layers=(layer._replace(W=1.02 * layer.W / np.linalg.norm(layer.W, 2)),))
    for use in dbn.sample, lambda: dbn.log_likelihood(x):
        with pytest.raises(ValueError, match="no distribution"):
            use()


def test_rectified_units_with_persistent_chains_are_a_distribution_of_real_numbers():
    x = load_wine().data
    drawn = DBN((20,), hidden="relu", persistent=True).fit(x).sample(200, 100)
    np.testing.assert_allclose(drawn.std(axis=0), x.std(axis=0), rtol=0.6)


def test_a_mirror_layer_keeps_the_likelihood_and_up_down_raises_it(tmp_path):
    def fit(epochs, up_down_epochs):
        return DBN((12, 70), epochs=epochs, up_down_epochs=up_down_epochs, persistent=True, sparsity=0).fit(BITS[::2])

    mirrored = DBN((12, 64), epochs=(60, 0), up_down_epochs=0).fit(BITS)
    assert mirrored.log_likelihood(BITS, whole=True, samples=1) == pytest.approx(
        mirrored.log_likelihood(BITS), abs=1e-3
    )

    greedy, tuned = fit(100, 0), fit(100, 300)
    lowest, before, after = (
        model.log_likelihood(BITS[1::2], whole=whole).forward
        for model, whole in ((tuned, False), (greedy, True), (tuned, True))
    )
    assert lowest == pytest.approx(greedy.log_likelihood(BITS[1::2]).forward) and lowest < before < after - 0.1
    assert tuned.log_likelihood(BITS[1::2], whole=True, samples=1).forward < after
    assert np.abs(tuned.sample(2000, 200).mean(axis=0) - BITS.mean(axis=0)).mean() < 0.03

    save(tuned, tmp_path / "m")
    again = load(tmp_path / "m")
    assert (
        isinstance(again.belief_net_, rbm.BeliefNet) and again.log_likelihood(BITS[1::2], whole=True).forward == after
    )
    np.testing.assert_array_equal(again.score_samples(BITS), greedy.score_samples(BITS))


def test_up_down_takes_weights_gaps_and_real_inputs_and_resumes(tmp_path):
    x = np.where(np.random.default_rng(0).random((300, 64)) < 0.05, np.nan, DIGITS[:300])
    dbn = DBN((10, 8), "gaussian", 20, up_down_epochs=30, checkpoint_dir=tmp_path)
    first = dbn.fit(x, sample_weight=1 + np.arange(300) % 2).transform(x)
    report(dbn, tmp_path / "r.html")
    assert "up-down, in nats" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert dbn.history_[-1][-1] < dbn.history_[-1][0] and len(list(tmp_path.glob("stage-*"))) == 3
    np.testing.assert_array_equal(dbn.fit(x, sample_weight=1 + np.arange(300) % 2).transform(x), first)
