"""Labels that are only known to lie beyond a limit, as those below an instrument's range are."""

from typing import Any

import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from drbm_gp.gp.improvement import normal_tail
from drbm_gp.gp.inference import Likelihood
from drbm_gp.gp.links import Moments, Values

__all__ = ["Censored", "expected_beyond"]


class Censored(Likelihood):
    """Tobin's model: f + N(0, noise) equals y where its `side` is 0, is below y where that is −1, and above where 1.

    So p(y | f) is a normal density for a label that was measured, and Φ(side · (f − y) / σ) for one that is censored.
    """

    noise: Any
    side: Float[Array, " labels"]

    def tilted_moments(self, cavity: Moments, y: Values) -> tuple[Values, Moments]:
        """With z = f + ε, E[f] = m + (v/s²)(E[z] − m) and Var[f] = v − (v/s²)²(s² − Var[z]), where s² = v + σ²."""
        m, v = cavity
        z = Moments(m, v + self.noise)
        u = self.side * (m - y) / z.deviation
        log_tail, excess = normal_tail(u)
        is_measured, gain = self.side == 0, v / z.variance
        lost_share = jnp.where(is_measured, 1, excess * (excess - u))
        log_Z = jnp.where(is_measured, norm.logpdf(y, m, z.deviation), log_tail)
        return log_Z, Moments(m + gain * (expected_beyond(z, y, self.side) - m), v * (1 - gain * lost_share))


def expected_beyond(z: Moments, limit: Values, side: Values) -> Values:
    """E[z | z is on this side of the limit] = limit + side · σ (u + φ(u) / Φ(u)), for u = side · (m − limit) / σ.

    >>> from drbm_gp import gp
    >>> print(f"{gp.censoring.expected_beyond(gp.Moments(0.0, 1.0), 0.0, -1.0):.3f}")  # −√(2/π)
    -0.798
    """
    return limit + side * z.deviation * normal_tail(side * (z.mean - limit) / z.deviation)[1]
