"""Checks on the published data sets, which run only when DRBM_GP_DATA is set."""

import json
import os
import pathlib

import pytest

from drbm_gp.cli import main
from drbm_gp.estimators import GPRegressor, metrics
from drbm_gp.io import datasets

pytestmark = [pytest.mark.slow, pytest.mark.skipif("DRBM_GP_DATA" not in os.environ, reason="DRBM_GP_DATA is not set")]


@pytest.mark.parametrize(
    "line",
    ["sonar.all-data --model=gp_classifier --target=-1", "crabs.dat --model=rbm_classifier --n_hidden=20 --target=sex"],
)
def test_the_uci_tables_train_as_they_are_published(line, tmp_path, capsys):
    name, *flags = line.split()
    path, model = pathlib.Path(os.environ["DRBM_GP_DATA"], "uci", name), tmp_path / "model"
    assert main(["fit", f"--train={path}", f"--out={model}", "--noverbose", *flags]) == 0
    assert main(["evaluate", f"--data={path}", f"--model_file={model}"]) == 0
    assert json.loads(capsys.readouterr().out)["error"] < 0.15


def test_the_face_task_is_as_hard_as_the_papers():
    faces = datasets.rotated_faces(occluded=False, seed=0)
    model = GPRegressor().fit(faces.x_train[::12], faces.y_train[::12])
    assert metrics.evaluate(model, faces.x_test, faces.y_test)["rmse"] == pytest.approx(16.33, rel=0.15)
