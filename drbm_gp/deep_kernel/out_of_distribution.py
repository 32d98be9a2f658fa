"""The probability that a row is out of distribution: far from all known rows, or of a class without labels.

A network that has learnt the unlabelled rows is sure of all of them, and of noise too. So this is estimated apart.
"""

from typing import Any

import jax
from jaxtyping import Float

from drbm_gp._pytrees import Module, namespace
from drbm_gp.deep_kernel.networks import Inputs

Values = Float[Any, " rows"]

# A row's odds of being unreached grow as this power of its share of unexplained variance.
STEEPNESS = 4.0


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
    """1 − (1 − least)(1 − far)(1 − unreached), for scaled rows.

    `far` is 0 up to the `edge`, which is the log squared distance from the `typical` rows that 99% of rows keep within.
    It rises to 1 over the next e-fold.
    """

    typical: Any
    edge: Any
    least: Any
    unreached: Unreached | None = None

    def __call__(self, x: Inputs) -> Values:
        far = (self.typical.strangeness(x)[:, 0] - self.edge).clip(0, 1) ** 2
        unreached = 0.0 if self.unreached is None else self.unreached(x)
        return 1 - (1 - self.least) * (1 - far) * (1 - unreached)


def log_share(variance: Any, prior: Values) -> Values:
    """log(variance / prior). The classes of least squares share their variance."""
    return namespace(variance).log(variance.reshape(len(prior), -1)[:, 0].clip(1e-12) / (prior + 1e-12))
