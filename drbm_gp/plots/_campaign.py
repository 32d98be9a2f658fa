"""What a campaign with several objectives has found."""

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from drbm_gp.data.goals import Goals
from drbm_gp.plots._figure import LITERAL, colour, legend, panels


def pareto_front(model: Any, goal: Any, proposed: Any = None) -> Figure:
    """A regressor's runs in each pair of the goal's objectives, with their front, and the intervals of any `proposed`.

    A run that breaks a bound, or lacks a bounded target, is hollow.
    """
    names = getattr(model, "target_names_", None)
    if not (names and isinstance(goal, dict) and len((goals := Goals.of(goal, names)).signs) > 1):
        raise ValueError("a Pareto front needs a regressor, and a goal that maximises or minimises several targets")
    y = model.held_out_[[f"y_{name}" for name in names]].to_numpy(float)
    met, front = goals.are_met(y), goals.front(y)
    pairs = list(itertools.combinations(zip(goals.targets, goals.signs, strict=False), 2))
    figure, axes = panels(len(pairs), (5.6, 4.4))
    for ax, pair in zip(axes, pairs, strict=True):
        columns = [j for j, _ in pair]
        a, b = y[:, columns].T
        drawn: dict[str, Any] = {"runs": ax.scatter(a[met], b[met], s=18, color="0.65")}
        if len(goals.lower):
            drawn["out of bounds"] = ax.scatter(a[~met], b[~met], s=18, facecolor="none", edgecolor="0.65")
        steps: dict[str, Any] = {"drawstyle": "steps-pre" if len(pairs) == 1 else None}
        style = "o-" if len(pairs) == 1 else "o"
        drawn["Pareto front"] = ax.plot(a[front][::-1], b[front][::-1], style, color=colour(0), ms=5, **steps)[0]
        if proposed is not None:
            mean = model.predict(proposed)[:, columns]
            reach = np.abs(np.array(model.predict_interval(proposed))[..., columns] - mean)
            drawn["proposed, with 95% intervals"] = ax.errorbar(
                mean[:, 0], mean[:, 1], reach[..., 1], reach[..., 0], fmt="D", color=colour(1), ms=5, elinewidth=0.7
            )
        titles = [f"{names[j]} ({'more' if sign > 0 else 'less'} is better)" for j, sign in pair]
        ax.set_xlabel(titles[0], **LITERAL)
        ax.set_ylabel(titles[1], **LITERAL)
    legend(axes[0], drawn.values(), drawn)
    return figure
