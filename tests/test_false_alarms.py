"""How often the reading of an ordinary table loses something, or asks. `pytest -s` prints the counts."""

import collections
import os
import pathlib
import re
import warnings

import numpy as np
import pandas as pd
import pytest

from drbm_gp.data.rules import Rules
from drbm_gp.estimators import GPClassifier, GPRegressor, _reading
from drbm_gp.io.examples import Reader

COUNTERS = "cycle_number", "Reynolds number", "run no", "index", "day", "sample", "thickness (nm)"
CLASSES = "Li Na K", "WT het null", "HA NA PB2", "+ -", "yes no", "none low high", "0 1 2", "A B AB O", "ND SD MN"
CODES = (
    "007 7a 07x",
    "1 2 4plus",
    "10/10/80 20/10/70 5/5/90",
    "None Na Mg",
    "A1 B2 1E3",
    "<5 5-10 >10",
    "Mean Max Total",
)
# A wider table is sorted by this many of its columns.
SORTS = 100
QUESTION = re.compile("may be a class|counts the rows|second outcome|could be|may be spectra|4plus")


def draw(rng):
    """A table that a laboratory might have, with its target last."""
    rows = int(rng.integers(12, 150))
    table = pd.DataFrame(rng.normal(size=(rows, rng.integers(1, 4))).round(rng.integers(1, 5))).add_prefix("x")
    if rng.random() < 0.3:  # A design with levels and replicates.
        table = pd.DataFrame(rng.choice([20, 40, 60, 80], (rows, 3))).add_prefix("x")
    elif rng.random() < 0.2:  # Scans.
        table = table.iloc[np.arange(rows) // 3].reset_index(drop=True) + rng.normal(size=table.shape).round(3) / 50
    signal = (table.x0 - table.x0.mean()) / (table.x0.std() or 1)
    if rng.random() < 0.4:  # A sorted sweep, along a counter that matters.
        counter = rng.choice([0, 1, 501]) + rng.choice([1, 1, 10]) * np.arange(rows)
        table.insert(0, rng.choice(COUNTERS), counter)
        signal = signal * rng.choice([0, 0.3]) + 4 * np.sqrt(np.arange(rows) / rows)
    if rng.random() < 0.4:
        table["code"] = rng.permutation(np.resize(rng.choice(CODES).split(), rows))
    y = (10 + signal + rng.choice([0.02, 0.3]) * rng.normal(size=rows)).round(rng.integers(1, 4))
    if rng.random() < 0.35:
        names = rng.choice(CLASSES).split()
        y = pd.Series(np.array(names)[pd.qcut((y + rng.normal(size=rows)).rank(), len(names), labels=False)])
    if rng.random() < 0.3:  # Dropouts, which lack the target and a feature.
        lost = table.index.isin(rng.choice(rows, rng.integers(1, rows // 3), replace=False))
        table, y = table.assign(x0=table.x0.mask(lost)), y.mask(lost)
    table = table.assign(y=y)
    return table.sort_values(rng.choice(table.columns), ignore_index=True) if rng.random() < 0.3 else table


def read(X, y):
    """The data and the labels, as an estimator reads them, and its warnings."""
    is_numeric = pd.api.types.is_float_dtype(y)
    with warnings.catch_warnings(record=True, action="always") as said:
        data = _reading.read(GPRegressor() if is_numeric else GPClassifier(), Rules(), X, y)
        values = data.y if is_numeric else pd.factorize(data.y)[0].astype(float)
        labels = Rules().labels(data.features, values, None, is_numeric)
    return data, labels, " ".join(str(each.message) for each in said)


def outcome(attempt):
    try:
        return attempt()
    except ValueError as error:
        assert QUESTION.search(str(error)), error
        return "question"


def check_whole(table, X, y):
    """Every value, class, column and row of the table is in what was read, or else that was said."""
    data, labels, said = read(X, y)
    labelled = table[table.y.notna()]
    assert list(X) == list(table)[:-1] and not data.columns.left_out and data.y.tolist() == labelled.y.tolist()
    found = data.columns.decode(np.asarray(data.X, float), list(X))
    for name in X:
        if name == "code":
            assert found.code.tolist() == labelled.code.tolist()
        else:
            np.testing.assert_allclose(found[name], labelled[name], atol=1e-12)
    assert len(labels.y) in (len(labelled), len(labelled.drop_duplicates()) if "count once" in said else None)
    return "whole"


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 1000), marks=pytest.mark.slow)], ids=len)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nothing_of_a_drawn_table_is_lost(seeds, tmp_path):
    def from_file():
        table.to_csv(path := tmp_path / "t.csv", index=False)
        found = Reader().training(path, "y", numeric=table.y.dtype == float)
        assert len(found.X) + (0 if found.X_unlabeled is None else len(found.X_unlabeled)) == len(
            table.dropna(how="all")
        )
        return check_whole(table, found.X, found.y)

    counts = collections.Counter()
    for seed in seeds:
        table = draw(np.random.default_rng(seed))
        is_open = table.isin(["Na", "null", "NA"]).y.any() or table.isin(["4plus"]).any(axis=None)
        ends = {outcome(lambda: check_whole(table, table.drop(columns="y"), table.y)), outcome(from_file)}  # noqa: B023
        assert len(ends) == 1, seed
        counts[ends.pop() + " about a word with two meanings" * bool(is_open)] += 1
    print(dict(counts))
    assert counts["question"] < 0.03 * len(seeds)


def real_tables(folder):
    for path in sorted(folder.glob("suite/*.csv*")):
        if path.stem != "index":
            yield path.name, pd.read_csv(path, keep_default_na=False, na_values=[""])
    yield "sonar", pd.read_csv(folder / "uci/sonar.all-data", header=None).add_prefix("x")
    yield "crabs", pd.read_csv(folder / "uci/crabs.dat", sep=r"\s+")
    for path in sorted([*folder.glob("fields/*.npz"), *folder.glob("suite/*.npz")]):
        arrays = np.load(path)
        y = arrays["y"] if "y" in arrays else arrays["Y"][:, 1]
        yield path.name, pd.DataFrame(arrays["X"]).add_prefix("x").assign(y=y)


@pytest.mark.slow
@pytest.mark.skipif("DRBM_GP_DATA" not in os.environ, reason="needs the real data")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_questions_about_real_tables_are_rare(tmp_path):
    """Whole, cut to 30 rows, and both after sorting by each column. Only with `DRBM_GP_THOROUGH` are those all."""
    is_thorough, counts = "DRBM_GP_THOROUGH" in os.environ, collections.Counter()

    def attempt(table, name):
        table.to_csv(path := tmp_path / "t.csv", index=False)
        found = Reader().training(path, table.columns[-1], numeric=None)
        assert found.X.shape == (table.iloc[:, -1].notna().sum(), table.shape[1] - 1), name
        data, _, said = read(found.X, found.y)
        assert all(reason in said for reason in data.columns.left_out.values())
        counts["with names left out"] += "names its rows" in said
        counts["taken for scans"] += "scans" in said
        return "read"

    for name, table in real_tables(pathlib.Path(os.environ["DRBM_GP_DATA"])):
        table = table if is_thorough else table[:300]
        sorts = table.columns[:: -1 - table.shape[1] // (SORTS if is_thorough else 2)]
        for ordered in table, *(table.sort_values(column, kind="stable") for column in sorts):
            for part in ordered, ordered[:30]:
                if part.iloc[:, -1].notna().any():
                    counts[found := outcome(lambda: attempt(part, name))] += 1  # noqa: B023
                    print(*[name, len(part)] * (found == "question"), end="")
    print(dict(counts))
    assert counts["question"] < 0.02 * counts["read"]
