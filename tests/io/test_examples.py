import json
import os
from pathlib import Path

import numpy as np
import pytest

from drbm_gp.data import Columns
from drbm_gp.data.targets import as_classes
from drbm_gp.io.examples import Reader
from drbm_gp.io.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore:.*counts as a class")
TRAIN = "id,size,colour,y\n1,1.5,red,007\n2,2.5,blue,None\n3,3.5,red,\n4,4.5,blue,süß\n"


@pytest.fixture
def file(tmp_path):
    def write(text, name="data.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def schema(file):
    schema = Reader(ignore=["id"]).training(file(TRAIN), "y", numeric=False).schema
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


def test_incomplete_rows_are_left_out_on_request_and_the_rest_stay_aligned(file, caplog):
    caplog.set_level("INFO")
    text = "size,colour,site,y\nNA,red,a,1\n2,blue,b,2\n3,,c,3\n4,red,d,\n,red,e,\n6,red,f,6\n"
    reader, path = Reader(drop_incomplete=True), file(text)
    examples = reader.training(path, "y", numeric=True, groups="site", unlabeled=path)
    assert examples.X["size"].tolist() == examples.y.tolist() == [2, 6] and examples.groups.tolist() == ["b", "f"]
    assert examples.X_unlabeled["size"].tolist() == [4, 2, 4, 6] and "3 of 6 rows lack a feature" in caplog.text
    assert reader.test(path, examples.schema, numeric=True).y.tolist() == [2, 6]
    assert Reader().training(path, "y", numeric=True, groups="site").X.isna().sum().tolist() == [1, 1]
    with pytest.raises(ValueError, match="every usable row lacks a feature"):
        reader.training(file("size,y\nNA,1\n2,\n"), "y", numeric=True)


def test_training_table(file, caplog):
    caplog.set_level("INFO")
    examples = Reader(ignore=["id"]).training(file(TRAIN), "y", numeric=False)
    assert list(examples.X.columns) == ["size", "colour"]
    assert examples.X.to_numpy().tolist() == [[1.5, "red"], [2.5, "blue"], [4.5, "blue"]]
    assert examples.y.tolist() == ["007", "None", "süß"]
    assert examples.X_unlabeled.to_numpy().tolist() == [[3.5, "red"]]
    assert "1 of 4 rows have no target" in caplog.text


@pytest.mark.parametrize(
    "text", ["colour,size\nred,9\n", "Y,COLOUR,note,Size\nx,Red,hello,9\n", "7,9,red,x\n", "7,9,red\n", "9,red\n"]
)
def test_columns_match_by_name_or_else_by_position(file, schema, text):
    X = Reader().features(file(text), schema)
    assert list(X) == ["size", "colour"] and (X["size"][0], X.colour[0].lower()) == (9, "red")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colour,sise\nred,9\n", "lacks the model's column 'size'; did you mean 'sise'"),
        ("1,2,3,4,5\n", "has 5 columns, but the model needs its 2 features, or 4 as in training"),
        ("colour,size\nred,big\n", "column 'size': 'big' is not a finite number"),
    ],
)
def test_files_that_do_not_fit_the_schema(file, schema, text, message):
    with pytest.raises(ValueError, match=message):
        Reader().features(file(text), schema)


def test_test_files_find_the_training_target(file, schema):
    examples = Reader().test(file("y,colour,size\nNA,red,1\n,red,2\n"), schema, numeric=False)
    assert (examples.y.tolist(), examples.X.to_numpy().tolist()) == (["NA"], [[1, "red"]])
    assert Reader().test(file("7,9,red,x\n"), schema, numeric=False).y.tolist() == ["x"]
    with pytest.raises(ValueError, match="--target"):
        Reader().test(file("7,9,red\n"), schema, numeric=False)


def test_unlabelled_rows_and_their_categories_are_joined(file):
    other = file("colour,size\ngreen,8\n", "other.csv")
    examples = Reader(ignore=["id"]).training(file(TRAIN), "y", numeric=False, unlabeled=other)
    assert examples.X_unlabeled.to_numpy().tolist() == [[3.5, "red"], [8, "green"]]


def test_a_networks_schema_fixes_order_and_encoding(file):
    _, fixed = Reader().unlabeled(file("colour,size\nred,1\ngreen,2\nblue,3\nred,4\n", "other.csv"))
    examples = Reader().training(file(TRAIN), "y", numeric=False, schema=fixed)
    assert examples.X.to_numpy().tolist()[0] == ["red", 1.5]
    assert Reader().features(file("7,9,green,x\n"), examples.schema).to_numpy().tolist() == [["green", 9]]


def test_a_target_cannot_be_an_input_of_the_network(file):
    path = file("a,y\n1,2\n3,4\n")
    with pytest.raises(ValueError, match=r"'y' is an input of the trained model.*--ignore"):
        Reader().training(path, "y", numeric=True, schema=Reader().unlabeled(path)[1])


def test_groups_are_not_features(file):
    examples = Reader(ignore=["0"]).training(file(TRAIN), "-1", numeric=False, groups="colour")
    assert (list(examples.X.columns), examples.groups.tolist()) == (["size"], ["red", "blue", "blue"])


def test_columns_and_targets_can_be_declared_categories(file):
    path = file("name,x,y\n" + "".join(f"s{i},{i % 2},{i - 1}\n" for i in range(15)))
    assert Columns.of(Reader().training(path, "y", numeric=None).X).left_out == {0: "names its rows"}
    declared = Reader(categorical=["name", "x", "y"]).training(path, "y", numeric=None)
    assert [len(values) for values in Columns.of(declared.X).categories.values()] == [15, 2]
    assert len(declared.y.categories) == 15


@pytest.mark.parametrize("cells", [("1", "2", "oops"), ("$1", "€2", "$1")])
def test_a_damaged_numeric_column_is_not_taken_for_text(file, cells):
    with pytest.raises(ValueError, match=r"row \d \(line \d\), column 'x'"):
        Reader().training(file("x,y\n" + "".join(f"{cell},1\n" for cell in cells)), "y", numeric=True)


def test_lookalike_labels_draw_a_warning(file):
    with pytest.warns(UserWarning, match="'1' and '1.0' count as different values"):
        Reader().training(file("x,y\n1,1\n2,1.0\n3,0\n"), "y", numeric=False)


@pytest.mark.parametrize(
    ("target", "message"),
    [("color", "did you mean 'colour'"), ("4", "numbered 0 to 3"), ("y", "'süß' is not a finite number")],
)
def test_bad_targets(file, target, message):
    with pytest.raises(ValueError, match=message):
        Reader().training(file(TRAIN), target, numeric=True)


def test_labels_are_matched_to_a_models_classes():
    assert as_classes(np.array(["1.0", "-1"]), np.array([-1, 1]), "f").tolist() == [1, -1]
    assert as_classes(np.array(["7", "007"]), np.array(["007", "7"]), "f").tolist() == ["7", "007"]
    with pytest.raises(ValueError, match="has the label 'c', but the model's classes are 'a', 'b'"):
        as_classes(np.array(["c"]), np.array(["a", "b"]), "f")


@pytest.mark.skipif("DRBM_GP_DATA" not in os.environ, reason="needs DRBM_GP_DATA")
def test_published_tables():
    folder = Path(os.environ["DRBM_GP_DATA"]) / "uci"
    sonar = Reader().training(folder / "sonar.all-data", "-1", numeric=False)
    assert (sonar.X.shape, np.sum(sonar.y == "M")) == ((208, 60), 111)
    crabs = Reader(ignore=["index"]).training(folder / "crabs.dat", "sex", numeric=False)
    assert list(crabs.X.columns) == ["sp", "FL", "RW", "CL", "CW", "BD"]
    assert np.sum(crabs.y == "F") == 100
