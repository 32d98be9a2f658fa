import io
import tarfile

import numpy as np
import pytest

from drbm_gp.io.datasets import newsgroups


def write_corpus(folder, n_train=11269):
    """Posts sorted by class. Word 7 occurs 30 times in each, and word 3 as often as the 1-based label.

    The last word of the vocabulary is the most frequent of all, but only in the test posts.
    """
    files = {"train.map": "".join(f"group.{label} {label}\n" for label in range(1, 21))}
    for split, size, extra in [("train", n_train, ""), ("test", 7505, "1 61188 9000000\n")]:
        labels = 1 + np.arange(size) * 20 // size
        files[f"{split}.label"] = "".join(f"{label}\n" for label in labels)
        files[f"{split}.data"] = "".join(f"{i} 3 {y}\n{i} 7 30\n" for i, y in enumerate(labels, 1)) + extra
    with tarfile.open(folder / "20newsgroups/20news-bydate-matlab.tgz", "w:gz", compresslevel=1) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"20news-bydate/matlab/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    (folder / "20newsgroups/vocabulary.txt").write_text("".join(f"word{i}\n" for i in range(1, 61189)))


def test_words_are_chosen_on_the_training_posts_and_rows_keep_their_labels(data_dir):
    write_corpus(data_dir)
    data = newsgroups(n_words=2)
    assert data.words.tolist() == ["word7", "word3"]
    assert data.class_names.tolist() == [f"group.{label}" for label in range(1, 21)]
    for x, y in [(data.x_train, data.y_train), (data.x_test, data.y_test)]:
        assert (x.format, x.dtype) == ("csr", np.float32)
        np.testing.assert_array_equal(x.toarray(), np.column_stack([np.full(len(y), 30), y + 1]))
    assert set(data.y_train[9578:]) == set(range(20))


def test_all_words_and_the_seed(data_dir):
    write_corpus(data_dir)
    data = newsgroups(n_words=None, seed=1)
    assert (data.x_train.shape, data.x_test.shape) == ((11269, 61188), (7505, 61188))
    assert data.x_test[0, 61187] == 9000000
    assert np.array_equal(data.y_train, newsgroups(seed=1).y_train)
    assert not np.array_equal(data.y_train, newsgroups(seed=2).y_train)


def test_an_archive_of_another_size_is_refused(data_dir):
    write_corpus(data_dir, n_train=100)
    with pytest.raises(ValueError, match="100 train posts, not 11269"):
        newsgroups()


@pytest.mark.parametrize("n_words", [0, -5, 70000])
def test_an_impossible_number_of_words_is_refused(n_words):
    with pytest.raises(ValueError, match="n_words"):
        newsgroups(n_words)


def test_real_posts(real_data):
    data = newsgroups()
    assert (data.x_train.shape, data.x_test.shape) == ((11269, 5000), (7505, 5000))
    assert data.words[0] == "the"
    mentions = data.x_train[:, data.words == "hockey"].toarray().ravel()
    assert data.class_names[np.bincount(data.y_train, mentions).argmax()] == "rec.sport.hockey"
