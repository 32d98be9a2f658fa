"""What an automatic GP tried, and what it found."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from drbm_gp.plots._figure import GUIDE, LITERAL, colour, legend, panels

_COLUMNS = 20


def model_choice(model: Any, target: int = 0) -> Figure:
    """A fitted automatic GP: each candidate's held-out score and weight, the error to expect, and the main columns.

    Of several targets, the candidates are those of the one with this number.
    """
    table, about = model.candidates_, ""
    if "target" in table:
        name = table.target.unique()[target]
        table, about = table[table.target == name], f" for {name}"
    table = table.sort_values("held_out_score")
    figure, (scores, weights, columns) = panels(3, (4.2, 1.4 + 0.22 * max(len(table), 10)))
    scores.get_gridspec().set_width_ratios([3, 1.5, 2])  # type: ignore[union-attr]
    rows = np.arange(len(table))
    error, spread = (np.ravel(values)[target] for values in (model.expected_error_, model.expected_error_std_))

    scores.scatter(table.held_out_score, rows, s=22, c=np.where(table.weight > 0, colour(0), "0.65"), zorder=2)
    scores.axvspan(max(error - spread, 0), error + spread, color=colour(1), alpha=0.15, linewidth=0)
    line = scores.axvline(error, **GUIDE | {"color": colour(1)})  # type: ignore[arg-type]
    legend(scores, [line], [f"to expect: {error:.3g} ± {spread:.2g}"])
    scores.set_yticks(rows, table.candidate, **LITERAL)
    scores.set_xlabel(f"held-out {'error rate' if hasattr(model, 'classes_') else 'RMSE'}{about}", **LITERAL)
    scores.grid(axis="y", color="0.94")
    weights.barh(rows, table.weight, color=colour(0))
    weights.set(xlabel="weight", yticks=rows, yticklabels=[])

    top = np.argsort(-model.feature_importances_, kind="stable")[:_COLUMNS]
    names = getattr(model, "feature_names_in_", np.char.add("column ", np.arange(model.n_features_in_).astype(str)))
    columns.barh(np.arange(len(top)), model.feature_importances_[top], color=colour(2))
    columns.set_yticks(np.arange(len(top)), names[top], **LITERAL)
    columns.set_xlabel("share of the predictions' variance")
    for ax, count in ((scores, len(rows)), (weights, len(rows)), (columns, len(top))):
        ax.set_ylim(count - 0.4, -0.6)
    return figure
