"""What the defaults make of the data."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import minmax_scale

from drbm_gp import load, save
from drbm_gp.data.margins import margins
from drbm_gp.data.rules import Rules
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators import DBN, GPRegressor, RBMClassifier, metrics
from tests import tiny

RNG, (DIGITS, DIGIT) = np.random.default_rng(0), load_digits(return_X_y=True)
ONE_HOT = np.eye(5)[RNG.integers(5, size=(300, 12))].reshape(300, 60)
DATA = {
    "uniform in [0, 1]": (RNG.random((300, 60)), "table", "gaussian"),
    "measurements scaled to [0, 1]": (minmax_scale(load_breast_cancer().data), "table", "gaussian"),
    "one-hot": (ONE_HOT, "table", "bernoulli"),
    "one-hot with many levels": (np.eye(40)[RNG.integers(40, size=(300, 3))].reshape(300, -1), "table", "bernoulli"),
    "one-hot beside an age": (np.column_stack([RNG.integers(1, 25, 300), ONE_HOT]), "table", "gaussian"),
    "yes and no": (RNG.integers(2, size=(300, 60)), "table", "bernoulli"),
    "counts": (RNG.poisson(0.6, (300, 60)), "words", "poisson"),
    "counts with a few huge ones": (RNG.poisson([90] + [0.4] * 59, (300, 60)), "words", "poisson"),
    "presence": (RNG.random((300, 400)) < 0.02, "words", "bernoulli"),
    "sparse bits beside a measurement": (
        np.column_stack([RNG.uniform(9, 15, 300), RNG.random((300, 400)) < 0.02]),
        "table",
        "gaussian",
    ),
    "pixels": (DIGITS, "images", "bernoulli"),
    "pixels on grey": (0.2 + DIGITS / 40, "images", "bernoulli"),
    "pixels on white": (255 - 15 * DIGITS, "images", "bernoulli"),
    "spectra": (RNG.normal(size=(300, 60)).cumsum(axis=1), "signals", "gaussian"),
}


def survey(x, visible="auto", kind="auto"):
    return Rules().scaling(Rows((x,), dtype=np.float64), visible, kind)


@pytest.mark.parametrize("name", DATA)
def test_the_kind_of_data_is_told_at_any_width(name):
    x, kind, family = DATA[name]
    for part in (x, x[:, :49], x[:, :50], scipy.sparse.csr_array(x)):
        scaling, found = survey(part)
        assert (found, scaling.visible) == (kind, family)


@pytest.mark.parametrize("visible", ["auto", "plain"])
def test_pixels_in_any_units_are_scaled_alike(visible):
    for x in (DIGITS, DIGITS / 16, 0.2 + DIGITS / 40):
        np.testing.assert_allclose(survey(x, visible)[0].apply(x), DIGITS / 16, atol=1e-6)


def test_sampled_columns_see_the_rows_as_prediction_does():
    rows = survey(grey := 0.2 + DIGITS / 40)[0].rows(grey)
    np.testing.assert_allclose(rows.sparse(np.arange(5)).toarray(), DIGITS[:5] / 16, atol=1e-6)


def test_a_value_that_the_sample_missed_still_decides_the_units():
    x = np.tile(ONE_HOT, (10, 1))
    x[1, 3] = -4
    assert survey(x)[0].visible == "gaussian"


def test_the_findings_are_stored_shown_and_can_be_overridden(capsys, tmp_path):
    save(GPRegressor(verbose=True).fit(DIGITS[:60], DIGIT[:60]), tmp_path / "model")
    assert load(tmp_path / "model").kind_of_data_ == "images"
    assert "kind_of_data=images, inputs divided by 16" in capsys.readouterr().err
    model = RBMClassifier(4, epochs=1, kind_of_data="table", verbose=True).fit(DIGITS[:60], DIGIT[:60])
    assert (model.kind_of_data_, model.scaling_.visible) == ("table", "gaussian")
    assert "dropout=0.0, adversarial=0.0" in capsys.readouterr().err


def test_a_margin_is_the_distance_to_the_plane_between_the_nearest_like_and_unlike_rows():
    x, y = np.array([[0.0], [1], [5], [7], [0]]), np.array([[0], [0], [1], [1], [0]])
    assert sorted(margins(x, y)) == [1, 1.5, 3, 3, 4]


def test_perturbations_follow_the_distance_between_classes():
    def sizes(x, y):
        return Rules().classifier_perturbation("images", Rows((x,)), y, 1500)

    clear, grey = sizes(DIGITS / 16, DIGIT), sizes(0.4 + DIGITS / 80, DIGIT)
    assert 0 < grey.adversarial < clear.adversarial / 3 and 0 < grey.dropout < clear.dropout / 2
    assert sizes(DIGITS / 16, RNG.permutation(DIGIT)) == (0, 0)


def test_fine_tuning_drops_inputs_only_where_others_say_the_same():
    def dropout(x):
        scaling, kind = survey(x)
        return Rules().tuning_perturbation(kind, scaling.rows(x), x.sum(axis=1)).dropout

    assert dropout(DATA["uniform in [0, 1]"][0]) == 0 and dropout(DATA["spectra"][0]) == 0.25


def test_a_small_network_is_not_blank():
    dbn = DBN((24, 16)).fit(DIGITS)
    features = dbn.transform(DIGITS)
    accuracy = LogisticRegression(max_iter=1000).fit(features[::2], DIGIT[::2]).score(features[1::2], DIGIT[1::2])
    assert dbn.score(DIGITS) > 0.66 and accuracy > 0.9


def test_a_classification_rbm_is_calibrated_without_changing_its_answers():
    (x, y), validation, test = (tiny.prototypes(n, seed, 4, 40, 0.33) for seed, n in enumerate([80, 500, 3000]))
    model = RBMClassifier(20, epochs=300, learning_rate=0.1, patience=None).fit(x, y, None, *validation)
    calibrated, model.temperature_ = metrics.evaluate(model, *test), 1.0
    raw = metrics.evaluate(model, *test)
    assert calibrated["calibration_error"] < 0.03 < 0.05 < raw["calibration_error"]
    assert calibrated["error"] == raw["error"]


@pytest.mark.filterwarnings("ignore:.*beta is 0")
def test_a_few_blank_targets_barely_move_a_classification_rbm():
    x, y = DIGITS[:600], np.where(np.arange(600) < 5, np.nan, DIGIT[:600])
    usual, ignoring = (RBMClassifier(30, epochs=20, validation_fraction=0, beta=beta).fit(x, y) for beta in (0.1, 0.0))
    moved = np.linalg.norm(usual.params_.W - ignoring.params_.W) / np.linalg.norm(ignoring.params_.W)
    assert 0 < moved < 0.2  # At the full weight, these five rows move the weights by 0.9.


def test_a_mode_that_annealing_misses_still_counts(monkeypatch):
    monkeypatch.setattr("drbm_gp.training.annealing._MOST_EXACT_UNITS", 10)  # Or the visible states would be listed.
    dbn = DBN((24,), "bernoulli", epochs=0).fit(zeros := np.zeros((50, 16)))
    dbn.stack_ = dbn.stack_._replace(layers=(tiny.with_a_far_mode(),))
    with pytest.warns(UserWarning, match="may flatter the model.*lowered them by 16 nats"):
        found = dbn.log_likelihood(zeros, steps=200)
    assert (found.forward, found.reverse) == pytest.approx((-16, -16), abs=0.1)
