"""What every likelihood can do: infer the latent values, and take care of its own targets."""

from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float

from drbm_gp._pytrees import Module, namespace
from drbm_gp.gp.inducing import LowRank
from drbm_gp.gp.linalg import Scalar, Square, Vector, matmul
from drbm_gp.gp.links import Moments, Values
from drbm_gp.gp.posterior import Posterior
from drbm_gp.gp.propagation import Sites, cavity, ep, ep_evidence

Prior: TypeAlias = Square | LowRank
# Labels, laid out as their likelihood takes them.
Targets: TypeAlias = Float[Any, "labels *columns"]

# What float32 can reach, and far less than the approximation's own error.
_EP_TOLERANCE = 2e-3
# The quadrature's grid reaches this many deviations, and closes in on the tilted density this many times.
_NODES, _REACH, _ZOOMS = 65, 8.0, 6
# A GP's variance, or its squared distance from the others, halves its weight at ten times a usual squared error,
# or at a fifth of the targets' variance if that is less.
_ERRORS_TO_YIELD = 10.0
_MOST_TO_YIELD = 0.2


class Inference(NamedTuple):
    """What conditioning has to report. `left_out` predicts each latent value from the other labels."""

    log_evidence: Scalar
    jitter: Scalar
    converged: Bool[Array, ""]
    left_out: Moments


class Likelihood(Module):
    """p(y | f), inferred by expectation propagation. A subclass defines `log_density`, which should be concave in f.

    Its fields are fitted beside the kernel's. It may replace any other method by a closed form. It also owns its
    targets: their shape, their scaling and their noise. So no other code asks which likelihood it has. A fit traces
    those methods, apart from `check_targets`, and shows `location`, `plain` and the noises NaN in rows without a label.

    Attributes:
      additive: whether a label is f plus noise, so that predictions are of y and not of f.
      normal_errors: whether that noise is normal, so that the evidence of an exact GP calibrates it.
      conjugate: whether each label's noise is also independent, so that `exact_noise` gives it and `extend` is exact.
      latent_scale: about how many times larger f is than the labels.
    """

    additive: ClassVar[bool] = False
    normal_errors: ClassVar[bool] = False
    conjugate: ClassVar[bool] = False
    latent_scale: ClassVar[float] = 1.0

    # The density, and inference.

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
        return Sites(*[namespace(y).zeros_like(y)] * 2)

    def log_evidence(self, K: Prior, y: Array, warm: Any) -> tuple[Scalar, Any]:
        """log ∫ p(y | f) N(f | 0, K) df, differentiable, and the next `warm`."""
        return ep_evidence(K, y, self, sites=warm, tolerance=_EP_TOLERANCE)

    def condition(self, K: Prior, y: Array) -> tuple[Posterior, Inference]:
        """p(f | y) under the prior N(0, K)."""
        result = ep(K, y, self, tolerance=_EP_TOLERANCE)
        left_out = cavity(Moments(result.mean, result.variance), result.sites)
        return result.posterior, Inference(result.log_evidence, jnp.zeros((), y.dtype), result.converged, left_out)

    def covariance(
        self, posterior: Posterior, k_star: Float[Array, "n m"], K_star_star: Float[Array, "m m"]
    ) -> Float[Array, "m*outputs m*outputs"]:
        """K** − k*ᵀK_y⁻¹k* for each latent function, which are independent: row by row, and in a row by function."""
        explained = matmul(posterior.root, k_star)
        outputs, m = posterior.weights[..., 0].size, len(K_star_star)
        each = jnp.broadcast_to(K_star_star - matmul(explained.mT, explained), (outputs, m, m))
        return jnp.einsum("sij,st->isjt", each, jnp.eye(outputs, dtype=each.dtype), precision="highest").reshape(
            m * outputs, -1
        )

    def mix(self, weights: Float[Any, " members"], each: Moments, error: Any) -> Moments:
        """One normal for several GPs, whose moments of standardised targets lie along the last axis.

        A GP that is unsure at a row yields to the others there, wᵢ / (1 + vᵢ/τ), and in the mean so does one that is
        far from them all. So a trend continues while its GP is sure of it, and no line runs away on a stray row. The
        variance is the mean of vᵢ + (mᵢ − m)²: disagreement is uncertainty too. τ follows the usual squared `error`.
        """
        xp = namespace(weights, each, error)
        means, variances = (xp.where(weights > 0, part, 0) for part in each)  # One that failed has no weight.
        tau = xp.clip(_ERRORS_TO_YIELD * error, 1e-8, _MOST_TO_YIELD)
        sure = weights / (1 + variances / tau)
        consensus = _weighted_mean(sure, means)[..., None]
        mean = _weighted_mean(sure / (1 + (means - consensus) ** 2 / tau), means)
        return Moments(mean, _weighted_mean(sure, variances + (means - mean[..., None]) ** 2))

    # Its targets.

    def check_targets(self, y: Targets) -> None:
        """Raises a `ValueError` unless y is laid out as this likelihood takes it."""
        require_targets(y, "a vector", y.ndim == 1)

    def location(self, y: Targets) -> tuple[Any, Any]:
        """The mean and the scale by which the labels are standardised."""
        return 0.0, 1.0

    def standardized(self, y: Targets, mean: Any, scale: Any) -> Targets:
        """(y − mean) / scale."""
        return (y - mean) / scale

    def warped(self, y: Targets, warp: Any) -> Targets:
        """The labels g(y), for a `warps.Warp` g."""
        return warp(y)

    def values(self, y: Targets) -> Targets:
        """The labels alone, without whatever else is known of them."""
        return y

    def latent_layout(self, y: Targets) -> Targets:
        """The labels with a row for each row of the matrix that is factored, and a column for each such matrix."""
        return self.values(y)

    def plain(self, y: Targets) -> Targets:
        """Finite and tame stand-ins for the labels, for what is chosen by least squares."""
        return self.values(y)

    def classes(self, y: Targets) -> Any:
        """The index of each label's class; None if the labels are no classes."""
        return None

    def silenced(self, y: Array, real: Bool[Array, " n"]) -> Array:
        """y with harmless values in the rows that are only padding."""
        return y

    # Their noise.

    def usual_noise(self, y: Targets) -> Any:
        """The variance that a new label adds to a prediction."""
        return 0.0

    def exact_noise(self, y: Targets) -> Any:
        """The variance of each label's noise, if the likelihood is `conjugate`."""
        raise NotImplementedError

    def extra_noise(self, y: Targets) -> Any:
        """By how much each label's noise is known to exceed the `usual_noise`."""
        return 0.0

    def residuals(self, latent: Moments, y: Targets) -> Targets:
        """y − f as it would be for a usual label, and NaN for a label that should not size an interval."""
        return y - latent.mean

    def noise_correlation(self, outputs: int) -> Any:
        """That between the noises of one row's targets."""
        return np.eye(outputs)

    def working_noise(self, y: Targets) -> Any:
        """The noise of a number that says as much of f as a label does. For log odds, 1 / p(1 − p) ≥ 4."""
        return 4.0


def _weighted_mean(weights: Any, values: Any) -> Any:
    return (weights * values).sum(axis=-1) / weights.sum(axis=-1)


def require_targets(y: Targets, layout: str, fits: bool, gaps: bool = False) -> None:
    """Raises a `ValueError` unless y `fits` the layout and is finite, or NaN where there may be `gaps`."""
    if not fits:
        raise ValueError(f"y must be {layout}, not {y.shape}")
    if not np.all(np.isfinite(y) | (gaps & np.isnan(y))):
        raise ValueError("y must be finite")
