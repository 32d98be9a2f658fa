"""Inference on the labels that are `known`. Padding, folds and missing targets are all that one mask.

A row that is not known is made independent of all the others. It then changes no posterior, and what it adds to the
evidence is taken off again.
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drbm_gp import gp
from drbm_gp._pytrees import namespace
from drbm_gp.gp.inference import Inference
from drbm_gp.gp.linalg import Scalar, Square
from drbm_gp.gp.links import Values

Known: TypeAlias = Bool[Any, " rows"]
Targets: TypeAlias = Float[Any, "rows *functions"]


class Prior(NamedTuple):
    """That of the latent values at the labelled rows: whole or through inducing points, and with any mean.

    `repeats` counts the rows that share each row's measurement, as the scans of a sample do.
    """

    covariance: Square | gp.LowRank
    mean: Float[Array, " rows"] | None = None
    repeats: Int[Any, " rows"] | None = None


def log_evidence(
    likelihood: gp.Likelihood, prior: Prior, y: Targets, known: Known | None, warm: Any
) -> tuple[Scalar, Any]:
    """`likelihood.log_evidence` of the known rows; with None, of all."""
    likelihood, K, y, of_unknown = _masked(likelihood, prior, y, known)
    value, warm = likelihood.log_evidence(K, y, warm)
    return value - of_unknown, warm


def infer(likelihood: gp.Likelihood, prior: Prior, y: Targets, known: Known | None) -> tuple[gp.Posterior, Inference]:
    """`likelihood.condition` on the known rows. The posterior is that of f less its prior mean."""
    likelihood, K, y, of_unknown = _masked(likelihood, prior, y, known)
    if prior.repeats is None:
        posterior, inference = likelihood.condition(K, y)
    else:
        posterior, inference = _condition_on_repeats(likelihood, K, y, prior.repeats)
    if known is not None and not isinstance(K, gp.LowRank):
        posterior = gp.Posterior(posterior.weights * known, posterior.root * known)
    left_out = with_mean(inference.left_out, prior.mean)
    return posterior, inference._replace(log_evidence=inference.log_evidence - of_unknown, left_out=left_out)


def predict_labels(likelihood: gp.Likelihood, prior: Prior, y: Targets, known: Known) -> gp.Moments:
    """The latent moments of all the rows, given the known ones."""
    K = prior.covariance
    if isinstance(K, gp.LowRank):
        # In whitened coordinates, the kernel between the inducing points and a row is the row's features.
        prior = prior._replace(covariance=K._replace(whitening=jnp.eye(len(K.whitening), dtype=y.dtype)))
        k_star, diagonal = K.features.T, jnp.sum(K.features**2, axis=1) + K.residual
    else:
        k_star, diagonal = K, jnp.diagonal(K)
    posterior, _ = infer(likelihood, prior, y, known)
    return with_mean(latent_moments(likelihood, posterior, k_star, diagonal), prior.mean)


def cross_validate(
    likelihood: gp.Likelihood, prior: Prior, y: Targets, known: Known, fold: Int[Array, " rows"]
) -> gp.Moments:
    """Each label's latent moments without its fold. They are NaN where the fold is −1."""

    def add_fold(k: Array, held_out: gp.Moments) -> gp.Moments:
        return where_rows(fold == k, predict_labels(likelihood, prior, y, known & (fold != k)), held_out)

    return jax.lax.fori_loop(0, fold.max() + 1, add_fold, none_held_out(likelihood, y))


def latent_moments(
    likelihood: gp.Likelihood, posterior: gp.Posterior, k_star: Float[Any, "n m"], prior: Float[Any, " m"]
) -> gp.Moments:
    """`gp.predict`, with a row for each input and a column for each of several latent functions."""
    mean, variance = gp.predict(posterior, k_star, prior)
    return gp.Moments(mean.T, jnp.broadcast_to(variance, mean.shape).T * likelihood.variances)


def with_mean(latent: gp.Moments, mean: Float[Any, " rows"] | None) -> gp.Moments:
    """The moments of f, given those of f less its prior mean."""
    return latent if mean is None else latent._replace(mean=latent.mean + mean)


def less_mean(likelihood: gp.Likelihood, y: Targets, mean: Any) -> Targets:
    """y − m, with whatever else is known of the labels. Raises a `ValueError` if they have several latent functions."""
    if likelihood.values(y).ndim > 1:
        raise ValueError("a mean function needs one latent function: one target, or two classes")
    return y - mean if y.ndim == 1 else jnp.asarray(y).at[:, 0].subtract(mean)


def none_held_out(likelihood: gp.Likelihood, y: Targets) -> gp.Moments:
    """Moments of NaN, in the shape of the labels' latent values."""
    blank = jnp.full_like(likelihood.values(y), jnp.nan)
    return gp.Moments(blank, blank)


def is_held_out(latent: gp.Moments) -> Known:
    """Which rows have moments."""
    return ~namespace(latent).isnan(latent.mean).reshape(len(latent.mean), -1).any(axis=1)


def where_rows(chosen: Known, these: Any, others: Any) -> Any:
    """The chosen rows of one pytree, and the rest of another. One value may stand for all the others."""
    xp = namespace(chosen, these, others)

    def where(a: Any, b: Any) -> Any:
        return xp.where(chosen.reshape(-1, *(1,) * (a.ndim - 1)), a, b)

    return jax.tree.map(lambda b, part: jax.tree.map(lambda a: where(a, b), part), others, these)


def filled(rows: Any, known: Known | None) -> Any:
    """With a copy of a known row in place of each other one, which may hold anything, even NaN."""
    return rows if known is None else where_rows(known, rows, rows[known.argmax()])


class _Shifted(gp.Likelihood):
    """p(y | f + m), for expectation propagation under a prior mean m."""

    inner: gp.Likelihood
    mean: Float[Array, " rows"]

    def tilted_moments(self, cavity: gp.Moments, y: Values) -> tuple[Values, gp.Moments]:
        log_Z, tilted = self.inner.tilted_moments(with_mean(cavity, self.mean), y)
        return log_Z, with_mean(tilted, -self.mean)


def _masked(likelihood: gp.Likelihood, prior: Prior, y: Targets, known: Known | None) -> tuple[Any, Any, Targets, Any]:
    """The problem with a prior mean of 0 and with the unknown rows set apart, and the log evidence of those."""
    K, mean, _ = prior
    y = jnp.asarray(y, jnp.result_type(y, 1.0))
    if mean is not None:
        shifted = less_mean(likelihood, y, mean)
        likelihood, y = (likelihood, shifted) if likelihood.additive else (_Shifted(likelihood, mean), y)
    if known is None:
        return likelihood, K, y, 0.0

    y = likelihood.silenced(y, known)
    if not isinstance(K, gp.LowRank):
        K = jnp.where(known[:, None] & known, K, jnp.diag(~known))
        return likelihood, K, y, likelihood.log_alone(y).sum(where=~known)
    # Expectation propagation needs a variance in each row. The bound of a regression would be charged for one.
    own_variance = 0.0 if likelihood.additive else 1.0
    K = K._replace(features=K.features * known[:, None], residual=jnp.where(known, K.residual, own_variance))
    alone = _log_noise(likelihood, y) if likelihood.additive else likelihood.log_alone(y)
    return likelihood, K, y, alone.sum(where=~known)


def _condition_on_repeats(
    likelihood: gp.Likelihood, K: Square | gp.LowRank, y: Targets, repeats: Int[Array, " rows"]
) -> tuple[gp.Posterior, Inference]:
    """m rows that share one error say no more than one label, so each gets m times the noise: y/√m = f/√m + ε."""
    scale = jnp.sqrt(repeats).astype(y.dtype)
    of_row = scale.reshape(-1, *(1,) * (likelihood.values(y).ndim - 1))
    if likelihood.additive or likelihood.conjugate:
        y = y / of_row if y.ndim == of_row.ndim else y.at[:, 0].divide(scale)
    if isinstance(K, gp.LowRank):
        K = K._replace(features=K.features / scale[:, None], residual=K.residual / scale**2)
        posterior, inference = likelihood.condition(K, y)
    else:
        posterior, inference = likelihood.condition(K / scale / scale[:, None], y)
        posterior = gp.Posterior(posterior.weights / scale, posterior.root / scale)
    mean, variance = inference.left_out
    return posterior, inference._replace(left_out=gp.Moments(mean * of_row, variance * of_row**2))


def _log_noise(likelihood: gp.Likelihood, y: Targets) -> Float[Array, " rows"]:
    """What each label adds to the evidence of a low-rank prior in which its latent value is 0."""
    nothing = gp.LowRank(jnp.zeros((1, 1), y.dtype), jnp.zeros(1, y.dtype), jnp.ones((1, 1), y.dtype))
    return jax.vmap(lambda row: likelihood.log_evidence(nothing, row[None], None)[0])(y)
