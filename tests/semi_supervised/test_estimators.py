"""Classes that lie along long, thin curves, which a few labels cannot follow and the unlabelled rows can."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from drbm_gp import load, save
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier, metrics
from drbm_gp.storage import archive
from drbm_gp.storage.checkpoints import Stage
from tests.fixtures.make import Stop


def curves(rows, seed, shares=(1, 1, 1)):
    rng = np.random.default_rng(seed)
    y, t = rng.choice(3, rows, p=np.divide(shares, sum(shares))), rng.random((rows, 1))
    waves = np.random.default_rng(0).normal(size=(2, 3, 40))
    return np.sin(14 * t * waves[0, y] + 9 * waves[1, y]) + 0.05 * rng.normal(size=(rows, 40)), y


(X, Y), (U, _), (TEST, TRUTH) = curves(30, 1), curves(1500, 2), curves(500, 3)
QUICK = {"fine_tune_steps": 10, "validation_fraction": 0.5}


@pytest.fixture(scope="module")
def network():
    return DBN((100,), epochs=10).fit(U)


@pytest.mark.parametrize(("cls", "score"), [(GPClassifier, "error"), (GPRegressor, "rmse")])
@pytest.mark.slow
def test_a_fitted_network_learns_from_unlabelled_rows(cls, score, network, tmp_path):
    model = cls(network, **QUICK).fit(X, Y, X_unlabeled=U)
    with pytest.warns(UserWarning, match="1,500 unlabelled rows are not used.*is off"):
        alone = cls(network, semi_supervised=False, **QUICK).fit(X, Y, X_unlabeled=U)
    found, before = (metrics.evaluate(m, TEST, TRUTH) for m in (model, alone))
    assert model.semi_supervised_.used and alone.semi_supervised_ is None and found[score] < before[score] / 3
    assert found.get("coverage", 1) > 0.88 and found.get("calibration_error", 0) < 0.1
    save(model, tmp_path / "m")
    assert metrics.evaluate(load(tmp_path / "m"), TEST, TRUTH) == found


@pytest.mark.slow
def test_a_class_a_tenth_as_common_is_neither_lost_nor_inflated(network):
    rare, (test, truth) = curves(1500, 4, (10, 10, 1))[0], curves(1000, 5, (10, 10, 1))
    model = GPClassifier(network, **QUICK).fit(X, Y, X_unlabeled=rare)
    assert model.semi_supervised_.shares[2] == pytest.approx(1 / 21, abs=0.025)
    assert model.score(test, truth) > 0.95 and model.score(test[truth == 2], truth[truth == 2]) > 0.7


@pytest.mark.slow
def test_where_neighbours_do_not_share_labels_no_student_is_trained_and_the_model_is_no_worse(network):
    x = np.random.default_rng(0).normal(size=(700, 40)) / 2
    model, alone = (GPRegressor(network, **QUICK).fit(x[:60], x[:60, 0], X_unlabeled=u) for u in (x[60:], None))
    assert model.semi_supervised_.student_loss is None and model.head_ is None
    assert model.score(x[60:], x[60:, 0]) >= alone.score(x[60:], x[60:, 0])


@pytest.mark.parametrize(
    ("settings", "rows", "why"),
    [
        ({"recipe": "paper"}, 1500, "is off"),
        ({}, 20, "at least 100 unlabelled"),
        ({"validation_fraction": 0.0}, 1500, "no labels are held out"),
        ({"network": None}, 1500, "only set the scaling"),
    ],
)
def test_rows_that_cannot_be_used_draw_a_warning(settings, rows, why, network):
    with pytest.warns(UserWarning, match=why):
        GPRegressor(**{"network": network, "fine_tune_steps": 10} | settings).fit(X, Y, X_unlabeled=U[:rows])


@pytest.mark.slow
def test_the_classification_rbm_learns_from_them_too():
    model, alone = (RBMClassifier(60, epochs=60, semi_supervised=s).fit(X, Y, X_unlabeled=U) for s in (True, False))
    assert model.semi_supervised_.used and 1 - model.score(TEST, TRUTH) < (1 - alone.score(TEST, TRUTH)) / 2


@pytest.mark.slow
def test_a_student_resumes(network, tmp_path, monkeypatch):
    monkeypatch.setattr("drbm_gp.engine.loop._WATCHED_SECONDS", 0)

    def fit(folder):
        return GPRegressor(network, semi_supervised_steps=200, checkpoint_dir=folder, **QUICK).fit(X, Y, X_unlabeled=U)

    def due(stage):
        if stage.path.exists() and len(stage.load()["results"][0]["metrics"]) > 12:
            raise Stop
        return True

    with mock.patch.object(Stage, "due", due), contextlib.suppress(Stop):
        fit(tmp_path)
    assert archive.read(max(tmp_path.glob("stage-*")), "checkpoint")["state"] is not None
    np.testing.assert_array_equal(fit(tmp_path).predict(TEST), fit(None).predict(TEST))


def test_a_run_of_version_2_ends_without_soft_labels(tmp_path):
    with mock.patch.object(archive, "FORMAT_VERSION", 2):
        then = RBMClassifier(5, epochs=1, checkpoint_dir=tmp_path).fit(X, Y, X_unlabeled=U)
    now = RBMClassifier(5, epochs=1, checkpoint_dir=tmp_path).fit(X, Y, X_unlabeled=U)
    assert now.semi_supervised_ is None and np.array_equal(now.params_.W, then.params_.W)
