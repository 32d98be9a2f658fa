"""Figures made of small images: samples, filters, and inputs placed at their features."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

from drbm_gp.plots._figure import LITERAL, freeze_layout, panels, plot

_THUMBNAIL_POINTS = 24


def image_grid(
    images: Float[np.ndarray, "images pixels"],
    shape: tuple[int, int],
    columns: int = 10,
    row_labels: Sequence[str] | None = None,
    size: float = 0.6,
) -> Figure:
    """Images in reading order, on one grey scale from their smallest to their largest value.

    Args:
        images: One flattened image in each row.
        shape: The height and width of an image.
        columns: How many images make a row of the grid.
        row_labels: A name for each row of the grid.
        size: That of an image, in inches.
    """
    tiles = _unflatten(images, shape)
    if columns < 1:
        raise ValueError(f"columns must be at least 1; got {columns}.")
    rows, columns = math.ceil(len(tiles) / columns), min(columns, len(tiles))
    if row_labels is not None and len(row_labels) != rows:
        raise ValueError(f"The grid has {rows} rows, but there are {len(row_labels)} row labels.")
    height, width = shape
    mosaic = np.full((rows, height + 1, columns, width + 1), np.nan)  # NaN is drawn as a gap
    for index, tile in enumerate(tiles):
        mosaic[index // columns, :height, index % columns, :width] = tile

    labels = [] if row_labels is None else [str(label) for label in row_labels]
    margin = 0.085 * max(map(len, labels), default=0)
    inches = size / (max(shape) + 1)
    figure, (ax,) = panels(1, (columns * (width + 1) * inches + margin + 0.2, rows * (height + 1) * inches + 0.2))
    ax.imshow(mosaic.reshape(rows * (height + 1), -1)[:-1, :-1], cmap="gray", interpolation="nearest")
    ax.set_xticks([])
    ax.set_yticks(np.arange(len(labels)) * (height + 1) + (height - 1) / 2, labels, **LITERAL)
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    return figure


def filters(W: Float[np.ndarray, "hidden visible"], shape: tuple[int, int], n: int = 100) -> Figure:
    """The `n` rows of W with the largest norms as images, each on its own scale with zero mid-grey."""
    W = np.asarray(W, dtype=float)
    strongest = W[np.argsort(-np.linalg.norm(W, axis=1), kind="stable")[:n]]
    peaks = np.abs(strongest).max(axis=1, keepdims=True)
    columns = math.ceil(math.sqrt(len(strongest)))
    figure = image_grid(strongest / np.where(peaks > 0, peaks, 1), shape, columns)
    figure.axes[0].images[0].set_clim(-1, 1)
    return figure


def feature_scatter(
    features: Float[np.ndarray, "images 2"], images: Float[np.ndarray, "images pixels"], shape: tuple[int, int]
) -> Figure:
    """Images drawn at their two features (Figure 3, left); a dot where one would overlap an earlier one."""
    features, tiles = np.asarray(features, dtype=float), _unflatten(images, shape)
    if features.shape != (len(tiles), 2):
        raise ValueError(f"features must have shape ({len(tiles)}, 2); got {features.shape}.")
    figure, ax = plot("first feature", "second feature", (6.5, 6.2))
    ax.scatter(features[:, 0], features[:, 1], s=5, color="0.7", linewidths=0)
    freeze_layout(figure)

    zoom = _THUMBNAIL_POINTS / max(shape)
    footprint = (np.array(shape[::-1]) * zoom + 1) * figure.dpi / 72
    centres = ax.transData.transform(features)
    greys = np.nanmin(tiles), np.nanmax(tiles)
    free = np.isfinite(centres).all(axis=1)
    while free.any():
        index = free.argmax()
        free &= (np.abs(centres - centres[index]) >= footprint).any(axis=1)
        thumbnail = OffsetImage(tiles[index], zoom=zoom, cmap="gray", interpolation="nearest", clim=greys)
        ax.add_artist(AnnotationBbox(thumbnail, tuple(features[index]), frameon=False, pad=0))
    return figure


def _unflatten(
    images: Float[np.ndarray, "images pixels"], shape: tuple[int, int]
) -> Float[np.ndarray, "images height width"]:
    images = np.asarray(images, dtype=float)
    if not images.size or math.prod(images.shape[1:]) != math.prod(shape):
        raise ValueError(f"Images of shape {shape} need rows of {math.prod(shape)} pixels; got {images.shape}.")
    return images.reshape(len(images), *shape)
