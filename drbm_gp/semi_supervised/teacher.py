"""A least-squares GP on the graph of all the rows, which gives each of them a soft label."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg
import sklearn
from jaxtyping import Float, Int
from scipy.special import log_softmax

from drbm_gp import gp
from drbm_gp.deep_kernel.calibration import temperature
from drbm_gp.engine.rows import Rows, map_rows, thin
from drbm_gp.gp.graphs import Eigenmap, Tabulated
from drbm_gp.gp.kernels import Columns, Gaussian, Graph
from drbm_gp.gp.linalg import matmul
from drbm_gp.gp.profile import profile_evidence
from drbm_gp.graph.projecting import prepared
from drbm_gp.graph.spectrum import eigenmap
from drbm_gp.semi_supervised.shares import estimate_shares
from drbm_gp.semi_supervised.words import refined

Targets = Float[np.ndarray, "labels classes"]
Scores = Float[np.ndarray, "rows heads classes"]

MOST_LABELS = 3000
# The graph must add this many nats to the log evidence: the best of a grid adds about one by chance.
_LEAST_GAIN = 3.0
_LABELS_TO_CHOOSE_ON = 500
_WIDTHS, _KAPPAS, _GRAPH_SHARES = (1, 4, 1 / 4, 1 / 16), (1e-4, 0.03, 0.1, 0.3, 1), (0.15, 0.4, 0.7, 0.9, 0.99)
_RATIOS = np.geomspace(0.003, 3, 10, dtype=np.float32)
# Least squares on 0 and 1 gives log odds that are about this many times too small.
_SHARPNESS = 8.0


class Teacher(NamedTuple):
    """Head 0 knows all the labels, and head k all but those of fold k.

    Attributes:
      log_p: the log probabilities of the classes, for every row.
      shares: the estimated shares of the classes among the rows.
      gain: the nats that the graph added to the log evidence.
    """

    log_p: Scores
    shares: Float[np.ndarray, " classes"]
    gain: float

    @property
    def sound(self) -> bool:
        """Whether the evidence says that neighbours share their labels."""
        return self.gain > _LEAST_GAIN


def teach(x: Rows, targets: Targets, fold: Int[np.ndarray, " labels"], kind: str) -> Teacher:
    """x starts with the labelled rows, whose folds are numbered from 1, and has at most `MOST_NODES` rows.

    The kernel is the graph's plus a Gaussian one on its nodes, and for words a linear one, mixed by the evidence.
    """
    graph, n, centred = eigenmap(x, kind), len(fold), targets - 1 / targets.shape[1]
    features = np.hstack([graph.nodes, graph.eigenvectors])
    words = None if graph.project.weights is None else prepared(graph.project, x)
    linear = np.zeros((n, n), np.float32) if words is None else (words[:n] @ words[:n].T).toarray()
    few = thin(np.arange(n), _LABELS_TO_CHOOSE_ON)
    kernel, rest, ratio, gain = _choose(graph, features[few], linear[np.ix_(few, few)], centred[few])

    K = np.asarray(_gram(kernel, features[:n]), float) + rest * linear + ratio * np.eye(n)
    weights = np.zeros((n, fold.max() + 1, targets.shape[1]), np.float32)
    for head in range(fold.max() + 1):
        known = fold != head
        weights[known, head] = scipy.linalg.solve(K[np.ix_(known, known)], centred[known], assume_a="sym")
    scores = map_rows(_mean, (kernel, features[:n], weights.reshape(n, -1)), Rows((features,)))
    if words is not None:
        scores += rest * (words @ (words[:n].T @ weights.reshape(n, -1)))

    def calibrated(scores: Scores) -> tuple[float, Scores]:
        log_p = log_softmax(scores / temperature(held_out(scores, fold), targets), axis=2)
        return -np.sum(targets * held_out(log_p, fold)), log_p.astype(np.float32)

    loss, log_p = calibrated(_SHARPNESS * scores.reshape(len(x), *weights.shape[1:]))
    shares = estimate_shares(log_p[n:, 0], held_out(log_p, fold), targets)
    if words is not None and words.min() >= 0:
        other_loss, other = calibrated(refined(log_p, words, targets, fold, shares))
        log_p = other if other_loss < loss else log_p
    return Teacher(log_p, shares, gain)


def held_out(values: Float[np.ndarray, "rows heads outputs"], fold: Int[np.ndarray, " labels"]) -> Targets:
    """For each labelled row, what the head that does not know it says."""
    return values[np.arange(len(fold)), fold]


def step_length(x: Rows) -> float:
    """An ε for which the step ε‖x‖ is a quarter of the way to a row's nearest neighbour among 5,000."""
    sample = x.spread(5000)
    d = sklearn.metrics.euclidean_distances(sample[thin(np.arange(len(sample)), 1000)], sample)
    nearest = np.min(d, axis=1, where=d > 0.01 * d.mean(), initial=d.max())
    return float(np.median(nearest) / 4 / max(np.linalg.norm(sample, axis=1).mean(), 1e-12))


def _choose(graph: Eigenmap, f: np.ndarray, linear: np.ndarray, y: Targets) -> tuple[gp.Kernel, float, float, float]:
    """The kernel with most evidence, the weight in it of what is not the graph, its noise, and the graph's gain."""
    dims, spread = graph.nodes.shape[1], float(graph.nodes.var(axis=0).sum()) or 1.0

    def price(width: float, kappa: float, share: float) -> tuple[float, float, float, gp.Kernel]:
        near = Columns(Gaussian(math.log(1 - share), math.log(width * spread)), stop=dims)
        kernel = near + Graph(Tabulated(graph.eigenvalues), math.log(max(share, 1e-30)), math.log(kappa))
        evidence = np.nan_to_num(_evidence(kernel, f, (1 - share) * linear, y.astype(np.float32)), nan=-np.inf)
        return float(evidence.max()), float(_RATIOS[evidence.argmax()]), 1 - share, kernel

    without, width = max((price(width, 1.0, 0.0)[0], width) for width in _WIDTHS)
    found = (price(width, *pair) for pair in itertools.product(_KAPPAS, _GRAPH_SHARES))
    evidence, ratio, rest, kernel = max(found, key=lambda priced: priced[0])
    return kernel, rest, ratio, evidence - without


def _mean(given: Any, f: jax.Array) -> jax.Array:
    kernel, basis, weights = given
    return matmul(kernel(basis, f).T, weights)


_gram = jax.jit(lambda kernel, f: kernel(f))
_evidence = jax.jit(lambda kernel, f, linear, y: profile_evidence(kernel(f) + linear, y, _RATIOS)[0])  # type: ignore[arg-type]
