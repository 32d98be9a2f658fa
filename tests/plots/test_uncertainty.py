import numpy as np
import pytest
from scipy.stats import norm

from drbm_gp import plots


def test_predictions_show_each_case_and_the_scores():
    y = np.array([0.5, 1.0, 2.5, 4.0])
    models = {"off": (y + np.array([0, 0, 0, 4]), np.ones(4)), "near": (y + 1.95, np.ones(4))}
    off, near = plots.predictions(y[:, None], models, "angle").axes
    assert off.get_title() == "off\nRMSE 2.00, 95% intervals cover 75%"
    assert near.get_title() == "near\nRMSE 1.95, 95% intervals cover 100%"
    inside, outside = (points.get_offsets().tolist() for points in off.collections)
    assert (inside, outside) == ([[0.5, 0.5], [1, 1], [2.5, 2.5]], [[4, 8]])
    assert off.get_xlim() == off.get_ylim() == near.get_ylim()
    assert (off.get_xlabel(), off.get_ylabel()) == ("true angle", "predicted angle")


def test_digits_are_spread_sideways_and_thinned_but_scored_whole():
    y = np.arange(5000) % 10
    (ax,) = plots.predictions(y, {"exact": (y, np.ones(5000))}).axes
    x, predicted = np.asarray(ax.collections[0].get_offsets()).T
    assert len(np.unique(x)) == 2000
    np.testing.assert_array_equal(np.round(x), predicted)
    assert ax.get_xticks().tolist() == list(range(10))
    assert "RMSE 0.00," in ax.get_title()


def test_interval_calibration_of_honest_and_overconfident_models():
    y, zero = norm.ppf((np.arange(1000) + 0.5) / 1000), np.zeros(1000)
    (ax,) = plots.interval_calibration({"honest": (y, zero, zero + 1), "narrow": (y, zero, zero + 0.5)}).axes
    nominal, observed = ax.lines[0].get_data()
    np.testing.assert_allclose(observed, nominal, atol=0.002)
    expected = 2 * norm.cdf(0.5 * norm.ppf((1 + nominal) / 2)) - 1
    np.testing.assert_allclose(ax.lines[1].get_ydata(), expected, atol=0.002)


def test_reliability_averages_within_the_occupied_bins():
    (ax,) = plots.reliability({"model": ([0, 1, 1, 1, 1], [0.0, 0.04, 0.55, 0.9, 1.0])}).axes
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.02, 0.5], [0.55, 1], [0.95, 1]])


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match=r"model: .*\[3, 2, 2\]"):
        plots.predictions(np.ones(3), {"model": (np.ones(2), np.ones(2))})
    with pytest.raises(ValueError, match="0 or 1"):
        plots.reliability({"model": ([-1, 1], [0.2, 0.8])})
    with pytest.raises(ValueError, match="nothing to plot"):
        plots.predictions(np.ones(3), {})
