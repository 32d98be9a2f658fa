"""Centring: taking a step as if the energy were written −(h − λ)ᵀW(z − μ), with the means of h and z as offsets.

That is the same model, with other biases. But a step in W then no longer moves every unit's mean input, which is by
far the stiffest direction of the likelihood, and the one in which persistent chains fall behind.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp.rbm.model import Params
from drbm_gp.rbm.units import BERNOULLI, Units


class Offsets(NamedTuple):
    """μ, the mean of the statistic z, and λ, that of h."""

    visible: Float[Array, " visible"]
    hidden: Float[Array, " hidden"]


def centred_gradient(gradient: Params, offsets: Offsets, units: Units = BERNOULLI) -> Params:
    """A gradient in the centred parameters: ∇W − ∇c μᵀ − λ (σ∇b)ᵀ, with σ = 1 unless the units are Gaussian.

    For CD that is ⟨(h − λ)(z − μ)ᵀ⟩_data − ⟨(h − λ)(z − μ)ᵀ⟩_model.
    """
    W, b, c = gradient
    return Params(W - c[:, None] * offsets.visible - offsets.hidden[:, None] * (b * _sigma(units, b)), b, c)


def uncentred(params: Params, offsets: Offsets, units: Units = BERNOULLI) -> Params:
    """The ordinary parameters of centred ones, or the ordinary step of a centred one: (W, b − σWᵀλ, c − Wμ)."""
    W, b, c = params
    return Params(W, b - _sigma(units, b) * (offsets.hidden @ W), c - W @ offsets.visible)


def _sigma(units: Units, like: Float[Array, " visible"]) -> Float[Array, " visible"]:
    return 1 / units.statistic(jnp.ones_like(like))
