"""A DBN as a model of the data: categories, mixed tables, weights, gaps and samples."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import softmax

from drbm_gp import load, save
from drbm_gp.estimators import DBN, GPRegressor, RBMClassifier
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:the chains")
RNG = np.random.default_rng(0)
KIND = RNG.integers(3, size=300)
CODES = np.where(RNG.random((300, 4)) < 0.9, KIND[:, None], RNG.integers(3, size=(300, 4)))
TABLE = pd.DataFrame(
    {
        "dose": np.array([10, 20, 50])[KIND],
        "mass": 1000 + 100 * KIND + 10 * RNG.normal(size=300),
        "sex": 1 + (KIND == 1),
        "age": 30 - 5 * KIND + RNG.normal(size=300),
    }
)


@pytest.fixture(scope="module")
def sites():
    return DBN((8,), "categorical", epochs=150, cd_steps=3, persistent=True).fit(CODES)


@pytest.fixture(scope="module")
def table():
    return DBN((16,), "mixed").fit(TABLE.mask(np.random.default_rng(1).random(TABLE.shape) < 0.15))


def test_scores_are_the_log_likelihood_up_to_a_constant_and_samples_follow_them(sites):
    states = np.array(list(itertools.product(range(3), repeat=4)))
    p = softmax(sites.score_samples(states))
    likelihood = np.log(p[CODES @ [27, 9, 3, 1]]).mean()
    assert sites.log_likelihood(CODES).forward == pytest.approx(likelihood, abs=1e-4) and likelihood > -2.5
    drawn = sites.sample(3000, steps=300).astype(int)
    np.testing.assert_allclose(np.bincount(drawn @ [27, 9, 3, 1], minlength=81) / 3000, p, atol=0.035)


def test_a_missing_category_becomes_the_most_probable_one(sites):
    np.testing.assert_array_equal(sites.impute([[2, 2, np.nan, 2], [np.nan, 1, 1, 0]]), [[2, 2, 2, 2], [1, 1, 1, 0]])


def test_a_mixed_table_is_filled_in_its_own_units(table):
    assert table.scaling_.families == ["categorical", "gaussian", "categorical", "gaussian"]
    gaps = np.eye(4, dtype=bool)[np.arange(300) % 4]
    found = table.impute(TABLE.mask(gaps))
    pd.testing.assert_frame_equal(found.mask(gaps), TABLE.mask(gaps), check_exact=True)
    assert (found.dose == TABLE.dose).mean() > 0.97 and (found.sex == TABLE.sex).mean() > 0.97
    assert (found.mass - TABLE.mass)[gaps[:, 1]].std() < 20


def test_gaussian_units_learn_their_variance(table):
    sigma = table.stack_.units.parts[0].sigma * table.scaling_.scale[:2]
    np.testing.assert_allclose(sigma, [10, 1], rtol=0.5)
    fixed = DBN((16,), "mixed", learn_variance=False, epochs=1).fit(TABLE)
    assert (fixed.stack_.units.parts[0].sigma == 1).all()


def test_the_density_of_a_mixed_table_is_per_raw_unit():
    first, second = (DBN((3,), "mixed", epochs=2).fit(x).log_likelihood(x) for x in (TABLE, TABLE * [1, 10, 1, 1]))
    assert first.forward - second.forward == pytest.approx(np.log(10), abs=1e-3)


@pytest.mark.slow
def test_it_saves_and_carries_a_gp_and_a_classifier(table, tmp_path):
    save(table, tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").sample(5, 3), table.sample(5, 3))
    model = GPRegressor(table, fine_tune_steps=10, validation_fraction=0).fit(TABLE[:40], KIND[:40])
    assert model.score(TABLE, KIND) > 0.95
    np.testing.assert_array_equal(model.stack_.units.parts[0].sigma, table.stack_.units.parts[0].sigma)
    classifier = RBMClassifier(8, visible="categorical", alpha=1.0, epochs=100).fit(CODES, KIND)
    assert classifier.score(CODES, KIND) > 0.95 and (classifier.sample([2] * 50, 20) == 2).mean() > 0.7


def test_a_new_category_draws_a_warning_and_is_impossible(table):
    with pytest.warns(UserWarning, match="column 'dose' holds 30, which is none"):
        assert np.isinf(table.score_samples(TABLE[:2].assign(dose=[30, 10]))).tolist() == [True, False]


def test_gaps_change_neither_the_scaling_nor_the_usual_score():
    x = np.random.default_rng(0).lognormal(size=(3000, 4))
    holed = np.where(np.arange(3000)[:, None] % 100 < [0, 0, 50, 99], np.nan, x)
    model = DBN((2,), epochs=0).fit(holed)
    np.testing.assert_allclose(
        [model.scaling_.shift, model.scaling_.scale], [np.nanmean(holed, axis=0), np.nanstd(holed, axis=0)]
    )
    assert model.score_samples(np.full((50, 4), np.nan)).mean() == pytest.approx(-2 + 2 * np.log(2), abs=0.2)


def test_weights_count_as_repeats():
    x, model = np.array([[0], [1], [2]] * 20), DBN((4,), "categorical", epochs=600)
    weights = np.tile([3.0, 1.0, 0.0], 20)
    scores = model.fit(x, sample_weight=weights).score_samples(x[:2])
    assert scores[0] - scores[1] == pytest.approx(np.log(3), abs=0.15) and model.sample(200, 5).max() == 1
    for wrong in (-weights, weights[1:], 0 * weights):
        with pytest.raises(ValueError, match="sample_weight must"):
            model.fit(x, sample_weight=wrong)


def test_a_stack_is_pretrained_on_rows_with_gaps():
    x, y = tiny.prototypes(150, flip=0.03)
    gaps = np.random.default_rng(0).random(x.shape) < 0.3
    model = DBN((12, 6), epochs=150).fit(holed := np.where(gaps, np.nan, x))
    assert model.scaling_.visible == "bernoulli" and np.abs(model.impute(holed) - x)[gaps].mean() < 0.15
    np.testing.assert_array_equal(model.impute(scipy.sparse.csr_array(holed)), model.impute(holed))
    features = model.transform(holed)
    centres = np.stack([features[y == k].mean(axis=0) for k in range(3)])
    assert np.mean(np.linalg.norm(features[:, None] - centres, axis=2).argmin(axis=1) == y) > 0.95


@pytest.mark.slow
def test_chains_that_have_stopped_mixing_draw_a_warning_and_tempering_frees_them():
    x, model = (
        tiny.prototypes(60, classes=2, flip=0.01)[0],
        DBN((6,), epochs=1500, persistent=True, learning_rate=0.004),
    )
    with pytest.warns(UserWarning, match="stopped mixing"):
        model.fit(x)
    with warnings.catch_warnings(action="error"):
        model.set_params(temperatures=12).fit(x)
    np.testing.assert_allclose(softmax(model.score_samples(np.tile(np.eye(2), 6))), 0.5, atol=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.log_likelihood(TABLE.assign(age=np.nan)), "complete rows"),
        (lambda m: m.impute(TABLE.assign(age=np.inf)), "inf in row 0"),
        (lambda m: m.sample(0), "at least 1"),
        (lambda m: DBN((2,), "categorical").fit(TABLE), "whole-number codes"),
        (lambda m: DBN((2,), ["gaussian"]).fit(TABLE), "1 families for 4 columns"),
        (lambda m: DBN((2,), ["bernoulli"] * 4).fit(TABLE), "Bernoulli units take"),
        (lambda m: DBN((2,)).fit(TABLE[["age"]] * np.nan), "column 'age' has no known value"),
        (lambda m: DBN((2,), "poisson").fit([[1, np.nan], [0, 2]]), "given their total"),
        (lambda m: DBN((2,), temperatures=2, mean_field=True).fit(TABLE), "need samples"),
    ],
)
def test_what_cannot_work_is_refused(table, call, message):
    with pytest.raises(ValueError, match=message):
        call(table)
