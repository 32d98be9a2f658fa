import json
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from drbm_gp.storage import archive

CONTENT = {"layers": [{"W": np.arange(6.0).reshape(2, 3)}], "name": "süß", "rate": 0.25}


@pytest.fixture
def path(tmp_path):
    archive.write(tmp_path / "file", "model", CONTENT)
    return tmp_path / "file"


def round_trip(path, content):
    archive.write(path, "model", content)
    return archive.read(path, "model")


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.flags.writeable
        assert_same(actual.tolist(), expected.tolist())
    else:
        assert repr(actual) == repr(expected)  # tells −0.0 from 0.0, and NaN equals itself


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        archive.read(path, "model")
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)


texts = st.text('aß/_0"\\\n\x00\ud800😀', max_size=3)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | texts
shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
dtypes = st.sampled_from(["?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]).map(np.dtype)
arrays = (
    hnp.arrays(dtypes, shapes)
    | hnp.arrays(object, shapes, elements=scalars)
    | hnp.arrays("U5", shapes, elements=st.text("aß 😀", max_size=3))
    | hnp.arrays("S3", shapes)
)
contents = st.recursive(
    scalars | dtypes.flatmap(hnp.from_dtype) | arrays | arrays.map(np.transpose),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(contents)
def test_any_content_round_trips_and_is_rewritten_to_the_same_bytes(path, content):
    restored = round_trip(path, content)
    assert_same(restored, content)
    first = path.read_bytes()
    archive.write(path, "model", restored)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    "content",
    [
        np.arange(6).reshape(2, 3).T,
        np.arange(6.0)[::-2],
        np.broadcast_to(np.float32(1), (2, 3)),
        np.array(["007", "NA"], dtype=np.dtypes.StringDType()),
        np.array(["007", 7, True, np.nan, np.int32(3)], dtype=object),
        [np.str_("label"), np.float64("inf"), np.array(1.5), float("-inf"), 2**80],
        {"a/b": np.zeros(1), "a": {"b": np.ones(1)}, "__metadata__": np.ones(2), "": np.ones(3)},
        {"tuple": [1], "tensor": "W", "float": "nan"},
    ],
)
def test_awkward_content(path, content):
    assert_same(round_trip(path, content), content)


def test_named_tuples_array_likes_and_byte_orders_become_plain(path):
    class Layer(NamedTuple):
        W: object
        b: object

    class ArrayLike:
        def __array__(self, dtype=None, copy=None):
            return np.eye(2)

    restored = round_trip(path, Layer(ArrayLike(), np.arange(3, dtype=">i4")))
    assert_same(restored, (np.eye(2), np.arange(3, dtype=np.int32)))


def test_other_programs_see_tensors_with_readable_names(path):
    assert_same(safetensors.numpy.load_file(path), {"layers/0/W": CONTENT["layers"][0]["W"]})


@pytest.mark.parametrize("value", [len, {1: 2}, {3}, np.array([len]), np.zeros(1, "datetime64[s]")])
def test_what_cannot_be_stored_is_named_and_the_old_file_stays(path, value):
    with pytest.raises(TypeError, match="settings/0"):
        archive.write(path, "model", {"settings": [value]})
    assert_same(archive.read(path, "model"), CONTENT)


def test_every_truncation_is_refused(path):
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        assert_refused(path, "truncated" if size > 8 else "empty|not a drbm_gp file")


def test_a_flipped_bit_anywhere_is_refused(path):
    data = path.read_bytes()
    for index, byte in enumerate(data):
        path.write_bytes(data[:index] + bytes([byte ^ 1]) + data[index + 1 :])
        assert_refused(path, None)


@pytest.mark.parametrize(
    "data", [b"x,y\n1,2\n3,4\n", pickle.dumps(CONTENT), safetensors.numpy.save({"W": np.eye(2)})], ids=len
)
def test_foreign_files_are_refused(path, data):
    path.write_bytes(data)
    assert_refused(path, "not a drbm_gp file")


def test_another_kind_is_refused(path):
    archive.write(path, "checkpoint", CONTENT)
    assert_refused(path, "'checkpoint' file, not a 'model' file")


def test_a_newer_version_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        archive.write(path, "model", CONTENT)
    assert_refused(path, "version 99.*upgrade")


def test_an_absurd_header_length_is_refused(path):
    path.write_bytes((2**62).to_bytes(8, "little") + path.read_bytes()[8:])
    assert_refused(path, "claims a header")


def test_an_absurd_tensor_size_is_refused(path):
    header = json.dumps({"W": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    assert_refused(path, "corrupt")


@pytest.mark.parametrize(
    "node",
    [
        {"items": {"dtype": "<U500000000", "shape": [99], "values": ["a"] * 99}},
        {"items": {"dtype": "|O", "shape": [2**40], "values": []}},
        {"tensor": "absent"},
        {"call": "print"},
    ],
)
def test_a_malformed_structure_is_refused_even_with_a_right_checksum(path, monkeypatch, node):
    monkeypatch.setattr(archive, "_encode", lambda *_: node)
    archive.write(path, "model", None)
    assert_refused(path, "corrupt")


def test_a_missing_file_is_not_called_corrupt(tmp_path):
    with pytest.raises(FileNotFoundError):
        archive.read(tmp_path / "absent", "model")
