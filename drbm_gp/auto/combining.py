"""Weighting the members by their held-out predictions, and what the weighted whole predicts."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp.auto.members import Member, Targets
from drbm_gp.deep_kernel.model import Inputs

_RESAMPLES, _LEAST_WEIGHT = 30, 0.02


class Ensemble(NamedTuple):
    """Members, their weights, and the bounds on each one's mean, which keep a linear kernel from running away."""

    members: tuple[Member, ...]
    weights: Float[np.ndarray, " members"]
    bounds: tuple[float, float]

    def __call__(self, x: Inputs) -> gp.Moments:
        means, variances = map(jnp.stack, zip(*(member(x) for member in self.members), strict=True))
        return mixed(self.weights, means, variances, self.bounds)


def mixed(
    weights: Float[Any, " members"],
    means: Float[Any, "members rows outputs"],
    variances: Float[Any, "members rows"],
    bounds: tuple[float, float],
) -> gp.Moments:
    """m = Σ wᵢ m̃ᵢ for the means m̃ within the bounds, and v = Σ wᵢ (vᵢ + (mᵢ − m)²): disagreement is doubt too."""
    mean: Array = (weights[:, None, None] * means.clip(*bounds)).sum(axis=0)
    return gp.Moments(mean, (weights[:, None] * (variances + ((means - mean) ** 2).mean(axis=2))).sum(axis=0))


def stack(rng: np.random.Generator, means: Float[np.ndarray, "members labels outputs"], y: Targets) -> np.ndarray:
    """The w ≥ 0 with Σw = 1 that minimises ‖y − Σ wᵢ mᵢ‖², averaged over resamples of the labels.

    Weights under 0.02 are dropped.

    >>> y = np.linspace(-1, 1, 20)[:, None]
    >>> stack(np.random.default_rng(0), np.stack([y + 1, y - 3, 9 + y**2]), y).round(1).tolist()[1]
    0.2
    """
    errors, total = means - y, np.zeros(len(means))
    errors /= np.sqrt(np.mean(errors**2, axis=(1, 2)).min() * y.size) + 1e-150
    for _ in range(_RESAMPLES):
        # With a row that asks for Σw = 1, the solution is that of the constrained problem up to a factor.
        A = np.vstack([errors[:, rng.integers(len(y), size=len(y))].reshape(len(means), -1).T, np.ones(len(means))])
        w = scipy.optimize.nnls(A, np.arange(len(A)) == len(A) - 1, maxiter=100 * len(means))[0]
        total += w / w.sum()
    total[total < min(_LEAST_WEIGHT * _RESAMPLES, total.max())] = 0
    return total / total.sum()
