"""Learning where runs fail."""

import warnings
from typing import Any

import jax
from jaxtyping import Bool, Float

from drbm_gp import deep_kernel, gp
from drbm_gp._pytrees import Module, namespace
from drbm_gp.campaigns.coordinates import Coordinates
from drbm_gp.data.columns import Encoded
from drbm_gp.deep_kernel.inference import Known

# Each coordinate gets its own length scale, if there are at most this many: runs mostly fail for one or two reasons.
_MOST_FOR_ARD = 64
# A run needs a chance of success of 0.7. With 0.5, half of the runs at the edge of a failing region fail. Where many
# runs fail, as they may at random, nine tenths of the usual chance are enough.
_ENOUGH = 0.7
_OF_USUAL = 0.9
# Steeper than the log of any gain that could matter.
_WALL = 1e4


class Success(Module):
    """The log of the chance that a run does not fail, by a GP classifier of its coordinates."""

    coordinates: Coordinates
    fitted: deep_kernel.Fitted
    log_least: Any
    has_failures: Any

    def __call__(self, rows: Encoded) -> Float[Any, " rows"]:
        log_chance = deep_kernel.log_probabilities(self.fitted, self.coordinates(rows))[:, 1]
        return namespace(log_chance).where(self.has_failures, log_chance, 0)

    def is_likely(self, rows: Encoded) -> Bool[Any, " rows"]:
        """Which rows have the least chance that a run needs."""
        return self(rows) >= self.log_least

    def log_weight(self, rows: Encoded) -> Float[Any, " rows"]:
        """That of a row's gain: its chance, with a wall below the least.

        A failed run teaches the model of the outcome nothing, so the gain to expect where runs fail never falls.
        Weighted by the chance alone, most runs go on failing.
        """
        log_chance = self(rows)
        return log_chance + _WALL * (log_chance - self.log_least).clip(max=0)


def fit_success(coordinates: Coordinates, runs: Encoded, worked: Known, failed: Known) -> Success:
    """From encoded runs, of which those count that `worked` or `failed`."""
    xp, x, known = namespace(runs, worked, failed), coordinates(runs), worked | failed
    model = deep_kernel.DeepKernel(
        None, gp.kernels.Matern52() + gp.kernels.Linear(), gp.likelihoods.Bernoulli("probit")
    )
    recipe = deep_kernel.Recipe(ard=1 < x.shape[1] <= _MOST_FOR_ARD, validation_fraction=0)
    with warnings.catch_warnings(action="ignore"):  # Runs may well fail at random.
        fitted, _ = deep_kernel.fit(jax.random.key(0), model, x, xp.where(failed, -1.0, 1.0), recipe, known=known)
    least = xp.minimum(_ENOUGH, _OF_USUAL * worked.sum() / known.sum())
    return Success(coordinates, fitted, xp.log(least), failed.any())
