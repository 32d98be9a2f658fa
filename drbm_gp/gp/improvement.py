"""By how much an outcome is expected to beat the best so far.

Everything is a logarithm: far from the best the improvement itself underflows, and leaves no gradient to climb (Ament
et al., 2023). An outcome is y = g⁻¹(z) with z normal, for a `Warp` g or none. A `sign` of −1 seeks low values.
"""

from typing import Any

import jax.numpy as jnp
from jax.scipy.special import log_ndtr, logsumexp, ndtr
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float

from drbm_gp.gp.linalg import cholesky, matmul, solve_lower
from drbm_gp.gp.links import Moments, Values
from drbm_gp.gp.warps import Warp

__all__ = ["given_draws", "log_chance", "log_expected_improvement", "log_hypervolume_improvement", "undominated"]

# Below this z, φ(z) + z Φ(z) loses its digits, and this many terms of a continued fraction give ten.
_FAR, _TERMS = -3.0, 24
# Where a bound leaves nothing to gain, this share of the gain in z still ranks the rows.
_LEAST_SLOPE = 1e-6
# No row is known better than to this share of its variance, even from a draw at the same place.
_LEAST_SHARE = 1e-8
# No threshold is further than this many deviations, whose square is finite in float32. Their root stands for infinity.
_MOST_DEVIATIONS = 1e15
# For shares, which have no units.
_TINY = 1e-30


def log_expected_improvement(z: Moments, best: Any, sign: Any = 1.0, warp: Warp | None = None) -> Values:
    """log E[max(y − best, 0)]. Without a warp that is log σ (φ(u) + u Φ(u)), for u = (m − best) / σ.

    It is the chance of an improvement times its mean size. Under a warp, that size is taken at two points which have
    the mean and the variance of the excess.

    >>> from drbm_gp.gp import Moments
    >>> from drbm_gp.gp.improvement import log_expected_improvement
    >>> print(f"{log_expected_improvement(Moments(0.0, 1.0), 40.0):.1f}")
    -808.3
    """
    threshold = best if warp is None else warp(best)
    deviation = _deviation(z, threshold)
    u = sign * (z.mean - threshold) / deviation
    log_p, excess = normal_tail(u)
    size = deviation * excess
    if warp is not None:
        spread = jnp.sqrt(jnp.clip(1 - excess * (excess - u), _TINY, jnp.minimum(excess**2, 1)))
        low, high = (warp.targets(threshold + sign * deviation * e, z.mean) for e in (excess - spread, excess + spread))
        size = jnp.maximum(sign * ((low + high) / 2 - best), _LEAST_SLOPE * size)
    return log_p + jnp.log(size)


def log_chance(z: Moments, lower: Any, upper: Any, warp: Warp | None = None) -> Values:
    """log P(lower < y < upper) = log(Φ(b) − Φ(a)), for the standardised bounds a and b. Either may be infinite.

    >>> from drbm_gp.gp.improvement import log_chance
    >>> from drbm_gp import gp
    >>> print(f"{jnp.exp(log_chance(gp.Moments(jnp.zeros(1), jnp.ones(1)), -1.96, 1.96))[0]:.2f}")
    0.95
    """

    def standardised(bound: Any) -> Values:
        finite = jnp.where(jnp.isinf(bound), 0, bound)
        threshold = finite if warp is None else warp(finite)
        u = (threshold - z.mean) / _deviation(z, threshold)
        return jnp.where(jnp.isinf(bound), jnp.sign(bound) * _MOST_DEVIATIONS**0.5, u)

    a, b = standardised(lower), standardised(upper)
    is_high = a + b > 0  # Only the lower tail keeps its digits.
    return _log_difference(log_ndtr(jnp.where(is_high, -a, b)), log_ndtr(jnp.where(is_high, -b, a)))


def log_hypervolume_improvement(
    z: Moments,
    front: Float[Array, "points objectives"],
    reference: Float[Array, " objectives"],
    sign: Any = 1.0,
    warp: Warp | None = None,
) -> Float[Array, " rows"]:
    """The log of the volume that a row is expected to add between the `reference` and the `front`.

    The moments have a column for each objective, and these are independent. The front's values cut all axes but the
    last into cells. A row adds Σ_cells Π_axes E[its length within the cell] · E[its height above the front there].
    For one objective that is the expected improvement.
    """
    gains = jnp.maximum(sign * front, sign * reference)
    if front.shape[1] == 1:
        return log_expected_improvement(z, sign * gains.max(), sign, warp)[:, 0]
    edges = jnp.sort(jnp.vstack([sign * reference, gains]), axis=0)
    beyond = log_expected_improvement(Moments(z.mean[:, None], z.variance[:, None]), sign * edges, sign, warp)
    within = jnp.concatenate([_log_difference(beyond[:, :-1], beyond[:, 1:]), beyond[:, -1:]], axis=1)

    cells = jnp.indices((len(edges),) * (front.shape[1] - 1)).reshape(front.shape[1] - 1, -1)
    places = 1 + jnp.argsort(jnp.argsort(gains, axis=0), axis=0)
    covers = jnp.all(places[:, :-1, None] > cells, axis=1)
    heights = jnp.max(covers * places[:, -1:], axis=0)
    bases = sum(within[:, cell, axis] for axis, cell in enumerate(cells))
    return logsumexp(bases + beyond[:, heights, -1], axis=1)


def given_draws(z: Moments, correlation: Float[Array, "rows first"], normals: Float[Array, "draws first"]) -> Moments:
    """The moments of each row given joint draws of the first rows, with a leading axis of draws on the mean.

    With L Lᵀ their own correlations and a = L⁻¹ r, a row has the mean m + σ aᵀε and the variance σ² (1 − ‖a‖²).
    """
    first = correlation.shape[1]
    L = cholesky(jnp.fill_diagonal(correlation[:first], 1 + _LEAST_SHARE, inplace=False)).L
    a = solve_lower(L, correlation.T)
    unexplained = jnp.maximum(1 - jnp.sum(a**2, axis=0), _LEAST_SHARE)
    return Moments(z.mean + z.deviation * matmul(normals, a), z.variance * unexplained)


def undominated(gains: Float[Any, "points objectives"]) -> Bool[Any, " points"]:
    """Which points are on the Pareto front: no other is as high in every objective, and higher in one.

    >>> from drbm_gp.gp.improvement import undominated
    >>> print(undominated(jnp.array([[1.0, 3.0], [2.0, 2.0], [1.0, 1.0]])))
    [ True  True False]
    """
    others = gains[:, None]
    return ~((others >= gains).all(axis=2) & (others > gains).any(axis=2)).any(axis=0)


def _deviation(z: Moments, threshold: Any) -> Values:
    """That of z, or enough to put the threshold a finite number of deviations away."""
    gap = Moments(jnp.subtract(z.mean, threshold), z.variance)
    return jnp.maximum(gap.deviation, jnp.abs(gap.mean) / _MOST_DEVIATIONS)


def normal_tail(u: Values) -> tuple[Values, Values]:
    """log Φ(u), and the mean excess δ = u + φ(u) / Φ(u). For x = −u, δ = 1 / (x + 2 / (x + 3 / (x + …)))."""
    is_far = u < _FAR
    near, x = jnp.where(is_far, 0, u), jnp.where(is_far, -u, -_FAR)
    fraction = jnp.zeros_like(x)
    for k in range(_TERMS, 0, -1):
        fraction = k / (x + fraction)
    log_p = jnp.where(is_far, norm.logpdf(x) - jnp.log(x + fraction), jnp.log(ndtr(near)))
    return log_p, jnp.where(is_far, fraction, near + norm.pdf(near) / ndtr(near))


def _log_difference(larger: Values, smaller: Values) -> Values:
    """log(exp a − exp b), which stays finite where they are equal."""
    return larger + jnp.log(jnp.maximum(-jnp.expm1(jnp.minimum(smaller - larger, 0)), _TINY))
