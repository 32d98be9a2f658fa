import numpy as np
import pytest

from drbm_gp import plots


def test_learning_curves_start_at_epoch_one():
    (ax,) = plots.learning_curves({"long": [3.0, 2.0, 1.0], "short": np.array([5.0])}, ylabel="error").axes
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 3], [2, 2], [3, 1]], [[1, 5]]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["long", "short"]
    assert ax.get_ylabel() == "error"


def test_length_scales_are_binned_by_their_logarithm_on_shared_edges():
    (ax,) = plots.length_scale_histogram({"a": np.exp([0, 0, 1.05]), "b": np.exp([4.0])}).axes
    a, b = (patch.get_data() for patch in ax.patches)
    np.testing.assert_allclose([a.edges, b.edges], [np.linspace(0, 4, 41)] * 2)
    assert (a.values[0], a.values[10], a.values.sum(), b.values[-1]) == (2, 1, 3, 1)


def test_a_dropped_trial_is_a_ring_and_never_the_best():
    (ax,) = plots.sweep_scores({"rate": [1, 2, 3]}, [0.5, np.nan, np.nan], [np.nan, 0.9, np.nan]).axes
    _, star, rings = (points.get_offsets().compressed().tolist() for points in ax.collections)
    assert (star, rings, ax.lines[0].get_xdata().tolist()) == ([0, 0.5], [1, 0.9], [2])


def test_logarithms_are_refused_as_length_scales():
    with pytest.raises(ValueError, match="not log β"):
        plots.length_scale_histogram({"a": np.array([-1.0, 2.0])})
