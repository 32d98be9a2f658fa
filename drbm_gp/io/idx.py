"""The idx format, in which MNIST is published."""

import math
import os
import struct
from pathlib import Path

import numpy as np

from drbm_gp.io.text import unpacked

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    """Whether these first (decompressed) bytes are those of an idx file."""
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and head[3] > 0


def read_idx(path: str | os.PathLike[str]) -> np.ndarray:
    """Reads an idx file, gzipped or plain, as an array of the file's shape and type in native byte order."""
    with unpacked(Path(path)) as file:
        return parse_idx(file.read(), path)


def parse_idx(data: bytes, path: object) -> np.ndarray:
    """`read_idx` of a file's plain bytes."""
    if not is_idx(data):
        raise ValueError(f"{path} is not an idx file")
    dtype, offset = np.dtype(_DTYPES[data[2]]), 4 + 4 * data[3]
    if len(data) < offset:
        raise ValueError(f"{path} is damaged: it ends inside its header")
    shape = struct.unpack(f">{data[3]}I", data[4:offset])
    size = math.prod(shape) * dtype.itemsize
    if len(data) - offset != size:
        raise ValueError(
            f"{path} is damaged: its shape {shape} needs {size:,} bytes, but it holds {len(data) - offset:,}"
        )
    return np.frombuffer(data, dtype, offset=offset).astype(dtype.newbyteorder("=")).reshape(shape)
