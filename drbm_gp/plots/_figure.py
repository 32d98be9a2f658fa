"""What all figures share: their look, literal text, and saving."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from drbm_gp.storage.atomic import atomic_write

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for any text that the caller supplies
GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 1, "linestyle": "--", "zorder": 1}

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")  # colour-blind safe


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Writes the figure atomically, in the format of the suffix (PNG without one)."""
    with atomic_write(path) as temporary:
        figure.savefig(temporary, format=Path(path).suffix.removeprefix(".").lower() or "png", dpi="figure")


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def line_style(index: int) -> dict[str, Any]:
    """The look of the `index`-th line of a plot; dashes tell lines apart once the colours run out."""
    return {"color": colour(index), "linestyle": ("-", "--", ":")[index // len(_COLOURS) % 3], "linewidth": 1.6}


def panels(count: int, size: tuple[float, float], columns: int = 4) -> tuple[Figure, list[Axes]]:
    """A figure of `count` axes, each `size` inches, in rows of at most `columns`."""
    if count < 1:
        raise ValueError("There is nothing to plot.")
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(columns * size[0], rows * size[1]), dpi=120, layout="constrained")
    FigureCanvasAgg(figure)
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    return figure, axes


def plot(xlabel: str, ylabel: str, size: tuple[float, float] = (6, 4)) -> tuple[Figure, Axes]:
    """A figure of one labelled pair of axes."""
    figure, (ax,) = panels(1, size)
    ax.set_xlabel(xlabel, **LITERAL)
    ax.set_ylabel(ylabel, **LITERAL)
    return figure, ax


def legend(ax: Axes, handles: Iterable[Any], names: Iterable[object]) -> None:
    """Adds a legend. Names are set afterwards, as matplotlib may drop those that begin with `_`."""
    handles = list(handles)
    box = ax.legend(handles, ["name"] * len(handles), fontsize=9, edgecolor="none")
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=str(name), **LITERAL)


def freeze_layout(figure: Figure) -> None:
    """Lays the figure out for good, so that what is then placed in display coordinates stays apart."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
