"""Warnings about a GP that was fitted without error, and should not be trusted."""

import warnings

import numpy as np
from jaxtyping import Float, Int

from drbm_gp.training.hyperparameters import Hyperparameters

_NAMED_ROWS = 5


def warn_of_wild_targets(
    y: Float[np.ndarray, " rows"], error: Float[np.ndarray, " rows"], numbers: Int[np.ndarray, " rows"]
) -> None:
    """Names, by their `numbers`, the few rows whose `error` when left out dwarfs that of the others."""
    if len(y) < 10:
        return
    size = np.abs(error)
    usual = np.argsort(size)[: -max(1, len(y) // 20)]
    wild = size > max(8 * np.sqrt(np.mean(size[usual] ** 2)), 2 * y[usual].std())
    wild &= (y < y[usual].min()) | (y > y[usual].max()) | (size**2 > np.sum(size**2) / 2)
    # Targets that take a few values, one of them rare, are not wild; nor are the neighbours that a wild one misled.
    wild &= size > size.max() / 3
    if np.ptp(y[usual]) > 0 and (rows := np.flatnonzero(wild)).size:
        worst = rows[np.argsort(-size[rows])[:_NAMED_ROWS]]
        named = ", ".join(f"row {numbers[i]} ({y[i]:.6g})" for i in worst)
        more = f" and {len(rows) - len(worst)} more" * (len(rows) > len(worst))
        warnings.warn(
            f"the target of {named}{more}, counting the labelled rows from 0, is far from what the others predict, "
            "and can spoil the whole fit: check it, drop it, or transform the targets",
            stacklevel=2,
        )


def warn_if_no_better_than_a_constant(loss: float, constant_loss: float, labels: int) -> None:
    """Warns unless the held-out loss is lower than a constant's by more than fitting a kernel gains by chance."""
    if labels >= 10 and constant_loss > 0 and loss > constant_loss * (1 - max(4 / labels, 0.01)):
        warnings.warn(
            "on held-out labels the model is no better than a constant: the inputs may say nothing of the target, "
            "or it may take more labels, more inducing points, or ard=True if only a few columns matter",
            stacklevel=2,
        )


def warn_of_bounds(hyper: Hyperparameters, lower: Hyperparameters, upper: Hyperparameters, error: float) -> None:
    """Warns of a bound that limits the fit, given its held-out squared error.

    No noise in float64, a huge variance for a nearly linear function, and ARD's dropping a column are all sound.
    """
    if np.min(hyper.log_beta) < lower.log_beta + 0.01 or np.min(hyper.log_beta) > upper.log_beta - 0.01:
        warnings.warn(
            "the length scale ended on its bound, far from the spread of the inputs: "
            "look for far outliers among them, or transform them",
            stacklevel=2,
        )
    if hyper.log_noise.dtype == np.float32 and hyper.log_noise < lower.log_noise + 0.01 and error < 10 * hyper.noise:
        warnings.warn(
            "the noise ended on its bound in float32, which limits the accuracy: use precision='float64'", stacklevel=2
        )
