from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from drbm_gp.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Small tables: `y` is a smooth function of `a`, `b` and `site`, and `kind` is the sign of `a`."""
    folder = tmp_path_factory.mktemp("cli")
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.uniform(-1, 1, 80), "b": rng.uniform(-1, 1, 80)})
    table["a"] += 0.3 * np.sign(table.a)
    table["site"] = rng.choice(["north", "south"], 80)
    features = table.copy()
    table["y"] = 10 * table.a + table.b**2 + (table.site == "north")
    table["kind"] = np.where(table.a > 0, "007", "=süß")
    table[:40].to_csv(folder / "train.csv")
    table[40:].iloc[:, ::-1].to_csv(folder / "test.csv", index=False, sep=";", decimal=",")
    features[40:].to_csv(folder / "unlabeled.csv", index=False)
    table[:40].assign(y=table.y[:30], kind=table.kind[:30]).to_csv(folder / "partial.csv", index=False)
    return folder


@pytest.fixture
def cli(folder, capsys, monkeypatch):
    """Runs a command line in the folder of tables."""
    monkeypatch.chdir(folder)

    def run(line, status=0):
        result = Result(main(line.split()), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run
