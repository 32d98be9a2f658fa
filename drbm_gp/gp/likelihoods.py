"""The likelihoods of numbers and of classes, as small pytrees."""

import functools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Int

from drbm_gp._pytrees import namespace, static
from drbm_gp.gp import inducing, joint, links, regression
from drbm_gp.gp.inference import Inference, Likelihood, Prior, Targets, require_targets
from drbm_gp.gp.linalg import Scalar, Vector, add_diagonal, cholesky
from drbm_gp.gp.links import Link, Moments, Values
from drbm_gp.gp.posterior import Posterior
from drbm_gp.gp.propagation import Sites, cavity

__all__ = [
    "Bernoulli", "Gaussian", "Inference", "LeastSquares", "LeastSquaresClasses", "Likelihood", "OneAgainstRest", "signs"
]  # fmt: skip

# A class without a label is taken to have this share.
_LEAST_SHARE = 1e-3
# Least squares shrinks its estimate of a probability. This power undoes that on most tables, before any calibration.
_POWER_OF_LIFT = 2.0
# A row's lift is halved where its latent variance is this many times the variance of the labels.
_VARIANCE_TO_HALVE = 2.0


def signs(classes: Int[np.ndarray, " labels"], count: int) -> Targets:
    """Class indices as a classifier's likelihood takes them: ±1, with a column for each of more than two classes.

    >>> from drbm_gp.gp.likelihoods import signs
    >>> print(signs(np.array([0, 1, 1]), count=2))
    [-1.  1.  1.]
    """
    return 2.0 * (classes if count == 2 else classes[:, None] == np.arange(count)) - 1


def _classes(y: Targets) -> Int[np.ndarray, " labels"]:
    """The inverse of `signs`."""
    return y.argmax(axis=1) if y.ndim == 2 else 1 * (y > 0)


class Gaussian(Likelihood):
    """y = f + ε with ε ~ N(0, σ²) (Eq. 1), inferred exactly. A `log_noise` of None is σ² = 0.1 until it is fitted.

    Its loss is the squared error, which ignores over-confidence: calibration mends that afterwards.
    """

    log_noise: float | Scalar | None = None

    additive: ClassVar[bool] = True
    normal_errors: ClassVar[bool] = True
    conjugate: ClassVar[bool] = True

    @property
    def noise(self) -> float | Scalar:
        """σ²."""
        return 0.1 if self.log_noise is None else namespace(self).exp(self.log_noise)

    def log_density(self, y: Values, f: Values) -> Values:
        return self.log_predictive(Moments(f, jnp.zeros(())), y)

    def log_predictive(self, latent: Moments, y: Vector) -> Vector:
        return norm.logpdf(y, latent.mean, jnp.sqrt(latent.variance + self.noise))

    def loss(self, latent: Moments, y: Vector) -> Vector:
        return (y - latent.mean) ** 2

    def cold_start(self, y: Vector) -> None:
        return None

    def log_evidence(self, K: Prior, y: Vector, warm: None) -> tuple[Scalar, None]:
        if isinstance(K, inducing.LowRank):
            return inducing.sparse_log_marginal(K, self.noise, y), None
        return regression.log_marginal(add_diagonal(K, self.noise), y), None

    def condition(self, K: Prior, y: Vector) -> tuple[Posterior, Inference]:
        if isinstance(K, inducing.LowRank):
            sites: Any = Sites(1 / jnp.asarray(self.noise), y / self.noise)
            mean, variance = cavity(inducing.site_posterior(K._replace(residual=jnp.zeros(())), *sites)[0], sites)
            left_out, evidence = Moments(mean, variance + K.residual), self.log_evidence(K, y, None)[0]
            inference = Inference(evidence, jnp.zeros((), y.dtype), jnp.array(True), left_out)
            return inducing.sparse_condition(K, self.noise, y), inference
        L, jitter, failed = cholesky(add_diagonal(K, self.noise))
        posterior = regression.condition_on_factor(L, y)
        mean, variance = joint.leave_one_out(posterior, y)
        left_out = Moments(mean, jnp.maximum(variance - self.noise, 0))
        return posterior, Inference(regression.log_density(L, y), jitter, ~failed, left_out)

    def location(self, y: Targets) -> tuple[Any, Any]:
        xp, y = namespace(y), self.plain(y)
        varies = xp.nanmax(y) > xp.nanmin(y)
        return xp.where(varies, xp.nanmean(y), xp.nanmin(y)), xp.where(varies, xp.nanstd(y), 1)

    def usual_noise(self, y: Targets) -> Any:
        return self.noise

    def exact_noise(self, y: Targets) -> Any:
        return namespace(self, y).full(len(y), self.noise, y.dtype)

    def working_noise(self, y: Targets) -> Any:
        return self.usual_noise(y)


class LeastSquares(Gaussian):
    """`Gaussian` for y, or for each of its columns on one kernel and noise. They share the posterior's root."""

    def log_predictive(self, latent: Moments, y: Array) -> Vector:
        return super().log_predictive(latent, y).reshape(len(y), -1).sum(axis=1)

    def loss(self, latent: Moments, y: Array) -> Vector:
        return super().loss(latent, y).reshape(len(y), -1).sum(axis=1)

    def log_evidence(self, K: Prior, y: Array, warm: None) -> tuple[Scalar, None]:
        each = jax.vmap(lambda column: Gaussian.log_evidence(self, K, column, None)[0], 1)
        return each(y.reshape(len(y), -1)).sum(), None

    def condition(self, K: Prior, y: Array) -> tuple[Posterior, Inference]:
        one = functools.partial(Gaussian(self.log_noise).condition, K)
        if y.ndim == 1:
            return one(y)
        first: Any = 0
        second: Any = 1
        shared: Any = None
        axes = Posterior(first, shared), Inference(first, shared, shared, Moments(second, second))
        posterior, each = jax.vmap(one, 1, axes)(y)
        return posterior, each._replace(log_evidence=each.log_evidence.sum())

    def check_targets(self, y: Targets) -> None:
        require_targets(y, "a vector or a matrix", y.ndim in (1, 2))


class LeastSquaresClasses(LeastSquares):
    """Classes by least squares on their `signs`, which is far cheaper than expectation propagation.

    Least squares expects a row to have πₖ + mₖ of class k, for the class's share πₖ, with some variance vₖ. Then

        log p(y = k | x) = log πₖ + 2 asinh(mₖ / (πₖ (1 + v̄ / 2u))) + const,

    where u is the mean of πₖ (1 − πₖ). The asinh is a logarithm of the lift that also takes one below zero, so a rare
    class needs less of a row than a common one. Far from the labels v̄ grows, and the shares are all that is left.

    Attributes:
      mean: that of the signs, 2π − 1. With None, the classes are equally common.
    """

    mean: Float[Any, "*classes"] | None = None

    additive: ClassVar[bool] = False
    normal_errors: ClassVar[bool] = False

    def log_probabilities(self, latent: Moments) -> Float[Array, "n classes"]:
        """log p(y | x) for each class, given the moments of the signs."""
        return jax.nn.log_softmax(self.log_odds(latent))

    def log_odds(self, latent: Moments) -> Float[Any, "n classes"]:
        """The same up to a constant for each row."""
        xp, (mean, variance) = namespace(self, latent), latent
        usual = xp.broadcast_to(self._mean_like(mean), mean[:1].shape).astype(mean.dtype)
        if mean.ndim == 1:
            mean, usual = (xp.stack([-part, part], axis=1) for part in (mean, usual))
        shares = xp.maximum((usual + 1) / 2, _LEAST_SHARE)
        variance = variance.reshape(len(mean), -1).mean(axis=1, keepdims=True) / 4
        fading = 1 + variance / (_VARIANCE_TO_HALVE * xp.maximum(xp.mean(shares * (1 - shares)), _LEAST_SHARE))
        return xp.log(shares) + _POWER_OF_LIFT * xp.arcsinh((mean - usual) / 2 / shares / fading)

    def log_predictive(self, latent: Moments, y: Array) -> Vector:
        """That of each label's class. Like the labels, the moments are standardised."""
        log_p = self.log_probabilities(Moments(self._mean_like(y) + 2 * latent.mean, 4 * latent.variance))
        return jnp.take_along_axis(log_p, self.classes(y)[:, None], axis=1)[:, 0]

    def log_alone(self, y: Array) -> Vector:
        return LeastSquares(self.log_noise).log_alone(y)

    def _mean_like(self, y: Any) -> Any:
        even = 0.0 if y.ndim == 1 else 2 / y.shape[1] - 1
        return even if self.mean is None else self.mean

    def location(self, y: Targets) -> tuple[Any, Any]:
        """The standardised labels are the indicators of the classes, less their shares."""
        return namespace(y).nanmean(y, axis=0), 2.0

    def classes(self, y: Targets) -> Any:
        return _classes(y)

    def for_classes(self, count: int) -> "LeastSquaresClasses":
        """The same likelihood, for this many classes, whose shares are not known."""
        return self.replace(mean=None)

    def usual_noise(self, y: Targets) -> Any:
        return 0.0

    def working_noise(self, y: Targets) -> Any:
        return self.noise


class Bernoulli(Likelihood):
    """p(y | f) = g(y f) for y in {−1, 1}, with g the logistic function or the probit. Its loss is the Brier score."""

    link: Link = static(default="logistic")

    # Log odds, for labels of ±1.
    latent_scale: ClassVar[float] = 4.0

    def log_density(self, y: Values, f: Values) -> Values:
        return (jax.nn.log_sigmoid if self.link == "logistic" else norm.logcdf)(y * f)

    def tilted_moments(self, cavity: Moments, y: Values) -> tuple[Values, Moments]:
        return links.tilted_moments(cavity, y, self.link)

    def log_probabilities(self, latent: Moments) -> Float[Array, "n classes"]:
        """log p(y | x) for each class (Eq. 6)."""
        return jnp.stack([self.log_predictive(latent, y) for y in jnp.array([-1, 1])], axis=1)

    def mix(self, weights: Float[Any, " members"], each: Moments, error: Any) -> Moments:
        """The mean of m / √(1 + v), which sets a probit's probability: log odds have no common scale."""
        score = (weights * each.mean / (1 + each.variance) ** 0.5).sum(axis=-1)
        variance = (weights * each.variance).sum(axis=-1)
        return Moments(score * (1 + variance) ** 0.5, variance)

    def log_alone(self, y: Array) -> Vector:
        return jnp.full(len(y), math.log(0.5) * y[0].size, y.dtype)

    def loss(self, latent: Moments, y: Array) -> Vector:
        return (1 - jnp.exp(self.log_predictive(latent, y))) ** 2

    def check_targets(self, y: Targets) -> None:
        super().check_targets(y)
        links.check_signs(jnp.asarray(y))

    def classes(self, y: Targets) -> Any:
        return _classes(y)

    def for_classes(self, count: int) -> "Bernoulli":
        """The likelihood with this link for this many classes."""
        return (Bernoulli if count == 2 else OneAgainstRest)(self.link)


class OneAgainstRest(Bernoulli):
    """A latent function for each class, on one kernel. y, of −1 and 1, and the moments have a column for each."""

    def log_probabilities(self, latent: Moments) -> Float[Array, "n classes"]:
        return links.log_class_probabilities(latent, self.link)

    def log_predictive(self, latent: Moments, y: Array) -> Vector:
        return jnp.sum(self.log_probabilities(latent), axis=1, where=y > 0)

    def log_evidence(self, K: Prior, y: Array, warm: Sites) -> tuple[Scalar, Sites]:
        binary = super().log_evidence
        each, sites = jax.lax.map(lambda one: binary(K, *one), jax.tree.map(jnp.transpose, (y, warm)))
        return each.sum(), jax.tree.map(jnp.transpose, sites)

    def condition(self, K: Prior, y: Array) -> tuple[Posterior, Inference]:
        posterior, each = jax.lax.map(functools.partial(super().condition, K), y.T)
        left_out = jax.tree.map(jnp.transpose, each.left_out)
        return posterior, Inference(each.log_evidence.sum(), each.jitter.max(), each.converged.all(), left_out)

    def check_targets(self, y: Targets) -> None:
        require_targets(y, "a column for each class", y.ndim == 2)
        links.check_signs(jnp.asarray(y))
