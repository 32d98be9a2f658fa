"""Reuters RCV1-v2 news stories as counts of word stems (section 5.3 of the DBN paper)."""

import gzip
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped
from scipy import sparse

from drbm_gp.io.datasets._sources import Source, locate, reading

_SITE = "http://www.ai.mit.edu/projects/jmlr/papers/volume5/lewis04a/"
_SUBSET = Source("rcv1/rcv1v2_subset_counts.npz")
_QRELS = Source("rcv1/rcv1-v2.topics.qrels.gz", (_SITE + "a08-topic-qrels/rcv1-v2.topics.qrels.gz",))
_TOKENS = tuple(
    Source(f"rcv1/lyrl2004_tokens_{part}.dat.gz", (f"{_SITE}a12-token-files/lyrl2004_tokens_{part}.dat.gz",))
    for part in ("train", "test_pt0", "test_pt1", "test_pt2", "test_pt3")
)
_TOPICS = ("CCAT", "ECAT", "GCAT", "MCAT")
_N_STEMS = 2000


class Reuters(NamedTuple):
    """Counts of the 2,000 most frequent stems as a float32 CSR matrix. A story can have several topics."""

    counts: sparse.csr_matrix
    topics: Bool[np.ndarray, "stories 4"]
    topic_names: Shaped[np.ndarray, " 4"]


def reuters(corpus: Literal["subset", "full"] = "subset") -> Reuters:
    """The stories in the order of their files, with the topics CCAT, ECAT, GCAT and MCAT.

    Args:
        corpus: "subset" is 27,613 stories in a file that has no download address. "full" is the paper's
            804,414, streamed from the LYRL2004 token files.
    """
    if corpus == "subset":
        return _read_subset()
    if corpus == "full":
        return _read_full()
    raise ValueError(f"corpus must be 'subset' or 'full'; got {corpus!r}.")


def _read_subset() -> Reuters:
    with reading(_SUBSET) as path, np.load(path) as arrays:
        counts = sparse.csr_matrix(sparse.load_npz(path), dtype=np.float32)
        return Reuters(counts, arrays["labels"].astype(bool), arrays["label_names"])


def _read_full() -> Reuters:
    """One pass finds the frequent stems and a second counts them, so only the result takes memory."""
    for source in (*_TOKENS, _QRELS):
        locate(source)  # a missing file is reported before the long passes
    frequency: Counter[bytes] = Counter()
    for _, stems in _stories():
        frequency.update(stems)
    column = {stem: index for index, (stem, _) in enumerate(frequency.most_common(_N_STEMS))}

    ids, values, columns, row_ends = array("q"), array("f"), array("i"), array("q", [0])
    for story_id, stems in _stories():
        row = Counter(column[stem] for stem in stems if stem in column)
        ids.append(story_id)
        columns.extend(row.keys())
        values.extend(row.values())
        row_ends.append(len(columns))
    parts = np.asarray(values), np.asarray(columns), np.asarray(row_ends)
    counts = sparse.csr_matrix(parts, shape=(len(ids), len(column)))
    counts.sort_indices()
    return Reuters(counts, _read_topics(np.asarray(ids)), np.array(_TOPICS))


def _stories() -> Iterator[tuple[int, list[bytes]]]:
    """The id and stems of each record: a line `.I <id>`, a line `.W`, lines of stems, a blank line."""
    for source in _TOKENS:
        with reading(source) as path, gzip.open(path) as lines:
            story_id, stems = None, list[bytes]()
            for line in lines:
                if line.startswith(b".I "):
                    if story_id is not None:
                        yield story_id, stems
                    story_id, stems = int(line[3:]), []
                elif story_id is None and line.strip():
                    raise ValueError("it does not begin with a line `.I <id>`")
                elif not line.startswith(b".W"):
                    stems += line.split()
            if story_id is None:
                raise ValueError("it has no stories")
            yield story_id, stems


def _read_topics(story_ids: np.ndarray) -> Bool[np.ndarray, "stories 4"]:
    members = {topic.encode(): array("q") for topic in _TOPICS}
    with reading(_QRELS) as path, gzip.open(path) as lines:
        for line in filter(bytes.strip, lines):
            topic, story_id, _ = line.split()
            if topic in members:
                members[topic].append(int(story_id))
    return np.column_stack([np.isin(story_ids, ids) for ids in members.values()])
