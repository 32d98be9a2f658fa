"""Regression with the signal's variance integrated out, and the noise summed over a grid.

Each column of the standardised labels is N(0, α (K + ρI)). One eigendecomposition of K gives the evidence at every
ratio ρ of noise to signal, and also without each label. So leaving a label out is exact with α and ρ summed over:
p(yᵢ | y₋ᵢ) = p(y) / p(y₋ᵢ).
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float

from drbm_gp.gp.linalg import Square, eigh, matmul
from drbm_gp.gp.links import Moments

__all__ = ["Marginal", "at_each_noise", "summed"]

# Steps of a factor of about 2.5, between which the evidence of a few hundred labels is nearly flat.
_RATIOS = 20
# From a simulation, as far as the dtype can resolve it, to pure noise.
_LEAST_RATIO = {"float64": 1e-6, "float32": 1e-4}
_GREATEST_RATIO = 30.0
# The mean and deviation of a normal prior on log ρ. It is wide, and only keeps a few labels from being taken for exact.
WIDE_PRIOR = -3.0, 4.0


class Marginal(NamedTuple):
    """What the labels say under some hypotheses, whose axes lead.

    Attributes:
      log_joint: log p(y, hypothesis).
      signal: the posterior mean of α.
      noise: that of σ² = αρ.
      log_joint_without: log p(y₋ᵢ, hypothesis) for each label.
      left_out: each row's latent moments, given the other known labels.
    """

    log_joint: Float[Array, "*hypotheses"]
    signal: Float[Array, "*hypotheses"]
    noise: Float[Array, "*hypotheses"]
    log_joint_without: Float[Array, "*hypotheses labels"]
    left_out: Moments


def at_each_noise(
    K: Square,
    y: Float[Array, "labels columns"],
    known: Bool[Array, " labels"],
    prior: tuple[float, float] = WIDE_PRIOR,
    power: float | Array = 1.0,
) -> Marginal:
    """The `Marginal` of each ratio ρ, from the `known` labels, whose evidence is raised to this `power`.

    α has an inverse-gamma prior worth one label, about the g = mean(y²) / (1 + ρ) that would explain the labels' size.
    With A = (K + ρI)⁻¹, q = Σₖ yₖᵀAyₖ and m values in C columns,

        p(y | ρ) = Γ((m + 1)/2) √g |A|^(C/2) / (π (g + q))^((m + 1)/2).

    Leaving out label i lowers q by Σₖ (Ayₖ)ᵢ² / Aᵢᵢ, and divides |A| by Aᵢᵢ.
    """
    ratios = np.geomspace(_LEAST_RATIO[y.dtype.name], _GREATEST_RATIO, _RATIOS, dtype=y.dtype)
    log_prior = -(((np.log(ratios) - prior[0]) / prior[1]) ** 2) / 2
    log_prior -= np.log(np.exp(log_prior).sum())
    y, columns = y * known[:, None], y.shape[1]
    values = columns * known.sum(dtype=y.dtype)
    mean_square = jnp.sum(y**2) / values
    guess = jnp.where(mean_square > 0, mean_square, 1) / (1 + ratios)

    eigenvalues, Q = eigh(K * (known[:, None] & known))
    spectrum = 1 / (jnp.maximum(eigenvalues, 0) + ratios[:, None])
    Ay = jnp.einsum("ij,rjc->ric", Q, spectrum[..., None] * matmul(Q.T, y), precision="highest")
    diagonal = matmul(spectrum, Q.T**2)
    # A row that is not known has the eigenvalue 0, and its 1 / ρ is taken out again.
    log_det = jnp.log(spectrum).sum(axis=1) + jnp.sum(~known, dtype=y.dtype) * np.log(ratios)
    constant = (jnp.log(guess) + columns * log_det) / 2
    misfit = guess + jnp.sum(y * Ay, axis=(1, 2))
    misfit_without = jnp.maximum(misfit[:, None] - jnp.sum(Ay**2, axis=2) / diagonal, guess[:, None])

    log_joint, signal = _over_signal(values, misfit)
    log_joint_without, signal_without = _over_signal(values - columns, misfit_without)
    log_joint_without += constant[:, None] - columns / 2 * jnp.log(diagonal)
    log_joint_without = jnp.where(known, log_joint_without, (constant + log_joint)[:, None])
    # A row that is not known is predicted like any new one.
    k = K * known
    mean = jnp.where(known[:, None], y - Ay / diagonal[..., None], matmul(k, Ay))
    left = jnp.where(known, 1 / diagonal - ratios[:, None], jnp.diagonal(K) - matmul(spectrum, matmul(k, Q).T ** 2))
    variance = signal_without * jnp.maximum(left, 0)
    left_out = Moments(mean, jnp.broadcast_to(variance[..., None], Ay.shape))
    log_joint = log_prior + power * (constant + log_joint)
    log_joint_without = log_prior[:, None] + power * log_joint_without
    return Marginal(log_joint, signal, signal * ratios, log_joint_without, left_out)


def summed(each: Marginal) -> Marginal:
    """The hypotheses along the first axis as one. Each label's moments are weighted by the other labels alone."""
    weights = jax.nn.softmax(each.log_joint, axis=0)
    return Marginal(
        jax.nn.logsumexp(each.log_joint, axis=0),
        jnp.sum(weights * each.signal, axis=0),
        jnp.sum(weights * each.noise, axis=0),
        jax.nn.logsumexp(each.log_joint_without, axis=0),
        mixture(jax.nn.softmax(each.log_joint_without, axis=0)[..., None], each.left_out),
    )


def mixture(weights: Any, each: Moments) -> Moments:
    """m = Σ wᵢ mᵢ and v = Σ wᵢ (vᵢ + (mᵢ − m)²), over the first axis."""
    mean = jnp.sum(weights * each.mean, axis=0)
    return Moments(mean, jnp.sum(weights * (each.variance + (each.mean - mean) ** 2), axis=0))


def _over_signal(values: Array, misfit: Array) -> tuple[Array, Array]:
    """The part of log p(y) that the integral over α gives, and α's mean. Centring the labels has used up one value."""
    half = (values + 1) / 2
    return gammaln(half) - half * jnp.log(math.pi * misfit), misfit / jnp.maximum(values - 2, 1)
