"""Choosing the space in which rows are neighbours."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse
import sklearn

from drbm_gp.engine.rows import Rows, thin
from drbm_gp.gp.graphs import Projection

_COMPONENTS, _WORD_COMPONENTS, _SAMPLE_ROWS = 50, 100, 10_000


def projection(x: Rows, kind: str) -> Projection:
    """For wide rows, their principal components, half whitened, at unit length. Narrow rows are only centred.

    Roots keep the brightest pixels and the commonest words from deciding alone, and words are weighted as in tf-idf.
    """
    rows, columns, words = thin(np.arange(len(x)), _SAMPLE_ROWS), x.shape[1], kind == "words"
    if columns <= _COMPONENTS:
        return centring(x[rows])
    sample: Any = sparse_rows(x.select(rows)) if words else x[rows]
    root = bool(kind in ("images", "words") and sample.min() >= 0)
    weights = np.log((len(rows) + 1) / ((sample != 0).sum(axis=0) + 1), dtype=np.float32) + 1 if words else None
    start = Projection(None, None, weights, root, unit=True)  # type: ignore[arg-type]
    sample = prepared(start, x.select(rows))
    if not (sample.max(axis=0) - sample.min(axis=0)).max() > 1e-6:
        raise ValueError("a graph needs rows that differ, and by more than their lengths")
    components = min(_WORD_COMPONENTS if words else _COMPONENTS, min(sample.shape) - 1)
    found = sklearn.decomposition.PCA(components, svd_solver="arpack" if words else "randomized", random_state=0).fit(
        sample
    )
    variances = np.maximum(found.explained_variance_, 1e-6 * found.explained_variance_[0] + 1e-30)
    axes = found.components_.T / variances**0.25
    return dataclasses.replace(start, mean=found.mean_.astype(np.float32), axes=axes.astype(np.float32))


def centring(x: np.ndarray) -> Projection:
    """The projection that only centres these rows."""
    return Projection(x.mean(axis=0, dtype=float).astype(x.dtype), np.eye(x.shape[1], dtype=np.float32))  # type: ignore[arg-type]


def prepared(project: Projection, x: Rows) -> Any:
    """`project.prepared` of all the rows: for words, as a CSR matrix."""
    blocks = (np.asarray(project.prepared(block), np.float32) for block in x.blocks())  # type: ignore[arg-type]
    return np.concatenate(list(blocks)) if project.weights is None else _stacked(blocks)


def sparse_rows(x: Rows) -> scipy.sparse.csr_array:
    """All the rows as a CSR matrix."""
    return _stacked(x.blocks())


def _stacked(blocks: Any) -> scipy.sparse.csr_array:
    return scipy.sparse.vstack([scipy.sparse.csr_array(block) for block in blocks], format="csr")
