"""The probability that a row is out of distribution: far from all known rows, or of a class without labels.

A network that has learnt the unlabelled rows is sure of all of them, and of noise too. So this is estimated apart.
"""

from typing import Any

import jax
from jaxtyping import Float

from drbm_gp import gp
from drbm_gp._pytrees import Module, namespace
from drbm_gp.deep_kernel.networks import Inputs

Values = Float[Any, " rows"]

# A row's odds of being unreached grow as this power of its share of unexplained variance.
STEEPNESS = 4.0
# Its quantile is finite, and too far out to change a probability.
_LEAST_PROBABILITY = 1e-30

normal_quantile = jax.jit(jax.scipy.special.ndtri)


class Unreached(Module):
    """σ(4 (log u(x) − cut)), where u is the share of its prior variance that the labels leave a GP on the graph."""

    graph: Any
    cut: Any

    def __call__(self, x: Inputs) -> Values:
        return jax.nn.sigmoid(STEEPNESS * (self.log_unexplained(x) - self.cut))

    def log_unexplained(self, x: Inputs) -> Values:
        """log u(x)."""
        prior = self.graph.model.kernel.diagonal(self.graph.model.features(x))
        return log_share(self.graph(x).variance, prior)


class OutOfDistribution(Module):
    """1 − (1 − far)(1 − unreached), for scaled rows.

    `far` is 0 up to the `edge`, which is the log squared distance from the `typical` rows that 99% of rows keep within.
    It rises to 1 over the next e-fold.
    """

    typical: Any
    edge: Any
    unreached: Unreached | None = None

    def __call__(self, x: Inputs) -> Values:
        far = (self.typical.strangeness(x)[:, 0] - self.edge).clip(0, 1) ** 2
        unreached = 0.0 if self.unreached is None else self.unreached(x)
        return 1 - (1 - far) * (1 - unreached)

    def added_variance(self, probability: Values, latent: gp.Moments, additive: bool) -> Any:
        """What to add to the latent variance of a row that is out of distribution with this probability d.

        A number is then any standardised target, which adds d (1 + m²). A class is any of C, so no latent value may be
        more than z deviations from 0, where Φ(z) leaves each wrong class d / C.
        """
        mean, variance = latent
        d = probability.reshape(-1, *(1,) * (mean.ndim - 1)).astype(mean.dtype)
        if additive:
            return d * (1 + mean**2)
        xp, d = namespace(d, latent), d.clip(_LEAST_PROBABILITY, 0.999)
        ratio = 1 + max(mean[0].size, 2) * (1 - d) / d
        # With a function for each class, the right one's odds and the wrong one's both count.
        odds = ratio if mean.ndim == 1 else xp.sqrt(ratio)
        return xp.maximum((mean / xp.asarray(normal_quantile(1 / (1 + odds)))) ** 2 - variance, 0)


def log_share(variance: Any, prior: Values) -> Values:
    """log(variance / prior). The classes of least squares share their variance."""
    return namespace(variance).log(variance.reshape(len(prior), -1)[:, 0].clip(1e-12) / (prior + 1e-12))
