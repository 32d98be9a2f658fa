"""Warnings about a GP that was fitted without error, and should not be trusted."""

import warnings

import numpy as np
from jaxtyping import Float, Int

from drbm_gp import gp
from drbm_gp._pytrees import leaves_named
from drbm_gp.deep_kernel.calibration import held_out_losses
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.splitting import FEWEST_TO_HOLD_OUT

_NAMED_ROWS = 5


def warn_of_wild_targets(
    y: Float[np.ndarray, " rows"], error: Float[np.ndarray, " rows"], numbers: Int[np.ndarray, " rows"]
) -> None:
    """Names, by their `numbers`, the few rows whose `error` when left out dwarfs that of the others."""
    if len(y) < FEWEST_TO_HOLD_OUT:
        return
    size = np.abs(error)
    usual = np.argsort(size)[: -max(1, len(y) // 20)]
    wild = size > max(8 * np.sqrt(np.mean(size[usual] ** 2)), 2 * y[usual].std())
    wild &= (y < y[usual].min()) | (y > y[usual].max()) | (size**2 > np.sum(size**2) / 2)
    # Targets that take a few values, one of them rare, are not wild; nor are the neighbours that a wild one misled.
    wild &= size > size.max() / 3
    if np.ptp(y[usual]) > 0 and (rows := np.flatnonzero(wild)).size:
        worst = rows[np.argsort(-size[rows])]
        warnings.warn(
            f"the target of {name_rows(numbers[worst], y[worst])}, counting the labelled rows from 0, "
            "is far from what the others predict, "
            "and can spoil the whole fit: check it, drop it, transform the targets, or use likelihood='student_t'",
            stacklevel=2,
        )


def name_rows(numbers: Int[np.ndarray, " rows"], y: Float[np.ndarray, " rows"]) -> str:
    """The first few rows, each with its target."""
    named = ", ".join(f"row {i} ({value:.6g})" for i, value in zip(numbers[:_NAMED_ROWS], y, strict=False))
    return named + f" and {len(y) - _NAMED_ROWS} more" * (len(y) > _NAMED_ROWS)


def judge(likelihood: gp.Likelihood, latent: gp.Moments, y: np.ndarray) -> Float[np.ndarray, " rows"]:
    """The losses of held-out predictions. Warns unless they beat their own average by more than chance."""
    mean, variance = map(np.asarray, latent)
    blind = gp.Moments(0 * mean + mean.mean(axis=0), 0 * mean + mean.var(axis=0) + variance.mean(axis=0))
    losses = np.asarray(held_out_losses(likelihood, latent, y))
    loss, constant = losses.mean(), float(np.mean(held_out_losses(likelihood, blind, y)))
    if (
        len(y) >= FEWEST_TO_HOLD_OUT
        and np.nanmax(y) > np.nanmin(y)
        and constant - loss < abs(constant) * max(4 / len(y), 0.01)
    ):
        warnings.warn(
            "on held-out labels the model is no better than a constant: the inputs may say nothing of the target, "
            "or it may take more labels, more inducing points, or ard=True if only a few columns matter",
            stacklevel=2,
        )
    return losses


def warn_of_bounds(model: DeepKernel, bounds: list[DeepKernel], error: float) -> None:
    """Warns of a bound that limits the fit, given its held-out squared error.

    No noise in float64, a huge variance for a nearly linear function, and ARD's dropping a column are all sound.
    """

    def with_bounds(name: str) -> list:
        found = zip(*(leaves_named(tree[1:], name) for tree in (model, *bounds)), strict=True)
        return [triple for triple in found if triple[0] is not None]

    shortest = [(np.min(b), low, high) for b, low, high in with_bounds("log_beta")]
    if any(b < low + 0.01 for b, low, _ in shortest) or all(b > high - 0.01 for b, _, high in shortest or [(0, 0, 1)]):
        warnings.warn(
            "the length scale ended on its bound, far from the spread of the inputs: "
            "look for far outliers among them, or transform them",
            stacklevel=2,
        )
    if any(
        v.dtype == np.float32 and v < low + 0.01 and error < 10 * np.exp(v) for v, low, _ in with_bounds("log_noise")
    ):
        warnings.warn(
            "the noise ended on its bound in float32, which limits the accuracy: use precision='float64'", stacklevel=2
        )
