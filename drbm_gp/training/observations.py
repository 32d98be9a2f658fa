"""Regression and classification behind one interface, so that fitting a GP is written once."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from drbm_gp import gp
from drbm_gp.gp import inducing
from drbm_gp.gp.likelihoods import Likelihood
from drbm_gp.gp.linalg import Scalar, Square, Vector, add_diagonal
from drbm_gp.gp.regression import condition_on_factor

Prior: TypeAlias = Square | gp.LowRank


class Diagnostics(NamedTuple):
    """What compiled inference has to report. `left_out` predicts each latent value from the other labels."""

    log_evidence: Scalar
    jitter: Scalar
    converged: Bool[Array, ""]
    left_out: gp.Moments


class Observations(Protocol):
    """How targets arise from latent values. `warm` is per-row state that speeds up the next call."""

    noisy: ClassVar[bool]

    def cold(self, y: Array) -> Any:
        """The initial `warm`."""

    def log_evidence(self, K: Prior, noise: Scalar, y: Array, warm: Any) -> tuple[Scalar, Any]:
        """log p(y | X), differentiable, and the next `warm`."""

    def condition(self, K: Prior, noise: Scalar, y: Array) -> tuple[gp.Posterior, Diagnostics]:
        """The posterior over latent values."""

    def predict(self, posterior: gp.Posterior, k_star: Float[Array, "n m"], k_star_star: Scalar) -> gp.Moments:
        """The latent moments at new inputs."""
        return gp.Moments(*gp.predict(posterior, k_star, k_star_star))

    def log_predictive(self, latent: gp.Moments, noise: Scalar, y: Array) -> Vector:
        """log p(y | x) of each row."""

    def loss(self, latent: gp.Moments, y: Array) -> Vector:
        """What early stopping minimises. It ignores over-confidence, which calibration mends afterwards."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Regression(Observations):
    """y = f + ε with ε ~ N(0, noise) (Eq. 1)."""

    noisy: ClassVar[bool] = True

    def cold(self, y: Vector) -> None:
        return None

    def log_evidence(self, K: Prior, noise: Scalar, y: Vector, warm: None) -> tuple[Scalar, None]:
        if isinstance(K, gp.LowRank):
            return gp.sparse_log_marginal(K, noise, y), None
        return gp.log_marginal(add_diagonal(K, noise), y), None

    def condition(self, K: Prior, noise: Scalar, y: Vector) -> tuple[gp.Posterior, Diagnostics]:
        if isinstance(K, gp.LowRank):
            sites = gp.Sites(1 / noise, y / noise)
            mean, variance = gp.cavity(inducing.site_posterior(K._replace(residual=0.0), *sites)[0], sites)
            left_out, evidence = gp.Moments(mean, variance + K.residual), gp.sparse_log_marginal(K, noise, y)
            return gp.sparse_condition(K, noise, y), Diagnostics(evidence, 0 * noise, jnp.array(True), left_out)
        L, jitter, failed = gp.cholesky(add_diagonal(K, noise))
        posterior = condition_on_factor(L, y)
        precision = jnp.sum(posterior.root**2, axis=0)
        left_out = gp.Moments(y - posterior.weights / precision, jnp.maximum(1 / precision - noise, 0))
        return posterior, Diagnostics(gp.regression.log_density(L, y), jitter, ~failed, left_out)

    def log_predictive(self, latent: gp.Moments, noise: Scalar, y: Vector) -> Vector:
        return jax.scipy.stats.norm.logpdf(y, latent.mean, jnp.sqrt(latent.variance + noise))

    def loss(self, latent: gp.Moments, y: Vector) -> Vector:
        return (y - latent.mean) ** 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Classification(Observations):
    """p(y | f) = g(y f) for y in {−1, 1}, inferred by EP. There is no noise term."""

    noisy: ClassVar[bool] = False
    likelihood: Likelihood = dataclasses.field(default="logistic", metadata={"static": True})
    tolerance: float = 2e-3

    def cold(self, y: Vector) -> gp.Sites:
        return gp.Sites(jnp.zeros_like(y), jnp.zeros_like(y))

    def log_evidence(self, K: Prior, noise: Scalar, y: Vector, warm: gp.Sites) -> tuple[Scalar, gp.Sites]:
        result = gp.ep(K, y, self.likelihood, sites=warm, tolerance=self.tolerance)
        return result.log_evidence, result.sites

    def condition(self, K: Prior, noise: Scalar, y: Vector) -> tuple[gp.Posterior, Diagnostics]:
        result = gp.ep(K, y, self.likelihood, tolerance=self.tolerance)
        cavity = gp.cavity(gp.Moments(result.mean, result.variance), result.sites)
        return result.posterior, Diagnostics(result.log_evidence, jnp.zeros((), y.dtype), result.converged, cavity)

    def log_predictive(self, latent: gp.Moments, noise: Scalar, y: Vector) -> Vector:
        return gp.log_predictive(latent, y, self.likelihood)

    def log_probabilities(self, latent: gp.Moments) -> Float[Array, "n classes"]:
        """log p(y | x) for each class."""
        return jnp.stack([gp.log_predictive(latent, y, self.likelihood) for y in jnp.array([-1, 1])], axis=1)

    def loss(self, latent: gp.Moments, y: Array) -> Vector:
        return (1 - jnp.exp(self.log_predictive(latent, jnp.zeros(()), y))) ** 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OneAgainstRest(Classification):
    """A latent function for each class, on one kernel. y, the sites and the latent moments have a column for each."""

    def log_evidence(self, K: Prior, noise: Scalar, y: Array, warm: gp.Sites) -> tuple[Scalar, gp.Sites]:
        binary = super().log_evidence
        each, sites = jax.lax.map(lambda one: binary(K, noise, *one), (y.T, gp.Sites(warm.tau.T, warm.nu.T)))
        return each.sum(), gp.Sites(sites.tau.T, sites.nu.T)

    def condition(self, K: Prior, noise: Scalar, y: Array) -> tuple[gp.Posterior, Diagnostics]:
        posterior, each = jax.lax.map(functools.partial(super().condition, K, noise), y.T)
        left_out = jax.tree.map(jnp.transpose, each.left_out)
        return posterior, Diagnostics(each.log_evidence.sum(), each.jitter.max(), each.converged.all(), left_out)

    def predict(self, posterior: gp.Posterior, k_star: Float[Array, "n m"], k_star_star: Scalar) -> gp.Moments:
        mean, variance = jax.lax.map(lambda one: gp.predict(one, k_star, k_star_star), posterior)
        return gp.Moments(mean.T, variance.T)

    def log_predictive(self, latent: gp.Moments, noise: Scalar, y: Array) -> Vector:
        return jnp.sum(self.log_probabilities(latent), axis=1, where=y > 0)

    def log_probabilities(self, latent: gp.Moments) -> Float[Array, "n classes"]:
        return gp.log_class_probabilities(latent, self.likelihood)
