"""Predictions and how far their uncertainty can be trusted."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Shaped
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator
from numpy.typing import ArrayLike
from scipy.special import ndtri

from drbm_gp.plots._figure import GUIDE, LITERAL, colour, legend, line_style, panels, plot

_Rows = Float[np.ndarray, " rows"]

_MAX_DISCRETE_TARGETS = 20
_MAX_POINTS = 2000
_MAX_TICKS = 11
_PROBABILITY_BINS = 10


def predictions(y_true: _Rows, models: Mapping[str, tuple[_Rows, _Rows]], label: str = "target") -> Figure:
    """Predicted against true values, one panel per model, with the RMSE and the coverage of 95% intervals.

    Cases outside their interval have a second colour. Targets with few distinct values, such as digits, are
    spread sideways so that the points can be seen. At most 2,000 cases are drawn; the titles count all.

    Args:
        y_true: The true targets.
        models: For each name, the predictive mean and standard deviation, noise included.
        label: What the target is.
    """
    figure, axes = panels(len(models), (3.4, 3.8))
    values, spacing = _discrete_values(y_true)
    for ax, (name, prediction) in zip(axes, models.items(), strict=True):
        y, mean, std = _columns(name, y_true, *prediction)
        covered = _covered(y, mean, std, 0.95)
        rng = np.random.default_rng(0)
        x = y + spacing * rng.uniform(-0.28, 0.28, len(y))
        drawn = rng.permutation(len(y)) < _MAX_POINTS
        for index, rows in enumerate([covered & drawn, ~covered & drawn]):
            ax.scatter(x[rows], mean[rows], s=9, color=colour(index), alpha=0.5, linewidths=0)
        rmse = f"{np.sqrt(np.mean((mean - y) ** 2)):#.3g}".rstrip(".")
        ax.set_title(f"{name}\nRMSE {rmse}, 95% intervals cover {covered.mean():.0%}", size=10, **LITERAL)
        ax.set_xlabel(f"true {label}", **LITERAL)
    axes[0].set_ylabel(f"predicted {label}", **LITERAL)
    legend(axes[0], axes[0].collections, ["inside its 95% interval", "outside"])

    limits = [limit for ax in axes for limit in (*ax.get_xlim(), *ax.get_ylim())]
    for ax in axes:
        _diagonal(ax, min(limits), max(limits))
        if len(values):
            ax.set(xlim=(values[0] - spacing, values[-1] + spacing), aspect="auto")
            ax.xaxis.set_major_locator(FixedLocator(values.tolist(), nbins=_MAX_TICKS))
    return figure


def intervals(y_true: _Rows, mean: _Rows, lower: _Rows, upper: _Rows, label: str = "target") -> Figure:
    """Predictions with their intervals against the true values, for at most 2,000 cases. A miss has a second colour."""
    figure, ax = plot(f"measured {label}", f"predicted {label}", (4.8, 4.6))
    y, mean, lower, upper = _columns(label, y_true, mean, lower, upper)
    covered, drawn = (lower <= y) & (y <= upper), np.random.default_rng(0).permutation(len(y)) < _MAX_POINTS
    dots = []
    for index, rows in enumerate([covered & drawn, ~covered & drawn]):
        ax.vlines(y[rows], lower[rows], upper[rows], color=colour(index), alpha=0.2, linewidth=1)
        dots.append(ax.scatter(y[rows], mean[rows], s=14, color=colour(index), alpha=0.8, linewidths=0, zorder=3))
    legend(ax, dots, ["inside its interval", "outside"])
    low, high = min(y.min(), mean.min()), max(y.max(), mean.max())
    margin = 0.08 * (high - low) or 1.0
    _diagonal(ax, low - margin, high + margin)
    # The widest few may leave the frame, so that one novel row does not flatten the rest.
    ax.set_ylim(min(low, np.quantile(lower, 0.02)) - margin, max(high, np.quantile(upper, 0.98)) + margin)
    ax.set_aspect("auto")
    return figure


def interval_calibration(models: Mapping[str, tuple[_Rows, _Rows, _Rows]]) -> Figure:
    """Observed against nominal coverage of central Gaussian intervals. Below the diagonal is overconfident.

    Args:
        models: For each name, the true targets and the predictive mean and standard deviation.
    """
    levels = np.arange(100) / 100
    observed = {}
    for name, arrays in models.items():
        y, mean, std = _columns(name, *arrays)
        observed[name] = np.array([_covered(y, mean, std, level).mean() for level in levels])
    return coverage(levels, observed)


def coverage(levels: Float[np.ndarray, " levels"], observed: Mapping[str, Float[np.ndarray, " levels"]]) -> Figure:
    """For each name, the share of targets that its intervals of these levels hold, whatever their distribution."""
    figure, ax = plot("nominal coverage", "observed coverage", (4.8, 4.6))
    for index, shares in enumerate(observed.values()):
        ax.plot(levels, shares, **line_style(index))
    legend(ax, ax.lines, observed)
    _diagonal(ax, -0.02, 1.02)
    return figure


def reliability(models: Mapping[str, tuple[Shaped[np.ndarray, " rows"], _Rows]]) -> Figure:
    """Observed frequency against mean predicted probability in ten equal bins; larger dots hold more cases.

    Args:
        models: For each name, the outcomes (0 or 1) and the predicted probabilities of 1.
    """
    figure, ax = plot("predicted probability", "observed frequency", (4.8, 4.6))
    for index, (name, arrays) in enumerate(models.items()):
        outcome, probability = _columns(name, *arrays)
        if not (np.isin(outcome, (0, 1)).all() and np.all((probability >= 0) & (probability <= 1))):
            raise ValueError(f"{name}: outcomes must be 0 or 1, and probabilities between 0 and 1.")
        bins = np.minimum((probability * _PROBABILITY_BINS).astype(int), _PROBABILITY_BINS - 1)
        _, bins, sizes = np.unique(bins, return_inverse=True, return_counts=True)
        predicted, observed = np.bincount(bins, probability) / sizes, np.bincount(bins, outcome) / sizes
        ax.plot(predicted, observed, **line_style(index))
        ax.scatter(predicted, observed, s=120 * np.sqrt(sizes / len(bins)), color=colour(index), clip_on=False)
    legend(ax, ax.lines, models)
    _diagonal(ax, -0.02, 1.02)
    return figure


def _columns(name: str, *arrays: ArrayLike) -> list[_Rows]:
    columns = [np.ravel(np.asarray(array, dtype=float)) for array in arrays]
    lengths = [len(column) for column in columns]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(f"{name}: the arrays need one value for each case, but their lengths are {lengths}.")
    return columns


def _covered(y: _Rows, mean: _Rows, std: _Rows, level: float) -> Shaped[np.ndarray, " rows"]:
    return np.abs(y - mean) <= ndtri((1 + level) / 2) * std


def _discrete_values(y: _Rows) -> tuple[Float[np.ndarray, " values"], float]:
    """The few values that `y` repeats and the smallest gap between them; none and 0 if it is continuous."""
    values = np.unique(np.asarray(y, dtype=float))
    if 1 < len(values) <= min(_MAX_DISCRETE_TARGETS, len(y) / 2):
        return values, np.diff(values).min()
    return values[:0], 0.0


def _diagonal(ax: Axes, low: float, high: float) -> None:
    """Makes the axes square, with the line on which a perfect model would lie."""
    ax.plot([low, high], [low, high], **GUIDE)
    ax.set(xlim=(low, high), ylim=(low, high), aspect="equal")
