"""A fit's first stage: the problem as it is posed, and its kernel while the network stays as it is."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from drbm_gp import gp, rbm
from drbm_gp._pytrees import leaves_named, namespace, trainable
from drbm_gp.deep_kernel.fitting import inducing, sampling, variational
from drbm_gp.deep_kernel.fitting.hyperparameters import Search, Trained, is_ard, maximise, per_column, with_placeholders
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.objectives import Objective
from drbm_gp.deep_kernel.fitting.recipes import Recipe
from drbm_gp.deep_kernel.fitting.standardising import Masks, Standardised, standardise
from drbm_gp.deep_kernel.graphs import graphs_in, tabulated
from drbm_gp.deep_kernel.inference import Targets
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Divided, as_network, embed, width_of
from drbm_gp.engine.job import as_factory, as_pytree
from drbm_gp.engine.rows import Rows
from drbm_gp.engine.stages import stage, take

# With inducing points, a few hyperparameters need only this many labels.
_LABELS_IF_INDUCING = 2000
# Where mini-batches go on to learn the kernel, its start needs only so many iterations, on these few labels.
_ITERATIONS_TO_START = 3
_LABELS_TO_START = 1000
# The mini-batches come from a sample of the labels with at most this many numbers: 256 MiB.
_MOST_VALUES = 2**25


class Custom(NamedTuple):
    """The parts of a fit that a user has replaced. `fit` documents them."""

    optimizer: Any = None
    objective: Callable | None = None
    prior: Callable | None = None
    fixed: Sequence[str] = ()


class Problem(NamedTuple):
    """All that the later stages need.

    Attributes:
      x: the scaled rows: an array, or on the host `Rows`.
      grouped: whether leaving out one label at a time would flatter.
      inducing: the inducing inputs, if any.
      free: for each leaf that the model will have, whether it is trained.
      progress: is called with each value of the kernel's objective.
    """

    key: PRNGKeyArray
    model: DeepKernel
    x: Any
    targets: Standardised
    grouped: bool
    inducing: Any
    recipe: Recipe
    custom: Custom
    free: PyTree[bool]
    progress: Callable[[Any], None] | None = None

    @property
    def labels(self) -> Labels:
        return self.targets.labels

    @property
    def is_tuned(self) -> bool:
        """Whether the network is fine-tuned."""
        return bool(self.recipe.fine_tune) and any(jax.tree.leaves(self.free.network))

    @property
    def objective(self) -> Objective:
        own = (None if function is None else as_pytree(function) for function in self.custom[1:3])
        return Objective(math.inf if self.recipe.ard_spread is None else self.recipe.ard_spread, *own)

    @property
    def is_bayesian(self) -> bool:
        """Whether hyperparameters may be drawn from their posterior, which knows nothing of a user's own parts."""
        is_usual = not any(part is not None for part in (*self.custom[:3], self.model.mean)) and not self.custom.fixed
        return is_usual and self.recipe.max_iter > 0


def pose(
    key: PRNGKeyArray, model: DeepKernel, x: Any, y: Targets, masks: Masks, recipe: Recipe, custom: Custom
) -> Problem:
    """Standardises the targets, draws the folds, and places any inducing points."""
    if graphs_in(model.kernel):  # A graph is of the features as they are.
        model, recipe = tabulated(model._replace(network=as_network(model.network))), recipe._replace(fine_tune=False)
    model = model._replace(network=as_network(model.network, recipe.fine_tune), mean=as_network(model.mean))
    if custom.objective is not None and recipe.n_inducing:
        raise ValueError("an objective of your own is shown all the labels that it gets: leave out n_inducing")

    def features(rows: Any) -> Any:
        return embed(model.network, take(x, rows), y.dtype)

    targets = standardise(key, model, features, y, masks, recipe)
    return problem_of(key, model, x, targets, masks.groups is not None, recipe, custom)


def problem_of(
    key: PRNGKeyArray, model: DeepKernel, x: Any, targets: Standardised, grouped: bool, recipe: Recipe, custom: Custom
) -> Problem:
    """`pose` for targets that are standardised already, and a network that is `as_network`."""
    recipe = recipe._replace(ard=recipe.ard or is_ard(model))
    free = trainable(with_placeholders(model), custom.fixed)
    if isinstance(model.network, rbm.Stack):  # Its families describe the inputs.
        free = free._replace(network=rbm.Stack(free.network.layers, *jax.tree.map(lambda _: False, free.network[1:])))
    if model.mean is not None:
        model = model._replace(mean=Divided(model.mean, targets.scale))
        free = free._replace(mean=Divided(free.mean, False))
    points = place_inducing(key, model.network, x, targets.labels, recipe.n_inducing)
    return Problem(key, model, x, targets, grouped, points, recipe, custom, free)


def place_inducing(key: PRNGKeyArray, network: Any, x: Any, labels: Labels, count: int | None) -> Any:
    """Inputs that are spread over the data: under a network rows, and otherwise centres. None for an exact GP."""
    if not count or count >= len(labels.y):
        return None
    sample = labels.sample(2 * inducing.ROWS_PER_INDUCING_POINT * count)
    f, known = embed(network, take(x, sample), labels.y.dtype), labels.known[sample]
    seeds = inducing.spread_out(key, f, known, count=count)
    if network is not None:
        return take(x, sample[seeds])
    centres = inducing.centred(f[seeds], f, known)
    return Rows((centres,), dtype=x.dtype) if isinstance(x, Rows) else centres


def fit_kernel(problem: Problem) -> Trained:
    """The hyperparameters for the network as it is. A `Table` has too many for the best ones, and gets their mean."""
    model, labels, recipe = problem.model, problem.labels, problem.recipe
    if leaves_named(model.kernel, "log_shares") and model.likelihood.conjugate and problem.is_bayesian:
        sample = labels.sample(sampling.MOST_LABELS)
        f = embed(model.network, take(problem.x, sample), labels.y.dtype)
        mean, left_out = _posterior_mean(problem.key, model._replace(network=None), f, labels.select(sample))
        is_whole = len(sample) == len(labels.y)
        return Trained(mean._replace(network=model.network), left_out=left_out if is_whole else None)

    most = len(labels.y)
    if problem.inducing is not None:
        most = max(_LABELS_IF_INDUCING, inducing.ROWS_PER_INDUCING_POINT * len(problem.inducing))
    moves_points = problem.inducing is not None and _can_move_points(problem)
    # The scans of a sample share their error, so mini-batches of them would show too little noise.
    has_plain_noise = type(model.likelihood) is gp.likelihoods.Gaussian and labels.samples is None
    if moves_points and most < len(labels.y) and problem.is_bayesian and has_plain_noise:
        rough = problem._replace(recipe=recipe._replace(ard=False, max_iter=min(recipe.max_iter, _ITERATIONS_TO_START)))
        return _with_points_learnt(problem, search_on_sample(rough, _LABELS_TO_START), kernel=True)

    # Length scales that saw only a sample of the labels hardly flatter the whole.
    sees_all = recipe.ard and most >= len(labels.y)
    found = search_on_sample(problem, most, by_fold=bool(sees_all and recipe.validation_fraction))
    if moves_points:
        found = _with_points_learnt(problem, found, kernel=False)
    if sees_all and not recipe.validation_fraction:
        blank = namespace(labels.y).full_like(model.likelihood.values(labels.y), np.nan)
        return found._replace(by_folds=(blank, blank))
    return found


def _can_move_points(problem: Problem) -> bool:
    """A kernel with a length scale is smooth in its inputs. One of bits, categories or a graph's nodes is not."""
    kernel = problem.model.kernel
    is_smooth = (
        bool(leaves_named(kernel, "log_beta")) and not graphs_in(kernel) and not leaves_named(kernel, "log_shares")
    )
    return is_smooth and problem.model.mean is None and problem.recipe.max_iter > 0


def _with_points_learnt(problem: Problem, found: Trained, kernel: bool) -> Trained:
    """`variational.learn` from there."""
    network, labels, dtype = problem.model.network, problem.labels, problem.labels.y.dtype
    width, steps = width_of(network, problem.x.shape[1]), variational.STEPS_PER_ITERATION * problem.recipe.max_iter
    sample = labels.sample(min(steps * variational.batch_size(len(problem.inducing)), _MOST_VALUES // width))
    f, z = (embed(network, rows, dtype) for rows in (take(problem.x, sample), problem.inducing))
    model = (per_column(found.model, width) if problem.recipe.ard else found.model)._replace(network=None)
    given = labels.select(sample), 1.0 * labels.known.sum(), Objective(problem.objective.ard_spread), steps
    learnt = variational.learn(model, z, f, *given, kernel=kernel)
    if not kernel:
        return found._replace(basis=learnt.basis)
    return learnt._replace(model=learnt.model._replace(network=network))


def search_on_sample(problem: Problem, most: int, by_fold: bool = False) -> Trained:
    """`maximise` on at most this many of the labels."""
    model, recipe, sample = problem.model, problem.recipe, problem.labels.sample(most)
    dtype, optimizer = problem.labels.y.dtype, problem.custom.optimizer
    search = Search(
        problem.objective,
        problem.free._replace(network=None),
        recipe.max_iter or None,
        optimizer=None if optimizer is None else as_factory(optimizer),
        network=None if problem.custom.prior is None else model.network,
        ard=recipe.ard,
        by_fold=by_fold,
        progress=problem.progress,
    )
    f = embed(model.network, take(problem.x, sample), dtype)
    z = None if problem.inducing is None else embed(model.network, problem.inducing, dtype)
    found = _maximise(model._replace(network=None), f, problem.labels.select(sample), z, search)
    return found._replace(model=found.model._replace(network=model.network))


_maximise = stage(maximise)
_posterior_mean = stage(sampling.posterior_mean, runs_long=True)
