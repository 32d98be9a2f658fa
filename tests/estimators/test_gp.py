import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from drbm_gp import gp, rbm
from drbm_gp.data.folds import folds
from drbm_gp.deep_kernel.calibration import Calibration
from drbm_gp.deep_kernel.fitting.fine_tuning import choose_round
from drbm_gp.engine.lbfgs import minimize
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier, metrics
from tests import tiny

(X, Y), TEST = tiny.curve(60), tiny.curve(500, seed=1)
(BITS, CLASSES), BITS_TEST = tiny.prototypes(60), tiny.prototypes(300, seed=1)
ONE_FOLD = {"validation_fraction": 0.5, "fine_tune_steps": 100, "fine_tune_rate": 0.02}


def test_a_plain_regressor_finds_what_scikit_learn_finds():
    ours = GPRegressor(standardize=False, adapt_targets=False).fit(X, Y)
    theirs = GaussianProcessRegressor(1.0 * kernels.RBF() + kernels.WhiteKernel(0.1), normalize_y=True).fit(X, Y)
    assert ours.log_evidence_ + 60 * np.log(Y.std()) == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-3)
    tiny.assert_trees_close(ours.predict(TEST[0], True), theirs.predict(TEST[0], True), atol=5e-3)


@pytest.mark.slow
def test_ard_finds_the_relevant_column_in_either_precision():
    for precision in ("float64", "float32"):
        model = GPRegressor(ard=True, precision=precision).fit(X, Y)
        beta, (lower, upper) = model.hyperparameters_.beta, model.predict_interval(TEST[0], 0.9)
        assert beta.dtype == precision and beta[0] < beta[1:].min() / 20
        assert 0.8 < np.mean((lower < TEST[1]) & (TEST[1] < upper)) < 0.97


def test_ard_does_not_stop_at_a_first_step_that_is_tiny():
    start = np.zeros((1, 1000), np.float32)
    found = minimize(lambda x, _: (1e-4 * ((x - 1) ** 2).sum() / 2, None), start, -5, 5, 50, tolerance=1e-4)
    np.testing.assert_allclose(found.parameters, 1, atol=0.01)


def test_inducing_points_at_the_data_equal_the_exact_gp_and_fewer_come_close():
    exact, full = (GPRegressor(n_inducing=n).fit(X, Y) for n in (None, 60))
    tiny.assert_trees_close(full.predict(TEST[0], True), exact.predict(TEST[0], True), atol=1e-4)
    x, y = tiny.curve(3000, columns=1)
    few = GPRegressor(n_inducing=12).fit(x, y)
    assert len(few.features_) == 12 and metrics.evaluate(few, TEST[0][:, :1], TEST[1])["rmse"] < 0.11


@pytest.mark.slow
def test_fine_tuning_improves_on_the_greedy_network_and_leaves_it_alone():
    network = DBN((20,), epochs=1).fit(X)
    before = network.transform(X)
    greedy, fine = (GPRegressor(network, tune, fine_tune_dropout=0, **ONE_FOLD).fit(X, Y) for tune in (False, True))
    scores = metrics.evaluate(fine, *TEST)
    assert scores["rmse"] < 0.7 * metrics.evaluate(greedy, *TEST)["rmse"] and scores["coverage"] > 0.88
    assert fine.n_steps_ >= 10 * np.argmin(fine.held_out_loss_) > 0
    np.testing.assert_array_equal(network.transform(X), before)

    with jax.enable_x64(True):
        k_star = fine.hyperparameters_.kernel(fine.features_, rbm.features(fine.stack_, fine.scaling_.apply(X)))
        mean, _ = gp.predict(fine.posterior_, k_star, fine.hyperparameters_.alpha)
    np.testing.assert_allclose(fine.y_mean_ + fine.y_scale_ * np.array(mean), fine.predict(X), atol=1e-4)

    paper = clone(fine).set_params(validation_fraction=0, fine_tune_batch_size=None).fit(X, Y)
    assert (paper.n_steps_, paper.calibration_.variance_scale) == (100, 1)
    assert paper.log_evidence_ > greedy.log_evidence_


def test_long_fine_tuning_on_whole_numbers_keeps_its_noise():
    settings = {"fine_tune_steps": 600, "fine_tune_rate": 0.02, "fine_tune_dropout": 0, "validation_fraction": 0}
    model = GPRegressor(DBN((8,), epochs=50), fine_tune_batch_size=20, **settings).fit(BITS, CLASSES)
    assert model.hyperparameters_.noise == pytest.approx(1e-3, rel=0.01)


def test_fine_tuning_stops_at_the_last_round_as_good_as_the_best():
    noise = np.tile([1.0, -1.0], 50)
    assert choose_round(np.array([5 + noise, 3 + noise, 3.1 - noise, 3.5 - noise])) == 2
    assert choose_round(np.array([3 + noise, 3.1 - noise])) == 0


def test_folds_are_stratified_or_made_of_whole_groups():
    rng, groups = np.random.default_rng(0), np.repeat(list("abcdefghij"), 6)
    stratified, grouped = folds(rng, CLASSES, 0.2), folds(rng, CLASSES, 0.2, groups)
    assert all(sorted(np.concatenate(found)) == list(range(60)) for found in (stratified, grouped))
    assert all(np.bincount(CLASSES[held]).tolist() == [4, 4, 4] for held in stratified)
    assert all(len(set(groups[held])) == 2 for held in grouped)
    with pytest.raises(ValueError, match="groups must have one value for each"):
        GPRegressor(DBN()).fit(X, Y, groups=groups[1:])


@pytest.mark.parametrize(
    "model",
    [
        GPClassifier(DBN((8,), epochs=50, learning_rate=0.02), likelihood="probit", n_inducing=20, **ONE_FOLD),
        GPClassifier(RBMClassifier(8, epochs=50), fine_tune=False),
    ],
    ids=["fine-tuned with inducing points", "on a classification RBM"],
)
@pytest.mark.slow
def test_many_classes_get_calibrated_probabilities(model):
    scores = metrics.evaluate(model.fit(BITS, CLASSES, X_unlabeled=BITS), *BITS_TEST)
    assert scores["error"] < 0.05 and scores["calibration_error"] < 0.07
    np.testing.assert_allclose(model.predict_proba(BITS).sum(axis=1), 1)
    assert model.predict_latent(BITS).variance.shape == (60, 3)


def test_many_classes_are_calibrated_by_leaving_each_label_out():
    (x, y), test = (tiny.prototypes(rows, seed, classes=6, columns=30, flip=0.2) for rows, seed in [(60, 0), (2000, 1)])
    model = GPClassifier().fit(x, y)
    calibrated = metrics.evaluate(model, *test)
    model.fitted_ = model.fitted_.replace(calibration=Calibration())
    assert calibrated["calibration_error"] < min(0.05, metrics.evaluate(model, *test)["calibration_error"] / 2)


def test_a_gp_too_large_for_memory_is_refused_before_pretraining():
    x = np.zeros((2_000_000, 1))
    with pytest.raises(MemoryError, match=r"2,000,000 labels needs about [\d,]+ GiB.*n_inducing"):
        GPRegressor(DBN()).fit(x, x[:, 0])


def test_metrics_by_hand():
    p = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])
    expected = {"error": 0.25, "log_loss": -np.log(0.9 * 0.1 * 0.49) / 4, "calibration_error": 0.35}
    assert metrics.classification(np.array([0, 1, 1, 1]), p) == pytest.approx(expected | {"one_minus_auroc": 1 / 6})
    found = metrics.regression(np.array([1.0, -2.0]), np.zeros(2), np.ones(2))
    assert found == pytest.approx({"rmse": 2.5**0.5, "coverage": 0.5, "log_density": -1.25 - np.log(2 * np.pi) / 2})
