"""Weighting the members by their held-out predictions, and what the weighted whole predicts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp.auto.members import Member, Targets
from drbm_gp.deep_kernel.conditioning import embed, explained
from drbm_gp.deep_kernel.model import Inputs
from drbm_gp.deep_kernel.padding import extended
from drbm_gp.engine.rows import Rows, call_on_rows
from drbm_gp.gp.acquisition import Covariance

_RESAMPLES, _LEAST_WEIGHT, _RIDGE = 30, 0.02, 30


class Ensemble(NamedTuple):
    """Members, their weights, and the bounds on each one's mean, which keep a linear kernel from running away."""

    members: tuple[Member, ...]
    weights: Float[np.ndarray, " members"]
    bounds: tuple[float, float]

    def __call__(self, x: Inputs) -> gp.Moments:
        means, variances = map(jnp.stack, zip(*(member(x) for member in self.members), strict=True))
        return mixed(self.weights, means, variances, self.bounds)

    def predict(self, x: Rows) -> gp.Moments:
        """On the host, member by member, so that another choice of members compiles nothing."""
        return mixed(self.weights, *self._each(x), self.bounds)

    def _each(self, x: Rows) -> tuple[Any, Any]:
        return jax.tree.map(lambda *parts: np.stack(parts), *(call_on_rows(m.widened(), x) for m in self.members))

    def joint(self, x: Rows) -> tuple[Float[np.ndarray, "rows outputs"], Covariance, float]:
        """The mean, the covariance whose diagonal is the variance of `mixed`, and the noise of a label."""
        (means, variances), parts, deviations, noise = self._each(x), [], [], 0.0
        mean = mixed(self.weights, means, variances, self.bounds).mean
        for weight, member, own in zip(self.weights, self.members, means, strict=True):
            f, noise = embed(member.view, x, float), noise + weight * member.alpha * member.noise
            e = explained(member.kernel, member.basis, member.posterior.root, f)
            parts.append((weight * member.alpha, member.kernel, f, e))
            deviations.append((own - mean).T * np.sqrt(weight / mean.shape[1]))
        return mean, Covariance(tuple(parts), np.concatenate(deviations)), noise  # type: ignore[arg-type, return-value]

    def extended(self, x: Rows, y: Targets) -> "Ensemble":
        """Given more labels. y holds all of them, and ends with those of x."""

        def extend(member: Member) -> Member:
            f = embed(member.view, x, float)
            posterior, _ = extended(member.kernel, member.basis, member.posterior, f, member.noise, y[-len(x) :].T)
            return member._replace(basis=np.r_[member.basis, f], posterior=posterior)

        return Ensemble(tuple(map(extend, self.members)), self.weights, bounds_of(y))

    def left_out(self, y: Targets) -> gp.Moments:
        """For each label, given the others."""
        each = [gp.leave_one_out(member.posterior, y.T) for member in self.members]  # type: ignore[arg-type]
        variances = [m.alpha * np.maximum(v - m.noise, 0) for m, (_, v) in zip(self.members, each, strict=True)]
        return mixed(self.weights, np.stack([mean.T for mean, _ in each]), np.stack(variances), self.bounds)


def bounds_of(y: Targets) -> tuple[float, float]:
    """A mean may pass the labels' range by a quarter of it."""
    return float(y.min() - np.ptp(y) / 4), float(y.max() + np.ptp(y) / 4)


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
    """The w ≥ 0 with Σw = 1 that minimises ‖y − Σ wᵢ mᵢ‖² + 30 e ‖w‖², averaged over resamples of the labels.

    e is the best member's mean squared error on a label. Weights under 0.02 are dropped.

    >>> y = np.linspace(-1, 1, 2000)[:, None]
    >>> stack(np.random.default_rng(0), np.stack([y + 1, y - 3]), y).round(2).tolist()
    [0.75, 0.25]
    """
    errors, total = means - y, np.zeros(len(means))
    errors /= np.sqrt(np.mean(errors**2, axis=(1, 2)).min() * y.size) + 1e-150
    # With a row that asks for Σw = 1, the solution is that of the constrained problem up to a factor.
    fixed = np.vstack([np.sqrt(_RIDGE / len(y)) * np.eye(len(means)), np.ones(len(means))])
    for _ in range(_RESAMPLES):
        A = np.vstack([errors[:, rng.integers(len(y), size=len(y))].reshape(len(means), -1).T, fixed])
        w = scipy.optimize.nnls(A, np.arange(len(A)) == len(A) - 1, maxiter=100 * len(means))[0]
        total += w / w.sum()
    total[total < min(_LEAST_WEIGHT * _RESAMPLES, total.max())] = 0
    return total / total.sum()
