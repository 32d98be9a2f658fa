"""What a file says of itself is believed: its types, its names of samples, and its layout."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from drbm_gp.data import Columns
from drbm_gp.io.alignments import read_alignment
from drbm_gp.io.delimited import Dialect
from drbm_gp.io.examples import Reader

NUMBERS = np.array([104, 101, 106, 102, 105, 103])
SPECTRA = pd.DataFrame({"Sample": NUMBERS, "a": NUMBERS / 7, "b": NUMBERS / 9})
REFERENCES = pd.DataFrame({"Sample ID": np.sort(NUMBERS), "fat": np.sort(NUMBERS) / 10})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.chdir(tmp_path)


def write(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


@pytest.mark.parametrize("first", [101, 1])
@pytest.mark.parametrize("heading", ["Sample ID", "", None])
def test_samples_that_are_numbered_are_joined_by_their_numbers(heading, first):
    SPECTRA.assign(Sample=NUMBERS - 101 + first).to_csv("x.csv", index=False)
    references = REFERENCES.assign(**{"Sample ID": np.arange(6) + first}).set_axis([heading, "fat"], axis=1)
    references.to_csv("y.csv", index=False, header=heading is not None)
    found = Reader().training("x.csv", None if heading is None else "fat", labels="y.csv", numeric=True)
    assert found.y.tolist() == (NUMBERS / 10).tolist() and list(found.X) == ["a", "b"]


def test_a_join_by_row_is_said_and_one_that_is_open_is_a_question(caplog):
    SPECTRA.assign(Sample=np.arange(1, 7)).to_csv("x.csv", index=False)
    REFERENCES[["fat"]].to_csv("y.csv")  # Its index counts from 0.
    assert Reader().training("x.csv", "fat", labels="y.csv", numeric=True).y.tolist() == REFERENCES.fat.tolist()
    assert "row by row" in caplog.text
    SPECTRA.assign(Sample=NUMBERS - 100).rename(columns={"Sample": "run order"}).to_csv("x.csv", index=False)
    REFERENCES[["fat"]].set_axis(range(1, 7)).to_csv("y.csv")
    with pytest.raises(ValueError, match="row by row, or by the numbers in its column 'run order'"):
        Reader().training("x.csv", "fat", labels="y.csv", numeric=True)


def test_later_labels_are_joined_as_in_training():
    SPECTRA.to_csv("x.csv", index=False)
    SPECTRA[:2].to_csv("new.csv", index=False)
    REFERENCES.assign(water=60.5).to_csv("y.csv", index=False)
    schema = Reader().training("x.csv", "fat", labels="y.csv", numeric=True).schema
    with pytest.warns(UserWarning, match="not in new.csv"):
        assert Reader().test("new.csv", schema, labels="y.csv", numeric=True).y.tolist() == [10.4, 10.1]


def test_a_sorted_thickness_is_no_axis():
    table = pd.DataFrame(np.random.default_rng(0).random((20, 3))).add_prefix("x")
    table.insert(0, "thickness (nm)", np.arange(10.0, 210, 10))
    table.round(4).to_csv("t.csv", index=False)
    pd.testing.assert_frame_equal(Reader().unlabeled("t.csv")[0], table.round(4))


def test_arff_is_read_as_weka_does():
    head = """@relation r % a comment
@attribute\t"leaf area"\tinteger
@attribute rooms {1,2,3}
@attribute beds {1,2,3,4plus} % more
@attribute sôl { P , Q, 'é, 5%' }
@attribute day date "dd/MM/yyyy"
@attribute y {10,20,30}
@data
"""
    path = write("t.arff", head + "1.5,1,2,P,01/02/1970,10 % first\n?,3,4plus,'é, 5%',?,20\n2,2,1,Q,02/01/1970,30\n")
    found = Reader().training(path, "y", numeric=None)
    columns = Columns.of(found.X)
    assert columns.categories == {1: ["1", "2", "3"], 2: ["1", "2", "4plus"], 3: ["P", "Q", "é, 5%"]}
    np.testing.assert_array_equal(columns.encode(found.X)[:, [0, 4]], [[1.5, 31], [np.nan, np.nan], [2, 1]])
    assert list(found.X)[::3] == ["leaf area", "sôl"] and list(found.y) == ["10", "20", "30"]
    sparse = write("s.arff", "@relation r\n@attribute a real\n@attribute b real\n@data\n{1 2.5}\n{0 3}\n")
    assert Reader().unlabeled(sparse)[0].to_numpy().tolist() == [[0, 2.5], [3, 0]]


def test_a_categorical_of_numbers_in_parquet_is_categories():
    pd.DataFrame({"line": pd.Categorical([3, 1, None, 2]), "y": [0.5, 1, 2, 3]}).to_parquet("t")
    assert Columns.of(Reader().training("t", "y", numeric=True).X).categories == {0: ["1", "2", "3"]}


def test_durations_are_days_as_in_a_data_frame():
    durations = [datetime.timedelta(hours=hours) for hours in (1.5, 6, 30)]
    table = pd.DataFrame({"time": durations, "y": [0.5, 1, 2]})
    table.to_parquet("t")
    book = openpyxl.Workbook()
    for row in ("time", "y"), (datetime.time(1, 30), 0.5), *zip(durations[1:], (1, 2), strict=True):
        book.active.append(row)
    book.save("t.xlsx")
    for path in "t", "t.xlsx":
        found = Reader().training(path, "y", numeric=True).X
        np.testing.assert_allclose(found, Columns.of(table).encode(table)[:, :1])


@pytest.mark.parametrize(
    ("head", "tail"),
    [("# STOCKHOLM 1.0\n", "//\n"), ("CLUSTAL W\n\n\n", "\n"), ("MUSCLE (3.8)\n\n\n", "\n"), ("Kalign\n\n", "\n")],
)
def test_a_column_of_gaps_is_a_site_in_any_alignment(head, tail):
    blocks = read_alignment(write("a.txt", f"{head}s.1    AC-DE\ns.2    AC-DF\n{tail}"))
    fasta = read_alignment(write("a.fa", ">s.1\nAC-DE\n>s.2\nAC-DF\n"))
    assert blocks.titles == fasta.titles and blocks.codes.tolist() == fasta.codes.tolist()
    assert Reader(coded=True).unlabeled("a.txt")[0].shape == (2, 5)


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_each_sheet_has_its_own_size(suffix, monkeypatch):
    monkeypatch.setattr("drbm_gp.io.limits.CELLS", 500)
    with pd.ExcelWriter(f"t.{suffix}") as book:
        for name, shape in {"wide": (2, 60), "long": (60, 2), "small": (3, 2)}.items():
            pd.DataFrame(np.ones(shape)).add_prefix("x").to_excel(book, sheet_name=name, index=False)
    assert Reader(Dialect(sheet="small")).unlabeled(f"t.{suffix}")[0].shape == (3, 2)


def test_a_uv_vis_export_has_a_sample_to_each_pair_of_columns():
    readings = "".join(f"{nm},{nm % 7 / 10},{nm},{nm % 7 / 5},\n" for nm in range(800, 790, -1))
    text = f"blank,,dye 1,,\n{'Wavelength (nm),Abs,' * 2}\n{readings}\nblank,\nCollection Time: 1/2/2024,\n600,1,\n"
    X, schema = Reader().unlabeled(write("t.csv", text))
    np.testing.assert_allclose(X, np.arange(800, 790, -1) % 7 / [[10], [5]])
    assert Reader().rows_to_predict("t.csv", schema)[2]["sample"].tolist() == ["blank", "dye 1"]
    with pytest.raises(ValueError, match="a pair of columns for each sample, and their axes differ"):
        Reader().unlabeled(write("t.csv", text.replace(",795,", ",795.5,")))
