"""A `Fitted` with more labels, or with each left out. Its networks, kernels, weights and calibration stay."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from drbm_gp import gp
from drbm_gp.deep_kernel.fitted import Fitted, Member, compact, log_units, posterior_of
from drbm_gp.deep_kernel.fitting.finishing import prior_among
from drbm_gp.deep_kernel.fitting.inducing import low_rank
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.validation import validate
from drbm_gp.deep_kernel.inference import Prior, with_mean
from drbm_gp.deep_kernel.prediction.evaluation import (
    as_rows,
    bend_distances,
    computing,
    features_of,
    noise_ratio,
    resident,
)
from drbm_gp.deep_kernel.prediction.predicting import straight_latent
from drbm_gp.deep_kernel.running.host import check_evidence
from drbm_gp.engine.memory import padded, real_rows
from drbm_gp.engine.rows import Rows
from drbm_gp.engine.stages import stage
from drbm_gp.gp.inference import Targets

# Each fold is a fit of its own, so more groups than this share them.
_MOST_FOLDS = 20
# A label within this many deviations of its prediction was foreseen.
_FORESEEN = 3.0


def update(fitted: Fitted, rows: Any, y: Any, samples: Int[np.ndarray, " rows"] | None = None) -> Fitted:
    """The model given more labels, laid out as its likelihood takes them and in their own units.

    For an exact GP with independent normal noise, each takes O(N²). Any other is conditioned afresh. Rows with one
    number in `samples`, from 0, share one measurement.

    >>> from drbm_gp import deep_kernel
    >>> fitted, _ = deep_kernel.condition(deep_kernel.DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> fitted = deep_kernel.update(fitted, np.array([[9.0]]), np.array([2.2]))
    >>> print(f"{deep_kernel.predict(fitted, np.array([[9.0]])).mean[0]:.2f}")  # 2.2 / 1.1
    2.00
    """
    fitted = compact(fitted)
    rows, y = as_rows(fitted, rows), np.asarray(y, float)
    fitted.likelihood.check_targets(y)
    if y.shape != (rows.shape[0], *labels_of(fitted).shape[1:]):
        raise ValueError(f"y must have shape {(rows.shape[0], *fitted.y.shape[1:])}, not {y.shape}")
    if fitted.bend is not None:
        # A label that the GPs did not foresee shows that the function does bend, so the bend must stay there.
        is_foreseen = ~np.any(np.abs(np.c_[surprises(fitted, rows, y)]) > _FORESEEN, axis=1)
        with computing(fitted):
            fitted = fitted.replace(bend=fitted.bend.reaching(bend_distances(fitted, rows)[is_foreseen]))
    if (warp := fitted.warp) is not None:
        fitted = fitted.replace(warp=warp.admitting(fitted.likelihood.values(y)))
        y = fitted.likelihood.warped(y, warp)
    new = fitted.likelihood.standardized(y, fitted.y_mean, fitted.y_scale).astype(fitted.precision)
    labels = np.concatenate([fitted.y, new])

    def extended(member: Member, f: np.ndarray) -> Member:
        likelihood = member.model.likelihood
        if member.samples is not None or samples is not None:
            old = np.arange(len(fitted.y)) if member.samples is None else member.samples
            own = np.arange(len(f)) if samples is None else samples
            member = member.replace(samples=np.r_[old, old.max() + 1 + own])
        if not _is_exact(member, fitted.y):
            return _afresh(member.replace(features=np.r_[_features(member), f]), labels, fitted)
        longer = member.replace(basis=np.r_[member.basis, f])
        if not likelihood.conjugate or samples is not None:
            return _afresh(longer, labels, fitted)
        noise = (likelihood.exact_noise(new) + member.jitter).astype(f.dtype)
        (weights, root), gain = _extended(_on_features(resident(member)), f, noise, likelihood.values(new).T)
        kept = np.r_[: len(member.basis), len(root) - len(f) : len(root)]
        posterior = gp.Posterior(weights[..., kept], root[np.ix_(kept, kept)])
        if not np.isfinite(gain):
            raise FloatingPointError("the new labels make the kernel matrix singular: fit the model again")
        log_evidence = member.log_evidence + float(gain) - _log_units(fitted, likelihood, new)
        return longer.replace(posterior=posterior, log_evidence=log_evidence)

    with computing(fitted):
        members = tuple(map(extended, fitted.members, features_of(fitted, rows)))
    return fitted.replace(members=members, y=labels, mixing=None)


def surprises(fitted: Fitted, rows: Any, y: Targets) -> Float[np.ndarray, "rows *targets"]:
    """By how many deviations a regression's GPs miss new labels, which are given as to `update`."""
    likelihood = fitted.likelihood
    y = y if fitted.warp is None else likelihood.warped(y, fitted.warp)
    y = likelihood.standardized(y, fitted.y_mean, fitted.y_scale)
    with computing(fitted):
        mean, variance = straight_latent(fitted, rows)
        noise = fitted.calibration.noise * noise_ratio(fitted, rows, mean)
    known_noise = 0.0 if y.shape == mean.shape else y[:, 1]
    return (likelihood.values(y) - mean) / np.sqrt(variance + noise + known_noise)


def relabel(fitted: Fitted, y: Targets, change: Callable[[Any], gp.Likelihood]) -> Fitted:
    """The model with its standardised labels laid out anew as y, and with the `change` to its likelihood."""
    y = y.astype(fitted.precision)

    def changed(member: Member) -> Member:
        model = member.model._replace(likelihood=change(member.model.likelihood))
        if not _is_exact(member, y):
            _features(member)
        return _afresh(member.replace(model=model), y, fitted)

    with computing(fitted):
        return fitted.replace(members=tuple(map(changed, fitted.members)), y=y)


def left_out(fitted: Fitted, groups: Int[np.ndarray, " labels"] | None = None) -> gp.Moments:
    """`predict` for each label given the others, or the other groups or samples. The kernels have seen every label."""
    fitted = compact(fitted)
    y, groups = labels_of(fitted), fitted.member.samples if groups is None else groups
    fold = None if groups is None or groups.max() in (0, len(y) - 1) else groups % _MOST_FOLDS
    with computing(fitted):
        latent = fitted.mix([member.calibrated(conditioned(member, y, fold)[1]) for member in fitted.members])
        return fitted.unwarped(of_labels(fitted, latent))


def at_labels(fitted: Fitted) -> Float[np.ndarray, "labels *targets"]:
    """The posterior median of each labelled row's target, without its noise. With inducing points, the label itself."""
    fitted = compact(fitted)
    y = labels_of(fitted)
    mean = fitted.likelihood.values(y)
    if not fitted.likelihood.additive and mean.ndim > 1:
        raise ValueError(f"only one target or two classes have a highest, and this model has {mean.shape[1]} classes")

    def of_member(member: Member) -> gp.Moments:
        K, prior_mean, _ = jax.tree.map(lambda part: part[: len(y)], prior_of(member, y))
        latent = gp.Moments(K[:, : len(y)] @ member.posterior.weights.T, np.zeros_like(mean))
        return member.calibrated(with_mean(latent, prior_mean))

    with computing(fitted):
        if all(_is_exact(member, y) for member in fitted.members):
            mean = fitted.calibration.apply(fitted.mix(list(map(of_member, fitted.members)))).mean
    z = np.asarray(fitted.y_mean + fitted.y_scale * mean)
    return z if fitted.warp is None else fitted.warp.targets(z, z)


def conditioned(
    member: Member, y: Targets, fold: Int[np.ndarray, " labels"] | None = None
) -> tuple[Member, gp.Moments]:
    """The member given the standardised labels y; and their latent moments, each without it or without its fold."""
    known, rows = real_rows(len(y)), np.arange(len(y))
    numbers = np.where(known, padded(0 * rows if fold is None else fold), -1)
    labels = Labels(padded(y), known, numbers, np.arange(len(known)), jax.tree.map(padded, member.samples))
    found = validate(member.model.likelihood, prior_of(member, y), labels, None, grouped=fold is not None)
    check_evidence(found.inference.log_evidence)
    posterior = posterior_of(rows, found.posterior) if _is_exact(member, y) else found.posterior
    member = member.replace(posterior=posterior, log_evidence=float(found.inference.log_evidence))
    return member, gp.Moments._make(part[rows] for part in found.held_out)


def prior_of(member: Member, y: Targets) -> Prior:
    """That of a member's labels y, padded."""
    model = _on_features(member).model
    if _is_exact(member, y):
        prior = prior_among(model, padded(member.basis))
    else:
        prior = low_rank(model, Rows((padded(_features(member)),), dtype=y.dtype.type), member.basis)
    if member.samples is None:
        return prior
    return prior._replace(repeats=padded(np.bincount(member.samples)[member.samples]))


def of_labels(fitted: Fitted, latent: gp.Moments) -> gp.Moments:
    """The labels' uncalibrated latent moments as `predict_warped` would give them, each with its own known noise."""
    mean, variance = fitted.calibration.apply(latent)
    extra = np.maximum(fitted.likelihood.extra_noise(fitted.y), -fitted.calibration.noise)
    return fitted.in_units(gp.Moments(mean, variance + extra))


def labels_of(fitted: Fitted) -> Targets:
    """The standardised labels, which files of formats 1 and 2 lack."""
    if fitted.y is None:
        raise ValueError("this model was saved by a release that did not keep its labels: fit it again")
    return fitted.y


def _is_exact(member: Member, y: Targets) -> bool:
    return member.features is None and len(member.basis) == len(y)


def _features(member: Member) -> np.ndarray:
    if member.features is None:
        raise ValueError("this model has inducing points, and had too many labelled rows to keep: fit it again")
    return member.features


def _on_features(member: Member) -> Member:
    return member.replace(model=member.model._replace(network=None))


def _afresh(member: Member, y: Targets, fitted: Fitted) -> Member:
    member = conditioned(member, y)[0]
    return member.replace(log_evidence=member.log_evidence - _log_units(fitted, member.model.likelihood, y))


@stage
def _extended(member: Member, f: Any, noise: Any, y: Any) -> tuple[gp.Posterior, Any]:
    """`gp.extend` for rows with the features f, and the log density with which their y was predicted."""
    kernel, mean = member.model.kernel, member.model.mean_at(f)
    y = y if mean is None else y - mean
    given = member.posterior, kernel(member.basis, f), gp.linalg.add_diagonal(kernel(f), noise)
    predicted, covariance = gp.predict_joint(*given)
    errors = (y - predicted).reshape(-1, len(f))
    return gp.extend(*given, y), jax.vmap(gp.log_marginal, (None, 0))(covariance, errors).sum()


def _log_units(fitted: Fitted, likelihood: gp.Likelihood, y: Targets) -> float:
    """What warping and standardising added to the log density of these labels."""
    added = float(log_units(likelihood, y, fitted.y_scale))
    if fitted.warp is None:
        return added
    raw = fitted.warp.inverse(fitted.y_mean + fitted.y_scale * likelihood.values(y))
    return added - float(np.nansum(fitted.warp.log_slope(raw)))
