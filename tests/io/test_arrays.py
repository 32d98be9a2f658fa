import gzip
import struct
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from drbm_gp.io.examples import Reader
from drbm_gp.io.idx import read_idx
from drbm_gp.io.sources import read_source

X = np.array([[0.0, 1.5, 0], [2, 0, 0], [0, 0, 3], [4, 0, 5]])
Y = np.array([1, -1, 1, -1])


def idx_bytes(array, code):
    header = bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def dense(values):
    return values.toarray() if scipy.sparse.issparse(values) else values


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("dtype", "code"), [(np.uint8, 0x08), (np.int32, 0x0C), (np.float64, 0x0E)])
def test_idx_keeps_shape_and_type(tmp_path, pack, dtype, code):
    images = np.arange(24, dtype=dtype).reshape(2, 3, 4)
    (tmp_path / "images").write_bytes(pack(idx_bytes(images, code)))
    np.testing.assert_array_equal(read_idx(tmp_path / "images"), images, strict=True)
    np.testing.assert_array_equal(read_source(tmp_path / "images").values, images.reshape(2, 12))


def test_idx_that_claims_an_absurd_size_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(b"\0\0\x08\x02" + b"\xff" * 9)
    with pytest.raises(ValueError, match=r"needs 18,446,744,065,119,617,025 bytes, but it holds 1"):
        read_idx(tmp_path / "a")


def test_npy_stays_memory_mapped_without_its_target_column(tmp_path):
    np.save(tmp_path / "a.npy", np.column_stack([X, Y]))
    examples = Reader().training(tmp_path / "a.npy", "-1", numeric=False)
    assert isinstance(examples.X, np.memmap)
    np.testing.assert_array_equal(examples.X, X)
    np.testing.assert_array_equal(examples.y, Y, strict=True)


def write_sparse(path):
    matrix = scipy.sparse.csc_matrix(X)
    parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    np.savez(path, format=b"csc", y=Y, **parts)


@pytest.mark.parametrize(
    ("name", "write", "sparse"),
    [
        ("a.npz", lambda path: np.savez(path, inputs=X, y=Y), False),
        ("a.npz", write_sparse, True),
        ("a.mat", lambda path: scipy.io.savemat(path, {"fea": X, "y": Y}), False),
        ("a.mat", lambda path: scipy.io.savemat(path, {"X": scipy.sparse.csc_matrix(X), "y": Y}), True),
        ("a.txt", lambda path: path.write_text("+1 2:1.5\n-1 1:2\n+1 3:3\n-1 1:4 3:5 # note\n"), True),
        ("a.txt", lambda path: path.write_text("# from 0\n1 1:1.5\n-1 0:2\n1 2:3\n-1 0:4 2:5\n"), True),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_formats_agree(tmp_path, name, write, sparse, pack):
    path = tmp_path / name
    write(path)
    path.write_bytes(pack(path.read_bytes()))
    examples = Reader().training(path, numeric=False)
    assert getattr(examples.X, "format", None) == ("csr" if sparse else None)
    np.testing.assert_array_equal(dense(examples.X), X)
    assert examples.y.tolist() == Y.tolist()
    np.testing.assert_array_equal(dense(Reader().test(path, examples.schema, numeric=False).X), X)


def test_svmlight_keeps_the_training_numbering_and_width(tmp_path):
    for name, text in {"train": "1 0:1 2:3\n", "narrow": "1 1:7\n", "wide": "1 1:7 4:9\n"}.items():
        (tmp_path / name).write_text(text)
    schema = Reader().training(tmp_path / "train", numeric=True).schema
    assert Reader().features(tmp_path / "narrow", schema).toarray().tolist() == [[0, 7, 0]]
    with pytest.warns(UserWarning, match="left out 1 values"):
        assert Reader().features(tmp_path / "wide", schema).toarray().tolist() == [[0, 7, 0]]
    both = Reader().training(tmp_path / "train", numeric=True, unlabeled=tmp_path / "wide")
    assert both.X.toarray().tolist() == [[1, 0, 3, 0, 0]]
    assert both.X_unlabeled.toarray().tolist() == [[0, 7, 0, 0, 9]]


def test_arrays_are_chosen_by_name(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"faces": X.T, "other": X, "who": np.array(["al", "bo", "", "al"], dtype=object)})
    with pytest.raises(ValueError, match="--array"):
        read_source(path)
    reader = Reader(array="faces", transpose=True)
    with pytest.raises(ValueError, match="did you mean 'who'"):
        reader.training(path, "woh", numeric=False)
    examples = reader.training(path, "who", numeric=False)
    assert examples.y.tolist() == ["al", "bo", "al"]
    assert examples.X_unlabeled.tolist() == [[0, 0, 3]]


@pytest.mark.parametrize("content", ["1.5\n\n2\n3\n\n", "y\n1,5\nNA\n2\n3", np.array([1.5, np.nan, 2, 3])])
def test_targets_from_a_file_of_their_own(tmp_path, content):
    np.save(tmp_path / "X.npy", X)
    labels = tmp_path / ("y.txt" if isinstance(content, str) else "y.npy")
    labels.write_text(content) if isinstance(content, str) else np.save(labels, content)
    examples = Reader().training(tmp_path / "X.npy", labels=labels, numeric=True)
    assert examples.y.tolist() == [1.5, 2, 3]
    assert examples.X_unlabeled.tolist() == [[2, 0, 0]]


def test_one_target_too_many_is_not_taken_for_a_header(tmp_path):
    np.save(tmp_path / "X.npy", X)
    (tmp_path / "y.txt").write_text("a\nb\na\nb\na\n")
    with pytest.raises(ValueError, match="has 5 targets, but the data have 4 rows"):
        Reader().training(tmp_path / "X.npy", labels=tmp_path / "y.txt", numeric=False)


@pytest.mark.parametrize("sparse", [False, True])
def test_nan_is_a_gap(tmp_path, sparse):
    bad = np.where(X == 5, np.nan, X)
    path = tmp_path / "a.npz"
    scipy.sparse.save_npz(path, scipy.sparse.csr_matrix(bad)) if sparse else np.savez(path, bad)
    found = Reader(ignore=["0"]).unlabeled(path)[0]
    np.testing.assert_array_equal(found.toarray() if sparse else found, bad[:, 1:])


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_are_never_loaded(tmp_path, name, save):
    save(tmp_path / name, np.array([{}, {}]))
    with pytest.raises(ValueError, match="pickled Python objects"):
        read_source(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.9])
def test_truncated_files_are_refused(tmp_path, name, kept):
    path = tmp_path / name
    {"a.npy": np.save, "a.npz": np.savez, "a.mat": lambda p, x: scipy.io.savemat(p, {"X": x})}[name](path, X)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name} cannot be read as"):
        read_source(path)


def test_another_zip_archive_is_refused_with_the_remedy(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("table.csv", "a,b")
    with pytest.raises(ValueError, match="save the table as CSV"):
        read_source(tmp_path / "a.zip")
