"""What a model's predictions depend on."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Shaped
from matplotlib.figure import Figure

from drbm_gp.plots._figure import LITERAL, colour, legend, plot

_Points = Float[np.ndarray, " points"]

# Longer names of categories would leave no room for the plot.
_LONGEST_TICK = 18


def effect(
    x: Shaped[np.ndarray, " points"],
    curves: Mapping[str, tuple[_Points, _Points, _Points]],
    xlabel: str,
    ylabel: str,
    size: tuple[float, float] = (4.8, 3.4),
) -> Figure:
    """Curves in their bands against a column's numbers or dates; against its categories, points with bars.

    Args:
        x: The column's values.
        curves: For each name, the middle, the lower end and the upper end.
        xlabel, ylabel: What the column and the curves are.
        size: In inches.
    """
    figure, ax = plot(xlabel, ylabel, size)
    are_categories, handles = x.dtype.kind in "OUT", []
    for index, (middle, lower, upper) in enumerate(curves.values()):
        if are_categories:
            places = np.arange(len(x)) + 0.6 * ((index + 0.5) / len(curves) - 0.5)
            ax.vlines(places, lower, upper, color=colour(index), alpha=0.35, linewidth=4)
            handles += ax.plot(places, middle, "o", color=colour(index))
        else:
            ax.fill_between(x, lower, upper, color=colour(index), alpha=0.18, linewidth=0)
            handles += ax.plot(x, middle, color=colour(index))
    if are_categories:
        ax.set_xticks(np.arange(len(x)), [str(name)[:_LONGEST_TICK] for name in x], **LITERAL)
        ax.set_xlim(-0.5, len(x) - 0.5)
    if x.dtype.kind in "OUTM":
        figure.autofmt_xdate(rotation=30)
    if list(curves) != [ylabel]:
        legend(ax, handles, curves)
    return figure


def spectral_relevance(wavelengths: _Points, relevance: _Points, spectrum: _Points | None = None) -> Figure:
    """Each column's share against its wavelength, in front of a grey spectrum on a scale of its own."""
    figure, ax = plot("wavelength, as the columns are named", "relevance", (7.5, 3.5))
    handles = [ax.fill_between(wavelengths, relevance, color=colour(0), alpha=0.8, linewidth=0, step="mid")]
    if spectrum is not None:
        scaled = (spectrum - spectrum.min()) / (np.ptp(spectrum) or 1) * relevance.max()
        legend(ax, [*handles, *ax.plot(wavelengths, scaled, color="0.55")], ["relevance", "mean spectrum"])
    ax.set(xlim=wavelengths[[0, -1]], ylim=(0, None))
    return figure
