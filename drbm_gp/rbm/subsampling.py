"""Reconstructing only an importance-weighted sample of the visible units."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp._pytrees import Module
from drbm_gp.rbm.units import Bernoulli, Poisson, Visible, VisibleBias


class Subsampled(Module):
    """A sample of the units of a sparse family, in which unit i was kept with probability 1/wᵢ and stands for wᵢ.

    Its statistic is z = w ⊙ x, so that every sum over units is an unbiased estimate of the full sum. Given
    the matching columns of W and b, the ordinary gradients then cost what the sample's size says.
    """

    units: Bernoulli | Poisson
    weights: Float[Array, " visible"]

    def statistic(self, x: Visible) -> Visible:
        return self.weights * x

    def energy(self, b: VisibleBias, x: Visible) -> Float[Array, "*batch"]:
        return self.units.energy(b[:, None], x[..., None]) @ self.weights

    def bias_gradient(self, b: VisibleBias, x: Visible) -> Visible:
        return self.weights * x

    def mean(self, b: VisibleBias, field: Visible, like: Visible) -> Visible:
        if isinstance(self.units, Poisson):
            return self.units.mean(b + jnp.log(self.weights), field, self.weights * like) / self.weights
        return self.units.mean(b, field, like)

    def sample(self, key: PRNGKeyArray, mean: Visible) -> Visible:
        # A weight would multiply the noise of a draw, so a unit that stands for others keeps its mean.
        return jnp.where(self.weights > 1, mean, self.units.sample(key, mean))

    def bias_for(self, mean: VisibleBias) -> VisibleBias:
        return self.units.bias_for(mean)

    def log_normalizer(self, b: VisibleBias, field: Visible, length: float | Array) -> Float[Array, "*batch"]:
        if isinstance(self.units, Poisson):
            return self.units.log_normalizer(b + jnp.log(self.weights), field, length)
        return self.units.log_normalizer(b[:, None], field[..., None], length) @ self.weights
