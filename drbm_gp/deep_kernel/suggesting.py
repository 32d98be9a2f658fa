"""The rows of a pool that a `Fitted` would have labelled next."""

import operator
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from drbm_gp import gp
from drbm_gp.deep_kernel.evaluation import as_rows, computing, each_member, slip_sizes, variance_over_draws
from drbm_gp.deep_kernel.fitted import Fitted, Member, Separate
from drbm_gp.deep_kernel.predicting import log_probabilities
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded
from drbm_gp.engine.rows import thin
from drbm_gp.gp.acquisition import Covariance, to_learn, to_maximize
from drbm_gp.gp.linalg import matmul

Goal: TypeAlias = Literal["learn", "maximize", "minimize"]
GOALS = ("learn", "maximize", "minimize")
# The rows that stand for the whole pool. Memory is a number for each of them and each row of the pool.
_REFERENCE_ROWS = 512


class Belief(NamedTuple):
    """What a model expects of a pool: its latent means, their covariance on average over outputs, and a label's noise.

    All are uncalibrated, since a batch is chosen by conditioning as `update` would.
    """

    mean: Float[np.ndarray, "pool outputs"]
    covariance: Covariance
    noise: float


def suggest(
    fitted: Fitted | Separate, pool: Any, n: int, goal: Goal = "learn", allowed: Bool[np.ndarray, " pool"] | None = None
) -> Int[np.ndarray, " n"]:
    """The positions of n of the `allowed` rows, the best first. Each is chosen as if those before it were labelled."""
    first = _parts(fitted)[0]
    pool = as_rows(first, pool)
    size = pool.shape[0]
    allowed = np.ones(size, bool) if allowed is None else allowed
    if goal not in GOALS or not 1 <= n <= allowed.sum():
        raise ValueError(f"goal must be one of {', '.join(GOALS)} and n from 1 to {allowed.sum()}, not {goal!r}, {n!r}")
    mean, C, noise = belief(fitted, pool)
    if goal != "learn" and mean.shape[1] > 1:
        raise ValueError(f"goal={goal!r} needs one target or two classes, and this model has {mean.shape[1]}")

    # The pool is padded with rows that cannot be chosen, and that nothing need be learnt about.
    parts = tuple((weight, kernel, padded(f), padded(e, 1)) for weight, kernel, f, e in C.parts)
    C = Covariance(parts, padded(C.deviations, 1), padded(C.own))
    allowed = padded(allowed, mode="constant")
    with computing(first):
        if goal != "learn":
            sign = 1 if goal == "maximize" else -1
            # A slip in the right direction may be a hit, and is worth a look.
            gain = sign * mean[:, 0] + np.maximum(sign * slip_sizes(first, pool) / first.y_scale, 0) / 2
            return np.array(_to_maximize(C, noise, allowed, n, padded(gain)), int)
        reference = thin(np.arange(size if size > _REFERENCE_ROWS else len(allowed)), _REFERENCE_ROWS)
        return np.array(
            _to_learn(C, noise, allowed, n, reference, padded(_closeness(fitted, pool), mode="constant")), int
        )


def belief(fitted: Fitted | Separate, pool: Any) -> Belief:
    """That of a model; for separate targets, the mean of theirs."""
    if isinstance(fitted, Separate):
        means, each, noises = zip(*(belief(part, pool) for part in fitted.parts), strict=True)
        parts = tuple((weight / len(each), *rest) for C in each for weight, *rest in C.parts)
        deviations = np.vstack([C.deviations for C in each]) / np.sqrt(len(each))
        own = np.mean([C.own for C in each], axis=0)
        return Belief(np.hstack(means), Covariance(parts, deviations, own), float(np.mean(noises)))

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
    each_part = zip(fitted.weights, fitted.members, explained, strict=True)
    parts = tuple((weight, member.model.kernel, f, e.T) for weight, member, (f, e) in each_part)
    outputs = as_columns(mean).shape[1]
    deviations = [
        np.sqrt(w / outputs) * as_columns(m - mean).T for w, (m, _) in zip(fitted.weights, latents, strict=True)
    ]
    return Belief(as_columns(mean), Covariance(parts, np.vstack(deviations), own), float(noise))


def sample_classes(key: Any, fitted: Fitted | Separate, rows: Any, n: int) -> Int[np.ndarray, "rows *labels draws"]:
    """Joint draws of class indices. Each row has its `log_probabilities`, and rows agree as their latent values do.

    y = argmaxₖ (log pₖ + gₖ), with Gumbel noise g from a Gaussian copula of the latent values plus a label's noise.
    """
    if isinstance(fitted, Separate):
        keyed = zip(jax.random.split(key, len(fitted.parts)), fitted.parts, strict=True)
        return np.stack([sample_classes(*pair, rows, n) for pair in keyed], axis=1)
    _, C, noise = belief(fitted, as_rows(fitted, rows))
    with computing(fitted):
        return np.asarray(_sample_classes(key, log_probabilities(fitted, rows), C, noise, n))


def _parts(fitted: Fitted | Separate) -> tuple[Fitted, ...]:
    return fitted.parts if isinstance(fitted, Separate) else (fitted,)


def _closeness(fitted: Fitted | Separate, pool: Any) -> Float[np.ndarray, " pool"]:
    """1 less the margin between the two likeliest classes; for numbers, 1."""
    first = _parts(fitted)[0]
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
_to_learn = jit(to_learn, static_argnums=3)
_to_maximize = jit(to_maximize, static_argnums=3)
