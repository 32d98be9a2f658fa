"""A campaign from a shell, in one table."""

import io
from pathlib import Path

import pandas as pd
import pytest

from drbm_gp import load
from drbm_gp.campaigns.files import read_space
from drbm_gp.io.examples import Reader

SPACE = """
"T (°C)" = { from = 20, to = 120, step = 5 }
catalyst = { from = 0.1, to = 10, log = true }
solvent = ["DMF", "=THF"]
where = "`T (°C)` < 100 or solvent == 'DMF'"
"""
GOAL = "--goal=yield:maximize,cost:minimize"


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"yield": object, "cost": object})


def measured(runs):
    return runs.assign(**{"yield": 90 - (runs["T (°C)"] - 70) ** 2 / 40 + runs.catalyst, "cost": runs.catalyst + 1})


@pytest.mark.slow
def test_the_rows_that_it_prints_go_under_the_table_and_are_not_proposed_again(cli):
    Path("space.toml").write_text(SPACE.replace("=THF", "THF"), encoding="utf-8-sig")
    measured(table(cli(f"suggest --space=space.toml {GOAL} --n=12").out)).to_csv("runs.csv", index=False)
    seen = []
    for _ in range(2):
        cli("fit --effort=low --train=runs.csv --targets=yield,cost --out=campaign")
        header, _, rows = cli(f"suggest --model_file=campaign --space=space.toml {GOAL} --n=2").out.partition("\n")
        assert Path("runs.csv").read_text(encoding="utf-8").startswith(header + "\n")
        with open("runs.csv", "a", encoding="utf-8") as file:
            file.write(rows.replace("running", "Failed", 2))
        seen.append(table(f"{header}\n{rows}"))
    runs = pd.concat(seen)
    assert load("campaign").schema_["names"] == list(runs)[:3] and not runs.iloc[:, :3].duplicated().any()
    assert (runs.lower_yield < runs.prediction_yield).all() and set(runs.cost) == {"running"}
    assert ((runs["T (°C)"] < 100) | (runs.solvent == "DMF")).all()
    cli(f"suggest --model_file=campaign --space=space.toml --data=runs.csv {GOAL} --n=2 --figure=front.png")
    assert Path("front.png").stat().st_size > 5000


@pytest.mark.slow
def test_a_pool_gives_its_conditions_and_passes_over_marked_rows(cli):
    pool = pd.read_csv("partial.csv").drop(columns="kind").astype({"y": object})
    pool[:30].to_csv("done.csv", index=False)
    pool.to_csv("marked.csv", index=False)
    cli("fit --model=gp_regressor --train=done.csv --target=y --out=marker")
    line = "suggest --model_file=marker --data=marked.csv --n=3 --goal=y:maximize"
    first = pd.read_csv(io.StringIO(cli(line).out))
    assert list(first)[:6] == [*pool, "row", "prediction"] and set(first.y) == {"running"}
    pd.testing.assert_frame_equal(first.iloc[:, :3], pool.iloc[first.row - 1, :3].reset_index(drop=True))
    pool.loc[first.row[:2] - 1, "y"] = ["running", "Pending"]
    pool.to_csv("marked.csv", index=False)
    assert pd.read_csv(io.StringIO(cli(line).out)).row[0] == first.row[2]
    pool.loc[first.row - 1, "y"] = "failed"
    pool.to_csv("marked.csv", index=False)
    assert not set(pd.read_csv(io.StringIO(cli(line).out)).row) & set(first.row)
    assert "one target is 'y'" in cli(line.replace("y:", "cost:"), status=1).err


@pytest.mark.slow
def test_it_says_where_the_campaign_stands_and_so_does_the_report(cli):
    Path("line.toml").write_text("a = { from = 0.0, to = 1.0 }")
    rows = [f"{a / 20},{a}" for a in range(12)] + ["0.9,failed", "0.8,Failed", "0.58,running"]
    Path("line.csv").write_text("\n".join(["a,yield", *rows]))
    cli("fit --effort=low --train=line.csv --target=yield --out=line")
    said = cli("suggest --model_file=line --space=line.toml --n=2 --margin=0.5").err
    cli("report --model_file=line --space=line.toml --margin=0.5 --out=line.html")
    for words in (
        "best run so far has a 0.55, yield 11.",
        "better by 0.5 in yield",
        "2 runs have failed or lack a result, and 1",
    ):
        assert words in said and words in Path("line.html").read_text(encoding="utf-8")
    cli("report --model_file=line --goal=maximize --out=line.html", status=2)
    Path("pool.csv").write_text("a,yield\n0.62,\n0.7,failed\n0.64,\n")
    assert "3 runs have failed" in cli("suggest --model_file=line --data=pool.csv --goal=maximize --n=1").err
    Path("waiting.csv").write_text("a,yield\n0.62,PENDING\n0.64,PENDING\n")
    assert "blank the marks" in cli("suggest --model_file=line --data=waiting.csv --goal=maximize", status=1).err


def test_text_in_a_space_stays_text(cli):
    Path("formulas.toml").write_text(SPACE, encoding="utf-8")
    assert set(table(cli("suggest --space=formulas.toml").out).solvent) == {"DMF", "'=THF"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("T = [20, 120]", "could be a range or two values"),
        ("T = 20-120", "is not TOML"),
        ("T = {min = 1, max = 2}", "has the keys min, max"),
        ('T = 1\nwhere = "t < 2"', "did you mean 'T'"),
        ('T = 1\nwhere = "T.to_csv(0)"', "may only compare"),
        ('T = 1\nwhere = "T = 2"', "cannot be read"),
    ],
)
def test_a_file_that_is_no_space_is_told_why(text, message, tmp_path):
    (tmp_path / "space.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_space(tmp_path / "space.toml")


@pytest.mark.parametrize("flags", ["", "--data=test.csv", "--space=x --goal=y:up,z:<1", "--space=x --goal=y:<1,y:>0"])
def test_flags_that_cannot_work_are_refused_at_once(cli, flags):
    cli(f"suggest {flags}", status=2)


def test_a_sorted_table_with_pasted_predictions_and_marks_reads_as_its_conditions(tmp_path):
    lines = ["a,yield,prediction,std,lower,upper,novelty,b", "1,running,3,1,1,5,0.5,2", "2,0,,,,,,4", "3,5,,,,,,1"]
    (tmp_path / "runs.csv").write_text("\n".join(lines))
    found = Reader().training(tmp_path / "runs.csv", "yield", numeric=None)
    assert list(found.X) == ["a", "b"] and found.y.tolist() == [0.0, 5.0] and found.X_unlabeled is None
    assert found.unfinished.to_numpy().tolist() == [[1, 2]]
