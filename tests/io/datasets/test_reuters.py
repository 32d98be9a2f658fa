import gzip
import tracemalloc

import numpy as np
import pytest

from drbm_gp.io.datasets import reuters

PARTS = ("train", "test_pt0", "test_pt1", "test_pt2", "test_pt3")


def write_corpus(folder, stories, qrels=""):
    """Deals `stories`, a dict from id to text, into the five token files in order."""
    for part, ids in zip(PARTS, np.array_split(list(stories), 5), strict=True):
        text = "".join(f".I {i}\n.W\n{stories[i]}\n\n" for i in ids)
        (folder / f"rcv1/lyrl2004_tokens_{part}.dat.gz").write_bytes(gzip.compress(text.encode(), 1))
    (folder / "rcv1/rcv1-v2.topics.qrels.gz").write_bytes(gzip.compress(qrels.encode()))


def test_stems_are_counted_and_topics_matched_by_id(data_dir):
    stories = {9: "oil bank\nbank bank", 4: "", 7: "vote oil", 2: "bank", 30: "oil", 31: "bank"}
    write_corpus(data_dir, stories, "ECAT 2 1\nGCAT 7 1\nC15 9 1\nCCAT 9 1\nMCAT 9 1\nCCAT 999 1\n\n")
    counts, topics, names = reuters("full")
    assert (counts.format, counts.dtype, topics.dtype) == ("csr", np.float32, bool)
    assert counts.toarray().tolist() == [[3, 1, 0], [0, 0, 0], [0, 1, 1], [1, 0, 0], [0, 1, 0], [1, 0, 0]]
    assert [names[row].tolist() for row in topics] == [["CCAT", "MCAT"], [], ["GCAT"], ["ECAT"], [], []]


def test_only_the_2000_most_frequent_stems_are_kept(data_dir):
    common = " ".join(f"stem{i}" for i in range(2000))
    write_corpus(data_dir, {i: f"rare{i} {common}" for i in range(5)})
    np.testing.assert_array_equal(reuters("full").counts.toarray(), np.ones((5, 2000)))


def test_the_text_is_never_held_in_memory(data_dir):
    story = "x" * 999 + "\n"
    write_corpus(data_dir, dict.fromkeys(range(200), story * 50))  # 10 MB
    tracemalloc.start()
    try:
        counts = reuters("full").counts
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts.sum() == 200 * 50
    assert peak < 1_500_000


@pytest.mark.parametrize("data", [gzip.compress(b".I 1\n.W\noil\n")[:-9], gzip.compress(b"oil\n"), b""], ids=len)
def test_a_damaged_token_file_is_named(data_dir, data):
    write_corpus(data_dir, dict.fromkeys(range(5), "oil"))
    (data_dir / "rcv1/lyrl2004_tokens_test_pt2.dat.gz").write_bytes(data)
    with pytest.raises(ValueError, match=r"test_pt2\.dat\.gz is damaged"):
        reuters("full")


def test_the_subset_says_that_it_cannot_be_downloaded():
    with pytest.raises(FileNotFoundError, match="no download address"):
        reuters()


def test_an_unknown_corpus_is_refused():
    with pytest.raises(ValueError, match="'subset' or 'full'"):
        reuters("all")


def test_real_subset(real_data):
    counts, topics, names = reuters()
    assert (counts.shape, counts.dtype) == ((27613, 2000), np.float32)
    assert names.tolist() == ["CCAT", "ECAT", "GCAT", "MCAT"]
    assert topics[topics.sum(axis=1) == 1].sum(axis=0).tolist() == [9616, 1915, 5244, 6653]
