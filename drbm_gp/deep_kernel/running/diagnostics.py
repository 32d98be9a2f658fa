"""From a fit's report to warnings."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from drbm_gp._warnings import warn
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel.fitted import Fitted
from drbm_gp.deep_kernel.fitting.finishing import Report
from drbm_gp.deep_kernel.fitting.recipes import Recipe

_NAMED_ROWS = 5
# The noise limits the accuracy if the held-out squared error is less than this many times it.
_TIMES_NOISE = 10


def of_labels(report: Any, y: Any, rows: Int[np.ndarray, " labels"]) -> list[str]:
    """The messages that any model of the targets y may earn. `rows` are the numbers by which the user knows those."""
    messages = []
    if report.outliers.any():
        # Labels may have their known variances beside them.
        values = y if y.shape == report.outliers.shape else y[:, 0]
        named = _named(rows[report.outliers.nonzero()[0]], values[report.outliers])
        messages.append(
            f"the target of {named}, counting the labelled rows from 0, is "
            "far beyond the others, and the inputs do not explain it: it is taken for an outlier, and only widens "
            "the intervals near it"
        )
    if not report.has_skill:
        messages.append(
            "on held-out labels the model is no better than a constant: the inputs may say nothing of the target, "
            "or it may take more labels, more inducing points, or ard=True if only a few columns matter"
        )
    return messages


def warn_of(
    fitted: Fitted,
    report: Report,
    recipe: Recipe,
    y: Any,
    rows: Int[np.ndarray, " labels"],
    unconverged: type[Warning] = UserWarning,
    which: str = "",
) -> None:
    """Issues the warnings of a GP that is kept, each followed by `which` target it is of."""
    messages = of_labels(report, y, rows)
    is_too_few = recipe.validation_fraction and len(y) < FEWEST_TO_HOLD_OUT
    if is_too_few and recipe.fine_tune and fitted.model.network is not None:
        messages.append(f"{len(y)} labels are too few to fine-tune on; the network stays as it is")
    if report.jitter > 0:
        messages.append(f"the kernel matrix was singular; {report.jitter:.2g} was added to its diagonal")
    if report.length_at_bound:
        messages.append(
            "the length scale ended on its bound, far from the spread of the inputs: "
            "look for far outliers among them, or transform them"
        )
    is_limited = report.noise_at_bound and report.loss < _TIMES_NOISE * np.max(fitted.calibration.noise)
    if is_limited and fitted.precision == "float32":
        messages.append("the noise ended on its bound in float32, which limits the accuracy: use precision='float64'")
    for message in messages:
        warn(message + which)
    if not report.converged:
        warn("expectation propagation did not converge" + which, unconverged)


def _named(rows: Int[np.ndarray, " few"], y: Float[np.ndarray, " few"]) -> str:
    """The first few rows, each with its target."""
    named = ", ".join(f"row {i} ({value:.6g})" for i, value in zip(rows[:_NAMED_ROWS], y, strict=False))
    return f"{named} and {len(y) - _NAMED_ROWS} more" if len(y) > _NAMED_ROWS else named
