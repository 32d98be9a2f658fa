import numpy as np
import pytest

from drbm_gp import plots

GAP = np.nan


def drawn(figure):
    return figure.axes[0].images[0].get_array().filled(GAP)


def test_a_grid_is_in_reading_order_with_a_label_beside_each_row():
    figure = plots.image_grid(np.arange(6).reshape(3, 2), (1, 2), columns=2, row_labels=["top", "bottom"])
    np.testing.assert_array_equal(drawn(figure), [[0, 1, GAP, 2, 3], [GAP] * 5, [4, 5, GAP, GAP, GAP]])
    labels = figure.axes[0].get_yticklabels()
    assert [(label.get_position()[1], label.get_text()) for label in labels] == [(0, "top"), (2, "bottom")]


def test_filters_are_the_strongest_each_scaled_around_zero():
    W = np.array([[0, 0], [1, 2], [-8, 2]])
    np.testing.assert_array_equal(drawn(plots.filters(W, (1, 2), n=2)), [[-1, 0.25, GAP, 0.5, 1]])
    everything = plots.filters(W, (1, 2))
    assert drawn(everything)[2, :2].tolist() == [0, 0]
    assert everything.axes[0].images[0].get_clim() == (-1, 1)


def test_scattered_images_lie_at_their_features_and_never_overlap():
    features = np.random.default_rng(0).normal(size=(60, 2)) * [1, 1000]
    figure = plots.feature_scatter(features, np.repeat(np.arange(60), 6).reshape(60, 6), (2, 3))
    figure.draw_without_rendering()
    thumbnails = figure.axes[0].artists
    assert 20 < len(thumbnails) < 60
    boxes = [thumbnail.get_window_extent() for thumbnail in thumbnails]
    for thumbnail, box in zip(thumbnails, boxes, strict=True):
        assert thumbnail.xy == tuple(features[int(thumbnail.offsetbox.get_data()[0, 0])])
        assert box.count_overlaps(boxes) == 1


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="784 pixels"):
        plots.image_grid(np.ones((2, 64)), (28, 28))
    with pytest.raises(ValueError, match="1 row labels"):
        plots.image_grid(np.ones((4, 4)), (2, 2), columns=2, row_labels=["one"])
    with pytest.raises(ValueError, match=r"\(4, 2\)"):
        plots.feature_scatter(np.ones((4, 3)), np.ones((4, 4)), (2, 2))
