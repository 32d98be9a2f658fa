"""The experiment programs, run as a user runs them, on data small enough for a test."""

import json
import subprocess
import sys

import numpy as np
import pytest

from experiments import records
from experiments.benchmarks import races
from experiments.common import baselines
from tests import tiny

pytestmark = pytest.mark.slow

FAKE_DATA = """
import runpy, sys, numpy as np
from drbm_gp.io import datasets
def faces(occluded, seed):
    rng = np.random.default_rng(seed)
    y = rng.uniform(-90, 90, 90)
    x = (128 + np.outer(y, rng.normal(size=784)) + rng.normal(size=(90, 784))).astype(np.float32)
    return datasets.Faces(x[:60], y[:60], np.arange(60) % 2, x[60:], y[60:], np.zeros(30))
datasets.rotated_faces = faces
runpy.run_module("experiments.faces", run_name="__main__", alter_sys=True)
"""


def test_a_table_records_its_run_and_resumes_at_the_next_cell(tmp_path, request):
    def run(*flags):
        small = [
            "--panels=clean",
            "--kernels=spherical",
            "--labels=30",
            "--hidden_sizes=8",
            "--epochs=30",
            "--nofigures",
        ]
        command = [sys.executable, "-c", FAKE_DATA, f"--out={tmp_path}", "--models=standard,greedy", *small, *flags]
        done = subprocess.run(command, capture_output=True, text=True, cwd=request.config.rootpath)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "faces.json").read_text()), done.stderr

    record, progress = run("--draws=1")
    (made_by,) = record["environments"]
    assert record["flags"]["epochs"] == "30" and record["seed"] == 0
    assert "jax" in made_by["versions"] and made_by["device"]
    assert record["cells"]["clean/standard/spherical/30/0"]["metrics"]["rmse"] < 3 and "layer 1/1" in progress

    record["cells"]["clean/greedy/spherical/30/0"]["metrics"]["rmse"] = -1
    (tmp_path / "faces.json").write_text(json.dumps(record))
    record, progress = run("--draws=2")
    first, second = (record["cells"][f"clean/greedy/spherical/30/{draw}"]["metrics"]["rmse"] for draw in (0, 1))
    assert first == -1 and second > 0 and "layer 1/1" not in progress


SPY = """
from drbm_gp.engine import plans
train = plans.train_together
plans.train_together = lambda jobs, *rest: print("together:", len(jobs)) or train(jobs, *rest)
"""


def test_a_grid_trains_side_by_side_resumes_and_replaces_nothing(tmp_path, request):
    def run(*flags, status=0):
        small = ["--panels=clean", "--kernels=spherical", "--labels=30", "--draws=1", "--nofigures", "--models=greedy"]
        command = [sys.executable, "-c", SPY + FAKE_DATA, f"--out={tmp_path}", "--hidden_sizes=6", "--epochs=20"]
        done = subprocess.run([*command, *small, *flags], capture_output=True, text=True, cwd=request.config.rootpath)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    grid = "--grid=learning_rate=0.001,0.01", "--grid=labels=(20),(30)"
    assert run(*grid, "--num_processes=2", "--process_id=1").count("together: 2") == 1
    assert len(list(tmp_path.iterdir())) == 2
    assert "together" not in run(*grid)  # The others' labels are new, and their networks are not.
    run("--learning_rate=0.01", "--seed=1")
    assert "no setting 'epoch'" in run("--grid=epoch=1,2", status=1)

    table = records.load(tmp_path).dropna(subset="rmse")
    assert sorted(zip(table.seed, table["DBN.learning_rate"], table.cell.str[-4:], strict=True)) == [
        *((0, rate, cell) for rate in (0.001, 0.01) for cell in ("20/0", "30/0")),
        (1, 0.01, "30/0"),
    ]
    assert table.rmse.is_unique


def test_the_baselines_solve_an_easy_task():
    (x, y), (x_test, y_test) = (tiny.prototypes(90, seed, columns=60) for seed in (0, 1))
    for method in (baselines.softmax_svm(x), baselines.kernel_regression()):
        assert baselines.cross_validated(method, x, y, x_test, y_test)["log_loss"] < 0.05
    assert baselines.cross_validated(baselines.rbf_svm(x), x, y % 2, x_test, y_test % 2)["error"] == 0
    labelled, test = baselines.row_numbers(range(6)), baselines.row_numbers(range(90, 180))
    assert (
        baselines.validated(baselines.label_spreading(x, x_test), labelled, y[:6], test, y_test)[1]["validation_error"]
        == 0
    )


def test_a_race_refuses_contestants_that_disagree():
    def data():
        return {"x": np.eye(3), "y": np.ones(3), "beta": np.ones(3)}

    contestants = {name: ("ours.evidence", {"noise": noise}) for name, noise in [("ours", 0.1), ("other", 0.5)]}
    with pytest.raises(ValueError, match="other computes"):
        races.run(races.Race(data, contestants, cold=True), sys.executable, 1)
