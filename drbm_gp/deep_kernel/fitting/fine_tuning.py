"""Fine-tuning that stops on labels that it does not train on.

The evidence of a deep kernel over-fits: the network soon maps the training labels onto themselves, and the
GP believes it. So the network is first fine-tuned on folds of the labels. The held-out parts choose the number
of steps and the calibration, and a last run of that length then uses every label.

`fine_tune` does this on the device. `running.long_runs` has the engine take the same steps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from drbm_gp import gp, rbm
from drbm_gp._pytrees import namespace
from drbm_gp.deep_kernel.fitted import Member
from drbm_gp.deep_kernel.fitting.finishing import prior_among
from drbm_gp.deep_kernel.fitting.hyperparameters import Trained, per_column
from drbm_gp.deep_kernel.fitting.inducing import ROWS_PER_INDUCING_POINT
from drbm_gp.deep_kernel.fitting.labels import Labels, random_rank
from drbm_gp.deep_kernel.fitting.objectives import MiniBatch, bounds
from drbm_gp.deep_kernel.fitting.problem import Problem, search_on_sample
from drbm_gp.deep_kernel.fitting.validation import validate
from drbm_gp.deep_kernel.inference import Known, infer, none_held_out
from drbm_gp.deep_kernel.model import DeepKernel, prior_at
from drbm_gp.deep_kernel.networks import Inputs, Wrapped, embed, width_of
from drbm_gp.engine import Batch, epoch
from drbm_gp.engine.job import as_factory
from drbm_gp.engine.optimizers import Rate, adam
from drbm_gp.engine.rows import materialize
from drbm_gp.engine.stages import possibly, stage, take
from drbm_gp.gp.linalg import Scalar
from drbm_gp.rbm.perturbations import Redraw

# The number of times in a run that the held-out labels are consulted.
ROUNDS = 10
# Held-out labels are predicted from at most this many others, and at most this many of them are used.
VALIDATION_ROWS = 2000
# The kernel from which fine-tuning sets out needs only this many labels.
_LABELS_TO_START_FROM = 1000
# Most mini-batches have no outlier and ask for less noise. With clipped gradients they outvote the rest, without end.
_LEAST_MINI_BATCH_NOISE = 1e-3
# Weights that have grown by this much on average saturate their units, though the evidence may stay finite.
_DIVERGED = 10.0
# Log hyperparameters have much further to go than weights, so they take steps this many times larger.
_HYPER_RATE = 30.0
# With little noise, one mini-batch's gradient can dwarf the rest, and would stall Adam for the remainder of the run.
# Nearly every gradient is longer than this, so that all of them count alike.
_GRADIENT_LENGTH = 1e-3
# The rate falls to zero over this last share of the steps.
_ANNEALED = 0.5


class Tuning(NamedTuple):
    """What each run of fine-tuning takes: its start, its objective and optimiser, and its rounds of so many steps."""

    start: Trained
    objective: MiniBatch
    optimizer: Callable[[], Any]
    rounds: Any
    steps_per_round: Any


def tuning_of(problem: Problem) -> Tuning:
    """Fits the kernel to the network as it is, and sets up the steps from there."""
    recipe, network, count = problem.recipe, problem.model.network, problem.labels.known.sum()
    if recipe.fine_tune_gibbs_steps and not isinstance(network, rbm.Stack):
        raise ValueError("fine_tune_gibbs_steps needs an rbm.Stack as the network, to draw from")
    redraw = Redraw(network, recipe.fine_tune_gibbs_steps) if recipe.fine_tune_gibbs_steps else None
    adversarial = recipe.fine_tune_adversarial if possibly(recipe.fine_tune_adversarial) else None
    objective = MiniBatch(problem.objective, 1.0 * count, 1.0 * recipe.fine_tune_dropout, adversarial, redraw)

    start, free = _start(problem), problem.free
    if isinstance(network, Wrapped) and jax.tree.leaves(network.state):  # It may hold integers, which have no gradient.
        objective, none = objective.replace(state=network.state), (None,) * len(network.state)
        start = start._replace(model=start.model._replace(network=network.replace(state=none)))
        free = free._replace(network=free.network.replace(state=none))
    per_round = -(-recipe.steps(count) // ROUNDS)
    rounds = recipe.steps(count) // per_round
    inner = problem.custom.optimizer
    inner = Partial(usual_optimizer, recipe.fine_tune_rate, 1.0 * rounds * per_round) if inner is None else inner
    limits = bounds(start.model, problem.labels.y.dtype, _LEAST_MINI_BATCH_NOISE * bool(recipe.fine_tune_batch_size))
    return Tuning(start, objective, Partial(constrained, as_factory(inner), free, *limits), rounds, per_round)


def fine_tune(problem: Problem) -> Trained:
    """The whole of it as one program, for rows that fit on the device."""
    recipe, labels = problem.recipe, problem.labels
    x, inducing = materialize((problem.x, problem.inducing))
    batch_size = min(recipe.fine_tune_batch_size or len(labels.y), len(labels.y))
    stops = bool(recipe.validation_fraction)
    return _fine_tune(problem.key, tuning_of(problem), x, labels, inducing, batch_size=batch_size, stops=stops)


def choose_round(losses: Float[Any, "rounds labels"], held: Bool[Any, " labels"] | None = None) -> Any:
    """The last round that is better than the start, and within a standard error of the best on the `held` labels.

    While the rate is high the loss jumps about, and its lowest value is often a lucky early one.

    >>> from drbm_gp.deep_kernel import choose_round
    >>> print(choose_round(np.array([[5, 5], [2, 4], [4.2, 2], [5, 4]])))
    2
    """
    xp = namespace(losses, held)
    held = xp.ones(losses.shape[1], bool) if held is None else held
    mean = losses.mean(axis=1, where=held)
    excess = losses - losses[xp.argmin(xp.nan_to_num(mean, nan=xp.inf))]
    close = excess.mean(axis=1, where=held) <= excess.std(axis=1, where=held) / xp.sqrt(held.sum())
    return xp.max(xp.arange(len(losses)) * (close & (mean < mean[0])))


def usual_optimizer(rate: Rate, steps: Rate) -> optax.GradientTransformation:
    """Adam on gradients clipped to one length. All that is not the network takes larger steps."""

    def boost(updates: DeepKernel, _: Any) -> DeepKernel:
        return optax.tree.scale(_HYPER_RATE, updates._replace(network=None))._replace(network=updates.network)

    clip = optax.clip_by_global_norm(_GRADIENT_LENGTH)
    return optax.chain(clip, adam(rate, 0.0, _ANNEALED, steps), optax.stateless(boost))


def constrained(
    optimizer: Callable[[], Any], free: PyTree[bool], lower: DeepKernel, upper: DeepKernel
) -> optax.GradientTransformation:
    """An optimiser that moves only the `free` leaves, and keeps all but the network within their bounds."""

    def masked(updates: DeepKernel, _: Any) -> DeepKernel:
        return jax.tree.map(lambda update, is_free: jnp.where(is_free, update, 0), updates, free)

    def clipped(update: Array, value: Array, low: Array, high: Array) -> Array:
        return jnp.clip(update, low - value, high - value).astype(value.dtype)

    def bounded(updates: DeepKernel, params: DeepKernel) -> DeepKernel:
        return DeepKernel(updates.network, *jax.tree.map(clipped, updates[1:], params[1:], lower[1:], upper[1:]))

    return optax.chain(optax.stateless(masked), optimizer(), optax.stateless(bounded), optax.stateless(masked))


def held_out_loss(inducing: Inputs | None, seen: Any, held: Any, model: DeepKernel) -> tuple[Scalar, gp.Moments]:
    """The mean loss of some labels given others, and their latent moments. Each set is (x, y, which rows count)."""
    (x, y, known), (x_held, y_held, counted) = seen, held
    posterior, _ = infer(model.likelihood, prior_at(model, x, inducing), y, known)
    latent = Member(model, model.features(x if inducing is None else inducing), posterior)(x_held)
    return model.likelihood.loss(latent, y_held).mean(where=counted), latent


def most_seen(inducing: Any) -> int:
    """From how many labels the held-out ones are predicted."""
    return max(VALIDATION_ROWS, 0 if inducing is None else ROWS_PER_INDUCING_POINT * len(inducing))


def sizes_of(model: DeepKernel) -> Float[Any, " arrays"]:
    """The mean size of each of its network's arrays of weights."""
    return namespace(model.network).stack([abs(leaf).mean() for leaf in jax.tree.leaves(model.network)])


def has_diverged(model: DeepKernel, sizes: Float[Any, " arrays"]) -> Any:
    """Whether any of those has grown too far from these `sizes`, or is not finite."""
    return ~((sizes_of(model) - sizes).max() <= _DIVERGED)


def _start(problem: Problem) -> Trained:
    """ARD's scales would see the held-out labels if they were fitted here. They start equal, and steps move them."""
    spherical = problem._replace(
        inducing=None, recipe=problem.recipe._replace(ard=False), custom=problem.custom._replace(optimizer=None)
    )
    found = search_on_sample(spherical, _LABELS_TO_START_FROM)
    model = found.model
    if not isinstance(model.network, rbm.Stack):
        # The features of a network that is not pretrained may say nothing yet. The best kernel then takes all for
        # noise, and gives the network no gradient.
        sample = problem.labels.sample(_LABELS_TO_START_FROM)
        f = embed(model.network, take(problem.x, sample), problem.labels.y.dtype)
        prior = prior_among(model._replace(network=None), f)
        has_skill = validate(model.likelihood, prior, problem.labels.select(sample), None).score.has_skill
        unfitted = spherical._replace(recipe=spherical.recipe._replace(max_iter=0))
        usual = search_on_sample(unfitted, _LABELS_TO_START_FROM).model
        chosen = jax.tree.map(lambda *both: namespace(both).where(has_skill, *both), model[1:], usual[1:])
        model = DeepKernel(model.network, *chosen)
    if problem.recipe.ard:
        model = per_column(model, width_of(model.network, problem.x.shape[1]))
    return Trained(model, evaluations=found.evaluations)


@stage
def _fine_tune(
    key: PRNGKeyArray, tuning: Tuning, x: Inputs, labels: Labels, inducing: Any, *, batch_size: int, stops: bool
) -> Trained:
    """Folds and mini-batches are masks, and the number of steps is traced, so that no shape depends on the labels."""
    start, y = tuning.start.model, labels.y
    learner = epoch.Learner(tuning.objective, tuning.optimizer, None)
    first = epoch.init(learner, start, start.likelihood.cold_start(y))

    def train(state: epoch.State, known: Known, rounds: Any) -> epoch.State:
        def step(_: Any, state: epoch.State) -> epoch.State:
            rank = random_rank(jax.random.fold_in(jax.random.fold_in(key, 2), state.step), known)
            rows = labels._replace(rank=rank).sample(batch_size)
            return epoch.step(key, learner, state, Batch((x[rows], y[rows], rows), known[rows]))[0]

        return jax.lax.fori_loop(0, rounds * tuning.steps_per_round, step, state)

    def add_fold(k: Int[Array, ""], found: tuple[gp.Moments, Any]) -> tuple[gp.Moments, Any]:
        known, seen = labels.without(k).known, labels.sample(most_seen(inducing))
        held = jnp.argsort(jnp.where(labels.fold == k, labels.rank, len(y)))[:VALIDATION_ROWS]
        counted = labels.fold[held] == k
        places = jnp.where(counted, held, len(y))

        def add_round(i: Int[Array, ""], carry: tuple[epoch.State, gp.Moments]) -> tuple[epoch.State, gp.Moments]:
            state = train(carry[0], known, jnp.minimum(i, 1))
            sets = (x[seen], y[seen], known[seen]), (x[held], y[held], counted)
            latent = held_out_loss(inducing, *sets, tuning.objective.whole(state.params))[1]
            return state, jax.tree.map(lambda old, new: old.at[i, places].set(new, mode="drop"), carry[1], latent)

        state, by_round = jax.lax.fori_loop(0, tuning.rounds + 1, add_round, (first, found[0]))
        return by_round, found[1] | has_diverged(state.params, sizes_of(start))

    by_round = jax.tree.map(lambda blank: jnp.stack([blank] * (ROUNDS + 1)), none_held_out(start.likelihood, y))
    best, diverged, mean_losses = tuning.rounds, jnp.array(False), jnp.zeros(0, y.dtype)
    if stops:
        by_round, diverged = jax.lax.fori_loop(0, labels.fold.max() + 1, add_fold, (by_round, diverged))
        losses = jax.lax.map(lambda latent: start.likelihood.loss(latent, y), by_round)
        is_held = ~jnp.isnan(losses[0])
        best, mean_losses = choose_round(losses, is_held), losses.mean(axis=1, where=is_held)
    model = train(first, labels.known, best).params
    return tuning.start._replace(
        model=tuning.objective.whole(model),
        by_folds=jax.tree.map(lambda part: part[best], by_round),
        steps=best * tuning.steps_per_round,
        held_out_loss=mean_losses,
        diverged=diverged | has_diverged(model, sizes_of(start)),
    )
