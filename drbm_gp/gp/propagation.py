"""Expectation propagation (Eq. 5), with damped parallel updates.

Each likelihood term is replaced by a site exp(νf − τf²/2). With S = diag(τ), everything is computed from the
well-conditioned B = I + S^½ K S^½, so K may be singular.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, get_args

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from drbm_gp.gp import inducing
from drbm_gp.gp.implicit import fixed_point_tangent, partial_jvp, varies, with_derivative
from drbm_gp.gp.inducing import LowRank
from drbm_gp.gp.linalg import Scalar, Square, Vector, add_diagonal, factor, invert_lower, matmul
from drbm_gp.gp.links import Link, Moments, check_moments, check_signs, tilted_moments
from drbm_gp.gp.posterior import Posterior, evidence_gradient
from drbm_gp.rbm.checks import check_shapes

# Sites keep this much precision, so that dividing by τ is safe.
_LEAST_PRECISION = 1e-16
# Whole parallel updates overshoot where labels are correlated.
_DAMPING = 0.9
# Far more updates than a log-concave likelihood usually needs.
_MOST_ITERATIONS = 200


class Sites(NamedTuple):
    """The natural parameters of the sites: precision τ, and precision times mean ν."""

    tau: Vector
    nu: Vector


class EPResult(NamedTuple):
    """The outcome of `ep`.

    Attributes:
      log_evidence: EP's approximation to log p(y | X).
      mean: of each latent value.
      variance: of each latent value.
      converged: whether the marginals match their tilted moments to the tolerance.
      iterations: the number of parallel updates.
      sites: to warm-start another run.
      posterior: for `predict`.
    """

    log_evidence: Scalar
    mean: Vector
    variance: Vector
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]
    sites: Sites
    posterior: Posterior


class _Problem(NamedTuple):
    """All that the fixed point depends on."""

    K: Square | LowRank
    y: Vector
    tilt: Callable[[Moments, Vector], tuple[Vector, Moments]]


class _Fit(NamedTuple):
    """The sites, and what follows from them. Only a `LowRank` prior has `weights`."""

    sites: Sites
    marginal: Moments
    posterior: Posterior
    weights: Any = None


def cavity(marginal: Moments, sites: Sites) -> Moments:
    """Each marginal without its own site: 1/v₋ = 1/v − τ and m₋/v₋ = m/v − ν.

    >>> from drbm_gp import gp
    >>> mean, variance = gp.cavity(gp.Moments(jnp.ones(1), jnp.full(1, 0.5)), gp.Sites(jnp.ones(1), jnp.ones(1)))
    >>> print(mean, variance)
    [1.] [1.]
    """
    check_moments(marginal, tau=sites.tau, nu=sites.nu)
    kept = 1 - sites.tau * marginal.variance
    return Moments((marginal.mean - sites.nu * marginal.variance) / kept, marginal.variance / kept)


def site_update(cavity: Moments, tilted: Moments) -> Sites:
    """The sites that give each cavity its tilted moments: τ = 1/v̂ − 1/v₋ and ν = m̂/v̂ − m₋/v₋.

    >>> from drbm_gp import gp
    >>> tau, nu = gp.site_update(gp.Moments(jnp.zeros(1), jnp.ones(1)), gp.Moments(jnp.ones(1), jnp.full(1, 0.5)))
    >>> print(tau, nu)
    [1.] [2.]
    """
    check_moments(cavity, tilted_mean=tilted.mean, tilted_variance=tilted.variance)
    check_moments(tilted)
    tau = jnp.maximum(1 / tilted.variance - 1 / cavity.variance, _LEAST_PRECISION)
    return Sites(tau, tau * tilted.mean + (tilted.mean - cavity.mean) / cavity.variance)


def site_posterior(K: Square, sites: Sites) -> tuple[Moments, Posterior, Scalar]:
    """The marginals of N(μ, Σ) with Σ = (K⁻¹ + S)⁻¹ and μ = Σν, that posterior itself, and log|B|."""
    check_shapes("n n, n?, n?", K=K, tau=sites.tau, nu=sites.nu)
    s = jnp.sqrt(sites.tau)
    L = factor(add_diagonal(s[:, None] * K * s, 1))
    M = invert_lower(L)
    weights = s * matmul(matmul(M, sites.nu / s), M)
    # τᵢΣᵢᵢ = 1 − (B⁻¹)ᵢᵢ. Taking the 1 out by hand keeps full precision where τᵢ is tiny.
    pivots = sites.tau * jnp.diagonal(K) - jnp.sum(jnp.tril(L, -1) ** 2, axis=1)
    variance = (pivots / (1 + pivots) - jnp.sum(jnp.tril(M, -1) ** 2, axis=0)) / sites.tau
    marginal = Moments(matmul(K, weights), jnp.maximum(variance, _LEAST_PRECISION))
    return marginal, Posterior(weights, M * s), 2 * jnp.sum(jnp.log(jnp.diagonal(L)))


def ep_log_evidence(log_Z: Vector, marginal: Moments, sites: Sites, log_det_B: Scalar) -> Scalar:
    """log Z_EP = ½ νᵀμ − ½ log|B| + Σᵢ (log Ẑᵢ − log ∫ siteᵢ(f) cavityᵢ(f) df), Ẑ the tilted normalisers."""
    terms = {"log_Z": jnp.atleast_1d(log_Z), **marginal._asdict(), **sites._asdict()}
    check_shapes("n, n?, n?, n?, n?, ?", **terms, log_det_B=log_det_B)
    (m, v), (tau, nu) = cavity(marginal, sites), sites
    overlap = (2 * m * nu + v * nu**2 - tau * m**2) / (2 * (1 + tau * v)) - jnp.log1p(tau * v) / 2
    return jnp.sum(nu * marginal.mean / 2 + log_Z - overlap) - log_det_B / 2


def ep(
    K: Square | LowRank,
    y: Vector,
    likelihood: Link | Any = "logistic",
    *,
    sites: Sites | None = None,
    damping: float = _DAMPING,
    tolerance: float | None = None,
    max_iterations: int = _MOST_ITERATIONS,
) -> EPResult:
    """Approximates p(f | X, y) for labels y in {−1, 1}, or for those of any `Likelihood`.

    Every output has derivatives of any order in K, the likelihood and a continuous y. They are those of the fixed
    point, so they are as accurate as the `tolerance`, and mean nothing unless it has `converged`. The evidence is
    stationary in the sites (Rasmussen and Williams, section 5.5.2), so its gradient is Eq. 16 and needs no solve.

    Args:
      K: the prior covariance, whole or through inducing points.
      y: the labels.
      likelihood: "logistic", as in the paper, "probit", or a `Likelihood`.
      sites: a warm start.
      damping: the largest fraction of the parallel update to take. It shrinks while updates oscillate.
      tolerance: on the mismatch between marginal and tilted moments, means in standard deviations and
        variances relative. The default is 1e-6 in float64 and 2e-3 in float32.
      max_iterations: the limit on updates.

    >>> from drbm_gp.gp import ep
    >>> result = ep(jnp.eye(1), jnp.ones(1))
    >>> print(f"{jnp.exp(result.log_evidence):.2f}")  # Either label is as likely.
    0.50
    """
    problem, fit, found = _run(K, y, likelihood, sites, damping, tolerance, max_iterations)
    evidence = with_derivative(_evidence_tangent, found.log_evidence, (problem, fit))
    sites, (mean, variance), posterior, _ = with_derivative(_fit_tangent, fit, problem)
    return EPResult(evidence, mean, variance, found.converged, found.iterations, sites, posterior)


def ep_evidence(
    K: Square | LowRank,
    y: Vector,
    likelihood: Link | Any = "logistic",
    *,
    sites: Sites | None = None,
    tolerance: float | None = None,
) -> tuple[Scalar, Sites]:
    """The `log_evidence` of `ep`, and the next warm start, which is a constant.

    Its gradient is quicker to trace, since JAX traces the derivative of every output before it drops the unused.
    """
    problem, fit, found = _run(K, y, likelihood, sites, _DAMPING, tolerance, _MOST_ITERATIONS)
    return with_derivative(_evidence_tangent, found.log_evidence, (problem, fit)), found.sites


def _run(
    K: Square | LowRank,
    y: Vector,
    likelihood: Link | Any,
    sites: Sites | None,
    damping: float,
    tolerance: float | None,
    max_iterations: int,
) -> tuple[_Problem, _Fit, EPResult]:
    """The checked problem, and what the loop makes of it. Only the problem carries derivatives."""
    if isinstance(K, LowRank):
        dtype, shape = K.features.dtype, K.residual.shape * 2
    else:
        K = jnp.asarray(K, jnp.result_type(jnp.asarray(K), 1.0))
        dtype, shape = K.dtype, K.shape
    y = jnp.asarray(y, dtype)
    if y.ndim != 1 or shape != (len(y), len(y)):
        raise ValueError(f"K must be N×N and y a vector of length N, not {shape} and {y.shape}")
    if isinstance(likelihood, str):
        check_signs(y)
        tilt = _binary(likelihood)
    else:
        tilt = Partial(type(likelihood).tilted_moments, likelihood)
    if tolerance is None:
        tolerance = 1e-6 if dtype == jnp.float64 else 2e-3
    tau, nu = (jnp.zeros_like(y),) * 2 if sites is None else (jnp.asarray(a, dtype) for a in sites)
    check_shapes("n, n, n", y=y, tau=tau, nu=nu)
    start = Sites(jnp.maximum(tau, _LEAST_PRECISION), nu)
    if getattr(likelihood, "link", likelihood) in get_args(Link):
        y = with_derivative(_refuse_tangent, y, y)
    constant_K = jax.lax.stop_gradient(K)
    found = _iterate(constant_K, *jax.lax.stop_gradient((y, start, damping, tolerance, tilt)), max_iterations)
    fit = _assembled(constant_K, found.sites, Moments(found.mean, found.variance), found.posterior)
    return _Problem(K, y, tilt), fit, found


@functools.cache
def _binary(link: Link) -> Partial:
    return Partial(functools.partial(tilted_moments, likelihood=link))


def _infer(K: Square | LowRank, sites: Sites) -> tuple[Moments, Any, Scalar]:
    return inducing.site_posterior(K, *sites) if isinstance(K, LowRank) else site_posterior(K, sites)


def _assembled(K: Square | LowRank, sites: Sites, marginal: Moments, inferred: Any) -> _Fit:
    if isinstance(K, LowRank):
        return _Fit(sites, marginal, inducing.as_posterior(K, inferred), inferred)
    return _Fit(sites, marginal, inferred)


class _Iteration(NamedTuple):
    result: EPResult
    proposal: Sites
    mismatch: Vector
    damping: Scalar


@jax.jit
def _iterate(
    K: Square | LowRank, y: Vector, start: Sites, most: Scalar, tolerance: Scalar, tilt: Callable, limit: int
) -> EPResult:
    def update(last: _Iteration) -> _Iteration:
        sites = jax.tree.map(lambda a, b: a + last.damping * (b - a), last.result.sites, last.proposal)
        marginal, posterior, log_det_B = _infer(K, sites)
        without = cavity(marginal, sites)
        log_Z, tilted = tilt(without, y)
        mismatch = (tilted.mean - marginal.mean) / jnp.sqrt(marginal.variance)
        worst = jnp.maximum(jnp.abs(mismatch), jnp.abs(tilted.variance / marginal.variance - 1)).max()
        evidence = ep_log_evidence(log_Z, marginal, sites, log_det_B)
        result = EPResult(evidence, *marginal, worst < tolerance, last.result.iterations + 1, sites, posterior)
        # An update that mostly undoes the last one overshot.
        overshot = jnp.sum(mismatch * last.mismatch) < -jnp.sum(last.mismatch**2) / 2
        damping = jnp.where(overshot, 0.7 * last.damping, jnp.minimum(1.05 * last.damping, most))
        return _Iteration(result, site_update(without, tilted), mismatch, damping)

    def unfinished(last: _Iteration) -> Bool[Array, ""]:
        return ~last.result.converged & (last.result.iterations < limit) & ~jnp.isnan(last.result.log_evidence)

    zero, zeros, most = jnp.zeros((), y.dtype), jnp.zeros_like(y), jnp.asarray(most, y.dtype)
    posterior = jax.tree.map(jnp.zeros_like, jax.eval_shape(_infer, K, start)[1])
    blank = EPResult(zero, zeros, zeros, jnp.array(False), jnp.int32(-1), start, posterior)
    return jax.lax.while_loop(unfinished, update, _Iteration(blank, start, zeros, most)).result


def _refuse_tangent(*_: Any) -> NoReturn:
    raise TypeError("labels of -1 and 1 have no derivative: hold y constant, as with jax.lax.stop_gradient")


def _packed(sites: Sites) -> Float[Array, "2 n"]:
    """(log τ, ν). A tiny τ is mostly rounding error, and `site_posterior` bears only changes in proportion to it."""
    return jnp.stack([jnp.log(sites.tau), sites.nu])


def _unpacked(state: Float[Array, "2 n"]) -> Sites:
    return Sites(jnp.exp(state[0]), state[1])


@jax.jit
def _parallel_update(state: Float[Array, "2 n"], problem: _Problem) -> Float[Array, "2 n"]:
    """One undamped update of all the sites, which has the same fixed point as the damped one."""
    sites = _unpacked(state)
    without = cavity(_infer(problem.K, sites)[0], sites)
    return _packed(site_update(without, problem.tilt(without, problem.y)[1]))


def _fit_tangent(fit: _Fit, problem: _Problem, tangents: _Problem) -> _Fit:
    """The sites move with their fixed point, and the rest with them and with K."""

    def refit(given: tuple[Square | LowRank, Float[Array, "2 n"]]) -> _Fit:
        K, sites = given[0], _unpacked(given[1])
        return _assembled(K, sites, *_infer(K, sites)[:2])

    # Reverse mode then runs none of this unless the fit is used, even without `jit`.
    @jax.checkpoint
    def tangent() -> _Fit:
        state = _packed(fit.sites)
        change = fixed_point_tangent(_parallel_update, state, problem, tangents)
        return partial_jvp(refit, (problem.K, state), (tangents.K, change))[1]

    return tangent()


def _evidence_tangent(evidence: Scalar, given: tuple[_Problem, _Fit], tangents: tuple) -> Scalar:
    """d log Z_EP = tr((∂L/∂K) dK) + Σᵢ d log Ẑᵢ: Eq. 16, and the tilted normalisers at fixed cavities.

    That needs no tangent of the fit, but its own derivative does.
    """
    (problem, fit), (dK, dy, dtilt) = given, tangents[0]
    sites, marginal, posterior, weights = with_derivative(_fit_tangent, fit, problem)

    def log_Z(given: tuple[Callable, Vector]) -> Scalar:
        tilt, y = given
        return tilt(cavity(marginal, sites), y)[0].sum()

    change = jnp.zeros_like(evidence)
    if isinstance(problem.K, LowRank):
        slopes = inducing.site_gradient(problem.K, sites.tau, sites.nu, marginal, weights)
        moves = dK.features, dK.residual
        change += sum(jnp.sum(slope * move) for slope, move in zip(slopes, moves, strict=True) if varies(move))
    elif varies(dK):
        change += jnp.sum(evidence_gradient(posterior) * dK)
    if varies((dtilt, dy)):
        change += partial_jvp(log_Z, (problem.tilt, problem.y), (dtilt, dy))[1]
    return change
