import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.base import clone

from drbm_gp.auto import Candidate
from drbm_gp.estimators import DBN, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier, sweep
from tests import tiny

(X, Y), (X_VAL, Y_VAL) = tiny.prototypes(40, flip=0.25), tiny.prototypes(60, seed=1, flip=0.25)
CLASSIFIER = RBMClassifier(5, epochs=15, batch_size=20, patience=4)
NETWORK, TUNING = (
    DBN((5,), epochs=5, learning_rate=0.002, sparsity=1),
    {"validation_fraction": 0.5, "fine_tune_steps": 10, "max_iter": 2},
)
RATES = [0.001, 0.003, 0.01, 0.03]


def total(model, x, y):
    """A score that any change in the model moves."""
    output = next(getattr(model, name) for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    return float(np.sum(output(x) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "grid", "y"),
    [
        (CLASSIFIER, {"learning_rate": [0.05, 0.3], "alpha": [0.0, 0.01]}, Y),
        (DBN((5, 4), epochs=5), {"learning_rate": [0.01, 0.05], "epochs": [3, 5]}, Y),
        (GPRegressor(NETWORK, **TUNING), {"fine_tune_rate": [0.01, 0.03], "network__sparsity": [0.0, 3.0]}, Y),
        (
            GPClassifier(NETWORK, likelihood="probit", fine_tune_gibbs_steps=1, fine_tune_adversarial=0.05, **TUNING),
            {"fine_tune_dropout": [0.0, 0.2]},
            Y % 2,
        ),
    ],
    ids=["rbm", "dbn", "regressor", "classifier"],
)
def test_each_trial_equals_that_setting_run_alone(model, grid, y):
    validation = {"X_val": X_VAL, "y_val": Y_VAL % (y.max() + 1)}
    found = sweep(model, grid, X, y, scoring=total, **validation)
    assert found.results.validation_score.is_unique
    for settings, score in zip(
        found.results[list(grid)].to_dict("records"), found.results.validation_score, strict=True
    ):
        alone = clone(model).set_params(**settings).fit(X, y, **(validation if model is CLASSIFIER else {}))
        assert score == pytest.approx(total(alone, X_VAL, None), rel=1e-3)
    assert total(found.best_estimator, X_VAL, None) == found.results.validation_score.max()


@pytest.mark.slow
def test_one_shape_compiles_once_and_chunks_change_nothing(compilations):
    grid = {"learning_rate": [0.01, 0.03, 0.1, 0.3], "n_hidden": [3, 7]}
    whole = sweep(CLASSIFIER, grid, X, Y, scoring=total)
    assert compilations.count("jit(epochs)") == 2 and len(whole.validation_rows) in (8, 9)
    chunked = sweep(CLASSIFIER, grid, X, Y, scoring=total, max_together=2)
    np.testing.assert_allclose(chunked.results.validation_score, whole.results.validation_score, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (RBMClassifier(5, epochs=64, batch_size=5, anneal=0), {"learning_rate": RATES, "n_hidden": [3, 5]}),
        (DBN((5, 4), epochs=64, batch_size=5, anneal=0), {"learning_rate": RATES, "sparsity": [0.1, 1.0]}),
    ],
    ids=["rbm", "dbn"],
)
def test_halving_ranks_short_lone_fits_and_finishes_the_best_two(model, grid):
    given = {"X_val": X_VAL, "y_val": Y_VAL}
    found = sweep(model, grid, X, Y, scoring=total, **given)

    def alone(settings, epochs):
        fresh = clone(model).set_params(**settings, epochs=epochs)
        return total(fresh.fit(X, Y, **({} if isinstance(model, DBN) else given)), X_VAL, None)

    trials = found.results[list(grid)].to_dict("records")
    early = np.array([alone(settings, 16) for settings in trials])
    leads = early >= np.sort(early)[-2]
    final = [alone(settings, 64) if lead else np.nan for settings, lead in zip(trials, leads, strict=True)]
    assert found.results.status.tolist() == np.where(leads, "ok", "dropped").tolist()
    np.testing.assert_array_equal(found.results.trained, np.where(leads, 1, 0.25))
    np.testing.assert_allclose(found.results.early_score, np.where(leads, np.nan, early), rtol=1e-3)
    np.testing.assert_allclose(found.results.validation_score, final, rtol=1e-3)
    assert found.best_settings == trials[np.nanargmax(final)]


@pytest.mark.slow
def test_a_halved_sweep_of_gps_resumes_and_its_winner_is_a_lone_fit(tmp_path):
    model = GPRegressor(NETWORK, **TUNING | {"fine_tune_steps": 640}, checkpoint_dir=tmp_path)
    grid = {"fine_tune_rate": [1e-5, 1e-4, 3e-4, 1e-3], "fine_tune_dropout": [0.0, 0.2]}
    found, resumed = (sweep(model, grid, X, Y, X_val=X_VAL, y_val=Y_VAL) for _ in range(2))
    assert sorted(found.results.trained) == [0.2] * 6 + [1] * 2
    pd.testing.assert_frame_equal(resumed.results, found.results, check_exact=True)
    alone = clone(model).set_params(**found.best_settings, checkpoint_dir=None).fit(X, Y)
    np.testing.assert_allclose(found.best_estimator.held_out_loss_, alone.held_out_loss_, rtol=1e-2)
    np.testing.assert_allclose(found.best_estimator.predict(X_VAL), alone.predict(X_VAL), atol=1e-3)


def test_a_diverged_trial_is_marked_and_harms_no_other():
    model = DBN((5,), "gaussian", epochs=5, optimizer="sgd")
    results = sweep(model, {"learning_rate": [0.01, 1e6]}, X, X_val=X_VAL).results
    assert results.status[0] == "ok" and "diverged" in results.status[1] and np.isnan(results.validation_score[1])
    assert results.validation_score[0] == pytest.approx(
        model.set_params(learning_rate=0.01).fit(X).score(X_VAL), abs=1e-5
    )


def test_a_random_search_draws_from_distributions():
    results = sweep(CLASSIFIER, {"alpha": scipy.stats.loguniform(1e-3, 1), "n_hidden": [3]}, X, Y, n_trials=4).results
    assert results.alpha.nunique() == 4 and results.alpha.between(1e-3, 1).all()


@pytest.mark.slow
def test_an_automatic_gp_is_swept_on_a_table_with_text_and_unlabelled_rows():
    x, y = tiny.curve(60)
    table = pd.DataFrame(x).assign(site=np.resize(["east", "west"], 60)).rename(columns=str)
    y = np.where(np.arange(60) < 20, np.nan, 3 * y + (table.site == "east"))
    grid = {"candidates": [[Candidate("scaled", kernel)] for kernel in ("linear", "gaussian")]}
    found = sweep(AutoGPRegressor(), grid, table, y)
    assert found.best_settings["candidates"][0].kernel == "gaussian" and found.validation_rows.min() >= 20
