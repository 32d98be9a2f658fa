"""Families of independent units, which can be hidden as well as visible.

A unit with the input a takes the state s with the density p(s | a) = exp(a s − B(s) − ψ(a)). As hidden units, they give

    E(x, h) = A(x; b) + Σⱼ B(hⱼ) − hᵀ(c + W z(x))   and   F(x) = A(x; b) − Σⱼ ψ(c + W z(x))ⱼ.
"""

import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr, ndtr, ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp._pytrees import Module
from drbm_gp.rbm.checks import check_shapes

PerUnit: TypeAlias = Float[Array, "*batch units"]
PerRow: TypeAlias = Float[Array, "*batch"]

# `input_for` searches between ±sinh(10) ≈ ±11,000, and these halvings of that range reach float32's precision.
_REACH = 10.0
_HALVINGS = 28
# Below this input Φ(a) nears the end of float32's range, and a rectified unit's formulas give way to their series.
_TAIL = -6.0
_TAIL_TERMS = 12


class Family(Module):
    """A subclass defines B, ψ and a sampler, each unit by unit. All else follows, for either side of an RBM."""

    def potential(self, s: PerUnit) -> PerUnit:
        """B(s), a unit's own energy."""
        raise NotImplementedError

    def cumulant(self, a: PerUnit) -> PerUnit:
        """ψ(a) = log Σₛ exp(a s − B(s)), or that integral."""
        raise NotImplementedError

    def draw(self, key: PRNGKeyArray, a: PerUnit) -> PerUnit:
        """s ~ p(s | a), in the dtype of a."""
        raise NotImplementedError

    def activation(self, a: PerUnit) -> PerUnit:
        """E[s | a] = ψ′(a)."""
        return jax.jvp(self.cumulant, (a,), (jnp.ones_like(a),))[1]

    def log_density(self, s: PerUnit, a: PerUnit) -> PerUnit:
        """log p(s | a) = a s − B(s) − ψ(a)."""
        return a * s - self.potential(s) - self.cumulant(a)

    def input_for(self, mean: PerUnit) -> PerUnit:
        """The a at which ψ′(a) is this mean, by bisection, since ψ′ only rises."""

        def halve(i: Array, u: PerUnit) -> PerUnit:
            step = (_REACH / 2.0 ** (i + 1)).astype(u.dtype)
            return jnp.where(self.activation(jnp.sinh(u)) < mean, u + step, u - step)

        return jnp.sinh(jax.lax.fori_loop(0, _HALVINGS, halve, jnp.zeros_like(mean)))

    # As visible `Units`, with A(x; b) = Σᵢ B(xᵢ) − bᵀx and z = x.

    def statistic(self, x: PerUnit) -> PerUnit:
        return x

    def energy(self, b: PerUnit, x: PerUnit) -> PerRow:
        check_shapes("... visible, ... visible?", x=x, b=b)
        return -jnp.sum(b * x - self.potential(x), axis=-1)

    def bias_gradient(self, b: PerUnit, x: PerUnit) -> PerUnit:
        return x

    def mean(self, b: PerUnit, field: PerUnit, like: PerUnit) -> PerUnit:
        check_shapes("... visible?, ... visible?", b=b, field=field)
        return self.activation(b + field)

    def sample(self, key: PRNGKeyArray, mean: PerUnit) -> PerUnit:
        # Bisection turns NaN into a number, which would hide a diverged model.
        return self.draw(key, self.input_for(mean)) + 0 * mean

    def bias_for(self, mean: PerUnit) -> PerUnit:
        return self.input_for(mean)

    def log_normalizer(self, b: PerUnit, field: PerUnit, length: float | Array) -> PerRow:
        check_shapes("... visible?, ... visible?", b=b, field=field)
        return jnp.sum(self.cumulant(b + field), axis=-1)


class Rectified(Family):
    """Normal units cut off at 0: B(s) = s²/2 for s ≥ 0, ψ(a) = log Φ(a)/φ(a), and E[s | a] = a + φ(a)/Φ(a).

    That mean is a smooth max(a, 0). Unlike a noisy max(a, 0), these units have an energy, and so a likelihood.

    >>> from drbm_gp import rbm
    >>> print(*(f"{mean:.2f}" for mean in rbm.Rectified().activation(jnp.array([-100.0, 0.0, 100.0]))))
    0.01 0.80 100.00
    """

    def potential(self, s: PerUnit) -> PerUnit:
        return jnp.where(s < 0, jnp.inf, s**2 / 2)

    def cumulant(self, a: PerUnit) -> PerUnit:
        near, far = jnp.maximum(a, _TAIL), jnp.minimum(a, _TAIL)
        usual = log_ndtr(near) + near**2 / 2 + math.log(2 * math.pi) / 2
        return jnp.where(a > _TAIL, usual, -jnp.log(_mean_in_tail(far) - far))

    def activation(self, a: PerUnit) -> PerUnit:
        near, far = jnp.maximum(a, _TAIL), jnp.minimum(a, _TAIL)
        return jnp.where(a > _TAIL, near + jax.scipy.stats.norm.pdf(near) / ndtr(near), _mean_in_tail(far))

    def draw(self, key: PRNGKeyArray, a: PerUnit) -> PerUnit:
        """The s at which log P(S > s) = ψ(a − s) − ψ(a) + as − s²/2 is the log of a uniform draw."""
        u = jax.random.uniform(key, a.shape, a.dtype, minval=jnp.finfo(a.dtype).eps)
        near, far = jnp.maximum(a, _TAIL), jnp.minimum(a, _TAIL)
        # In the tail, ψ(a − s) − ψ(a) is all but linear in s, and the equation a quadratic.
        rate = _mean_in_tail(far) - far
        in_tail = -2 * jnp.log(u) / (rate + jnp.sqrt(rate**2 - 2 * jnp.log(u)))
        return jnp.where(a > _TAIL, jnp.maximum(near - ndtri(u * ndtr(near)), 0), in_tail)


def _mean_in_tail(a: PerUnit) -> PerUnit:
    """a + φ(a)/Φ(a) = 1/(t + 2/(t + 3/(t + …))) with t = −a: Laplace's continued fraction, in which nothing cancels."""
    fraction = jnp.zeros_like(a)
    for n in range(_TAIL_TERMS, 0, -1):
        fraction = n / (fraction - a)
    return fraction
