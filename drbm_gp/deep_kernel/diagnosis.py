"""Reasons not to trust a GP that was fitted without error."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from drbm_gp import gp
from drbm_gp._pytrees import leaves_named, map_named
from drbm_gp.data.folds import FEWEST_TO_HOLD_OUT
from drbm_gp.deep_kernel.calibration import held_out_losses
from drbm_gp.deep_kernel.fitted import Member
from drbm_gp.deep_kernel.hyperparameters import box
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.scanning import started
from drbm_gp.gp.inference import Targets

_NAMED_ROWS = 5
# A logarithm within this of its bound has ended on it.
_NEAR = 0.01


def wild_labels(likelihood: gp.Likelihood, y: Targets, left_out: Any) -> Int[np.ndarray, " few"]:
    """The few labels whose error when `left_out`, or else from the median, dwarfs that of the others."""
    if not likelihood.normal_errors or y.ndim > 1 or len(y) < FEWEST_TO_HOLD_OUT:
        return np.empty(0, int)
    size = np.abs(y - (np.median(y) if left_out is None else left_out))
    usual = np.argsort(size)[: -max(1, len(y) // 20)]
    wild = size > max(8 * np.sqrt(np.mean(size[usual] ** 2)), 2 * y[usual].std())
    wild &= (y < y[usual].min()) | (y > y[usual].max()) | (size**2 > np.sum(size**2) / 2)
    # Targets that take a few values, one of them rare, are not wild; nor are the neighbours that a wild one misled.
    wild &= (np.ptp(y[usual]) > 0) & (size > size.max() / 3)
    return np.argsort(-size)[np.flatnonzero(wild[np.argsort(-size)])]


def wild_warning(rows: Int[np.ndarray, " few"], y: Float[np.ndarray, " few"]) -> str:
    return (
        f"the target of {name_rows(rows, y)}, counting the labelled rows from 0, is far from what the others predict, "
        "and can spoil the whole fit: check it, drop it, transform the targets, or use likelihood='student_t'"
    )


def name_rows(rows: Int[np.ndarray, " few"], y: Float[np.ndarray, " few"]) -> str:
    """The first few rows, each with its target."""
    named = ", ".join(f"row {i} ({value:.6g})" for i, value in zip(rows[:_NAMED_ROWS], y, strict=False))
    return f"{named} and {len(y) - _NAMED_ROWS} more" if len(y) > _NAMED_ROWS else named


def no_skill(likelihood: gp.Likelihood, latent: gp.Moments, y: Targets) -> list[str]:
    """A concern, unless held-out predictions beat their own average by more than chance."""
    if len(y) < FEWEST_TO_HOLD_OUT or np.nanmax(y) == np.nanmin(y):
        return []
    mean, variance = map(np.asarray, latent)
    blind = gp.Moments(0 * mean + mean.mean(axis=0), 0 * mean + mean.var(axis=0) + variance.mean(axis=0))
    loss, constant = (held_out_losses(likelihood, moments, y).mean() for moments in (latent, blind))
    if constant - loss >= abs(constant) * max(4 / len(y), 0.01):
        return []
    return [
        "on held-out labels the model is no better than a constant: the inputs may say nothing of the target, "
        "or it may take more labels, more inducing points, or ard=True if only a few columns matter"
    ]


def limiting_bounds(given: DeepKernel, member: Member, y: Targets, error: float) -> list[str]:
    """A concern for each bound that limits the fit of the `given` model, whose held-out squared `error` is known.

    No noise in float64, a huge variance for a nearly linear function, and ARD's dropping a column are all sound.
    """
    without_periods = map_named(given._replace(network=None), log_period=lambda _: 0.0)  # They are slow to start.
    trees = member.model, *box(started(without_periods, member.basis, y), y.dtype)

    def with_bounds(name: str) -> list:
        found = zip(*(leaves_named(tree[1:], name) for tree in trees), strict=True)
        return [triple for triple in found if triple[0] is not None]

    concerns = []
    widths = with_bounds("log_beta")
    too_short = any(np.min(b) < low + _NEAR for b, low, _ in widths)
    too_long = bool(widths) and all(np.min(b) > high - _NEAR for b, _, high in widths)
    if too_short or too_long:
        concerns.append(
            "the length scale ended on its bound, far from the spread of the inputs: "
            "look for far outliers among them, or transform them"
        )
    noise_limits = any(v < low + _NEAR and error < 10 * np.exp(v) for v, low, _ in with_bounds("log_noise"))
    if y.dtype == np.float32 and noise_limits:
        concerns.append("the noise ended on its bound in float32, which limits the accuracy: use precision='float64'")
    return concerns
