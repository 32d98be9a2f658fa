"""What measuring a row is expected to gain, under a `Fitted` and beside the runs that are still pending."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float

from drbm_gp import gp
from drbm_gp._pytrees import Module, namespace, static
from drbm_gp.data.goals import Goals
from drbm_gp.deep_kernel.acquisition.misfit import Misfit
from drbm_gp.deep_kernel.calibration import Calibration
from drbm_gp.deep_kernel.fitted import Fitted, Member, Separate, parts_of, side_by_side
from drbm_gp.deep_kernel.inference import latent_moments, with_mean
from drbm_gp.deep_kernel.prediction.evaluation import as_rows, computing, outlier_sizes, resident
from drbm_gp.deep_kernel.prediction.predicting import own_variance
from drbm_gp.deep_kernel.prediction.updating import at_labels
from drbm_gp.engine.rows import as_dense, thin
from drbm_gp.engine.stages import possibly, stage
from drbm_gp.gp import improvement
from drbm_gp.gp.linalg import matmul
from drbm_gp.gp.warps import Warp

# Joint draws of the pending runs. They are Sobol points, so these few give the mean to a few per cent.
_DRAWS = 64
# Pending runs and fronts are padded to these sizes, so that a longer one seldom compiles anything.
_PENDING_SIZES, _FRONT_SIZES = (8, 32, 128), (16, 48, 128)
# In one draw, no more of the pending runs than this are likely to join the front.
_JOINING = 8
# The reference lies this share of the labels' range below the worst, so that the ends of the front have a volume.
_MARGIN = 0.1
# While no run keeps the bounds it lies this far below, so that any run which does is nearly as good as another.
_MARGIN_WITHOUT_FRONT = 10.0


class Aim(Module):
    """`Goals`, with the `front` to beat and the `reference` from which its volume is measured, in the units of y.

    An estimator also gives it the `misfit` of its runs; a model of their `success`, with a `log_weight` for each row;
    and a `margin`, by which a run must beat a pending one to add anything.
    """

    targets: tuple[int, ...] = static()
    signs: Float[Any, " objectives"]
    lower: Float[Any, " bounded"]
    upper: Float[Any, " bounded"]
    front: Float[Any, "points objectives"]
    reference: Float[Any, " objectives"]
    misfit: Misfit | None = None
    success: Any = None
    margin: Float[Any, " objectives"] | None = None


class Target(NamedTuple):
    """One target at some rows: its warped value without noise, the correlation with the first rows, and the warp."""

    z: gp.Moments
    correlation: Float[Any, "rows first"]
    warp: Warp


def aim(fitted: Fitted | Separate, goal: Any, values: Float[Any, "labels targets"] | None = None) -> Aim:
    """For "maximize", "minimize", or a dict from the positions of targets to those or to bounds such as ("<", 2).

    The front is that of the `values`. By default they are the model's means at its labels, so that a label that was
    lucky with its noise is not the one to beat. Under `jit` or `vmap` they must be given, with NaN for unknown rows.
    """
    if values is None:
        each = [at_labels(part) for part in parts_of(fitted)]
        if len(set(map(len, each))) > 1:
            raise ValueError("the targets were measured on different rows: give their `values`, with NaN for the gaps")
        values = np.column_stack(each)
    count = values.shape[1]
    goals = goal if isinstance(goal, Goals) else Goals.of(goal, None if count == 1 else range(count))
    if goals.screens and not isinstance(goal, Goals):
        raise ValueError("screening is a goal of an estimator's `suggest`: here, maximize or minimize")
    xp, objectives = namespace(values), goals.objectives(values)
    low, high = xp.nanmin(objectives, axis=0), xp.nanmax(objectives, axis=0)
    margin = xp.where(goals.are_met(values).any(), _MARGIN, _MARGIN_WITHOUT_FRONT)
    reference = xp.where(goals.signs > 0, low, high) - goals.signs * margin * (high - low)
    return Aim(goals.targets, goals.signs, goals.lower, goals.upper, _front(goals, values, reference), reference)


def _front(goals: Goals, values: Float[Any, "labels targets"], reference: Any) -> Float[Any, "points objectives"]:
    """The Pareto front of the rows that keep the bounds, padded with the reference."""
    if (xp := namespace(values)) is np:  # The host can drop the other rows, which may be very many.
        values = values[thin(goals.front(values), _FRONT_SIZES[-1])]
    size = 1 if len(reference) == 1 else _size(len(values), _FRONT_SIZES)
    points = xp.where(goals.are_met(values)[:, None], goals.objectives(values), reference)
    return _undominated(xp.vstack([points, xp.tile(reference, (size, 1))]), goals.signs, reference)[:size]


def _undominated(
    points: Float[Any, "points objectives"], signs: Any, reference: Any
) -> Float[Any, "points objectives"]:
    """Those points first, and then the reference in place of each other one."""
    xp, is_dominated = namespace(points), ~improvement.undominated(signs * points)
    return xp.where(is_dominated[:, None], reference, points)[xp.argsort(is_dominated, stable=True)]


def log_improvement(fitted: Fitted | Separate, rows: Any, aim: Aim, pending: Any = None) -> Float[Any, " rows"]:
    """log E[what a row adds to the front, if it keeps the bounds], once the `pending` rows have added theirs.

    That is exact given the values of the pending rows, and is averaged over joint draws of those. The improvement of a
    batch is the sum of each row's, with those before it pending. Different targets are taken to be independent.
    A pending row that is all NaN is no run, so that a batch can keep its shape while it is filled.

    >>> from drbm_gp import deep_kernel
    >>> fitted, _ = deep_kernel.condition(deep_kernel.DeepKernel(), jnp.zeros((1, 1)), jnp.zeros(1))
    >>> gain = jnp.exp(deep_kernel.log_improvement(fitted, jnp.array([[9.0]]), deep_kernel.aim(fitted, "maximize")))
    >>> print(f"{gain[0]:.2f}")  # The mean of max(f, 0) under the prior is 1 / √2π.
    0.40
    """
    parts = parts_of(fitted)
    with computing(parts[0], (rows, aim, pending)):
        rows = as_rows(parts[0], as_dense(rows) if scipy.sparse.issparse(rows) else rows)
        pending = np.empty((0, rows.shape[1]), rows.dtype) if pending is None else as_rows(parts[0], pending)
        pending, real = _padded(pending, rows[0])
        if aim.success is not None:  # A run that will probably fail is nothing to beat.
            real = real & aim.success.is_likely(pending)
        first, targets = len(pending), len(aim.targets)
        outcomes = outcomes_at(fitted, namespace(pending, rows).concatenate([pending, rows]), aim, first)
        normals = _normals(first, targets) if possibly(real.any()) else np.zeros((1, first, targets))
        given = outcomes, aim.replace(misfit=None, success=None), normals
        outcomes, goals, normals = jax.tree.map(lambda a: a.astype(parts[0].precision), given)
        gain = _log_improvement(outcomes, goals, normals, real)
        return gain if aim.success is None else gain + aim.success.log_weight(rows)


def _padded(pending: Any, filler: Any) -> tuple[Float[Any, "first columns"], Bool[Any, " first"]]:
    """The pending rows in one of a few sizes, and which of them are runs."""
    if (xp := namespace(pending)) is np:
        pending = pending[~np.isnan(pending).all(axis=1)]
    pending = pending[thin(np.arange(len(pending)), _PENDING_SIZES[-1])]
    none = np.full((_size(len(pending), _PENDING_SIZES) - len(pending), pending.shape[1]), np.nan, np.float32)
    pending = xp.vstack([pending, none])
    real = ~xp.isnan(pending).all(axis=1)
    return namespace(pending, filler).where(real[:, None], pending, filler), real


def outcomes_at(fitted: Fitted | Separate, rows: Any, aim: Aim, first: int) -> Target:
    """The aim's targets at these rows, along a last axis."""
    with computing(parts_of(fitted)[0], (rows, aim)):
        misfit = () if aim.misfit is None else aim.misfit(rows, first)

        def outcome(target: int, sign: Any) -> Target:
            own = aim.misfit and [aim.misfit.variance[target] * part for part in misfit]
            return _outcome(*place_of(fitted, target), rows, first, sign, own)

        return side_by_side(list(map(outcome, aim.targets, [*aim.signs, *[0.0] * len(aim.lower)])))


def place_of(fitted: Fitted | Separate, target: int) -> tuple[Fitted, int]:
    """The model of a target, and its column there."""
    parts = parts_of(fitted)
    return (parts[target], 0) if len(parts) > 1 else (parts[0], target)


def warp_of(fitted: Fitted, column: int) -> Warp:
    """That of one target."""
    return jax.tree.map(lambda leaf: namespace(leaf).ravel(leaf)[min(column, np.size(leaf) - 1)], fitted.warp or Warp())


@stage
def _log_improvement(
    outcomes: Target, aim: Aim, normals: Float[Any, "draws first targets"], real: Bool[Any, " first"]
) -> Float[Array, " rows"]:
    first, objectives = len(real), len(aim.signs)
    is_real = jnp.pad(real, (0, len(outcomes.correlation) - first), constant_values=True)
    correlation = outcomes.correlation * (is_real[:, None] & real)[..., None]
    means, variance = jax.vmap(improvement.given_draws, -1, -1)(outcomes.z, correlation, normals)
    sought, bounded = slice(objectives), slice(objectives, None)

    def of_draw(mean: Float[Array, "rows targets"]) -> Float[Array, " rows"]:
        def columns(which: slice) -> Any:
            return jax.tree.map(lambda a: a[..., which], (gp.Moments(mean[first:], variance[first:]), outcomes.warp))

        # A guessed bound gives way to a draw as it does to a row beside it, or that row would always seem to gain.
        y = outcomes.warp.targets(mean[:first], mean[:first])
        counts = real & jnp.all((aim.lower <= y[:, bounded]) & (y[:, bounded] <= aim.upper), axis=1)
        to_beat = y[:, sought] if aim.margin is None else y[:, sought] + aim.signs * aim.margin
        points = jnp.vstack([aim.front, jnp.where(counts[:, None], to_beat, aim.reference)])
        front = _undominated(points, aim.signs, aim.reference)[: len(aim.front) + _JOINING]
        z, warp = columns(sought)
        gain = improvement.log_hypervolume_improvement(z, front, aim.reference, aim.signs, warp)
        z, warp = columns(bounded)
        return gain + improvement.log_chance(z, aim.lower, aim.upper, warp).sum(axis=1)

    return jax.nn.logsumexp(jax.lax.map(of_draw, means), axis=0) - np.log(len(means))


def _outcome(fitted: Fitted, column: int, rows: Any, first: int, sign: Any, misfit: Any) -> Target:
    """The correlations are those of `predict_joint`. An outlier in the direction of the `sign` may be a hit."""
    x = rows if fitted.scaling is None else fitted.scaling(rows)
    latents, covariances = zip(*(_look(resident(member), x, first=first) for member in fitted.members), strict=True)
    xp = namespace(latents)

    def own(values: Any) -> Any:
        return values.reshape(len(rows), -1)[:, column]

    mixture = fitted.mix(latents)
    covariance, variance = 0.0, 1e-30
    for weight, latent, C in zip(fitted.weights, latents, covariances, strict=True):
        deviation = own(latent.mean - mixture.mean)
        covariance += weight * (C[column] + xp.outer(deviation, deviation[:first]))
        variance += weight * (own(latent.variance) + deviation**2)

    latent = fitted.calibration.apply(mixture)
    factor = xp.sqrt(own(latent.variance) / variance)
    covariance = factor[:, None] * covariance * factor[:first]
    whole = latent.variance + own_variance(fitted, rows, latent)
    if fitted.bend is not None and misfit is None:  # A misfit grows beyond the labels too, and favours no corner.
        covariance += fitted.bend.covariance(fitted.bend.distances(x), first)[column]
        whole += fitted.bend(x)
    z = jax.tree.map(own, fitted.in_units(latent._replace(variance=whole), noise=0.0))
    scale, warp = own(fitted.y_scale + 0 * latent.mean), warp_of(fitted, column)
    if misfit is not None:
        z = z._replace(variance=z.variance + scale**2 * misfit[0])
        covariance += misfit[1]
    if fitted.outliers is not None:
        hit = warp(warp.inverse(z.mean) + own(outlier_sizes(fitted, rows))) - z.mean
        z = z._replace(variance=z.variance + xp.maximum(sign * hit / 2, 0) ** 2)
    factor = scale / z.deviation
    return Target(z, factor[:, None] * covariance * factor[:first], warp)


@stage
def _look(member: Member, x: Any, *, first: int) -> tuple[gp.Moments, Float[Array, "targets rows first"]]:
    """A member's latent moments, and the covariances of each target with its values at the first rows."""
    kernel, likelihood = member.model.kernel, member.model.likelihood
    f = member.model.features(x)
    k_star = kernel(member.basis, f)
    latent = latent_moments(likelihood, member.posterior, k_star, kernel.diagonal(f))
    explained = matmul(member.posterior.root, k_star)
    C = kernel(f, f[:first]) - matmul(explained.mT, explained[..., :first])
    scale = likelihood.variances * (member.calibration or Calibration()).variance_scale
    return member.calibrated(with_mean(latent, member.model.mean_at(f))), jnp.reshape(scale, (-1, 1, 1)) * C


@functools.cache
def _normals(first: int, targets: int) -> Float[np.ndarray, "draws first targets"]:
    points = scipy.stats.qmc.Sobol(first * targets, rng=0).random(_DRAWS)
    return scipy.special.ndtri(points).reshape(_DRAWS, first, targets)


def _size(count: int, sizes: tuple[int, ...]) -> int:
    return next((size for size in sizes if size >= count), sizes[-1])
