import json
import shutil

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from drbm_gp import load, save
from drbm_gp.cli import main as command
from drbm_gp.estimators import DBN, GPRegressor
from drbm_gp.storage import archive
from tests.fixtures import parts, runs, tables
from tests.fixtures.make import FOLDER, X, Y, outputs, resumable


def assert_as_recorded(model, path):
    expected = json.loads((path.parent / "predictions.json").read_text())[path.stem]
    for name, values in outputs(model).items():
        if name == "predict" and hasattr(model, "classes_"):
            assert values == expected[name]
        else:
            np.testing.assert_allclose(values, expected[name], atol=1e-4)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("v*/*.safetensors")), ids=lambda path: path.stem)
def test_released_model_files_predict_as_they_did_and_survive_saving(path, tmp_path):
    assert_as_recorded(load(path), path)
    save(load(path), tmp_path / "again")
    assert_as_recorded(load(tmp_path / "again"), path)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("v*/checkpoint")))
def test_released_checkpoints_resume(path, tmp_path):
    assert archive.read(path / "stage-0.safetensors", "checkpoint")["epoch"] == 1
    assert_as_recorded(resumable(shutil.copytree(path, tmp_path / "run")).fit(X, Y), path)


def test_a_file_holds_the_whole_model_and_its_network_once(tmp_path):
    network = DBN((50,), epochs=1).fit(X)
    save(
        model := GPRegressor(network, fine_tune=False, random_state=np.random.RandomState(0)).fit(X, Y), tmp_path / "m"
    )
    loaded = load(tmp_path / "m")
    assert loaded.network_ is loaded.network and loaded.network.get_params() == network.get_params()
    assert set(vars(loaded)) == set(vars(model)) and outputs(loaded) == outputs(model)


def test_only_fitted_estimators_are_saved_and_only_known_classes_built(tmp_path):
    with pytest.raises(NotFittedError):
        save(DBN(), tmp_path / "m")
    archive.write(tmp_path / "m", "model", {"__class__": "os.system", "command": "true"})
    with pytest.raises(ValueError, match="does not hold a model"):
        load(tmp_path / "m")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", runs.RUNS)
def test_a_run_of_version_1_ends_under_the_rules_that_began_it(name, tmp_path):
    make, y, _ = runs.RUNS[name]
    expected = json.loads((FOLDER / "v1/runs/predictions.json").read_text())[name]
    folder = shutil.copytree(FOLDER / "v1/runs" / name, tmp_path / "run")
    for _ in range(2):
        model = make(folder).fit(runs.X, y)
        if name == "rbm":
            model.temperature_ = 1.0
        np.testing.assert_allclose(runs.output(model), expected, atol=1e-3)


@pytest.mark.parametrize("setting", [{"kernel": "matern52"}, {"recipe": "paper"}, {"network__kind_of_data": "words"}])
def test_a_run_of_version_1_refuses_what_it_could_not_have_been_given(setting, tmp_path):
    make, y, _ = runs.RUNS["regressor"]
    with pytest.raises(ValueError, match=f"{next(iter(setting))} was"):
        make(shutil.copytree(FOLDER / "v1/runs/regressor", tmp_path / "run")).set_params(**setting).fit(runs.X, y)


def test_a_clone_on_other_data_beside_a_run_of_version_1_has_todays_rules(tmp_path):
    model = clone(runs.RUNS["dbn"][0](shutil.copytree(FOLDER / "v1/runs/dbn", tmp_path / "run")))
    assert [model.fit(x).scaling_.visible for x in (runs.X[:30], runs.X)] == ["gaussian", "bernoulli"]


def recorded(path):
    return json.loads((path.parent / "predictions.json").read_text())[path.stem]


def named(path):
    return f"{path.parts[-3]}-{path.stem}"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("v*/tables/*.safetensors")), ids=named)
@pytest.mark.slow
def test_released_models_of_tables_predict_as_they_did_and_survive_saving(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables.write_files()
    save(load(path), "again")
    for file in (path, "again"):
        by_command = path.stem.startswith("command")
        found = tables.predicted(file) if by_command else tables.output(load(file), tables.rows_for(path.stem))
        np.testing.assert_allclose(found, recorded(path), atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["auto_regressor", "auto_binary", "command_gp"])
def test_a_model_of_format_3_knows_its_labelled_rows_and_takes_more(name):
    model = load(FOLDER / f"v3/tables/{name}.safetensors")
    table = tables.COMPLETE if name == "command_gp" else tables.UNTIDY.dropna()
    y = (tables.Y > 0.3 if name == "auto_binary" else tables.Y)[table.index]
    assert table.index[model.suggest(table[:40], 5)].min() >= 24
    before = model.score(table[100:], y[100:])
    assert len(model.update(table[30:100], y[30:100]).held_out_) == 70 and model.score(table[100:], y[100:]) >= before


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("v*/tables/run_*")), ids=named)
def test_released_runs_on_tables_end_as_they_would_have(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, name = shutil.copytree(path, tmp_path / "run"), path.name.removeprefix("run_")
    if name in tables.RUNS:
        found, expected = tables.resume(name, folder), recorded(path)
    else:
        tables.write_files()
        assert command([*tables.COMMANDS[name].split(), "--out=model", f"--checkpoint_dir={folder}"]) == 0
        found, expected = tables.predicted("model"), recorded(path.with_name(f"command_{name}"))
    if named(path) == "v3-run_scans":  # Its calibration had narrowed the GP's own variance, which today's never does.
        assert np.all(found[1] > np.array(expected[1]))
        found, expected = found[0], expected[0]
    # Fine-tuning from a flat evidence magnifies the rounding of another processor.
    np.testing.assert_allclose(found, expected, atol=0.02 if name == "deep" else 1e-3)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("v*/parts/*.safetensors")), ids=named)
def test_released_warps_outliers_and_mixtures_predict_as_they_did_and_survive_saving(path, tmp_path):
    save(load(path), tmp_path / "again")
    for file in (path, tmp_path / "again"):
        np.testing.assert_allclose(parts.outputs(load(file)), recorded(path), rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FOLDER.glob("v*/parts/run")), ids=named)
def test_a_released_run_of_the_function_ends_on_the_weights_that_it_would_have(path, tmp_path):
    found = parts.resumed(shutil.copytree(path, tmp_path / "run")).model.network
    expected = load(path.with_name("function.safetensors")).model.network
    assert not np.allclose(expected.layers[0].W, parts.STACK.layers[0].W, atol=0.05)
    np.testing.assert_allclose(found.layers[0].W, expected.layers[0].W, atol=1e-3)
