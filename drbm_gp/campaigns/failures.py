"""Learning where runs fail."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from drbm_gp import deep_kernel, gp
from drbm_gp._pytrees import Module
from drbm_gp.campaigns.coordinates import Coordinates
from drbm_gp.data.columns import Encoded
from drbm_gp.engine.rows import thin

# Expectation propagation takes about a second on this many runs of each kind.
_MOST_RUNS = 256
# Each coordinate gets its own length scale, if there are at most this many: runs mostly fail for one or two reasons.
_MOST_FOR_ARD = 64
# A run needs this chance of success; a higher one kept campaigns out of regions that they had not tried. Where most
# runs fail, as they may at random, it needs this share of the usual chance.
_ENOUGH = 0.5
_OF_USUAL = 0.9
# Steeper than the log of any gain that could matter.
_WALL = 1e4


class Success(Module):
    """The log of the chance that a run does not fail, by a GP classifier of its coordinates."""

    coordinates: Coordinates
    fitted: deep_kernel.Fitted
    log_least: Any

    def __call__(self, rows: Encoded) -> Float[Any, " rows"]:
        return deep_kernel.log_probabilities(self.fitted, self.coordinates(rows))[:, 1]

    def log_weight(self, rows: Encoded) -> Float[Any, " rows"]:
        """That of a row's gain: its chance, with a wall below the least.

        A failed run teaches the model of the outcome nothing, so the gain to expect where runs fail never falls.
        Weighted by the chance alone, most runs go on failing.
        """
        log_chance = self(rows)
        return log_chance + _WALL * (log_chance - self.log_least).clip(max=0)


def fit_success(key: PRNGKeyArray, coordinates: Coordinates, worked: Encoded, failed: Encoded) -> Success:
    """From the encoded runs of each kind."""
    share = min(_MOST_RUNS / max(len(worked), len(failed)), 1)
    worked, failed = (rows[thin(np.arange(len(rows)), max(round(share * len(rows)), 1))] for rows in (worked, failed))
    x = coordinates(np.vstack([worked, failed]))
    y = np.r_[np.ones(len(worked)), -np.ones(len(failed))]
    model = deep_kernel.DeepKernel(
        None, gp.kernels.Matern52() + gp.kernels.Linear(), gp.likelihoods.Bernoulli("probit")
    )
    recipe = deep_kernel.Recipe(ard=1 < x.shape[1] <= _MOST_FOR_ARD, validation_fraction=0)
    with warnings.catch_warnings(action="ignore"):  # Runs may well fail at random.
        fitted, _ = deep_kernel.fit(key, model, x, y, recipe)
    return Success(coordinates, fitted, np.log(min(_ENOUGH, _OF_USUAL * np.mean(y > 0))))
