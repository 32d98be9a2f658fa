"""How training went, and the length scales that it found."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from drbm_gp.plots._figure import colour, legend, line_style, plot


def learning_curves(
    curves: Mapping[str, Float[np.ndarray, " epochs"] | Sequence[float]], ylabel: str = "loss"
) -> Figure:
    """One line for each name, with its first value at epoch 1. The lines may differ in length."""
    figure, ax = plot("epoch", ylabel)
    for index, values in enumerate(curves.values()):
        marker = "o" if len(values) <= 30 else None
        ax.plot(np.arange(len(values)) + 1, values, marker=marker, markersize=3, **line_style(index))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.grid(axis="y", color="0.92")
    legend(ax, ax.lines, curves)
    return figure


def length_scale_histogram(length_scales: Mapping[str, Float[np.ndarray, " inputs"]]) -> Figure:
    """Histograms of log β on shared bins (Figure 3, right). Inputs with a small β are the relevant ones.

    Args:
        length_scales: For each name, the positive ARD hyperparameters β of Eq. 18.
    """
    betas = [np.ravel(np.asarray(beta, dtype=float)) for beta in length_scales.values()]
    if not betas or not all(np.all((beta > 0) & np.isfinite(beta)) for beta in betas):
        raise ValueError("Length scales must be positive and finite: pass β, not log β.")
    figure, ax = plot("log β (smaller is more relevant)", "number of inputs")
    edges = np.histogram_bin_edges(np.log(np.concatenate(betas)), bins=40)
    for index, beta in enumerate(betas):
        counts, _ = np.histogram(np.log(beta), edges)
        ax.stairs(counts, edges, fill=True, facecolor=(colour(index), 0.3), edgecolor=colour(index), lw=1.2)
    legend(ax, ax.patches, length_scales)
    return figure
