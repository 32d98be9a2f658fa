"""A least-squares GP on the graph of all the rows, which gives each of them a soft label."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax

from drbm_gp import gp
from drbm_gp.deep_kernel.calibration import temperature
from drbm_gp.deep_kernel.conditioning import gram, infer
from drbm_gp.deep_kernel.grid import Best, best_of
from drbm_gp.engine.memory import padded
from drbm_gp.engine.precision import computing_in
from drbm_gp.engine.rows import Rows, map_rows, thin
from drbm_gp.gp.graphs import Eigenmap, Tabulated
from drbm_gp.gp.kernels import Columns, Gaussian, Graph
from drbm_gp.gp.likelihoods import LeastSquares
from drbm_gp.gp.linalg import matmul
from drbm_gp.graph.projecting import prepared
from drbm_gp.graph.spectrum import eigenmap
from drbm_gp.semi_supervised.shares import estimate_shares
from drbm_gp.semi_supervised.words import refined

Targets = Float[np.ndarray, "labels classes"]
Scores = Float[np.ndarray, "rows heads classes"]
Among = Float[np.ndarray, "labels labels"]

# An exact GP on more labels would take longer than its student, and its kernel needs far fewer.
MOST_LABELS, _LABELS_TO_CHOOSE_ON = 3000, 500
# The graph must add this many nats to the log evidence: the best of a grid adds about one by chance.
_LEAST_GAIN = 3.0
# The grid: factors on the Gaussian kernel's β, the graph's κ, its share of the variance, and noise over signal.
_WIDTHS, _KAPPAS, _GRAPH_SHARES = (1, 4, 1 / 4, 1 / 16), (1e-4, 0.03, 0.1, 0.3, 1), (0.15, 0.4, 0.7, 0.9, 0.99)
_RATIOS = np.geomspace(0.003, 3, 10)
# Least squares on 0 and 1 gives log odds that are about this many times too small.
_SHARPNESS = 8.0


class Teacher(NamedTuple):
    """One GP with several heads, that is sets of weights: head 0 knows all the labels, and head k + 1 all but fold k.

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


class _Prior(NamedTuple):
    """kernel(features) + linear · (words wordsᵀ) + noise · I, and the nats that it gains by the graph."""

    kernel: gp.Kernel
    linear: float
    noise: float
    gain: float


def fit_teacher(x: Rows, targets: Targets, fold: Int[np.ndarray, " labels"], kind: str) -> Teacher:
    """x starts with the labelled rows, and has at most `MOST_NODES` rows.

    The kernel is the graph's plus a Gaussian one on its nodes, and for words a linear one, mixed by the evidence.
    """
    n = len(targets)
    graph = eigenmap(x, kind)
    features = np.hstack([graph.nodes, graph.eigenvectors])
    words = None if graph.project.weights is None else prepared(graph.project, x)
    linear = np.zeros((n, n), np.float32) if words is None else (words[:n] @ words[:n].T).toarray()
    centred = targets - 1 / targets.shape[1]
    few = thin(np.arange(n), _LABELS_TO_CHOOSE_ON)
    prior = _choose(graph, features[few], linear[np.ix_(few, few)], centred[few].astype(np.float32))

    K = np.asarray(gram(prior.kernel, features[:n]), float) + prior.linear * padded(linear, 0, 1)
    left_out = [None] + [np.flatnonzero(fold == k) for k in range(fold.max() + 1)]
    with computing_in(np.float64):
        each = [infer(LeastSquares(math.log(prior.noise)), K, centred, held)[0].weights for held in left_out]
    weights = np.vstack(each).T.astype(np.float32)
    scores = map_rows(_mean, (prior.kernel, features[:n], weights), Rows((features,)))
    if words is not None:
        scores += prior.linear * (words @ (words[:n].T @ weights))

    loss, log_p = _calibrated(_SHARPNESS * scores.reshape(len(x), len(left_out), -1), targets, fold)
    shares = estimate_shares(log_p[n:, 0], from_own_heads(log_p, fold), targets)
    if words is not None and words.min() >= 0:
        refined_loss, refined_log_p = _calibrated(refined(log_p, words, targets, fold, shares), targets, fold)
        log_p = refined_log_p if refined_loss < loss else log_p
    return Teacher(log_p, shares, prior.gain)


def from_own_heads(values: Float[np.ndarray, "rows heads outputs"], fold: Int[np.ndarray, " labels"]) -> Targets:
    """For each labelled row, what the head that does not know it says. A fold of −1 takes head 0."""
    return values[np.arange(len(fold)), fold + 1]


def _calibrated(scores: Scores, targets: Targets, fold: Int[np.ndarray, " labels"]) -> tuple[float, Scores]:
    """The held-out log loss, and the log probabilities, at the best temperature."""
    log_p = log_softmax(scores / temperature(from_own_heads(scores, fold), targets), axis=2)
    return -np.sum(targets * from_own_heads(log_p, fold)), log_p.astype(np.float32)


def _choose(graph: Eigenmap, f: np.ndarray, linear: Among, y: Targets) -> _Prior:
    """The width with most evidence without the graph, and then the graph's κ and share."""
    spread = float(graph.nodes.var(axis=0).sum()) or 1.0
    linear = padded(linear, 0, 1)

    def kernel(width: float, kappa: float, share: float) -> gp.Kernel:
        near = Columns(Gaussian(math.log(1 - share), math.log(width * spread)), stop=graph.nodes.shape[1])
        return near + Graph(Tabulated(graph.eigenvalues), math.log(max(share, 1e-30)), math.log(kappa))

    def search(grid: list[tuple[float, float, float]]) -> Best:
        return best_of(((np.asarray(gram(kernel(*at), f)) + (1 - at[2]) * linear, _RATIOS) for at in grid), y)

    without = search([(width, 1.0, 0.0) for width in _WIDTHS])
    grid = list(itertools.product([_WIDTHS[without.place]], _KAPPAS, _GRAPH_SHARES))
    best = search(grid)
    width, kappa, share = grid[best.place]
    return _Prior(kernel(width, kappa, share), 1 - share, best.ratio, best.log_evidence - without.log_evidence)


def _mean(given: Any, f: jax.Array) -> jax.Array:
    kernel, basis, weights = given
    return matmul(kernel(basis, f).T, weights)
