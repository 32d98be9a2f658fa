"""A fit's last stage: from a trained model to the `Fitted` and its `Report`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import unstacked
from drbm_gp.deep_kernel.calibration import Calibration
from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.fitting import sampling, streaming
from drbm_gp.deep_kernel.fitting.hyperparameters import Trained, is_ard, per_column
from drbm_gp.deep_kernel.fitting.inducing import low_rank
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.objectives import bounds
from drbm_gp.deep_kernel.fitting.problem import Problem
from drbm_gp.deep_kernel.fitting.surroundings import in_own_units
from drbm_gp.deep_kernel.fitting.validation import validate
from drbm_gp.deep_kernel.inference import infer
from drbm_gp.deep_kernel.initialising import plain_targets, with_defaults
from drbm_gp.deep_kernel.model import DeepKernel, prior_at
from drbm_gp.deep_kernel.networks import Features, embed
from drbm_gp.engine.stages import possibly, stage

# With fewer labels than this, the best hyperparameters are too sure, and draws of them join them.
_LABELS_FOR_ONE_KERNEL = 50
_DRAWS = 11
# With inducing points, the labels' features are kept for `update` if they are at most this many numbers: 32 MiB.
MOST_KEPT = 1 << 22


class Report(NamedTuple):
    """How a fit went, as arrays.

    Attributes:
      log_evidence: log p(y | x) of the final model.
      loss: the mean `Likelihood.loss` of held-out labels, standardised if they are numbers. It compares recipes,
        and is infinite where fine-tuning or ARD has seen every label.
      steps: of fine-tuning; 0 if it did not help.
      held_out_loss: the loss on the folds after each tenth of the schedule.
      evaluations: of the evidence, by L-BFGS.
      jitter: what had to be added to the diagonal.
      converged: whether expectation propagation did.
      held_out: each row's latent moments without its label, standardised and uncalibrated; NaN if it has none.
      outliers: which targets were taken for outliers.
      has_skill: whether held-out labels were predicted better than by a constant.
      diverged: whether fine-tuning did. The model is then of no use.
      length_at_bound, noise_at_bound: whether these ended on a bound.
    """

    log_evidence: Any
    loss: Any
    steps: Any
    held_out_loss: Float[Any, " rounds"]
    evaluations: Any
    jitter: Any
    converged: Any
    held_out: gp.Moments
    outliers: Bool[Any, "rows *targets"]
    has_skill: Any
    diverged: Any
    length_at_bound: Any
    noise_at_bound: Any


def finish(problem: Problem, trained: Trained) -> tuple[Fitted, Report]:
    """Conditions on all the labels, calibrates if held-out ones are needed for that, and averages if they are few."""
    model, labels, targets, recipe = trained.model, problem.labels, problem.targets, problem.recipe
    is_exact, by_folds = problem.inducing is None, trained.by_folds is not None
    dtype, basis, features = labels.y.dtype, trained.basis, None
    if basis is None:
        basis = embed(model.network, problem.x if is_exact else problem.inducing, dtype)
    if not is_exact and len(problem.x) * basis.shape[1] <= MOST_KEPT:
        features = embed(model.network, problem.x, dtype)

    # The evidence of an exact regression with normal errors and a few hyperparameters is its own calibration.
    is_textbook = model.likelihood.normal_errors and is_exact
    held_out = trained.by_folds if by_folds or problem.grouped else trained.left_out
    calibrated = bool(recipe.validation_fraction) and (by_folds or problem.grouped or not is_textbook)
    options = {"grouped": problem.grouped, "calibrated": calibrated}
    if is_exact:
        found = validate(
            model.likelihood, prior_among(model._replace(network=None), basis), labels, held_out, **options
        )
    elif streaming.is_streamed(model.likelihood, problem.x, labels, len(basis)):
        found = streaming.validate_streamed(model, problem.x, basis, labels, held_out, **options)
    else:
        found = validate(model.likelihood, low_rank(model, problem.x, basis), labels, held_out, **options)
    log_evidence, jitter, converged, _ = found.inference
    log_evidence = log_evidence + targets.log_jacobian
    member = Member(model, basis, found.posterior, features, jitter, log_evidence, samples=labels.samples)
    fitted = Fitted.of(member, labels.y, calibration=found.calibration)

    may_average = bool(recipe.average) and is_textbook and problem.is_bayesian and not problem.is_tuned
    may_average &= labels.samples is None
    is_few = (labels.known.sum() < _LABELS_FOR_ONE_KERNEL) & (found.is_calibrated == 0)
    if may_average and len(labels.y) <= sampling.MOST_LABELS and possibly(is_few):
        fitted = _averaged(problem, fitted, is_few)
    report = Report(
        log_evidence=member.log_evidence,
        loss=found.score.loss,
        steps=trained.steps,
        held_out_loss=trained.held_out_loss,
        evaluations=trained.evaluations,
        jitter=jitter,
        converged=converged,
        held_out=targets.of_measured(found.held_out),
        outliers=targets.outlier_sizes != 0,
        has_skill=found.score.has_skill,
        diverged=trained.diverged,
        length_at_bound=trained.length_at_bound,
        noise_at_bound=trained.noise_at_bound,
    )
    return in_own_units(fitted, targets, found.held_out, problem.x, None, model.network), report


prior_among = stage(prior_at)


def _averaged(problem: Problem, fitted: Fitted, is_few: Any) -> Fitted:
    """The exact GP mixed with draws of its hyperparameters. Unless the labels are few, those have no weight."""
    best = fitted.member
    given, found = (model._replace(network=None) for model in (problem.model, best.model))
    draws, weights, noise = _draw_members(problem.key, given, found, best.basis, problem.labels, is_few)
    members = [
        best.replace(
            model=model._replace(network=best.model.network),
            posterior=posterior,
            jitter=jitter,
            log_evidence=log_evidence + problem.targets.log_jacobian,
        )
        for model, posterior, jitter, log_evidence in unstacked(draws)
    ]
    own = fitted.calibration
    calibration = Calibration(*own[:2], weights[0] * own.noise + noise)
    return fitted.replace(members=(best, *members), weights=weights, calibration=calibration)


@stage
def _draw_members(
    key: PRNGKeyArray, given: DeepKernel, best: DeepKernel, f: Features, labels: Labels, is_few: Bool[Array, ""]
) -> tuple[Any, Float[Array, " members"], Any]:
    """The draws with their posteriors; the weights of the best model and of them; and their share of the noise.

    Their priors are about the `given` model. A few labels leave their own mean open too, so each has a constant.
    """
    y, known = labels.y, labels.known
    centre = with_defaults(given, f, plain_targets(given.likelihood, y, known), known)
    centre = per_column(centre, f.shape[1]) if is_ard(best) else centre
    constant = gp.kernels.Constant(jnp.zeros((), y.dtype))
    centre, start = (model._replace(kernel=model.kernel + constant) for model in (centre, best))
    limits = bounds(centre, y.dtype)

    def member(model: DeepKernel) -> Any:
        posterior, inference = infer(model.likelihood, prior_at(model, f), y, known)
        return model, posterior, inference.jitter, inference.log_evidence

    draws = sampling.sample_hyperparameters(key, centre, f, y, start=start, known=known, bounds=limits)
    evenly = jax.tree.map(lambda leaf: leaf[jnp.linspace(0, len(leaf) - 1, _DRAWS).astype(int)], draws)
    members = jax.lax.map(member, evenly)
    weights = jnp.where(is_few, 1 / (_DRAWS + 1), jnp.arange(_DRAWS + 1) == 0).astype(y.dtype)
    noises = jax.vmap(lambda likelihood, jitter: likelihood.usual_noise(y) + jitter)(evenly.likelihood, members[2])
    return members, weights, weights[1:] @ noises
