"""What a classification RBM has learned about its classes: the poster's newsgroup figures."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from sklearn.decomposition import PCA

from drbm_gp.plots._figure import LITERAL, colour, freeze_layout, panels, plot

_Names = Sequence[str] | Shaped[np.ndarray, " _"]

_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_GAPS = range(5, 200, 7)  # points between a dot and its label, tried in this order


def class_embedding(U: Float[np.ndarray, "hidden classes"], names: _Names) -> Figure:
    """The columns of U on their first two principal components, with labels that avoid each other."""
    vectors, labels = _by_class(np.transpose(U), names)
    n_components = min(2, *vectors.shape)
    points = np.zeros((len(labels), 2))
    if np.ptp(vectors, axis=0).any():
        points[:, :n_components] = PCA(n_components, svd_solver="full").fit_transform(vectors)
    figure, ax = plot("first principal component", "second principal component", (8, 6))
    ax.scatter(points[:, 0], points[:, 1], s=24, color=colour(0), zorder=3)
    ax.margins(0.12)
    ax.set_aspect("equal", adjustable="datalim")
    freeze_layout(figure)
    _label_points(ax, points, labels)
    return figure


def class_similarity(U: Float[np.ndarray, "hidden classes"], names: _Names) -> Figure:
    """Cosine similarity of the columns of U, less their mean, which all classes share as a hidden bias.

    The colours span the values between different classes; the diagonal, always 1, is grey.
    """
    vectors, labels = _by_class(np.transpose(U), names)
    vectors = vectors - vectors.mean(axis=0)
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / np.where(norms > 0, norms, 1)
    similarity = np.ma.masked_array(directions @ directions.T, np.eye(len(labels), dtype=bool))
    limit = np.abs(similarity.filled(0)).max() or 1

    side = 1.6 + 0.2 * len(labels) + 0.06 * max(map(len, labels))
    figure, (ax,) = panels(1, (side + 1, side))
    image = ax.imshow(similarity, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    ax.set_facecolor("0.75")
    ax.set_xticks(range(len(labels)), labels, rotation=90 if max(map(len, labels)) > 2 else 0, **LITERAL)
    ax.set_yticks(range(len(labels)), labels, **LITERAL)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    figure.colorbar(image, label="cosine similarity", shrink=0.7).ax.tick_params(labelsize=9)
    return figure


def influential_words(scores: Float[np.ndarray, "classes words"], words: _Names, names: _Names, n: int = 8) -> Figure:
    """A bar chart for each class of its `n` words with the highest scores, all on one scale."""
    scores, labels = _by_class(scores, names)
    if len(words) != scores.shape[1]:
        raise ValueError(f"There are {len(words)} words for {scores.shape[1]} columns of scores.")
    best = np.argsort(-scores, axis=1, kind="stable")[:, :n]
    figure, axes = panels(len(labels), (2.3, 0.4 + 0.17 * best.shape[1]), columns=5)
    for ax, label, row, top in zip(axes, labels, scores, best, strict=True):
        ax.barh(range(len(top)), row[top], color=colour(0), alpha=0.25)
        for rank, word in enumerate(top):
            ax.text(0.02, rank, str(words[word]), transform=ax.get_yaxis_transform(), va="center", size=9, **LITERAL)
        ax.set_title(label, size=9, weight="bold", loc="left", **LITERAL)
        ax.set_ylim(len(top) - 0.5, -0.5)
        ax.set_axis_off()
    limits = [limit for ax in axes for limit in ax.get_xlim()]
    for ax in axes:
        ax.set_xlim(min(limits), max(limits))
    return figure


def _by_class(
    rows: Float[np.ndarray, "classes columns"], names: _Names
) -> tuple[Float[np.ndarray, "classes columns"], list[str]]:
    if len(rows) != len(names):
        raise ValueError(f"There are {len(names)} names for {len(rows)} classes.")
    return np.asarray(rows, dtype=float), [str(name) for name in names]


def _label_points(ax: Axes, points: Float[np.ndarray, "points 2"], labels: list[str]) -> None:
    """Puts each label in the nearest free place, with a line to its point where that is not beside it."""
    pixels = ax.figure.dpi / 72
    centres = ax.transData.transform(points)
    taken = [Bbox([centre, centre]).padded(3 * pixels) for centre in centres]
    to_data = ax.transData.inverted().transform
    for point, centre, label in zip(points, centres, labels, strict=True):
        text = ax.text(point[0], point[1], label, size=9, ha="center", va="center", **LITERAL)
        half = np.divide(text.get_window_extent().size, 2) + pixels
        for gap, direction in ((gap, direction) for gap in _GAPS for direction in _DIRECTIONS):
            anchor = centre + direction * gap * pixels / np.linalg.norm(direction)
            middle = anchor + direction * half
            box = Bbox([middle - half, middle + half])
            if all(ax.bbox.contains(*corner) for corner in box.get_points()) and not box.count_overlaps(taken):
                taken.append(box)
                text.set_position(tuple(to_data(middle)))
                if gap > _GAPS[0]:
                    ax.plot(*to_data([centre, anchor]).T, color="0.65", lw=0.6, scalex=False, scaley=False)
                break
