"""Spectra as instruments export them, with their reference values in another file; dates and notations."""

import numpy as np
import pandas as pd
import pytest

from drbm_gp.data import Columns
from drbm_gp.io.delimited import Dialect
from drbm_gp.io.examples import Reader

NM = np.arange(1100, 1160, 2)
NAMES = [f"S{i}" for i in range(6)]
SPECTRA = (np.sin(NM / 9) * np.linspace(1, 2, 6)[:, None] + np.arange(6)[:, None] / 7).round(5)
FAT = [10.5, 11.5, 12.5, 13.5, 14.5, 15.5]


def export(path, axis="Wavelength (nm)", names=NAMES, title="", **style):
    table = pd.DataFrame(SPECTRA.T, pd.Index(NM, name=axis), names)
    table.to_excel(path) if path.suffix == ".xlsx" else path.write_text(title + table.to_csv(**style))
    return path


def reference(path, names=NAMES, fat=FAT):
    table = pd.DataFrame({"Probe": names, "fat": fat, "water": np.multiply(fat, 2)})[::-1]
    table.to_excel(path, index=False) if path.suffix == ".xlsx" else table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("x.csv", {}),
        ("x.xlsx", {}),
        ("x.csv", {"sep": ";", "decimal": ",", "title": "Spectrometer 7\n\n"}),
        ("x.txt", {"sep": " ", "axis": "nm"}),
        ("x.csv", {"names": ["001", "002", "003", "004", "005", "006"]}),
    ],
)
def test_a_sideways_export_is_joined_by_name(tmp_path, name, style):
    path = export(tmp_path / name, **style)
    labels = reference(tmp_path / "y.xlsx", range(1, 7) if "names" in style else NAMES)
    found = Reader().training(path, "fat", labels=labels, numeric=None)
    assert (list(found.X), found.y.tolist()) == (list(map(str, NM)), FAT)
    np.testing.assert_array_equal(found.X, SPECTRA)
    X, _, copies = Reader().rows_to_predict(export(tmp_path / "new.csv", axis="x"), found.schema)
    assert X.equals(found.X) and copies["sample"].tolist() == NAMES


def test_every_name_without_a_partner_is_reported(tmp_path):
    strangers = [f"T{i}" for i in range(12)]
    labels = reference(tmp_path / "y.csv", [*NAMES[2:], *strangers], [*FAT[2:], *range(12)])
    with pytest.warns(UserWarning) as said:
        found = Reader().training(export(tmp_path / "x.csv"), ["fat", "water"], labels=labels, numeric=True)
    assert all(repr(name) in " ".join(str(each.message) for each in said) for name in ["S0", "S1", *strangers])
    assert found.y.to_numpy().tolist() == [[fat, 2 * fat] for fat in FAT[2:]]
    np.testing.assert_array_equal(found.X_unlabeled, SPECTRA[:2])


def test_scans_that_share_a_name_are_a_group(tmp_path):
    path = export(tmp_path / "x.csv", names=list("aabbcc"))
    found = Reader().training(path, "fat", labels=reference(tmp_path / "y.csv", list("abc"), FAT[:3]), numeric=True)
    assert (found.groups.tolist(), found.y.tolist()) == (list("aabbcc"), np.repeat(FAT[:3], 2).tolist())


@pytest.mark.parametrize("names", [NAMES, [101, 102, 103, 104, 105, 106]])
def test_an_upright_table_is_joined_too(tmp_path, names):
    pd.DataFrame({"probe": names, "a": SPECTRA[:, 0]}).to_csv(tmp_path / "x.csv", index=False)
    pd.DataFrame({"Probe": names, "fat": FAT})[::-1].to_csv(tmp_path / "y.csv", index=False)
    found = Reader().training(tmp_path / "x.csv", labels=tmp_path / "y.csv", numeric=True)
    assert (list(found.X), found.y.tolist(), found.schema.keep) == (["a"], FAT, ["probe"])


@pytest.mark.parametrize(
    ("names", "message"), [(list("uvwxyz"), "no column with the names"), (["S0", *NAMES[:5]], "'S0' has several rows")]
)
def test_a_doubtful_join_is_refused(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        Reader().training(export(tmp_path / "x.csv"), "fat", labels=reference(tmp_path / "y.csv", names), numeric=True)


def test_without_a_name_for_the_axis_a_flag_decides(tmp_path):
    path = export(tmp_path / "x.csv", axis=None)
    with pytest.raises(ValueError, match=r"--transpose .* --notranspose"):
        Reader().unlabeled(path)
    np.testing.assert_array_equal(Reader(transpose=True).unlabeled(path)[0], SPECTRA)
    np.testing.assert_array_equal(Reader(transpose=False).unlabeled(path)[0], SPECTRA.T)


def test_a_sideways_export_may_hold_its_target_as_a_row(tmp_path):
    path = export(tmp_path / "x.csv")
    path.write_text(path.read_text() + ",".join(map(str, ["fat", *FAT])))
    found = Reader().training(path, "fat", numeric=True)
    assert (found.y.tolist(), found.ids[0], found.X.shape) == (FAT, "row 1", SPECTRA.shape)
    assert Reader(keep=["sample"]).training(path, "fat", numeric=True).ids.tolist() == NAMES


def test_the_unit_of_a_sideways_axis_is_no_feature(tmp_path):
    path = export(tmp_path / "x.csv")
    path.write_text(path.read_text().replace("\n", "\nnm" + ",-" * 6 + "\n", 1))
    np.testing.assert_array_equal(Reader().unlabeled(path)[0], SPECTRA)


@pytest.mark.parametrize(
    "further", [{0: ("point", np.arange(len(NM)))}, {1: ("cm-1", (1e7 / NM).round(1))}, {2: ("nm", NM), 4: ("nm", NM)}]
)
def test_a_counter_or_the_axis_again_is_no_sample(tmp_path, further):
    table = pd.read_csv(export(tmp_path / "x.csv"))
    for place, (name, values) in further.items():
        table.insert(place, name, values, allow_duplicates=True)
    table.to_csv(tmp_path / "x.csv", index=False)
    X, schema = Reader().unlabeled(tmp_path / "x.csv")
    assert list(X) == list(map(str, NM))
    np.testing.assert_array_equal(X, SPECTRA)
    assert Reader().rows_to_predict(tmp_path / "x.csv", schema)[2]["sample"].tolist() == NAMES


def test_wavelengths_match_however_they_are_written(tmp_path):
    table = pd.DataFrame(SPECTRA.T, pd.Index(NM / 4, name="nm"), NAMES)
    table.to_csv(tmp_path / "x.csv", sep=";", decimal=",", float_format="%.5f")
    table.to_excel(tmp_path / "later.xlsx")
    X, schema = Reader().unlabeled(tmp_path / "x.csv")
    assert Reader().features(tmp_path / "later.xlsx", schema).equals(X)


def test_the_axis_may_be_the_last_column(tmp_path):
    pd.read_csv(export(tmp_path / "x.csv")).iloc[:, ::-1].to_csv(tmp_path / "x.csv", index=False)
    found = Reader().training(tmp_path / "x.csv", "fat", labels=reference(tmp_path / "y.csv"), numeric=True)
    assert (found.X.to_numpy().tolist(), found.y.tolist()) == (SPECTRA[::-1].tolist(), FAT[::-1])


def test_a_design_that_steps_through_wavelengths_is_upright(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).random((len(NM), 4)).round(3)).add_prefix("x").assign(wavelength=NM)
    table.to_csv(tmp_path / "x.csv", index=False)
    np.testing.assert_array_equal(Reader().unlabeled(tmp_path / "x.csv")[0], table)


def test_classes_with_a_comma_are_no_names_to_join_by(tmp_path):
    classes = ["red, ripe", "red, raw", "green, raw"] * 2
    (tmp_path / "y.txt").write_text("\n".join(classes))
    pd.DataFrame({"a": FAT}).to_csv(tmp_path / "x.csv", index=False)
    assert Reader().training(tmp_path / "x.csv", labels=tmp_path / "y.txt", numeric=False).y.tolist() == classes


def test_a_table_that_holds_its_target_is_upright(tmp_path):
    assert Reader().training(export(tmp_path / "x.csv"), "S5", numeric=True).y.tolist() == SPECTRA[5].tolist()


@pytest.mark.parametrize("axes", [(NM, (1e7 / NM).round(1)), ((1e7 / NM).round(), NM)])
def test_a_second_axis_is_a_header(tmp_path, axes):
    rows = [["", *axes[0], ""], ["id", *axes[1], "y"], *np.column_stack([NAMES, SPECTRA, FAT])]
    (tmp_path / "x.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    found = Reader(keep=["id"]).training(tmp_path / "x.csv", "y", numeric=True)
    assert (list(found.X), found.y.tolist(), found.X_unlabeled) == (list(map(str, axes[0])), FAT, None)


def read(tmp_path, cells, **dialect):
    """What a model sees of a column, from a file."""
    pd.DataFrame({"c": cells, "y": 0.5}).to_csv(tmp_path / "t.csv", index=False)
    return encoded(Reader(Dialect(**dialect)).training(tmp_path / "t.csv", "y", numeric=True).X)


def encoded(table):
    return np.ravel(Columns.of(table).encode(table)).tolist()


DAYS = [19753, 19754]
WRITTEN = [
    (["2024/01/31", "2024/02/01"], DAYS),
    (["31 Jan 2024", "1-Feb-24"], DAYS),
    (["January 31, 2024", "Feb 1, 2024"], DAYS),
    (["31.01.2024", "01.02.2024"], DAYS),
    (["31/01/2024", "01/02/2024"], DAYS),
    (["1/31/24 6:00 PM", "2/1/24 12:00 AM"], [19753.75, 19754]),
    (["12%", "0.5 %", "0", "-3%"], [0.12, 0.005, 0, -0.03]),
    (["(3.5)", "1,200.25", "(1,000)"], [-3.5, 1200.25, -1000]),
    (["$5.50", "($2)"], [5.5, -2]),
    (["60/20/20", "10/10/80", "60/20/20"], [1, 0, 1]),
]


@pytest.mark.parametrize(("cells", "values"), WRITTEN)
def test_a_file_and_a_frame_read_a_notation_alike(tmp_path, cells, values):
    assert read(tmp_path, cells) == encoded(pd.DataFrame({"c": cells})) == values


def test_a_date_that_could_be_either_needs_a_flag(tmp_path):
    cells = ["01/02/2024", "03/02/2024"]
    with pytest.raises(ValueError, match="'01/02/2024' could be day-first or month-first; pass --dates"):
        read(tmp_path, cells)
    with pytest.raises(ValueError, match="day-first or month-first"):
        encoded(pd.DataFrame({"c": cells}))
    assert (read(tmp_path, cells, dates="dmy"), read(tmp_path, cells, dates="mdy")) == ([19754, 19756], [19724, 19784])


@pytest.mark.parametrize("cells", [["12%", "15", "7"], ["(3)", "-2", "1"], ["$5", "€4"], ["2024-01-31", "45294"]])
def test_mixed_notations_are_refused(tmp_path, cells):
    with pytest.raises(ValueError, match=r"row \d \(line \d\), column 'c'"):
        read(tmp_path, cells)


def test_dates_are_not_taken_for_the_numbers_of_training(tmp_path):
    (tmp_path / "a.csv").write_text("day,y\n45294,1\n45295,2\n")
    (tmp_path / "b.csv").write_text("day\n2024-01-02\n2024-01-05\n")
    found = Reader().training(tmp_path / "a.csv", "y", numeric=True)
    for later in Reader().features(tmp_path / "b.csv", found.schema), pd.read_csv(tmp_path / "b.csv"):
        with pytest.raises(ValueError, match=r"'day' holds dates, and held numbers in training"):
            Columns.of(found.X).encode(later)


def test_excels_day_numbers_are_no_dates(tmp_path):
    (tmp_path / "a.csv").write_text("day,y\n2024-01-02,1\n2024-01-05,2\n")
    (tmp_path / "b.csv").write_text("day\n45294\n45295\n")
    found = Reader().training(tmp_path / "a.csv", "y", numeric=True)
    with pytest.raises(ValueError, match=r"'day' holds dates, and 45294 is none.*Excel"):
        Columns.of(found.X).encode(Reader().features(tmp_path / "b.csv", found.schema))
