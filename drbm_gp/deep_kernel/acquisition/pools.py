"""The rows of a pool that a `Fitted` would have labelled next."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from drbm_gp import gp
from drbm_gp.data.tables import stacked
from drbm_gp.deep_kernel.acquisition.batches import from_pool
from drbm_gp.deep_kernel.acquisition.improvement import Aim, aim
from drbm_gp.deep_kernel.fitted import Fitted, Member, Separate, parts_of
from drbm_gp.deep_kernel.prediction.evaluation import (
    as_rows,
    bend_distances,
    computing,
    each_member,
    variance_over_draws,
)
from drbm_gp.deep_kernel.prediction.predicting import check_joint_fits, log_probabilities
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import as_dense, thin
from drbm_gp.gp.acquisition import Covariance, to_learn
from drbm_gp.gp.linalg import matmul

# The rows that stand for the whole pool. Memory is a number for each of them and each row of the pool.
_REFERENCE_ROWS = 512
# So of a larger pool only this many can be chosen: the most uncertain of classes, and of numbers any.
_MOST_TO_LEARN_FROM = 8192
# A label beyond the range informs other rows beyond the same end, for this many of the ends: the most uncertain.
_BENDS = 16


class Belief(NamedTuple):
    """What a model expects of a pool: its latent covariance on average over outputs, and a label's noise.

    Both are uncalibrated, since a batch is chosen by conditioning as `update` would.
    """

    covariance: Covariance
    noise: float


def suggest(
    fitted: Fitted | Separate,
    pool: Any,
    n: int,
    goal: Any = "learn",
    allowed: Bool[np.ndarray, " pool"] | None = None,
    pending: Any = None,
) -> Int[np.ndarray, " n"]:
    """The positions of n of the `allowed` rows, the best first. Each is chosen with those before it `pending` too.

    The goal is "learn", an `Aim`, or what `aim` takes.

    >>> from drbm_gp import deep_kernel
    >>> fitted, _ = deep_kernel.condition(deep_kernel.DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> print(deep_kernel.suggest(fitted, np.array([[0.1], [5.0]]), n=1))  # It knows least of the far row.
    [1]
    """
    first = parts_of(fitted)[0]
    pool = as_rows(first, pool)
    allowed = np.ones(pool.shape[0], bool) if allowed is None else allowed
    pending = as_dense(pool[:0] if pending is None else as_rows(first, pending))
    if not 1 <= n <= allowed.sum():
        raise ValueError(f"n must be from 1 to {allowed.sum()}, not {n!r}")
    if goal != "learn":
        return from_pool(fitted, pool, n, goal if isinstance(goal, Aim) else aim(fitted, goal), allowed, pending)

    uncertainty, rows = _closeness(fitted, pool), np.arange(pool.shape[0])
    if len(rows) > (most := max(_MOST_TO_LEARN_FROM, n)):
        rows = np.random.default_rng(0).permutation(rows)
        rows = rows[np.argsort(-(uncertainty * allowed)[rows], kind="stable")[:most]]
    few = pool[rows] if not len(pending) else stacked(pending, pool[rows])
    before = len(pending), 0
    return rows[
        _to_learn_from(fitted, few, n, np.pad(allowed[rows], before), np.pad(uncertainty[rows], before), len(pending))
    ]


def _to_learn_from(
    fitted: Fitted | Separate, pool: Any, n: int, allowed: np.ndarray, uncertainty: np.ndarray, pending: int
) -> Int[np.ndarray, " n"]:
    """Positions after the pending rows. The pool is padded with rows that nothing need be learnt about."""
    C, noise = belief(fitted, pool)
    parts = tuple((weight, kernel, padded(f), padded(e, 1)) for weight, kernel, f, e in C.parts)
    C = Covariance(parts, padded(C.deviations, 1), padded(C.own))
    allowed, uncertainty = padded(allowed, mode="constant"), padded(uncertainty, mode="constant")
    reference = thin(np.arange(pool.shape[0] if pool.shape[0] > _REFERENCE_ROWS else len(allowed)), _REFERENCE_ROWS)
    with computing(parts_of(fitted)[0]):
        return np.array(_to_learn(C, noise, allowed, n, reference, uncertainty, pending), int) - pending


def belief(fitted: Fitted | Separate, pool: Any) -> Belief:
    """That of a model; for separate targets, the mean of theirs."""
    if isinstance(fitted, Separate):
        each, noises = zip(*(belief(part, pool) for part in fitted.parts), strict=True)
        parts = tuple((weight / len(each), *rest) for C in each for weight, *rest in C.parts)
        deviations = np.vstack([C.deviations for C in each]) / np.sqrt(len(each))
        own = np.mean([C.own for C in each], axis=0)
        return Belief(Covariance(parts, deviations, own), float(np.mean(noises)))

    def mean_at(rows: Any, draw: int) -> Any:
        return fitted.mix(each_member(operator.call, fitted, rows, draw)).mean

    def as_columns(values: Any) -> np.ndarray:
        return values.reshape(pool.shape[0], -1)

    with computing(fitted):
        latents = each_member(operator.call, fitted, pool)
        mean = fitted.mix(latents).mean
        own = as_columns(variance_over_draws(mean_at, fitted, pool, mean)).mean(axis=1)
        explained = each_member(_explained, fitted.replace(members=tuple(map(_with_one_root, fitted.members))), pool)
        noise = fitted.weights @ [np.mean(member.model.likelihood.working_noise(fitted.y)) for member in fitted.members]
    kernels = [member.model.kernel for member in fitted.members]
    each_part = zip(fitted.weights, kernels, explained, strict=True)
    parts = tuple((weight, kernel, f, e.T) for weight, kernel, (f, e) in each_part)
    outputs = as_columns(mean).shape[1]
    deviations = [
        np.sqrt(w / outputs) * as_columns(m - mean).T for w, (m, _) in zip(fitted.weights, latents, strict=True)
    ]
    if fitted.bend is not None:
        with computing(fitted):
            ends = np.sqrt(np.mean(fitted.bend.loadings(bend_distances(fitted, pool)) ** 2, axis=0)).T
        ends = ends[np.argsort(-np.sum(ends**2, axis=1))]
        deviations.append(ends[:_BENDS])
        own = own + np.sum(ends[_BENDS:] ** 2, axis=0)
    return Belief(Covariance(parts, np.vstack(deviations), own), float(noise))


def sample_classes(key: Any, fitted: Fitted | Separate, rows: Any, n: int) -> Int[np.ndarray, "rows *labels draws"]:
    """Joint draws of class indices. Each row has its `log_probabilities`, and rows agree as their latent values do.

    y = argmaxₖ (log pₖ + gₖ), with Gumbel noise g from a Gaussian copula of the latent values plus a label's noise.
    """
    if isinstance(fitted, Separate):
        keyed = zip(jax.random.split(key, len(fitted.parts)), fitted.parts, strict=True)
        return np.stack([sample_classes(*pair, rows, n) for pair in keyed], axis=1)
    rows = as_rows(fitted, rows)
    check_joint_fits(fitted, rows.shape[0], targets=1)
    C, noise = belief(fitted, rows)
    with computing(fitted):
        return np.asarray(_sample_classes(key, log_probabilities(fitted, rows), C, noise, n))


def _closeness(fitted: Fitted | Separate, pool: Any) -> Float[np.ndarray, " pool"]:
    """1 less the margin between the two likeliest classes; for numbers, 1."""
    first = parts_of(fitted)[0]
    if not hasattr(first.likelihood, "log_probabilities"):
        return np.ones(pool.shape[0])
    p = np.sort(np.exp(log_probabilities(fitted, pool)), axis=-1)
    return np.maximum(1 - p[..., -1] + p[..., -2], 1e-4).reshape(len(p), -1).mean(axis=1)


def _with_one_root(member: Member) -> Member:
    """Stacked roots become one that explains as much as they do on average."""
    weights, root = member.posterior
    if root.ndim == 2:
        return member
    one: Any = np.linalg.qr(root.reshape(-1, root.shape[-1]) / len(root) ** 0.5, mode="r")
    return member.replace(posterior=gp.Posterior(weights, one))


def _explained(member: Member, x: Any) -> tuple[Any, Any]:
    """The features, and root · k*."""
    f = member.model.features(x)
    return f, matmul(member.posterior.root, member.model.kernel(member.basis, f)).T


def _draw_classes(key: Any, log_p: Any, C: Covariance, noise: float, n: int) -> Any:
    rows, classes = log_p.shape
    covariance = gp.linalg.add_diagonal(C(jnp.arange(rows)), noise)
    z = gp.sample(key, jnp.zeros(rows), covariance, classes * n) / jnp.sqrt(jnp.diagonal(covariance))[:, None]
    gumbel = -jnp.log(-jax.scipy.stats.norm.logcdf(z))
    return jnp.argmax(log_p[..., None] + gumbel.reshape(rows, classes, n), axis=1)


_sample_classes = jit(_draw_classes, static_argnums=4)
_to_learn = jit(to_learn, static_argnums=(3, 6))
