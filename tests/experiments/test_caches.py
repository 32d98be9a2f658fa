"""Nothing is reused after what made it has changed, and no other cell is lost."""

import json
import shutil

import pytest
from absl import flags

from drbm_gp.estimators import DBN
from experiments import records
from experiments.common import grids, networks, program
from tests import tiny


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Asks a new record for some cells, which are `value` if computed, and returns the file's content."""
    values = flags.FlagValues()
    flags.DEFINE_integer("seed", 0, "The seed.", flag_values=values)
    flags.DEFINE_string("out", str(tmp_path), "The folder.", flag_values=values)
    flags.DEFINE_multi_string("grid", [], "The grid.", flag_values=values)
    values.mark_as_parsed()
    monkeypatch.setattr(grids, "FLAGS", values)
    monkeypatch.setattr(program, "FLAGS", values)

    def ask(names, value):
        record = program.Record("table")
        for name in names:
            record.cell(name, None, lambda: {"value": value})
        return json.loads((tmp_path / "table.json").read_text())

    return ask


def test_a_stale_cell_is_run_again_and_the_others_stay(run, monkeypatch):
    source, here, there = program.SOURCE, program.environment(), {"versions": {"jax": "9"}, "device": {"name": "other"}}
    assert run("abc", 1) == run("abc", -1)
    monkeypatch.setattr(program, "SOURCE", "edited")
    run("bc", 2)
    monkeypatch.setattr(program, "environment", lambda: there)
    record = run("c", 3)
    found = [(c["metrics"]["value"], c["source"], c["environment"]) for c in record["cells"].values()]
    assert found == [(1, source, 0), (2, "edited", 0), (3, "edited", 1)] and record["environments"] == [here, there]
    assert run("abc", 4)["environments"] == [there]


def test_another_seed_replaces_nothing(run, tmp_path):
    first = run("ab", 1)
    program.FLAGS.seed = 7
    assert run("a", 2) == first
    table = records.load(tmp_path)[["run", "cell", "seed", "value"]]
    assert sorted(table.to_numpy().tolist()) == [["", "a", 0, 1], ["", "b", 0, 1], ["seed=7", "a", 7, 2]]


def test_the_published_records_load_as_one_table():
    table = records.load(program._HERE / "results").set_index(["experiment", "cell"])
    row = table.loc["faces", "clean/fine/ard/100/0"]
    assert table.index.is_unique and row["GPRegressor.ard"] and row["DBN.hidden_sizes"] == (1000,) * 3 and row.rmse > 0


def test_no_two_settings_share_a_folder():
    names = [records.folder_name({"k": value}) for value in ("a/b", "a_b", "a*b", "x" * 300, "x" * 301)]
    assert len(set(names)) == 5 and all(len(name) < 120 and "/" not in name for name in names)


def test_a_head_with_one_environment_describes_its_cells(run, tmp_path):
    there = {"versions": {"jax": "9"}, "device": {"name": "other"}}
    cell = {"metrics": {"value": 1}, "settings": None}
    (tmp_path / "table.json").write_text(json.dumps({"seed": 0, "cells": {"a": cell, "b": cell}} | there))
    record = run("b", 2)
    assert record["environments"] == [there, program.environment()] and record["cells"]["b"]["metrics"]["value"] == 2
    assert record["cells"]["a"] == cell | {"source": None, "environment": 0}


def test_the_fingerprint_follows_the_code_alone(tmp_path):
    def fingerprint(package):
        return program.source_fingerprint(package, without=[package / "report"])

    package = tmp_path / "package"
    for name in ("models/model.py", "report/table.py"):
        (package / name).parent.mkdir(parents=True)
        (package / name).write_text("rate = 1")
    before = fingerprint(package)
    (package / "report/table.py").write_text("rate = 2")
    (package / "record.json").write_text("{}")
    assert fingerprint(shutil.copytree(package, tmp_path / "elsewhere/package")) == before
    (package / "models/model.py").write_text("rate = 2")
    assert fingerprint(package) != before


def test_a_network_depends_on_the_library_and_not_on_the_experiments(monkeypatch):
    def is_trained():
        network = DBN((3,), epochs=1)
        return networks.cached_fit(network, tiny.prototypes()[0]) is network

    assert is_trained()
    monkeypatch.setattr(program, "SOURCE", "edited")
    assert not is_trained()
    monkeypatch.setattr(program, "LIBRARY_SOURCE", "edited")
    assert is_trained()


def test_the_source_of_a_cell_includes_the_programs():
    assert (program._HERE / "faces.py").exists()
