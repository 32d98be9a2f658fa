"""Telling whether two pieces of data are the same."""

import hashlib
import re
from typing import Any

import jax
import numpy as np
import scipy.sparse

from drbm_gp.engine.rows import BLOCK_BYTES, Rows


class Fingerprints:
    """Hashes arrays, CSR matrices and `Rows` by content. The matrices behind `Rows` are read only once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}

    def __call__(self, data: Any) -> str:
        if isinstance(data, Rows):
            for part in data.parts:
                if id(part) not in self._known:
                    self._known[id(part)] = part, self(part)  # Holding the part keeps its id from being reused.
            parts = [self._known[id(part)][1] for part in data.parts]
            return _digest(parts, data.shift, data.scale, data.subset, np.dtype(data.dtype).name)
        if scipy.sparse.issparse(data):
            return _digest(data.shape, data.indptr, data.indices, data.data)
        return _digest(data)


def digest(tree: Any) -> str:
    """The fingerprint of a pytree's leaves and structure, in which a function counts by its name."""
    leaves, structure = jax.tree.flatten(tree)
    return _digest(list(map(Fingerprints(), leaves)), re.sub(r"0x\w+", "", str(structure)))


def _digest(*values: Any) -> str:
    state = hashlib.sha256()
    for value in values:
        array = np.atleast_1d(value)
        array = array.astype(str) if array.dtype == object else array
        state.update(f"{array.dtype}{array.shape}".encode())
        step = max(1, BLOCK_BYTES // max(1, array[:1].nbytes))
        for start in range(0, len(array), step):
            state.update(array[start : start + step].tobytes())
    return state.hexdigest()
