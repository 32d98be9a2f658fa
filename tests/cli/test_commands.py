import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from drbm_gp import load, save
from drbm_gp.estimators import GPRegressor

REGRESS = "fit --model=gp_regressor --target=y --ignore=kind --noverbose"
NETWORK = "--hidden_sizes=8 --epochs=2"


def parse(text):
    return pd.read_csv(io.StringIO(text), dtype={"prediction": str})


def truth():
    return pd.read_csv("test.csv", sep=";", decimal=",", dtype={"kind": str})


def test_plain_regression(cli):
    result = cli(f"{REGRESS} --train=train.csv --out=plain")
    assert result.out == ""
    assert "read as categories: 'site'" in result.err
    assert load("plain").network is None

    text = cli("predict --model_file=plain --data=test.csv").out
    table = parse(text).astype(float)
    assert list(table.columns) == ["prediction", "std", "lower", "upper", "novelty"]
    np.testing.assert_allclose(table.prediction, truth().y, atol=0.5)
    assert cli("predict --model_file=plain --data=unlabeled.csv --out=p.csv").out == ""
    pd.testing.assert_frame_equal(parse(Path("p.csv").read_text()).astype(float), table, rtol=1e-3)

    gappy = truth()
    gappy.loc[1, gappy.columns.difference(["y", "kind"])[0]] = None
    gappy.to_csv("gappy.csv", index=False)
    found = parse(cli("predict --model_file=plain --data=gappy.csv --drop_incomplete").out).astype(float)
    assert found.loc[1].isna().all()
    pd.testing.assert_frame_equal(found.drop(1), table.drop(1))

    narrow = parse(cli("predict --model_file=plain --data=test.csv --level=0.5").out)
    np.testing.assert_allclose((narrow.upper - narrow.lower) / (table.upper - table.lower), 0.3441, rtol=1e-2)
    scores = json.loads(cli("evaluate --model_file=plain --data=test.csv").out)
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((table.prediction - truth().y) ** 2)), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "data", ["--train=train.csv", "--train=partial.csv", "--train=train.csv --unlabeled=unlabeled.csv"]
)
def test_a_network_is_built_from_flags(cli, data):
    Path("flags.txt").write_text("--hidden_sizes=8\n# a comment\n--epochs=9\n--random_state=3\n")
    result = cli(f"{REGRESS} {data} --flagfile=flags.txt --epochs=2 --nofine_tune --max_iter=1 --out=deep")
    model = load("deep")
    assert (list(model.network.hidden_sizes), model.network.epochs) == ([8], 2)
    assert model.random_state == model.network.random_state == 3
    assert ("10 of 40 rows have no target" in result.err) == ("partial" in data)
    assert "on a new DBN of 8 units" in result.err and "because of the DBN flag --epochs, --hidden_sizes" in result.err


@pytest.mark.slow
def test_a_pretrained_network_is_reused(cli):
    assert cli(f"pretrain --unlabeled=unlabeled.csv {NETWORK} --out=network").out == ""
    features = parse(cli("predict --model_file=network --data=test.csv").out)
    assert (len(features), list(features.columns)) == (40, [f"feature_{j}" for j in range(8)])
    assert "--network" in cli("evaluate --model_file=network --data=test.csv --target=y", 1).err

    cli(f"{REGRESS} --train=test.csv --network=network --nofine_tune --out=reused")
    more = cli(
        f"{REGRESS} --train=test.csv --network=network --unlabeled=unlabeled.csv --fine_tune_steps=10 --out=more"
    )
    assert load("more").semi_supervised_.reason in more.err
    assert load("reused").schema_["names"] == ["a", "b", "site"]
    assert json.loads(cli("evaluate --model_file=reused --data=train.csv").out)["rmse"] < 2
    assert "not a DBN" in cli(f"{REGRESS} --train=test.csv --network=reused --out=never", 1).err


def test_groups_reach_the_estimator(cli, monkeypatch):
    seen, fit = {}, GPRegressor.fit

    def spy(self, X, y, groups=None):
        seen.update(columns=list(X.columns), groups=set(groups))
        return fit(self, X, y, groups=groups)

    monkeypatch.setattr(GPRegressor, "fit", spy)
    cli(f"{REGRESS} --train=train.csv --groups=site --out=grouped")
    assert seen == {"columns": ["a", "b"], "groups": {"north", "south"}}


def test_a_model_saved_from_python_reads_arrays(cli):
    X = truth()[["a", "b"]].to_numpy()
    model = GPRegressor().fit(X, truth().y)
    save(model, "python")
    np.savez("test.npz", X=X, y=truth().y)
    predicted = parse(cli("predict --model_file=python --data=test.npz").out).prediction.astype(float)
    np.testing.assert_allclose(predicted, model.predict(X), rtol=1e-6)
    assert json.loads(cli("evaluate --model_file=python --data=test.npz").out)["rmse"] < 1


def test_undefined_scores_are_null(cli, monkeypatch):
    cli(f"{REGRESS} --train=train.csv --out=plain")
    monkeypatch.setattr("drbm_gp.estimators.metrics.evaluate", lambda *_: {"r2": np.nan, "rmse": 1.0})
    assert json.loads(cli("evaluate --model_file=plain --data=test.csv").out) == {"r2": None, "rmse": 1.0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    ["gp_classifier --train=train.csv", "rbm_classifier --train=partial.csv --validation=train.csv --n_hidden=8"],
)
def test_classification(cli, model):
    cli(f"fit --model={model} --target=kind --ignore=y --noverbose --out=classifier")
    table = parse(cli("predict --model_file=classifier --data=test.csv").out)
    assert list(table.columns) == ["prediction", "p_007", "p_=süß", "novelty"]
    assert set(table.prediction) == {"007", "'=süß"}
    np.testing.assert_allclose(table["p_007"] + table["p_=süß"], 1, atol=1e-5)
    accuracy = np.mean(table.prediction.str.lstrip("'") == truth().kind)
    assert accuracy > 0.9
    scores = json.loads(cli("evaluate --model_file=classifier --data=test.csv").out)
    assert scores["error"] == pytest.approx(1 - accuracy)
    assert "--level" in cli("predict --model_file=classifier --data=test.csv --level=0.5", 2).err


@pytest.mark.parametrize(("target", "other", "taken"), [("y", "kind", "numbers"), ("kind", "y", "2 classes")])
def test_without_a_model_it_chooses_one_and_fills_gaps(cli, target, other, taken):
    table = pd.read_csv("partial.csv", dtype={"kind": str})
    table.assign(b=table.b.mask(table.index % 9 == 0)).to_csv("gaps.csv", index=False)
    said = cli(f"fit --train=gaps.csv --target={target} --ignore={other} --effort=low --figure=why.png --out=auto").err
    assert f"took the target for {taken}" in said and "to expect" in said and Path("why.png").stat().st_size
    assert len(parse(cli("predict --model_file=auto --data=gaps.csv").out).dropna()) == 40
    scores = json.loads(cli("evaluate --model_file=auto --data=test.csv").out)
    assert scores.get("rmse", 0) < 1 and scores.get("error", 0) < 0.1


def test_kept_columns_come_back_as_typed_in_every_row(cli):
    table = pd.read_csv("train.csv", index_col=0).drop(columns="kind")
    table.insert(0, "id", ["=1+1", "1.50", *(f"{i:03}" for i in range(38))])
    table[1:].to_excel("ids.xlsx", index=False)
    said = cli("fit --model=gp_regressor --train=ids.xlsx --target=y --keep=id --out=kept").err
    assert "GPRegressor with no network, on 39 labelled and 0 unlabelled rows of 3 columns" in said
    table.loc[2] = None
    table.assign(std="low").mask(table.id.isna(), axis=0).to_csv("ids.csv", index=False)
    for flag, names in ("", ["id"]), ("--keep=site,id,std", ["site", "id", "input_std"]):
        found = pd.read_csv(io.StringIO(cli(f"predict --model_file=kept --data=ids.csv {flag}").out), dtype={"id": str})
        assert list(found)[:-5] == names and found.id[:4].fillna("").tolist() == ["'=1+1", "1.50", "", "001"]
        np.testing.assert_allclose(found.prediction, table.y, atol=0.2)
    cli("predict --model_file=kept --data=ids.csv --out=p.xlsx")
    np.testing.assert_allclose(pd.read_excel("p.xlsx").prediction, found.prediction)


@pytest.mark.slow
def test_suggested_rows_come_with_their_identifiers(cli):
    table = pd.concat([pd.read_csv("train.csv", index_col=0), truth()], ignore_index=True).drop(columns="kind")
    table.insert(0, "id", [f"{i:03}" for i in range(80)])
    table.assign(y=table.y[:40], v=0.01).to_csv("pool.csv", index=False)
    cli("fit --model=gp_regressor --train=train.csv --target=y --ignore=kind --out=chooser")
    text = cli("suggest --model_file=chooser --data=pool.csv --n=3 --goal=maximize").out
    found = pd.read_csv(io.StringIO(text), dtype={"id": str})
    assert found.id[0] in set(table[40:].nlargest(2, "y").id) and (found.row == found.id.astype(int) + 1).all()

    table[:40].assign(v=0.01).to_csv("noisy.csv", index=False)
    cli("fit --model=gp_regressor --train=noisy.csv --target=y --noise=v --keep=id --likelihood=student_t --out=noisy")
    assert load("noisy").schema_["names"] == ["a", "b", "site"] and load("noisy").fitted_.y.shape == (40, 2)


@pytest.mark.slow
def test_several_numeric_targets(cli):
    table = pd.read_csv("train.csv", index_col=0).drop(columns="kind")
    table.assign(z=(-table.y).where(table.index % 2 == 0)).to_csv("two.csv", index=False)
    assert (
        "RMSE to expect for z" in cli("fit --train=two.csv --targets=y,z --effort=low --out=two --figure=two.png").err
    )
    cli("fit --model=gp_regressor --train=two.csv --targets=y,z --out=two")
    np.testing.assert_allclose(
        parse(cli("predict --model_file=two --data=test.csv").out).prediction_z, -truth().y, atol=0.5
    )
    assert json.loads(cli("evaluate --model_file=two --data=two.csv").out)["rmse_z"] < 0.2
