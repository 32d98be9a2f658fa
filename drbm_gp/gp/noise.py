"""Regression on labels of unequal quality.

These likelihoods take y as a vector, or as two columns: each label, and the variance that it is known to have.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm, t
from jaxtyping import Array

from drbm_gp._pytrees import namespace, static
from drbm_gp.gp.implicit import envelope, fixed_point
from drbm_gp.gp.inducing import LowRank
from drbm_gp.gp.inference import Inference, Likelihood, Prior, Targets, require_targets
from drbm_gp.gp.likelihoods import Gaussian
from drbm_gp.gp.linalg import Scalar, Vector
from drbm_gp.gp.links import Moments, Values
from drbm_gp.gp.posterior import Posterior

__all__ = ["KnownNoise", "StudentT"]

_MOST_ROUNDS, _TOLERANCE = 60, 1e-3
# At the start, a label is discounted if its squared error is over this many variances.
_SURPRISING = 9.0
# A normal sample's standard deviation is this many times the 80% quantile of its distances from the median.
_ROBUST_SCALE = 0.78
# A value that is more deviations than this from the median would distort what is chosen by least squares.
_TAME = 4.0


def split(y: Any) -> tuple[Any, Any]:
    """The labels, and their known variances."""
    return (y, 0 * y) if y.ndim == 1 else (y[:, 0], y[:, 1])


def _joined(values: Any, known: Any, like: Targets) -> Targets:
    """The inverse of `split`."""
    return values if like.ndim == 1 else namespace(values, known).stack([values, known], axis=1)


class KnownNoise(Gaussian):
    """yᵢ = fᵢ + εᵢ with εᵢ ~ N(0, σ² + vᵢ). vᵢ is known, and σ² is what the kernel and vᵢ leave unexplained."""

    def log_predictive(self, latent: Moments, y: Array) -> Vector:
        values, known = split(y)
        return super().log_predictive(Moments(latent.mean, latent.variance + known), values)

    def loss(self, latent: Moments, y: Array) -> Vector:
        """The squared error, discounted where vᵢ is large beside a tenth of the standardised targets' variance."""
        values, known = split(y)
        return (values - latent.mean) ** 2 / (1 + 10 * known)

    def log_alone(self, y: Array) -> Vector:
        return jax.vmap(lambda row: self.log_evidence(jnp.ones((1, 1), y.dtype), row[None], None)[0])(y)

    def log_evidence(self, K: Prior, y: Array, warm: None) -> tuple[Scalar, None]:
        values, known = split(y)
        return Gaussian(jnp.log(self.noise + known)).log_evidence(K, values, None)

    def condition(self, K: Prior, y: Array) -> tuple[Posterior, Inference]:
        values, known = split(y)
        return Gaussian(jnp.log(self.noise + known)).condition(K, values)

    def check_targets(self, y: Targets) -> None:
        require_targets(y, "a vector, or the labels beside their variances", y.shape[1:] in ((), (2,)))

    def standardized(self, y: Targets, mean: Any, scale: Any) -> Targets:
        values, known = split(y)
        return _joined((values - mean) / scale, known / scale**2, like=y)

    def warped(self, y: Targets, warp: Any) -> Targets:
        values, known = split(y)
        return _joined(warp(values), known * namespace(y, warp).exp(2 * warp.log_slope(values)), like=y)

    def values(self, y: Targets) -> Targets:
        return split(y)[0]

    def usual_noise(self, y: Targets) -> Any:
        """A new label is taken to have the median known variance."""
        return self.noise + namespace(y).nanmedian(split(y)[1])

    def exact_noise(self, y: Targets) -> Any:
        return self.noise + split(y)[1]

    def extra_noise(self, y: Targets) -> Any:
        known = split(y)[1]
        return known - namespace(y).nanmedian(known)

    def residuals(self, latent: Moments, y: Targets) -> Targets:
        usual = latent.variance + self.usual_noise(y)
        return super().residuals(latent, self.values(y)) * (usual / (usual + self.extra_noise(y))) ** 0.5


class StudentT(KnownNoise):
    """εᵢ ~ t_ν(0, sᵢ) with sᵢ = σ² + vᵢ, which gives an outlier next to no weight.

    That is N(0, sᵢ/λᵢ) with λᵢ ~ Gamma(ν/2, ν/2). EP needs log-concavity, so λ is set by a variational bound instead:
    log N(y | 0, K + diag(s/λ)) + Σᵢ [ν (log λᵢ − λᵢ + 1) / 2 − c], with c = log φ(1) − log t_ν(1).

    The bound is tight where f is known, and c a label too low where the noise is negligible, so that it would take weak
    signals for noise. The evidence therefore has c rᵢ² for c, where rᵢ is the noise's share of label i's variance given
    the others. That is right at both ends.
    """

    degrees: float = static(default=4.0)

    normal_errors: ClassVar[bool] = False
    conjugate: ClassVar[bool] = False

    def log_density(self, y: Values, f: Values) -> Values:
        return t.logpdf(y, self.degrees, f, jnp.sqrt(self.noise))

    def log_predictive(self, latent: Moments, y: Array) -> Vector:
        """By quadrature."""
        values, known = split(y)
        each = StudentT(jnp.log(self.noise + known)[:, None], self.degrees)
        return Likelihood.tilted_moments(each, latent, values)[0]

    def loss(self, latent: Moments, y: Array) -> Vector:
        return jnp.log1p(super().loss(latent, y))

    def precisions(self, K: Prior, y: Array) -> Vector:
        """The fixed point of λᵢ = (ν + 1) / (ν + E[(yᵢ − fᵢ)²] / sᵢ), which is differentiated implicitly.

        A flexible f could settle on an outlier. So the start discounts labels that the prior or the others contradict.
        """
        nu, given = self.degrees, (K, split(y)[0], jnp.exp(jnp.log(self.noise)) + split(y)[1])
        K, values, s = constants = jax.lax.stop_gradient(given)

        def left_out(noise: Vector, K: Prior, values: Vector) -> tuple[Vector, Vector]:
            mean, variance = Gaussian(jnp.log(noise)).condition(K, values)[1].left_out
            return (values - mean) ** 2, variance

        def discounted(_: int, noise: Vector) -> Vector:
            error, v = left_out(noise, K, values)
            return s + jnp.maximum(error - _SURPRISING * (v + s), 0)

        def update(noise: Vector, given: tuple[Prior, Vector, Vector]) -> Vector:
            K, values, s = given
            error, v = left_out(noise, K, values)
            # The sparse bound counts what the inducing points miss as noise, and not as part of f.
            missed = K.residual if isinstance(K, LowRank) else 0.0
            shrink = noise / (noise + v - missed)
            return (nu * s + shrink**2 * error + shrink * (v - missed) + missed) / (nu + 1)

        def relative_update(precisions: Vector, given: tuple[Prior, Vector, Vector]) -> Vector:
            s = given[2]
            return s / update(s / precisions, given)

        def step(state: tuple[int, Vector, Vector]) -> tuple[int, Vector, Vector]:
            return state[0] + 1, state[2], update(state[2], constants)

        def moving(state: tuple[int, Vector, Vector]) -> Array:
            return (state[0] < _MOST_ROUNDS) & (jnp.abs(state[1] / state[2] - 1).max() > _TOLERANCE)

        start = jax.lax.fori_loop(0, 2, discounted, s + jnp.maximum(values**2 - _SURPRISING, 0))
        return fixed_point(relative_update, s / jax.lax.while_loop(moving, step, (0, 0 * start, start))[2], given)

    def log_evidence(self, K: Prior, y: Array, warm: None) -> tuple[Scalar, None]:
        """The bound is stationary in λ, so its gradient holds λ fixed."""

        def bound(precisions: Vector, given: tuple[StudentT, Prior, Array]) -> Scalar:
            likelihood, K, y = given
            gaussian, rest = likelihood._bound(K, y, precisions)
            return gaussian.log_evidence(K, split(y)[0], None)[0] + rest

        return envelope(bound, lambda given: StudentT.precisions(*given), (self, K, y)), None

    def condition(self, K: Prior, y: Array) -> tuple[Posterior, Inference]:
        gaussian, rest = self._bound(K, y, self.precisions(K, y))
        posterior, inference = gaussian.condition(K, split(y)[0])
        return posterior, inference._replace(log_evidence=inference.log_evidence + rest)

    def plain(self, y: Targets) -> Targets:
        xp, values = namespace(y), self.values(y)
        return xp.where(_far_from_the_bulk(values), xp.nanmedian(values), values)

    def usual_noise(self, y: Targets) -> Any:
        return super().usual_noise(y) * self.degrees / (self.degrees - 2)

    def residuals(self, latent: Moments, y: Targets) -> Targets:
        errors = super().residuals(latent, y)
        return namespace(errors).where(_far_from_the_bulk(errors), np.nan, errors)

    def _bound(self, K: Prior, y: Array, precisions: Vector) -> tuple[Gaussian, Scalar]:
        (values, known), one = split(y), jnp.ones((), y.dtype)
        s, c = self.noise + known, norm.logpdf(one) - t.logpdf(one, self.degrees)
        share = s / (s + Gaussian(jnp.log(s)).condition(K, values)[1].left_out.variance)
        rest = self.degrees * (jnp.log(precisions) - precisions + 1) / 2 - c * share**2
        return Gaussian(jnp.log(s / precisions)), rest.sum()


def _far_from_the_bulk(values: Targets) -> Any:
    xp = namespace(values)
    distance = xp.abs(values - xp.nanmedian(values))
    reach = _TAME * _ROBUST_SCALE * xp.nanquantile(distance, 0.8)
    return (distance > reach) & (reach > 0)
