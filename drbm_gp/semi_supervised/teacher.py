"""The automatic GP as a teacher: it finds what structure the rows have, and gives each of them a soft label."""

import operator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from scipy.special import log_softmax, ndtri

from drbm_gp import gp
from drbm_gp._pytrees import leaves_of_type
from drbm_gp.auto.candidates import CANDIDATES
from drbm_gp.auto.entry import fit_on_host
from drbm_gp.auto.fitting import Report
from drbm_gp.auto.learning import ViewLearner
from drbm_gp.auto.stacking import stack
from drbm_gp.auto.views import Views, views_for
from drbm_gp.data.folds import Folds
from drbm_gp.deep_kernel import Recipe
from drbm_gp.deep_kernel.calibration import temperature
from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.inference import Prior, infer
from drbm_gp.deep_kernel.prediction.updating import conditioned, prior_of
from drbm_gp.engine.memory import padded
from drbm_gp.engine.precision import computing_in, dtype_of
from drbm_gp.engine.rows import map_rows
from drbm_gp.engine.stages import stage
from drbm_gp.gp.graphs import Eigenmap
from drbm_gp.gp.likelihoods import LeastSquares, LeastSquaresClasses, signs
from drbm_gp.gp.linalg import matmul
from drbm_gp.graph.projecting import prepared
from drbm_gp.semi_supervised.shares import estimate_shares
from drbm_gp.semi_supervised.words import refined

Probabilities = Float[np.ndarray, "labels classes"]
Scores = Float[np.ndarray, "rows heads classes"]

# An exact GP on more labels would take longer than its student.
MOST_LABELS = 3000
# The rows' structure must add this many nats to the held-out log density: the best of several adds one by chance.
_LEAST_GAIN = 3.0
# A number's soft label is spread over these normal deviations, the middles of seven equal shares.
_QUANTILES = ndtri((np.arange(7) + 0.5) / 7)
# Those with many length scales are slow, and the labels alone have a GP of their own.
_CANDIDATES = [c for c in CANDIDATES if not (c.ard or c.fine_tune or c.kernel == "table")]
# For words, the few components of the others fit the labels well, and lose the rare words that a student needs.
_FOR_WORDS = [c for c in _CANDIDATES if c.view in ("topics", "neighbourhood", "shapes")]
# Its targets have been warped already.
_AS_THEY_ARE = Recipe(adapt_targets=False)


class Classes(NamedTuple):
    """Targets as probabilities. A number has standardised `levels`, and may be `continuous`: between them."""

    p: Probabilities
    levels: Float[np.ndarray, " classes"] | None = None
    continuous: bool = False


class Teacher(NamedTuple):
    """A mixture with several heads: head 0 knows all the labels, and head k + 1 all but fold k.

    Attributes:
      fitted: the mixture.
      log_p: the log probabilities of the classes, for every row.
      shares: the estimated shares of the classes among the rows.
      gain: the nats that graphs, clusters and low rank added to the log density of held-out labels.
      has_skill: whether it predicts those better than a constant does.
      graph: its heaviest member on a graph, if any, and that member's variance of each label without it.
    """

    fitted: Fitted
    log_p: Scores
    shares: Float[np.ndarray, " classes"]
    gain: float
    has_skill: bool = True
    graph: tuple[Member, np.ndarray] | None = None

    @property
    def sound(self) -> bool:
        """Whether the targets follow the shape of the rows, so that a student has something to learn from those."""
        return self.gain > _LEAST_GAIN and self.has_skill


def fit_teacher(
    key: PRNGKeyArray,
    learner: ViewLearner,
    classes: Classes,
    fold: Int[np.ndarray, " labels"],
    grouped: bool,
    samples: Int[np.ndarray, " labels"] | None = None,
) -> Teacher:
    """The learner's rows start with the labelled ones."""
    p, levels, continuous = classes
    y = p @ levels if continuous else signs(p.argmax(axis=1), p.shape[1])
    likelihood = LeastSquares() if continuous else LeastSquaresClasses()
    x, dtype = learner.rows.select(np.arange(len(y))), dtype_of("auto")
    with computing_in(dtype):
        views = views_for(learner, _FOR_WORDS if learner.topics is not None else _CANDIDATES, len(y))
        fitted, report = fit_on_host(key, views, x, y, likelihood, Folds.of(fold, grouped, samples), _AS_THEY_ARE)
        means, variances = _by_head(fitted, learner, fold)
        graph = _heaviest_graph(fitted, fold if grouped else None)
        rest = _gain(views, report, fitted.y), bool(report.has_skill), graph
    if continuous:
        # A graph says nothing of a piece without a label, and a student would learn its guess there as a certainty.
        spread = sum(between_levels(means + u * np.sqrt(variances), levels) for u in _QUANTILES) / len(_QUANTILES)
        return Teacher(fitted, np.log(spread + 1e-9, dtype=np.float32), p.mean(axis=0).astype(np.float32), *rest)

    log_p = _log_probabilities(fitted, means, np.nanmean(report.held_out.variance))
    shares = estimate_shares(log_p[len(y) :, 0], from_own_heads(log_p, fold), p)
    if learner.topics is not None and learner.topics.project.root:  # Naive Bayes takes no negative values.
        words = prepared(learner.topics.project, learner.rows)
        scores = refined(log_p, words, p, fold, shares)
        with_words = log_softmax(scores / temperature(from_own_heads(scores, fold), p), axis=2).astype(np.float32)
        log_p = max(log_p, with_words, key=lambda log_p: np.sum(p * from_own_heads(log_p, fold)))
    return Teacher(fitted, log_p, shares, *rest)


def between_levels(y: Float[np.ndarray, "*shape"], levels: Any) -> Float[np.ndarray, "*shape classes"]:
    """Shares each number between the levels on either side of it, so that its mean is itself.

    >>> from drbm_gp.semi_supervised.teacher import between_levels
    >>> between_levels(np.array(1.5), [0, 1, 3]).tolist()
    [0.0, 0.75, 0.25]
    """
    return np.stack([np.interp(y, levels, indicator) for indicator in np.eye(len(levels))], axis=-1)


def from_own_heads(values: Float[np.ndarray, "rows heads outputs"], fold: Int[np.ndarray, " labels"]) -> Probabilities:
    """For each labelled row, what the head that does not know it says. A fold of −1 takes head 0."""
    return values[np.arange(len(fold)), fold + 1]


def _by_head(fitted: Fitted, learner: ViewLearner, fold: Int[np.ndarray, " labels"]) -> tuple[np.ndarray, Any]:
    """The mixture's mean at every row, with a column for each head and output.

    That of a number is in its units, and has its variance too, given all the labels. That of classes is standardised,
    and does without, since a variance costs far more.
    """
    heads = padded(fold != np.arange(-1, fold.max() + 1)[:, None], 1, mode="constant")

    def of_member(function: Any, member: Member) -> Any:
        each = _weights(member.model.likelihood, prior_of(member, fitted.y), padded(fitted.y), heads)
        weights: Any = each.reshape(-1, each.shape[-1])[:, : len(fold)]
        model, rows = member.model, learner.rows
        # To place the rows on a graph anew would take as long as to learn it.
        graphs = leaves_of_type(model.network, Eigenmap)
        if graphs and (coordinates := learner.coordinates(graphs[0])) is not None:
            model, rows = model._replace(network=None), coordinates
        return map_rows(function, Member(model, member.basis, member.posterior._replace(weights=weights)), rows)

    if fitted.likelihood.additive:
        each = [of_member(operator.call, member) for member in fitted.members]
        mean, variance = fitted.in_units(fitted.mix(each), noise=0.0)
        return np.asarray(mean), variance
    total: Any = sum(w * of_member(_mean, member) for w, member in zip(fitted.weights, fitted.members, strict=True))
    return total, None


def _mean(member: Member, x: jax.Array) -> jax.Array:
    return matmul(member.posterior.weights, member.model.kernel(member.basis, member.model.features(x))).T


@stage
def _weights(likelihood: Any, prior: Prior, y: Any, heads: Any) -> Any:
    return jax.lax.map(lambda known: infer(likelihood, prior, y, known)[0].weights, heads)


def _heaviest_graph(fitted: Fitted, fold: Int[np.ndarray, " labels"] | None) -> tuple[Member, np.ndarray] | None:
    for i in np.argsort(-fitted.weights):
        if leaves_of_type((member := fitted.members[i]).model.network, Eigenmap):
            return member, np.asarray(conditioned(member, fitted.y, fold)[1].variance)
    return None


def _gain(views: Views, report: Report, y: np.ndarray) -> float:
    """N/2 log(e₀ / e) for N targets, whose held-out squared error is e, and e₀ under the other candidates alone."""
    plain = np.moveaxis(np.asarray(report.each.mean), -1, 0)[[not family.needs_structure for family in views.families]]
    plain = plain[np.isfinite(plain).reshape(len(plain), -1).all(axis=1)] if len(plain) else plain
    if not len(plain):
        return np.inf
    without = np.tensordot(stack(plain, y), plain, 1)
    errors = [np.mean((mean - y) ** 2) + 1e-12 for mean in (without, report.held_out.mean)]
    return float(y.size / 2 * np.log(errors[0] / errors[1]))


def _log_probabilities(fitted: Fitted, means: Float[np.ndarray, "rows heads*outputs"], variance: Any) -> Scores:
    """The mixture's own, if each row had this latent variance."""
    each = means.reshape(-1, *fitted.y.shape[1:])
    latent = fitted.calibration.apply(gp.Moments._make((each, np.full_like(each, variance))))
    log_p = log_softmax(fitted.likelihood.log_odds(fitted.in_units(latent)), axis=1)
    return log_p.reshape(len(means), -1, log_p.shape[1]).astype(np.float32)
