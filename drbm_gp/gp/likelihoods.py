"""Likelihoods as small pytrees. Each knows how to infer the latent values, so that fitting a GP is written once."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float

from drbm_gp._pytrees import Module
from drbm_gp.gp import inducing, joint, links, regression
from drbm_gp.gp.linalg import Scalar, Square, Vector, add_diagonal, cholesky
from drbm_gp.gp.links import Link, Moments, Values
from drbm_gp.gp.posterior import Posterior
from drbm_gp.gp.propagation import Sites, cavity, ep

__all__ = ["Bernoulli", "Gaussian", "Inference", "LeastSquares", "Likelihood", "OneAgainstRest"]

Prior: TypeAlias = Square | inducing.LowRank

_EP_TOLERANCE = 2e-3
_NODES, _REACH, _ZOOMS = 65, 8.0, 6


class Inference(NamedTuple):
    """What conditioning has to report. `left_out` predicts each latent value from the other labels."""

    log_evidence: Scalar
    jitter: Scalar
    converged: Bool[Array, ""]
    left_out: Moments


class Likelihood(Module):
    """p(y | f), inferred by expectation propagation. A subclass defines `log_density`, which should be concave in f.

    Its fields are fitted beside the kernel's. It may replace any other method by a closed form.
    """

    def log_density(self, y: Values, f: Values) -> Values:
        """log p(y | f), element by element."""
        raise NotImplementedError

    def tilted_moments(self, cavity: Moments, y: Values) -> tuple[Values, Moments]:
        """log Z and the moments of p(y | f) N(f | m, v) / Z, by the trapezoid rule on a grid that closes in on them."""
        (m, v), nodes = cavity, jnp.linspace(-_REACH, _REACH, _NODES, dtype=jnp.result_type(*cavity))
        (mean, variance), scale, spacing = cavity, jnp.sqrt(jnp.maximum(v, 1e-12)), 2 * _REACH / (_NODES - 1)
        width = scale
        for _ in range(_ZOOMS):
            f = jax.lax.stop_gradient(mean[..., None] + width[..., None] * nodes)
            log_terms = self.log_density(y[..., None], f) + norm.logpdf(f, m[..., None], scale[..., None])
            log_Z = jax.nn.logsumexp(log_terms, axis=-1) + jax.lax.stop_gradient(jnp.log(width * spacing))
            centre, mean = mean, jnp.sum(jax.nn.softmax(log_terms) * f, axis=-1)
            variance = jnp.sum(jax.nn.softmax(log_terms) * (f - mean[..., None]) ** 2, axis=-1)
            beyond = jnp.abs(mean - centre) > (_REACH - 2) * width
            width = jnp.where(beyond, 4 * width, jnp.maximum(jnp.sqrt(variance), width * spacing / 2))
        return log_Z, Moments(mean, variance)

    def log_predictive(self, latent: Moments, y: Array) -> Vector:
        """log ∫ p(y | f) N(f | latent) df for each row."""
        return self.tilted_moments(latent, y)[0]

    def loss(self, latent: Moments, y: Array) -> Vector:
        """What held-out stopping minimises for each row: by default, −`log_predictive`."""
        return -self.log_predictive(latent, y)

    def log_alone(self, y: Array) -> Vector:
        """What each row would add to `log_evidence` with a latent value of its own, from N(0, 1)."""
        return self.log_predictive(Moments(0 * y, 1 + 0 * y), y)

    @property
    def variances(self) -> float | Array:
        """The prior variance of each latent function, as a multiple of the kernel's."""
        return 1.0

    def cold_start(self, y: Array) -> Any:
        """The first `warm` of `log_evidence`: a state for each row, which speeds up the next call."""
        return Sites(jnp.zeros_like(y), jnp.zeros_like(y))

    def log_evidence(self, K: Prior, y: Array, warm: Any) -> tuple[Scalar, Any]:
        """log ∫ p(y | f) N(f | 0, K) df, differentiable, and the next `warm`."""
        result = ep(K, y, self, sites=warm, tolerance=_EP_TOLERANCE)
        return result.log_evidence, result.sites

    def condition(self, K: Prior, y: Array) -> tuple[Posterior, Inference]:
        """p(f | y) under the prior N(0, K)."""
        result = ep(K, y, self, tolerance=_EP_TOLERANCE)
        left_out = cavity(Moments(result.mean, result.variance), result.sites)
        return result.posterior, Inference(result.log_evidence, jnp.zeros((), y.dtype), result.converged, left_out)


class Gaussian(Likelihood):
    """y = f + ε with ε ~ N(0, σ²) (Eq. 1), inferred exactly. A `log_noise` of None is σ² = 0.1 until it is fitted.

    Its loss is the squared error, which ignores over-confidence: calibration mends that afterwards.
    """

    log_noise: float | Scalar | None = None

    @property
    def noise(self) -> float | Scalar:
        """σ²."""
        return 0.1 if self.log_noise is None else jnp.exp(self.log_noise)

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


class LeastSquares(Gaussian):
    """`Gaussian` for each column of y, on one kernel and noise. The posterior has weights for each, and one root."""

    def log_predictive(self, latent: Moments, y: Array) -> Vector:
        return super().log_predictive(latent, y).sum(axis=1)

    def loss(self, latent: Moments, y: Array) -> Vector:
        return super().loss(latent, y).sum(axis=1)

    def log_alone(self, y: Array) -> Vector:
        return jax.vmap(Gaussian(self.log_noise).log_alone, 1)(y).sum(axis=0)

    def log_evidence(self, K: Prior, y: Array, warm: None) -> tuple[Scalar, None]:
        return jax.vmap(lambda column: Gaussian.log_evidence(self, K, column, None)[0], 1)(y).sum(), None

    def condition(self, K: Prior, y: Array) -> tuple[Posterior, Inference]:
        axes: Any = Posterior(0, None), Inference(0, None, None, Moments(1, 1))  # type: ignore[arg-type]
        posterior, each = jax.vmap(functools.partial(Gaussian(self.log_noise).condition, K), 1, axes)(y)
        return posterior, each._replace(log_evidence=each.log_evidence.sum())


class Bernoulli(Likelihood):
    """p(y | f) = g(y f) for y in {−1, 1}, with g the logistic function or the probit. Its loss is the Brier score."""

    link: Link = dataclasses.field(default="logistic", metadata={"static": True})

    def log_density(self, y: Values, f: Values) -> Values:
        return (jax.nn.log_sigmoid if self.link == "logistic" else norm.logcdf)(y * f)

    def tilted_moments(self, cavity: Moments, y: Values) -> tuple[Values, Moments]:
        return links.tilted_moments(cavity, y, self.link)

    def log_probabilities(self, latent: Moments) -> Float[Array, "n classes"]:
        """log p(y | x) for each class (Eq. 6)."""
        return jnp.stack([self.log_predictive(latent, y) for y in jnp.array([-1, 1])], axis=1)

    def log_alone(self, y: Array) -> Vector:
        return jnp.full(len(y), math.log(0.5) * y[0].size, y.dtype)

    def loss(self, latent: Moments, y: Array) -> Vector:
        return (1 - jnp.exp(self.log_predictive(latent, y))) ** 2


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
