"""The chance that no label speaks for a row: it is far from all known rows, or among those of a class without labels.

A network that has learnt the unlabelled rows is sure of all of them, and of noise too. So its doubt is kept apart.
"""

from typing import Any

import jax
import numpy as np
import scipy.special
from jaxtyping import Float

from drbm_gp._pytrees import Module, namespace
from drbm_gp.data.novelty import Typical, left_out_strangeness
from drbm_gp.deep_kernel.networks import Inputs
from drbm_gp.engine.rows import Rows, call_on_rows, thin

Values = Float[Any, " rows"]

# A row's odds of being unreached grow as this power of its share of unexplained variance.
_STEEPNESS = 4.0
# Where the cut may lie, as quantiles of the rows; and the nats by which the labels must favour there being one.
_CUTS, _LEAST_GAIN = np.linspace(0.2, 0.98, 40), 4.0
# These many rows say what variance is usual.
_ROWS = 2000


class Unreached(Module):
    """σ(4 (log u(x) − cut)), where u is the share of its prior variance that the labels leave a GP on the graph."""

    graph: Any
    cut: Any

    def __call__(self, x: Inputs) -> Values:
        return jax.nn.sigmoid(_STEEPNESS * (self.log_unexplained(x) - self.cut))

    def log_unexplained(self, x: Inputs) -> Values:
        """log u(x)."""
        prior = self.graph.model.kernel.diagonal(self.graph.model.features(x))
        return _log_share(self.graph(x).variance, prior)


class Doubt(Module):
    """1 − (1 − least)(1 − far)(1 − unreached), for scaled rows.

    `far` is 0 up to the `edge`, which is the log squared distance from the `typical` rows that 99% of rows keep within.
    It rises to 1 over the next e-fold.
    """

    typical: Typical
    edge: Any
    least: Any
    unreached: Unreached | None = None

    def __call__(self, x: Inputs) -> Values:
        far = (self.typical.strangeness(x)[:, 0] - self.edge).clip(0, 1) ** 2
        unreached = 0.0 if self.unreached is None else self.unreached(x)
        return 1 - (1 - self.least) * (1 - far) * (1 - unreached)


def fit_doubt(rows: Rows, least: float, unreached: Unreached | None) -> Doubt:
    """For all the scaled rows, labelled or not."""
    typical, signs = left_out_strangeness(rows)
    return Doubt(typical, np.quantile(signs[:, 0], 0.99), least, unreached)


def fit_unreached(graph: Any, left_out_variance: Float[np.ndarray, "labels *classes"], rows: Rows) -> Unreached | None:
    """Finds the rows that are like no labelled one, given the `Member` with a graph kernel. None if there are none.

    Labels that are drawn from all the rows would have the same u, each without its own label, as the rows do. If they
    avoid the rows past a cut, their density is that of the rows times 1 − σ, normalised. The cut is the likeliest.
    """
    of_labels = _log_share(left_out_variance, np.asarray(graph.model.kernel.diagonal(graph.basis)))
    measure = jax.tree_util.Partial(Unreached.log_unexplained, Unreached(graph, 0.0))
    of_rows = call_on_rows(measure, rows.select(thin(np.arange(len(rows)), _ROWS)))
    cuts = np.quantile(of_rows, _CUTS)

    def reached(log_u: np.ndarray) -> np.ndarray:
        # A label in a hundred is odd for reasons of its own.
        return 0.01 + 0.99 * scipy.special.expit(_STEEPNESS * (cuts[:, None] - log_u))

    gain = np.log(reached(of_labels) / reached(of_rows).mean(axis=1, keepdims=True)).sum(axis=1)
    return Unreached(graph, cuts[gain.argmax()]) if gain.max() > _LEAST_GAIN else None


def _log_share(variance: Any, prior: Values) -> Values:
    """The classes of least squares share their variance."""
    return namespace(variance).log(variance.reshape(len(prior), -1)[:, 0].clip(1e-12) / (prior + 1e-12))
