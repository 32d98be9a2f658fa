"""Unlabelled rows of several shapes, and rows that no label speaks for."""

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits, make_moons

from drbm_gp import deep_kernel, load, save
from drbm_gp.estimators import DBN, AutoGPClassifier, GPClassifier, GPRegressor, metrics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"fine_tune_steps": 10, "validation_fraction": 0.5}


@pytest.mark.slow
def test_two_clusters_that_overlap_are_split_nearly_as_well_as_can_be():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1500)
    x = rng.normal(size=(1500, 100)) + 3 * np.outer(y, np.full(100, 0.1))  # The least error is 6.7%.
    model, alone = (AutoGPClassifier().fit(x[:30], y[:30], X_unlabeled=u) for u in (x[30:], None))
    assert model.score(x[30:], y[30:]) > 0.91 > alone.score(x[30:], y[30:]) + 0.03


@pytest.mark.slow
def test_a_perfect_teacher_is_kept_whatever_its_student_does(tmp_path):
    x, y = make_moons(912, noise=0.08, random_state=0)
    model = GPClassifier(DBN((32,), epochs=20)).fit(x[:12], y[:12], X_unlabeled=x[12:412])
    assert model.score(x[412:], y[412:]) == 1
    assert model.predict_proba([[60, -40]])[0, 0] == pytest.approx(0.5, abs=0.05)
    with jax.enable_x64(True):
        traced = jax.jit(deep_kernel.log_probabilities)(model.fitted_, x[412:420])
        slope = jax.grad(lambda row: deep_kernel.log_probabilities(model.fitted_, row)[0])(x[412])
    np.testing.assert_allclose(np.exp(traced), model.predict_proba(x[412:420]), atol=1e-4)
    assert np.isfinite(slope).all()
    save(model.update(x[412:415], y[412:415]), tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict_proba(x[415:]), model.predict_proba(x[415:]))


@pytest.mark.slow
def test_a_student_is_unsure_of_noise_and_of_digits_that_had_no_label():
    x, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    test, rest = np.split(rng.permutation(len(y)), [400])
    known = np.concatenate([rest[y[rest] == digit][:12] for digit in range(5)])
    model = GPClassifier(DBN((100,), epochs=30), **QUICK).fit(x[known], y[known], X_unlabeled=x[rest])
    seen, unseen = test[y[test] < 5], test[y[test] >= 5]

    def sure(rows):
        return np.mean(model.predict_proba(rows).max(axis=1) > 0.9)

    assert model.semi_supervised_.weights[2] > 0 and model.score(x[seen], y[seen]) > 0.95
    assert sure(rng.uniform(0, 16, (100, 64))) == sure(16 - x[test]) == 0
    assert sure(x[unseen]) < 0.2 < 0.6 < sure(x[seen])
    assert np.median(model.novelty(x[unseen])) > np.median(model.novelty(x[seen])) + 0.2


@pytest.mark.slow
def test_a_continuous_target_along_a_spiral_gains_and_keeps_its_coverage():
    rng = np.random.default_rng(0)
    t = rng.uniform(1, 4, 2000)
    x = np.c_[t * np.cos(6 * t), t * np.sin(6 * t)] + 0.03 * rng.normal(size=(2000, 2))
    y = np.sin(3 * t) + 0.05 * rng.normal(size=2000)
    network = DBN((50,), epochs=10).fit(x[:1500])
    found, alone = (
        metrics.evaluate(GPRegressor(network, **QUICK).fit(x[:40], y[:40], X_unlabeled=u), x[1500:], y[1500:])
        for u in (x[40:1500], None)
    )
    assert found["rmse"] < alone["rmse"] / 2 and found["coverage"] > 0.88 and found["log_density"] > 0
