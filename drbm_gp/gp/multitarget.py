"""Regression on several targets that share a kernel, with NaN for those that were not measured."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float

from drbm_gp._pytrees import namespace
from drbm_gp.gp import regression
from drbm_gp.gp.inference import Inference, Prior, Targets, require_targets
from drbm_gp.gp.likelihoods import Gaussian
from drbm_gp.gp.linalg import Scalar, Square, Vector, add_diagonal, cholesky, inverse, matmul
from drbm_gp.gp.links import Moments
from drbm_gp.gp.posterior import Posterior

__all__ = ["Correlated"]

Among = Float[Array, "targets targets"]
Table = Float[Array, "n targets"]


class Correlated(Gaussian):
    """Cov[y_is, y_jt] = B_st K_ij + Σ_st δ_ij: coregionalisation, with errors that are correlated within a row.

    B = F Fᵀ, where F is the lower triangle of `signal` with exp on its diagonal. Σ is σ² times the same of `errors`,
    plus I/100. Zeros are independent targets, and a fit starts there: `Correlated(None, zeros, zeros)`.
    The posterior is stacked, one for each target, and its variances are in units of `variances`.
    """

    signal: Among | None = None
    errors: Among | None = None

    conjugate: ClassVar[bool] = False

    @property
    def B(self) -> Among:
        return _covariance(self.signal)

    @property
    def Sigma(self) -> Among:
        return self.noise * add_diagonal(_covariance(self.errors), 0.01)

    @property
    def variances(self) -> Float[Array, " targets"]:
        return jnp.diagonal(self.B)

    def log_predictive(self, latent: Moments, y: Table) -> Vector:
        """The sum over a row's targets, each taken by itself."""
        scale = jnp.sqrt(latent.variance + jnp.diagonal(self.Sigma))
        return norm.logpdf(jnp.nan_to_num(y), latent.mean, scale).sum(axis=1, where=~jnp.isnan(y))

    def loss(self, latent: Moments, y: Table) -> Vector:
        return jnp.mean((jnp.nan_to_num(y) - latent.mean) ** 2 * ~jnp.isnan(y), axis=1)

    def log_alone(self, y: Table) -> Vector:
        return jax.vmap(lambda row: self.log_evidence(jnp.ones((1, 1), y.dtype), row[None], None)[0])(y)

    def log_evidence(self, K: Prior, y: Table, warm: None) -> tuple[Scalar, None]:
        K_y, values, absent = self._flat(K, y)
        return regression.log_marginal(K_y, values) - absent, None

    def condition(self, K: Prior, y: Table) -> tuple[Posterior, Inference]:
        """A row's targets are left out together: their precision is its block of K_y⁻¹."""
        (K_y, values, absent), (n, targets) = self._flat(K, y), y.shape
        L, jitter, failed = cholesky(K_y)
        weights, root = regression.condition_on_factor(L, values)
        weights, root = weights.reshape(targets, n), root.reshape(-1, targets, n)
        left = jax.vmap(inverse)(jnp.einsum("rsn,rtn->nst", root, root, precision="highest"))
        mean = jnp.nan_to_num(y) - matmul(left, weights.T[..., None])[..., 0]
        left_out = Moments(mean, jnp.maximum(jnp.diagonal(left - self.Sigma, axis1=1, axis2=2), 0))
        root = jnp.einsum("rsn,st->trn", root * ~jnp.isnan(y.T), self.B / self.variances**0.5, precision="highest")
        inference = Inference(regression.log_density(L, values) - absent, jitter, ~failed, left_out)
        return Posterior(matmul(self.B, weights), root), inference

    def covariance(
        self, posterior: Posterior, k_star: Float[Array, "n m"], K_star_star: Float[Array, "m m"]
    ) -> Float[Array, "m*targets m*targets"]:
        """K** ⊗ B, less what the labels explain: that of the latent values, row by row and within a row by target."""
        explained = matmul(posterior.root, k_star) * self.variances[:, None, None] ** 0.5
        explained = explained.transpose(1, 2, 0).reshape(explained.shape[1], -1)
        return jnp.kron(K_star_star, self.B) - matmul(explained.T, explained)

    def check_targets(self, y: Targets) -> None:
        require_targets(y, "a column for each target", y.ndim == 2, gaps=True)

    def location(self, y: Targets) -> tuple[Any, Any]:
        xp = namespace(y)
        varies = xp.nanmax(y, axis=0) > xp.nanmin(y, axis=0)
        return xp.nanmean(y, axis=0), xp.where(varies, xp.nanstd(y, axis=0), 1)

    def latent_layout(self, y: Targets) -> Targets:
        return y.ravel()

    def plain(self, y: Targets) -> Targets:
        return namespace(y).nan_to_num(self.standardized(y, *self.location(y))).astype(y.dtype)

    def silenced(self, y: Array, real: Bool[Array, " n"]) -> Array:
        """Targets can be singular within one row, and the jitter would then spoil the evidence of padding."""
        return jnp.where(real[:, None], y, jnp.nan)

    def usual_noise(self, y: Targets) -> Any:
        return jnp.diagonal(self.Sigma)

    def noise_correlation(self, outputs: int) -> Among:
        return correlation(self.Sigma)

    def _flat(self, K: Prior, y: Table) -> tuple[Square, Vector, Scalar]:
        """K_y and y, target by target. A NaN becomes an independent 0, whose log density is given, to be taken off."""
        if isinstance(K, tuple):
            raise ValueError("several targets need an exact GP: leave out n_inducing, or fit each target by itself")
        K_y, known = jnp.kron(self.B, K) + jnp.kron(self.Sigma, jnp.eye(len(K), dtype=K.dtype)), ~jnp.isnan(y.T.ravel())
        absent = jnp.sum(norm.logpdf(jnp.zeros(len(known), y.dtype)), where=~known)
        return jnp.where(known[:, None] & known, K_y, jnp.diag(~known)), jnp.nan_to_num(y.T.ravel()), absent


def correlation(covariance: Among) -> Among:
    """Cₛₜ / √(Cₛₛ Cₜₜ)."""
    deviations = covariance.diagonal() ** 0.5
    return covariance / deviations / deviations[:, None]


def _covariance(free: Among | None) -> Among:
    if free is None:
        raise ValueError("Correlated needs `signal` and `errors`: zeros with a row and a column for each target")
    factor = jnp.tril(free, -1) + jnp.diag(jnp.exp(jnp.diagonal(free)))
    return matmul(factor, factor.T)
