"""Learning an `OutOfDistribution` from the rows and from the teacher's graph."""

import jax
import numpy as np
import scipy.special
from jaxtyping import Float

from drbm_gp.data.novelty import left_out_strangeness
from drbm_gp.deep_kernel.fitted import Member
from drbm_gp.deep_kernel.out_of_distribution import STEEPNESS, OutOfDistribution, Unreached, log_share
from drbm_gp.deep_kernel.prediction.evaluation import computing
from drbm_gp.engine.rows import Rows, call_on_rows, thin
from drbm_gp.semi_supervised.training_set import TrainingSet

# Where the cut may lie, as quantiles of the rows; and the nats by which the labels must favour there being one.
_CUTS = np.linspace(0.2, 0.98, 40)
_LEAST_GAIN = 4.0
# These many rows say what variance is usual.
_ROWS = 2000


def fit_out_of_distribution(training: TrainingSet) -> OutOfDistribution:
    """Rows that no label reaches are sought on the teacher's heaviest graph."""
    teacher, labels, unreached = training.teacher, len(training.labelled), None
    if teacher.graph is not None:
        with computing(teacher.fitted):
            unreached = fit_unreached(*teacher.graph, training.x.select(np.arange(labels, len(training.x))))
    typical, signs = left_out_strangeness(training.x)
    return OutOfDistribution(typical, np.quantile(signs[:, 0], 0.99), unreached)


def fit_unreached(
    graph: Member, left_out_variance: Float[np.ndarray, "labels *classes"], rows: Rows
) -> Unreached | None:
    """Finds the rows that are like no labelled one, given a GP with a graph kernel. None if there are none.

    Labels that are drawn from all the rows would have the same u, each without its own label, as the rows do. If they
    avoid the rows past a cut, their density is that of the rows times 1 − σ, normalised. The cut is the likeliest.
    """
    of_labels = log_share(left_out_variance, np.asarray(graph.model.kernel.diagonal(graph.basis)))
    measure = jax.tree_util.Partial(Unreached.log_unexplained, Unreached(graph, 0.0))
    of_rows = call_on_rows(measure, rows.select(thin(np.arange(len(rows)), _ROWS)))
    cuts = np.quantile(of_rows, _CUTS)

    def reached(log_u: np.ndarray) -> np.ndarray:
        # A label in a hundred is odd for reasons of its own.
        return 0.01 + 0.99 * scipy.special.expit(STEEPNESS * (cuts[:, None] - log_u))

    gain = np.log(reached(of_labels) / reached(of_rows).mean(axis=1, keepdims=True)).sum(axis=1)
    return Unreached(graph, cuts[gain.argmax()]) if gain.max() > _LEAST_GAIN else None
