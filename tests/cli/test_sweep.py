import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from drbm_gp import load

CLASSIFY = "sweep --model=rbm_classifier --train=train.csv --target=kind --ignore=y --n_hidden=4 --epochs=5 --noverbose"


@pytest.mark.slow
def test_a_grid_leaves_a_table_the_best_model_and_a_plot(cli):
    best = json.loads(
        cli(f"{CLASSIFY} --grid=alpha=0,0.01 --grid=learning_rate=1e-6,0.3 --validation=train.csv --out=grid").out
    )
    results = pd.read_csv("grid/results.csv")
    assert list(results.columns[:4]) == ["alpha", "learning_rate", "validation_score", "status"] and len(results) == 4
    assert load("grid/best.safetensors").learning_rate == best["learning_rate"] == 0.3
    error = json.loads(cli("evaluate --model_file=grid/best.safetensors --data=train.csv").out)["error"]
    assert 1 - error == pytest.approx(results.validation_score.max())
    assert Path("grid/scores.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "dropped"), [("", 6), ("--nohalving", 0)])
def test_losers_are_dropped_unless_the_full_grid_is_asked_for(cli, flag, dropped):
    grids = "--grid=alpha=0.01,0.1 --grid=learning_rate=1e-7,1e-6,1e-5,0.3"
    best = json.loads(
        cli(f"{CLASSIFY} {grids} {flag} --epochs=64 --batch_size=5 --validation=train.csv --out=halved").out
    )
    results = pd.read_csv("halved/results.csv")
    assert (results.status == "dropped").sum() == (results.trained == 0.25).sum() == dropped
    assert results.early_score.count() == dropped == results.validation_score.isna().sum()
    assert best["learning_rate"] == 0.3 and best["validation_score"] == results.validation_score.max()


@pytest.mark.slow
def test_a_random_search_over_pretraining(cli):
    grids = "--grid=learning_rate=log:1e-3:1e-1 --grid=hidden_sizes=(3,2),(4) --grid=epochs=1:2"
    cli(f"sweep --model=dbn --unlabeled=unlabeled.csv {grids} --trials=3 --noverbose --out=random")
    results = pd.read_csv("random/results.csv", dtype={"hidden_sizes": str})
    assert results.learning_rate.nunique() == 3 and set(results.hidden_sizes) <= {"3,2", "4"}


@pytest.mark.slow
def test_a_setting_of_the_network_reaches_it_through_the_gp(cli):
    data = "--train=train.csv --target=y --ignore=kind"
    cli(f"sweep --model=gp_regressor {data} --nofine_tune --grid=hidden_sizes=3,4 --out=gp")
    assert load("gp/best.safetensors").network.hidden_sizes in [(3,), (4,)]


@pytest.mark.parametrize(
    ("grid", "message"),
    [("alfa=1", "alpha"), ("alpha", "NAME=VALUE"), ("alpha=x", "a number"), ("alpha=0:1", "--trials")],
)
def test_a_wrong_grid_is_one_line_and_writes_nothing(cli, grid, message):
    error = cli(f"{CLASSIFY} --grid={grid} --out=never", 2).err
    assert message in error and error.count("\n") == 1 and not Path("never").exists()


def test_several_labels_from_columns(cli):
    table = pd.read_csv("unlabeled.csv").eval("high = 1.0 * (a > 0)").eval("low = 1 - high")
    table.assign(low=table.low[:30]).to_csv("labels.csv", index=False)
    cli("fit --model=rbm_classifier --train=labels.csv --targets=high,low --n_hidden=4 --noverbose --out=multi")
    cli("predict --model_file=multi --data=labels.csv --out=multi.csv")
    predicted = pd.read_csv("multi.csv")
    assert list(predicted.columns) == ["prediction", "p_high", "p_low", "novelty"]
    assert list(predicted.prediction) == list(np.where(table.high, "high", "low"))
    assert json.loads(cli("evaluate --model_file=multi --data=labels.csv").out)["row_error"] == 0
    assert (
        "must be 0, 1 or empty" in cli("fit --model=rbm_classifier --train=labels.csv --targets=high,b --out=x", 1).err
    )


@pytest.mark.slow
def test_a_network_is_evaluated_as_a_density(cli):
    cli("pretrain --unlabeled=unlabeled.csv --hidden_sizes=3 --epochs=2 --persistent --out=density")
    scores = json.loads(cli("evaluate --model_file=density --data=unlabeled.csv --ais_steps=10").out)
    assert -8 < scores["log_likelihood_forward"] < 0 and scores["explained_variance"] < 1
