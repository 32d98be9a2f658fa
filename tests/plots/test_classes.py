import numpy as np
import pytest
from scipy.spatial.distance import pdist

from drbm_gp import plots


def test_the_embedding_keeps_the_distances_of_classes_in_a_plane():
    rng = np.random.default_rng(0)
    U = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 5)) + rng.normal(size=(30, 1))
    (ax,) = plots.class_embedding(U, list("abcde")).axes
    points = np.asarray(ax.collections[0].get_offsets())
    np.testing.assert_allclose(pdist(points), pdist(U.T))
    nearest = [np.linalg.norm(points - text.get_position(), axis=1).argmin() for text in ax.texts]
    assert nearest == list(range(5))
    assert [text.get_text() for text in ax.texts] == list("abcde")


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_labels_of_crowded_classes_stay_apart(spread):
    U = spread * np.repeat(np.eye(3), [9, 9, 2], axis=1)
    figure = plots.class_embedding(U, [f"talk.politics.{index}" for index in range(20)])
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 20


def test_similarity_is_the_cosine_without_what_all_classes_share():
    U = np.array([[1, -1, 0, 0], [0, 0, 2, -2]]) + np.array([[7], [-3]])
    ax = plots.class_similarity(U, list("abcd")).axes[0]
    expected = np.kron(np.eye(2), [[1, -1], [-1, 1]])
    np.testing.assert_allclose(ax.images[0].get_array().filled(1), expected)
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abcd")


def test_influential_words_are_the_highest_scores_in_order():
    scores = np.array([[1, 3, 2], [5, -9, 4]])
    first, second = plots.influential_words(scores, ["x", "y", "z"], ["a", "b"], n=2).axes
    assert [[text.get_text() for text in ax.texts] for ax in (first, second)] == [["y", "z"], ["x", "z"]]
    assert [bar.get_width() for bar in second.patches] == [5, 4]
    assert second.get_title("left") == "b"
    assert first.get_xlim() == second.get_xlim()


def test_a_transposed_matrix_is_refused():
    with pytest.raises(ValueError, match="2 names for 5 classes"):
        plots.class_similarity(np.ones((2, 5)), ["a", "b"])
