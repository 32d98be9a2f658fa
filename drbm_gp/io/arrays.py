"""Array files: npy, npz (dense or SciPy sparse), MATLAB, idx and svmlight."""

import contextlib
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from drbm_gp.io.idx import is_idx, read_idx
from drbm_gp.io.names import listing, suggest
from drbm_gp.io.text import read_bytes, read_text

_SPARSE_KEYS = {"data", "indices", "indptr", "format", "shape", "row", "col", "coords", "offsets", "_is_array"}
_SVMLIGHT = re.compile(rb"^[-+.\deE]+([ \t]+qid:\d+)?([ \t]+\d+:[-+.\deE]+)+[ \t]*(#.*)?\r?$", re.MULTILINE)
_USUAL_NAMES = ("X", "x", "data", "features")


@dataclass(frozen=True)
class Matrix:
    """The examples of an array file, one to a row, and the file's other arrays by name.

    In an svmlight file, column j of `values` is feature j, and the file does not tell its true width.
    """

    path: Path
    values: Any
    others: dict[str, Any] = field(default_factory=dict)
    svmlight: bool = False
    names: None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def array_format(path: Path) -> str | None:
    """The format of an array file, told by its content; None for anything else."""
    head = read_bytes(path, 1 << 16)
    for magic, name in ((b"\x93NUMPY", "npy"), (b"PK", "npz"), (b"MATLAB ", "mat")):
        if head.startswith(magic) and b"\0" in head:
            return name
    if is_idx(head):
        return "idx"
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    if suffix in ("npy", "npz", "mat"):
        return suffix
    first = re.search(rb"^[^#\r\n].*", head, re.MULTILINE)
    sparse_text = first and re.match(rb"[-+.\deE]+([ \t]+(qid|\d+):|\s*$)", first[0])
    whole = head if len(head) < 1 << 16 else head.rpartition(b" ")[0]
    if suffix in ("svm", "svmlight", "libsvm") or (sparse_text and _SVMLIGHT.search(whole)):
        return "svmlight"
    return None


def read_arrays(path: Path, kind: str) -> dict[str, Any]:
    """Every array of a file by name. The matrix of a format that names none is called "X"."""
    if kind == "idx":
        return {"X": read_idx(path)}
    with _readable(path, kind):
        if kind == "svmlight":
            from sklearn.datasets import load_svmlight_file

            X, y = load_svmlight_file(io.BytesIO(read_text(path).encode()), zero_based=True)
            return {"X": X, "y": y}
        with path.open("rb") as file:
            gzipped = file.read(2) == b"\x1f\x8b"
        source = io.BytesIO(read_bytes(path)) if gzipped else path
        if kind == "npy":
            if read_bytes(path, 6) != b"\x93NUMPY":
                raise ValueError("it does not begin like one")
            return {"X": np.load(source, mmap_mode=None if gzipped else "r", allow_pickle=False)}
        return _read_npz(source) if kind == "npz" else _read_mat(source)


def read_matrix(path: Path, kind: str, key: str | None = None, transpose: bool = False) -> Matrix:
    """Reads the examples of an array file. Images are flattened, npy is memory-mapped, sparse is CSR."""
    arrays = read_arrays(path, kind)
    values = arrays.pop(_features_key(arrays, key if kind in ("npz", "mat") else None, path))
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {values.dtype} values, not real numbers; save mixed data as CSV")
    if values.ndim == 0 or 0 in values.shape:
        raise ValueError(f"{path} holds no examples: its shape is {values.shape}")
    if scipy.sparse.issparse(values):
        with _readable(path, kind):
            if hasattr(values, "check_format"):
                values.check_format(full_check=True)
        values = scipy.sparse.csr_matrix(values.T if transpose else values)
    else:
        values = np.moveaxis(values, -1, 0) if transpose else values
        values = values.reshape(len(values), -1)
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
    return Matrix(path, values, arrays, svmlight=kind == "svmlight")


def check_finite(values: Any, columns: list[int], path: Path) -> None:
    """Refuses the first NaN or infinity, by row and by its column in the file."""
    if values.dtype.kind != "f":
        return
    step = values.shape[0] if scipy.sparse.issparse(values) else 1 + (1 << 22) // values.shape[1]
    for start in range(0, values.shape[0], step):
        block = values[start : start + step]
        if np.isfinite(block.data if scipy.sparse.issparse(block) else block).all():
            continue
        entries = scipy.sparse.coo_matrix(block, dtype=np.float64)
        i = np.argmin(np.isfinite(entries.data))
        raise ValueError(
            f"{path}, row {start + entries.row[i]}, column {columns[entries.col[i]]} (counting from 0): "
            f"{entries.data[i]} is not a finite number"
        )


@contextlib.contextmanager
def _readable(path: Path, kind: str) -> Iterator[None]:
    """Names the file in whatever a format's parser raises: on damaged files, that is nearly anything."""
    try:
        yield
    except Exception as error:
        pickled = "pickle" in str(error) or "Python objects" in str(error)
        reason = "it holds pickled Python objects, which are never loaded" if pickled else error
        raise ValueError(f"{path} cannot be read as {kind}: {reason}") from error


def _read_npz(source: Path | io.BytesIO) -> dict[str, Any]:
    with zipfile.ZipFile(source) as archive:
        members = archive.namelist()
        if not all(member.endswith(".npy") for member in members):
            raise ValueError("it is a workbook or another zip archive; save the table as CSV")
        sparse = {"format.npy", "shape.npy", "data.npy"} <= set(members)
        arrays = {}
        for member in members:
            if not (sparse and member[:-4] in _SPARSE_KEYS):
                with archive.open(member) as file:
                    arrays[member[:-4]] = np.lib.format.read_array(file, allow_pickle=False)
    if sparse:
        if isinstance(source, io.BytesIO):
            source.seek(0)
        arrays["X"] = scipy.sparse.load_npz(source)
    return arrays


def _read_mat(source: Path | io.BytesIO) -> dict[str, Any]:
    from scipy.io import loadmat

    try:
        content = loadmat(source, appendmat=False, spmatrix=False)
    except NotImplementedError:
        raise ValueError("version 7.3 is not supported; in MATLAB, save it with -v7") from None
    return {name: value for name, value in content.items() if not name.startswith("__")}


def _features_key(arrays: dict[str, Any], key: str | None, path: Path) -> str:
    """The array that holds the examples: the one asked for, one with a usual name, or the only matrix."""
    if not arrays:
        raise ValueError(f"{path} holds no arrays")
    if key is not None:
        if key not in arrays:
            raise ValueError(f"{path} has no array {key!r}; {suggest(key, list(arrays))}")
        return key
    matrices = [name for name, value in arrays.items() if sum(n > 1 for n in value.shape) > 1]
    for options in ([name for name in _USUAL_NAMES if name in arrays][:1], matrices, list(arrays)):
        if len(options) == 1:
            return options[0]
    raise ValueError(f"{path} holds {listing(list(arrays))}; name the array of examples with --array")
