"""Rows, columns and labels that have given silently wrong results."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_iris, make_moons
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from drbm_gp import deep_kernel, load
from drbm_gp.auto import Candidate
from drbm_gp.cli import main as command
from drbm_gp.estimators import DBN, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier, metrics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(100, 4)), RNG.normal(size=(500, 4))
TABLE, TABLE_NEW = (pd.DataFrame(x, columns=list("abcd")) for x in (X, X_NEW))


def signal(x):
    return np.sin(x[:, 0]) + 0.5 * x[:, 1]


Y, Y_NEW = (signal(x) + 0.3 * RNG.normal(size=len(x)) for x in (X, X_NEW))
REGRESSORS = pytest.mark.parametrize("make", [GPRegressor, pytest.param(AutoGPRegressor, marks=pytest.mark.slow)])


def quick():
    return AutoGPRegressor(candidates=[Candidate("scaled", "linear"), Candidate("scaled", "gaussian")])


def rmse(model, x=X_NEW, y=Y_NEW):
    return metrics.evaluate(model, x, y)["rmse"]


def held_out_rmse(model):
    return np.sqrt(np.mean((model.held_out_.y - model.held_out_.prediction) ** 2))


@REGRESSORS
@pytest.mark.parametrize("jitter", [0.01, 0.1])
@pytest.mark.parametrize("named", [False, True], ids=["found", "as groups"])
@pytest.mark.slow
def test_the_scans_of_a_sample_say_no_more_than_one_label(make, jitter, named):
    rng, sample = np.random.default_rng(1), np.arange(100) // 4
    y = signal(X[:25]) + 0.5 * rng.normal(size=25)
    model = make().fit(X[sample] + jitter * rng.normal(size=X.shape), y[sample], groups=sample if named else None)
    y_new = signal(X_NEW) + 0.5 * rng.normal(size=500)
    found = metrics.evaluate(model, X_NEW, y_new)
    one_each = metrics.evaluate(make().fit(X[:25], y), X_NEW, y_new)
    assert found["rmse"] < 1.1 * one_each["rmse"] and found["coverage"] > one_each["coverage"] - 0.08
    left_out = np.sqrt(np.mean((model.leave_one_out()[0] - y[sample]) ** 2))
    assert min(held_out_rmse(model), left_out) > 0.55 * found["rmse"]


def test_leave_one_out_leaves_out_whole_groups():
    groups = np.arange(100) // 10
    y = Y + np.random.default_rng(1).normal(size=10)[groups]
    model = GPRegressor().fit(np.c_[X, groups], y, groups=groups)
    K = np.exp(-np.sum((model.features_[:, None] - model.features_) ** 2, axis=2) / 2 / model.hyperparameters_.beta)
    K = np.asarray(model.hyperparameters_.alpha * K, float) + model.hyperparameters_.noise * np.eye(100)
    expected = K[:10, 10:] @ np.linalg.solve(K[10:, 10:], y[10:] - y.mean()) + y.mean()
    np.testing.assert_allclose(model.leave_one_out()[0][:10], expected, atol=1e-3)


@REGRESSORS
def test_an_id_is_no_feature(make):
    order = np.argsort(Y)
    with pytest.warns(UserWarning, match="column 'id' is an id, and is left out"):
        model = make().fit(TABLE.iloc[order].assign(id=np.arange(1, 101)), Y[order])
    assert rmse(model, TABLE_NEW.assign(id=np.arange(101, 601))) == rmse(model, TABLE_NEW) < 0.42
    assert held_out_rmse(model) > 0.25


def test_a_lone_column_and_a_year_are_features():
    trend = np.arange(40.0)
    for table in (pd.DataFrame({"id": trend + 1}), TABLE[:40].assign(year=trend + 1980)):
        model = GPRegressor(kernel="linear").fit(table, trend)
        assert not model.columns_.left_out and model.score(table, trend) > 0.99


def test_each_fit_warns_at_the_users_own_line():
    rows = [0, *range(100)]
    with warnings.catch_warnings(record=True, action="default") as caught:
        GPRegressor(kernel="linear").fit(X[rows], Y[rows])
        make_pipeline(GPRegressor(kernel="linear")).fit(X[rows], Y[rows])
    assert [found.filename for found in caught if "count once" in str(found.message)] == [__file__] * 2


def test_a_second_outcome_is_a_question(tmp_path, capsys):
    labelled = TABLE.assign(other=1.1 * Y + 0.1 * RNG.normal(size=100), y=Y)
    pd.concat([labelled, TABLE_NEW]).to_csv(tmp_path / "all.csv", index=False)
    fit = ["fit", f"--train={tmp_path}/all.csv", "--target=y", "--effort=low", f"--out={tmp_path}/m"]
    assert command(fit) == 1 and "'other' is empty where the target is" in capsys.readouterr().err
    assert command([*fit, "--ignore=other"]) == 0
    assert rmse(load(tmp_path / "m"), TABLE_NEW) < 0.42


@REGRESSORS
@pytest.mark.parametrize("why", ["at random", "below a limit"])
def test_that_a_value_is_missing_can_say_something(make, why):
    def holed(x, y):
        lost = x[:, 2] < -0.5 if why == "below a limit" else np.random.default_rng(1).random(len(x)) < 0.3
        return np.where(lost[:, None] & (np.arange(4) == 2), np.nan, x), y + 3 * lost

    assert rmse(make().fit(*holed(X, Y)), *holed(X_NEW, Y_NEW)) < 0.45


@REGRESSORS
def test_every_one_of_many_categories_counts(make):
    rng, level = np.random.default_rng(1), np.arange(240) % 80
    table = pd.DataFrame({"batch": [f"b{k}" for k in level], "x": rng.normal(size=240)})
    effect = 2 * rng.normal(size=80)[level]
    assert rmse(make().fit(table, effect + 0.1 * rng.normal(size=240)), table.assign(x=0.0), effect) < 0.15


@REGRESSORS
def test_each_ligand_of_a_design_is_its_own(make):
    grid = pd.DataFrame([(f"L{k}", t) for k in range(6) for t in (20, 50, 80)], columns=["ligand", "temperature"])
    measured = [0, 1, 2, 3, 5, 7, 10, 11]
    model = make().fit(grid.iloc[measured], [10, 14, 19, 50, 61, 80, 33, 38])
    chosen = model.suggest(grid, n=10)
    assert sorted(chosen) == sorted(set(range(18)) - set(measured))
    assert np.ptp(model.predict(grid[grid.temperature == 50][:4])) > 30


@REGRESSORS
def test_an_unseen_category_is_as_doubtful_as_the_labels_and_case_does_not_matter(make):
    site = np.resize(["North", "South", "West"], 100)
    y = Y + 2 * (site == "North")
    model = make().fit(TABLE.assign(site=site), y)
    known, lower, unseen = (model.predict(TABLE[:20].assign(site=s), return_std=True) for s in ("North", "north", "Up"))
    np.testing.assert_array_equal(lower, known)
    assert 1.5 * known[1].mean() < unseen[1].mean() <= 1.05 * y.std()


def test_dates_of_any_type_are_days():
    days = np.random.default_rng(0).integers(400, size=100)
    stamps = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"))
    forms = stamps, stamps.dt.date, stamps.dt.strftime("%Y-%m-%d")
    assert isinstance(forms[1][0], datetime.date)
    found = [quick().fit(TABLE.assign(day=form), days / 40).predict(TABLE.assign(day=form)) for form in forms]
    np.testing.assert_allclose(found, [days / 40] * 3, atol=0.02)


def test_a_limit_is_read_alike_from_a_file_and_a_frame(tmp_path):
    table = TABLE.round(3).assign(a=np.where(X[:, 0] < -1, "<-1", X[:, 0].round(3).astype(str)))
    table.assign(y=Y).to_csv(tmp_path / "t.csv", index=False)
    assert (
        command(["fit", f"--train={tmp_path}/t.csv", "--target=y", "--model=gp_regressor", f"--out={tmp_path}/m"]) == 0
    )
    model = GPRegressor().fit(table, Y)
    assert model.encode(table)[:, 0].min() == -1
    np.testing.assert_allclose(load(tmp_path / "m").predict(TABLE_NEW), model.predict(TABLE_NEW), atol=1e-6)


@pytest.mark.parametrize("make", [quick, lambda: DBN((4,), epochs=3), lambda: RBMClassifier(4, epochs=3)])
def test_polars_and_arrays_of_objects_are_read_as_pandas_is(make):
    table = TABLE.assign(site=np.resize(["east", "west", None], 100), b=TABLE.b.mask(TABLE.index % 7 == 0))
    polars = pl.DataFrame({name: [None if pd.isna(v) else v for v in column] for name, column in table.items()})
    found = []
    for form in (table, polars, table.to_numpy(object)):
        model = make().fit(form, 1 * (Y > 0))
        found.append(model.transform(form) if hasattr(model, "transform") else model.predict(form))
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)


@REGRESSORS
@pytest.mark.slow
def test_update_learns_a_column_that_was_constant_and_a_new_category(make):
    def design(x, on):
        return pd.DataFrame(x, columns=list("abcd")).assign(
            stirred=1.0 * on, site=np.where(x[:, 3] * on > 0, "new", "old")
        )

    on = np.arange(500) % 2 == 1
    y = Y_NEW + 3 * on - 2 * (X_NEW[:, 3] * on > 0)
    model = make().fit(design(X, False), Y).update(design(X_NEW, on)[:100], y[:100])
    found = metrics.evaluate(model, design(X_NEW, on)[100:], y[100:])
    assert found["rmse"] < 0.42 and found["coverage"] > 0.88 and len(model.held_out_) == 200


@pytest.mark.parametrize("model", ["auto_classifier --effort=low", "gp_classifier --hidden_sizes=8", "rbm_classifier"])
@pytest.mark.slow
def test_labels_of_na_in_a_file_are_unlabelled_rows(model, tmp_path):
    labels = np.where(np.arange(100) < 70, "NA", np.where(X[:, 0] > 0, "yes", "no"))
    TABLE.assign(y=labels).to_csv(tmp_path / "t.csv", index=False)
    assert (
        command(["fit", f"--train={tmp_path}/t.csv", "--target=y", *f"--model={model}".split(), f"--out={tmp_path}/m"])
        == 0
    )
    assert load(tmp_path / "m").classes_.tolist() == ["no", "yes"]
    assert load(tmp_path / "m").score(TABLE_NEW, np.where(X_NEW[:, 0] > 0, "yes", "no")) > 0.8


@pytest.mark.parametrize("make", [GPClassifier, lambda: RBMClassifier(4, epochs=2)])
def test_minus_one_beside_classes_is_an_error_that_names_both_readings(make):
    y = np.where(np.arange(100) < 70, -1, X[:, 0] > 0)
    with pytest.raises(ValueError, match="may mark unlabelled rows or be a class"):
        make().fit(X, y)
    assert make().fit(X, pd.Categorical(y)).classes_.tolist() == [-1, 0, 1]
    assert make().fit(X, np.sign(X[:, 0])).classes_.tolist() == [-1, 1]


def test_unlabelled_rows_pass_through_a_pipeline_or_are_refused():
    x, y = make_moons(912, noise=0.08, random_state=0)
    x = 100 * x + 50
    pipeline = make_pipeline(StandardScaler(), GPClassifier(kernel="graph+gaussian"))
    with pytest.raises(ValueError, match=r"transform_input=\['X_unlabeled'\]"):
        pipeline.fit(x[:12], y[:12], gpclassifier__X_unlabeled=x[12:412])
    with sklearn.config_context(enable_metadata_routing=True):
        routed = clone(pipeline).set_params(transform_input=["X_unlabeled"]).fit(x[:12], y[:12], X_unlabeled=x[12:412])
    assert routed.score(x[412:], y[412:]) > 0.88
    pipeline.fit(x[:12], y[:12], gpclassifier__X_unlabeled=routed[0].transform(x[12:412]))
    np.testing.assert_allclose(pipeline.predict_proba(x[412:]), routed.predict_proba(x[412:]))
    assert pipeline.fit(x[:412], np.where(np.arange(412) < 12, y[:412], np.nan)).score(x[412:], y[412:]) > 0.88


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
def test_a_search_inside_a_pipeline_refuses_rows_that_were_not_scaled(scaler):
    search = GridSearchCV(GPRegressor(), {"max_iter": [1]}, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="plainly on another scale"):
        make_pipeline(scaler(), search).fit(5 * X + 20, Y, gridsearchcv__X_unlabeled=5 * X_NEW + 20)


def test_what_is_typed_wins_over_the_papers_recipe():
    typed, left = (DBN((3,), epochs=1, recipe="paper", **more).fit(X) for more in ({"optimizer": "adam"}, {}))
    assert (typed.recipe_.optimizer, left.recipe_.optimizer) == ("adam", "momentum")
    with pytest.raises(TypeError, match="frozen"):
        typed.recipe_["optimizer"] = "sgd"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_an_irrelevant_category_is_unimportant(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"]).assign(text=rng.choice(list("xyz"), 100))
    assert AutoGPRegressor().fit(table, table.a + table.b).feature_importances_[2] < 0.05


def test_the_score_of_one_row_is_on_the_scale_of_the_others():
    x = load_iris().data
    model = DBN((8,), epochs=50).fit(x)
    each = [model.score(row[None]) for row in x[::10]]
    assert min(each) > -1 and np.mean(each) == pytest.approx(model.score(x[::10]), abs=1e-5)


def test_a_dbn_fills_in_text_and_draws_it():
    table = TABLE.assign(sign=np.where(X[:, 0] > 0, "plus", "minus"), name=[f"s{i}" for i in range(100)])
    model = DBN((16,), epochs=600).fit(table)
    filled = model.impute(table.assign(sign=table.sign.mask(table.index < 30)))
    assert np.mean(filled.sign[:30] == table.sign[:30]) > 0.75 and filled.name.equals(table.name)
    assert set(model.sample(40, 10).sign) == {"plus", "minus"}


def test_an_rbm_validates_on_whole_groups():
    groups = np.arange(200) // 10
    x = np.random.default_rng(1).normal(size=(20, 12))[groups] + 0.5 * np.random.default_rng(2).normal(size=(200, 12))
    model = RBMClassifier(30, epochs=150, validation_fraction=0.4)
    errors = [model.fit(x, groups % 2, groups=given).history_["validation_error"][-1] for given in (None, groups)]
    assert errors[0] < 0.1 and errors[1] > 0.25


def test_update_needs_no_id_and_passes_over_a_row_without_a_target():
    table = TABLE.assign(colour=np.resize(["red", "blue"], 100))[["colour", "a", "b"]]
    y = np.where(np.arange(100) < 10, np.nan, Y)
    model = GPRegressor().fit(pd.concat([pd.Series(range(100), name="sample_id"), table], axis=1), y)
    model.update(table[:3].assign(colour=["green", "red", "pink"]), [1.0, 0.5, np.nan])
    assert model.columns_.categories == {1: ["blue", "red", "green"]} and len(model.held_out_) == 92


def test_update_checks_labels_as_fit_does_and_keeps_their_type():
    model = GPClassifier(max_iter=2).fit(X[:40], np.r_[np.full(10, None), np.arange(30) % 3])
    with pytest.raises(ValueError, match="may mark unlabelled rows"):
        model.update(X[40:43], [-1, -1, 0])
    held = model.update(X[40:42], [3, np.nan]).held_out_
    assert held.index[-2:].tolist() == [39, 40] and held.p_0.notna().all() and model.classes_.dtype.kind == "i"
    one = deep_kernel.log_probabilities(model.fitted_, X[0])
    np.testing.assert_allclose(np.exp(one), model.predict_proba(X[:1])[0])


def test_a_fit_that_fails_leaves_the_last_one_whole():
    table = TABLE.assign(site=np.resize(["east", "west"], 100))
    model = GPRegressor().fit(table, Y + (table.site == "east"))
    before = model.predict(table)
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit(table.assign(site=np.resize(["down", "east"], 100)), Y[:-1])
    np.testing.assert_array_equal(model.predict(table), before)


def test_a_column_of_mostly_zeros_in_a_wide_table_is_not_important_for_that():
    rng = np.random.default_rng(0)
    x = np.c_[rng.lognormal(size=(150, 2)), rng.lognormal(size=(150, 70)) * (rng.random((150, 70)) < 0.03)]
    model = AutoGPRegressor(candidates=[Candidate("ranks", "linear")]).fit(x, np.log(x[:, :2]).sum(axis=1))
    assert model.feature_importances_[:2].sum() > 0.7
