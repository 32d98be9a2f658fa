"""Figures from plain arrays.

Each function returns a `matplotlib.figure.Figure` and touches neither pyplot nor `rcParams`. Names and labels
are drawn literally, never as mathematics.
"""

from drbm_gp.plots._campaign import pareto_front
from drbm_gp.plots._choice import model_choice
from drbm_gp.plots._classes import class_embedding, class_similarity, influential_words
from drbm_gp.plots._effects import effect, spectral_relevance
from drbm_gp.plots._figure import save_figure
from drbm_gp.plots._images import feature_scatter, filters, image_grid
from drbm_gp.plots._training import learning_curves, length_scale_histogram, sweep_scores
from drbm_gp.plots._uncertainty import coverage, interval_calibration, intervals, predictions, reliability

__all__ = [
    "class_embedding",
    "class_similarity",
    "coverage",
    "effect",
    "feature_scatter",
    "filters",
    "image_grid",
    "influential_words",
    "interval_calibration",
    "intervals",
    "learning_curves",
    "length_scale_histogram",
    "model_choice",
    "pareto_front",
    "predictions",
    "reliability",
    "save_figure",
    "spectral_relevance",
    "sweep_scores",
]
