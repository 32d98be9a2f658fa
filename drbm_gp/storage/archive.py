"""The versioned safetensors container that holds model files and checkpoints.

Numeric arrays are tensors named by their place in the content, such as `layers/0/W`. Everything else is one
JSON document, under the metadata key `drbm_gp`:

    {"version": 5, "kind": "model", "sha256": "...", "content": NODE}

A node is a JSON scalar, a list of nodes, or an object whose only key is its type:

    {"dict": {KEY: NODE}}    {"tuple": [NODE]}    {"float": "nan" | "inf" | "-inf"}
    {"tensor": NAME}         a numeric or boolean array, which several nodes may share
    {"complex": NODE}        a real array whose last axis holds real and imaginary parts
    {"items": {"dtype": DTYPE, "shape": [INT], "values": [NODE]}}    an array of strings or objects
    {"scalar": NODE}         the NumPy scalar inside a 0-d array

Reading builds only these types, so a file can never run code.
"""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from drbm_gp.storage.atomic import atomic_write

__all__ = ["FORMAT_VERSION", "read", "read_versioned", "write"]

FORMAT_VERSION = 5

# safetensors writes metadata keys in an arbitrary order, so a second key would make the bytes vary.
_METADATA_KEY = "drbm_gp"
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
_MAX_STRING_ARRAY_BYTES = 2**30
_RESERVED_NAMES = ("", "__metadata__")

_Tensors = dict[str, np.ndarray]


def write(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Writes `content` atomically. The same content, with keys in the same order, gives the same bytes.

    Args:
        path: The file to create or replace.
        kind: What the file holds, such as "model"; `read` must ask for the same.
        content: Any nesting of dicts with string keys, lists, tuples, None, bool, int, float, str, NumPy
            scalars and arrays. Named tuples come back as plain tuples and array-likes as NumPy arrays.

    Raises:
        TypeError: Naming the place of anything else in `content`.
    """
    tensors: _Tensors = {}
    node = _encode(content, "", tensors)
    # safetensors copies the buffer as it lies, which would scramble any other order.
    tensors = {name: np.asarray(a, dtype=a.dtype.newbyteorder("="), order="C") for name, a in tensors.items()}
    checksum = _checksum(FORMAT_VERSION, kind, node, tensors)
    document = {"version": FORMAT_VERSION, "kind": kind, "sha256": checksum, "content": node}
    data = safetensors.numpy.save(tensors, metadata={_METADATA_KEY: _to_json(document)})
    with atomic_write(path) as temporary:
        temporary.write_bytes(data)


def read(path: str | os.PathLike[str], kind: str) -> Any:
    """The content of `read_versioned`."""
    return read_versioned(path, kind)[1]


def read_versioned(path: str | os.PathLike[str], kind: str) -> tuple[int, Any]:
    """Returns the format version, and the content that `write` stored under this `kind`.

    Raises:
        ValueError: The file is foreign, truncated, corrupt, of another kind or of a newer format.
    """
    try:
        _check_prefix(path)
        with safetensors.safe_open(path, framework="numpy") as file:
            document = _document(file.metadata() or {}, kind)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(document["version"], document["kind"], document["content"], tensors) != document["sha256"]:
            raise _Refusal("is corrupt: its checksum does not match")
        return document["version"], _decode(document["content"], tensors)
    except _Refusal as refusal:
        raise ValueError(f"{os.fspath(path)} {refusal}.") from None
    except (safetensors.SafetensorError, *_MALFORMED) as error:
        raise ValueError(f"{os.fspath(path)} is truncated or corrupt.") from error


class _Refusal(Exception):
    """Why a file cannot be read, as the rest of a sentence that begins with its name."""


_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def _check_prefix(path: str | os.PathLike[str]) -> None:
    """Judges the header's length and first byte, before anything is allocated for it."""
    with open(path, "rb") as file:
        prefix = file.read(9)
    if not prefix:
        raise _Refusal("is empty")
    if prefix[8:] != b"{":
        raise _Refusal("is not a drbm_gp file")
    claimed, size = int.from_bytes(prefix[:8], "little"), os.path.getsize(path)
    if claimed > min(size - 8, _MAX_HEADER_BYTES):
        raise _Refusal(f"is truncated or corrupt: it has {size:,} bytes and claims a header of {claimed:,}")


def _document(metadata: Mapping[str, str], kind: str) -> dict[str, Any]:
    if _METADATA_KEY not in metadata:
        raise _Refusal("is a safetensors file, but not a drbm_gp file")
    document = json.loads(metadata[_METADATA_KEY])
    version = document["version"]
    if version > FORMAT_VERSION:
        raise _Refusal(f"has format version {version}, newer than {FORMAT_VERSION}: upgrade drbm_gp")
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"no such format version: {version}")
    if document["kind"] != kind:
        raise _Refusal(f"is a {document['kind']!r} file, not a {kind!r} file")
    return document


def _to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _checksum(version: int, kind: str, node: Any, tensors: _Tensors) -> str:
    """From version 3 on, it covers the version too."""
    digest = hashlib.sha256(_to_json([kind, node] + [version] * (version > 2)).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(_to_json([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _encode(value: Any, place: str, tensors: _Tensors) -> Any:
    """The node for `value`, whose numeric arrays are added to `tensors`."""

    def child(key: str | int, item: Any) -> Any:
        return _encode(item, f"{place}/{key}" if place else str(key), tensors)

    if isinstance(value, np.generic):  # first: np.float64 is also a float, and np.str_ a str
        return {"scalar": _encode_array(np.asarray(value), place, tensors)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        nodes = [child(index, item) for index, item in enumerate(value)]
        return {"tuple": nodes} if isinstance(value, tuple) else nodes
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise _cannot_store("a dict whose keys are not all strings", place)
        return {"dict": {key: child(key, item) for key, item in value.items()}}
    if hasattr(value, "__array__"):
        return _encode_array(np.asarray(value), place, tensors)
    raise _cannot_store(f"a value of type {type(value).__name__}", place)


def _encode_array(array: np.ndarray, place: str, tensors: _Tensors) -> Any:
    dtype = array.dtype
    if dtype.kind in "OUST":
        items = (np.strings.decode(array, "latin-1") if dtype.kind == "S" else array).ravel().tolist()
        name = "T" if dtype.kind == "T" else dtype.str
        return {"items": {"dtype": name, "shape": array.shape, "values": _encode(items, place, tensors)}}
    if dtype.kind == "c":
        return {"complex": _encode_array(np.stack([array.real, array.imag], axis=-1), place, tensors)}
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise _cannot_store(f"an array of dtype {dtype}", place)
    for name, stored in tensors.items():
        if stored is array:
            return {"tensor": name}
    name = place.encode(errors="replace").decode()
    while name in tensors or name in _RESERVED_NAMES:
        name += "_"
    tensors[name] = array
    return {"tensor": name}


def _cannot_store(what: str, place: str) -> TypeError:
    return TypeError(f"Cannot store {what}" + (f", found at {place!r}." if place else "."))


def _decode(node: Any, tensors: _Tensors) -> Any:
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return [_decode(item, tensors) for item in node]
        case {"tuple": list(items)}:
            return tuple(_decode(items, tensors))
        case {"dict": dict(items)}:
            return {key: _decode(item, tensors) for key, item in items.items()}
        case {"float": str(text)}:
            return float(text)
        case {"tensor": str(name)}:
            return tensors[name]
        case {"scalar": array}:
            return _decode(array, tensors)[()]
        case {"complex": parts}:
            pairs = _decode(parts, tensors)
            return pairs.view(np.result_type(pairs, np.complex64))[..., 0]
        case {"items": {"dtype": str(dtype), "shape": list(shape), "values": list(values)}}:
            return _item_array(_decode(values, tensors), np.dtype(dtype)).reshape(shape)
    raise ValueError("unknown type of node")


def _item_array(values: list[Any], dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "OUST" or dtype.itemsize * len(values) > _MAX_STRING_ARRAY_BYTES:
        raise ValueError(f"implausible array of {len(values)} values of dtype {dtype}")
    array = np.empty(len(values), dtype)
    for index, value in enumerate(values):
        array[index] = value.encode("latin-1") if dtype.kind == "S" else value
    return array
