"""The 20 newsgroups, in Jason Rennie's "bydate" split."""

import io
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped
from scipy import sparse

from drbm_gp.io.datasets._sources import Source, reading

_SITE = "http://qwone.com/~jason/20Newsgroups/"
_POSTS = Source("20newsgroups/20news-bydate-matlab.tgz", (_SITE + "20news-bydate-matlab.tgz",))
_VOCABULARY = Source("20newsgroups/vocabulary.txt", (_SITE + "vocabulary.txt",))
# No checksums are published, so these sizes verify the files.
_N_POSTS = {"train": 11_269, "test": 7_505}
_N_WORDS = 61_188


class Newsgroups(NamedTuple):
    """Word counts as float32 CSR matrices, and labels that index `class_names`."""

    x_train: sparse.csr_matrix
    y_train: Int[np.ndarray, " 11269"]
    x_test: sparse.csr_matrix
    y_test: Int[np.ndarray, " 7505"]
    words: Shaped[np.ndarray, " words"]
    class_names: Shaped[np.ndarray, " 20"]


def newsgroups(n_words: int | None = 5000, seed: int = 0) -> Newsgroups:
    """The training posts are shuffled: for the poster's split, the first 9,578 train and the rest validate.

    Args:
        n_words: Keep this many words, those that occur most often in the training posts, the most frequent
            first. None keeps all 61,188 in the vocabulary's order.
        seed: Fixes the order of the training posts.
    """
    if n_words is not None and not 1 <= n_words <= _N_WORDS:
        raise ValueError(f"n_words must be between 1 and {_N_WORDS}, or None for all; got {n_words}.")
    with reading(_VOCABULARY) as path:
        words = np.array(path.read_text(encoding="utf-8").split())
        if len(words) != _N_WORDS:
            raise ValueError(f"it has {len(words)} words, not {_N_WORDS}")
    with reading(_POSTS) as path:
        files = _unpack(path)
        x_train, y_train = _parse_split(files, "train")
        x_test, y_test = _parse_split(files, "test")
        names, numbers = np.loadtxt(files["train.map"], dtype=str, unpack=True)
        class_names = names[np.argsort(numbers.astype(int))]
    if n_words is not None:
        kept = np.argsort(-np.asarray(x_train.sum(axis=0)).ravel(), kind="stable")[:n_words]
        x_train, x_test = x_train[:, kept].sorted_indices(), x_test[:, kept].sorted_indices()
        words = words[kept]
    order = np.random.default_rng(seed).permutation(len(y_train))
    return Newsgroups(x_train[order], y_train[order], x_test, y_test, words, class_names)


def _unpack(path: Path) -> dict[str, io.BytesIO]:
    """The archive's files by their base names, in memory."""
    with tarfile.open(path, "r:gz") as archive:
        streams = ((Path(member.name).name, archive.extractfile(member)) for member in archive)
        return {name: io.BytesIO(stream.read()) for name, stream in streams if stream}


def _parse_split(files: dict[str, io.BytesIO], split: str) -> tuple[sparse.csr_matrix, Int[np.ndarray, " posts"]]:
    labels = np.loadtxt(files[f"{split}.label"], dtype=np.int64, ndmin=1) - 1
    if len(labels) != _N_POSTS[split]:
        raise ValueError(f"it has {len(labels)} {split} posts, not {_N_POSTS[split]}")
    post, word, count = np.loadtxt(files[f"{split}.data"], dtype=np.int32, unpack=True)
    counts = sparse.csr_matrix((count, (post - 1, word - 1)), shape=(len(labels), _N_WORDS), dtype=np.float32)
    return counts, labels
