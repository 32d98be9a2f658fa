"""Ordinary tables on which a guess could lose a class, a column or a row."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest

from drbm_gp import gp, load
from drbm_gp.cli import main as command
from drbm_gp.data import Columns
from drbm_gp.data.rules import Rules
from drbm_gp.deep_kernel.inference import Prior, infer
from drbm_gp.estimators import DBN, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier, metrics
from tests.test_tables import REGRESSORS, TABLE, TABLE_NEW, X_NEW, Y_NEW, X, Y, held_out_rmse, rmse, signal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("classes", [["Li", "Na", "K"], ["WT", "het", "null"], ["HA", "NA", "PB2"]])
def test_a_class_that_looks_like_a_gap_is_a_question_that_can_be_answered(classes, tmp_path, capsys):
    y, (word,) = np.resize(classes, 100), {"Na", "null", "NA"} & set(classes)
    model = RBMClassifier(4, epochs=1)
    with pytest.raises(ValueError, match=f"the label '{word}' may be a class"):
        model.fit(X, y)
    assert model.fit(X, pd.Categorical(y)).score(X, y) == np.mean(model.predict(X) == y) and len(model.classes_) == 3

    TABLE.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    fit = f"fit --train={tmp_path}/t.csv --target=y --model=rbm_classifier --n_hidden=4 --epochs=1 --out={tmp_path}/m"
    assert command(fit.split()) == 1 and f"--missing={word}" in capsys.readouterr().err
    assert command([*fit.split(), "--categorical=y"]) == 0 and len(load(tmp_path / "m").classes_) == 3


@pytest.mark.parametrize("name", ["cycle_number", "Reynolds number", "index"])
def test_a_rising_number_that_drives_the_target_is_a_feature(name):
    table, y = TABLE.assign(**{name: np.arange(1, 101)}), Y + 0.3 * np.arange(100)
    model = GPRegressor(kernel="linear").fit(table, y)
    assert not model.columns_.left_out and held_out_rmse(model) < 0.5


@pytest.mark.parametrize("name", ["subject", "year"])
@pytest.mark.parametrize("rows", [slice(None), np.random.default_rng(0).permutation(100)[:70]], ids=["all", "split"])
def test_a_counter_of_sorted_rows_is_a_question_whatever_its_name(name, rows):
    table = TABLE.assign(y=Y).sort_values("y").assign(**{name: np.arange(501, 601)}).iloc[rows]
    x, y = table.drop(columns="y"), table.y
    for model, target in (GPRegressor(), y), (GPClassifier(), np.where(y > 0, "high", "low")):
        with pytest.raises(ValueError, match=f"'{name}' counts the rows.*features"):
            model.fit(x, target)


def test_features_ends_all_guessing_and_nothing_else_is_read():
    table = TABLE.assign(id=np.arange(100), name=[f"s{i}" for i in range(100)], junk=[1, "?!"] * 50)
    model = GPRegressor(kernel="linear", features=["id", "b"]).fit(
        table, table.id + table.b, X_unlabeled=table[["b", "id"]]
    )
    assert sorted(model.columns_.left_out) == [0, 2, 3, 5, 6]
    np.testing.assert_allclose(model.predict(table[["b", "id"]].assign(more=1)), table.id + table.b, atol=0.05)
    assert Columns.of(table, stated=[5]).categories[5] == sorted(table.name)
    by_position = GPRegressor(kernel="linear", features=[1]).fit(X, Y)
    np.testing.assert_allclose(
        by_position.predict(X), GPRegressor(kernel="linear").fit(X[:, [1]], Y).predict(X[:, [1]])
    )
    with pytest.raises(ValueError, match="no column 'bb'; did you mean 'b'"):
        GPRegressor(features=["bb"]).fit(table, Y)


def test_a_dbn_of_stated_features_fills_only_those():
    table = TABLE.assign(a=TABLE.a.mask(TABLE.index < 5), d=np.nan, name="x")
    filled = DBN((4,), epochs=2, features=["b", "a"]).fit(table).impute(table[["name", "b", "a", "d"]], steps=1)
    assert list(filled) == ["name", "b", "a", "d"] and filled.a.notna().all() and filled.d.isna().all()
    assert filled.b.equals(table.b)


@pytest.mark.slow
def test_dropouts_do_not_make_the_main_feature_an_outcome():
    table = TABLE.assign(week4=X[:, 3]).drop(columns="d")
    y = 2 * table.week4 + Y
    table.loc[:4, "week4"], y[:5] = np.nan, np.nan
    model = GPRegressor().fit(table, y)
    assert rmse(model, TABLE_NEW.rename(columns={"d": "week4"}), 2 * X_NEW[:, 3] + Y_NEW) < 0.5


def test_blank_last_rows_are_ignored():
    table = TABLE.assign(y=Y).reindex(range(105))
    with warnings.catch_warnings(action="error"):
        model = GPRegressor().fit(table[list("abcd")], table.y)
    np.testing.assert_array_equal(model.predict(TABLE_NEW), GPRegressor().fit(TABLE, Y).predict(TABLE_NEW))


@REGRESSORS
@pytest.mark.slow
def test_the_readings_of_a_standard_are_held_out_together_and_not_merged(make):
    def readings(seed, count):
        y = np.repeat([1, 2, 3.5, 5, 6, 8, 9, 11, 12.5, 14], count)
        return y[:, None] + 0.5 * np.random.default_rng(seed).normal(size=(len(y), 1)), y

    model = make().fit(*readings(0, 10))
    found = metrics.evaluate(model, *readings(1, 50))
    assert len(model.fitted_.y) == 100 and model.fitted_.member.samples.max() == 9
    assert found["rmse"] < 0.6 and 0.85 < held_out_rmse(model) / found["rmse"] < 1.5 and found["coverage"] > 0.92


@REGRESSORS
@pytest.mark.slow
def test_repacked_samples_are_found_as_if_they_were_named(make):
    rng, sample = np.random.default_rng(0), np.arange(120) // 3
    x = rng.normal(size=(540, 4))
    y = signal(x) + 0.6 * rng.normal(size=540)
    scans = x[sample] + 0.35 * rng.normal(size=(120, 4))
    model, named = (make().fit(scans, y[sample], groups=groups) for groups in (None, sample))
    real = rmse(model, x[40:] + 0.35 * rng.normal(size=(500, 4)), y[40:])
    np.testing.assert_array_equal(model.predict(x), named.predict(x))
    assert 0.8 < held_out_rmse(model) / real < 1.25


@pytest.mark.parametrize("n_inducing", [None, 8])
@pytest.mark.slow
def test_scans_that_coincide_are_exactly_one_label(x64, n_inducing):
    sample, likelihood = np.repeat(np.arange(12), np.arange(12) % 3 + 1), gp.likelihoods.Gaussian(np.log(0.2))

    def predictions(rows, repeats):
        x, z = X[rows], X[20:28] if n_inducing else X[rows]
        K = gp.low_rank(gp.kernel(z), gp.kernel(z, x), np.ones(len(x))) if n_inducing else gp.kernel(x)
        posterior, _ = jax.jit(infer)(likelihood, Prior(K, None, repeats), Y[rows], None)
        return gp.predict(posterior, gp.kernel(z, X_NEW[:9]), 1.0)

    np.testing.assert_allclose(predictions(sample, np.bincount(sample)[sample]), predictions(np.arange(12), None))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.slow
def test_ordinary_rows_are_not_novel_after_scans(named):
    shares = []
    for seed in range(4):
        rng, sample = np.random.default_rng(seed), np.arange(100) // 4
        x = rng.normal(size=(25, 4))
        scans, y = x[sample] + 0.02 * rng.normal(size=(100, 4)), signal(x)[sample]
        shares.append(np.mean(GPRegressor().fit(scans, y, groups=sample if named else None).novelty(X_NEW) > 0.95))
    assert 0.01 < np.mean(shares) < 0.12


def test_the_bits_of_a_chemical_series_are_no_pixels_and_those_of_a_drawing_are():
    rng = np.random.default_rng(0)
    fragments = rng.random((40, 1024)) < 0.015
    series = 1.0 * ((rng.random((300, 40)) < 0.12) @ fragments)
    drawings = 1.0 * (np.abs(np.arange(256) - rng.uniform(0, 256, (300, 1))) < rng.uniform(5, 60, (300, 1)))
    assert Rules().kind(series) != "images" and Rules().kind(drawings) == "images"


def test_blends_are_no_dates():
    columns = Columns.of(pd.DataFrame({"blend": ["10/10/80", "20/10/70", "5/5/90"], "day": ["1/13/24", "2/1/24", ""]}))
    assert list(columns.categories) == [0] and columns.dates == [1]


@pytest.mark.slow
def test_levels_of_numbers_and_words_survive_a_campaign():
    space = {"share": [0.5, 1.0, "sqrt"], "depth": (1.0, 9.0)}
    runs = AutoGPRegressor().propose(space, 12)
    model = GPRegressor().fit(runs, runs.depth + 5 * (runs.share == "sqrt"))
    assert model.propose(space, 1).share.tolist() == ["sqrt"]
    with pytest.raises(ValueError, match=r"'sqrt' is no number.*category"):
        GPRegressor().fit(runs.astype({"share": object}), runs.depth)


@pytest.mark.slow
def test_predict_says_when_its_rows_are_of_another_kind(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"t": TABLE.assign(y=Y), "usual": TABLE_NEW, "other": TABLE_NEW + 4}.items():
        table.to_csv(f"{name}.csv", index=False)
    assert not command(["fit", "--train=t.csv", "--target=y", "--model=gp_regressor", "--out=m"])
    for name in "usual", "other":
        assert not command(["predict", "--model_file=m", f"--data={name}.csv", "--out=p.csv"])
        assert ("unlike those of training" in capsys.readouterr().err) == (name == "other")
