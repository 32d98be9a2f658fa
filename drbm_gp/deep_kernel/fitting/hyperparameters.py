"""The parameters of the kernel, the likelihood and the mean that maximise the objective, on features that stay."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Int, PyTree

from drbm_gp import gp
from drbm_gp._pytrees import Module, leaves_named, map_named, static
from drbm_gp.deep_kernel import inference
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.objectives import Objective, bounds
from drbm_gp.deep_kernel.fitting.starts import ard_starts, spherical_starts
from drbm_gp.deep_kernel.inference import Prior, none_held_out, predict_labels, where_rows
from drbm_gp.deep_kernel.initialising import OPEN_PARAMETERS, plain_targets, with_defaults
from drbm_gp.deep_kernel.model import DeepKernel, prior_at
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.engine import Batch, epoch
from drbm_gp.engine.lbfgs import Minimum, minimize
from drbm_gp.gp.linalg import Scalar

# ARD stops once an iteration gains less than this many nats for each label.
_ARD_TOLERANCE = 1e-4
# A logarithm within this of its bound has ended on it.
_NEAR = 0.01


class Search(Module):
    """How to search.

    Attributes:
      objective: what to maximise. Its prior is shown the model with this `network`.
      free: for each leaf of the model, whether it may move.
      max_iter: the most iterations. With None, the model only gets its defaults.
      optimizer: builds an optax optimiser, to use in place of L-BFGS.
      ard: whether to go on from one length scale to one for each feature.
      by_fold: whether to search again without each fold, since many length scales could learn the labels by heart.
      progress: is called on the host with each value.
    """

    objective: Objective
    free: PyTree[bool]
    max_iter: Any
    optimizer: Callable[[], Any] | None = None
    network: Any = None
    ard: bool = static(default=False)
    by_fold: bool = static(default=False)
    progress: Callable[[Any], None] | None = static(default=None)


class Trained(NamedTuple):
    """A model, and how it was reached. The `Report` documents the fields that it shares.

    Attributes:
      by_folds: each label's latent moments under a model that never saw it, if leaving it out of this would flatter.
      left_out: each label's given the others, where the hyperparameters were summed over.
      basis: the features of the inducing points, if they were learnt.
    """

    model: DeepKernel
    by_folds: Any = None
    left_out: gp.Moments | None = None
    evaluations: Any = 0
    length_at_bound: Any = False
    noise_at_bound: Any = False
    steps: Any = 0
    held_out_loss: Any = np.empty(0)
    diverged: Any = False
    basis: Features | None = None


def maximise(model: DeepKernel, f: Features, labels: Labels, inducing: Features | None, search: Search) -> Trained:
    """For a model without a network, on the features f and any inducing ones."""
    labels = labels.once()
    plain = plain_targets(model.likelihood, labels.y, labels.known)
    start = with_defaults(model, f, plain, labels.known)
    widen = (lambda model: per_column(model, f.shape[1])) if search.ard else (lambda model: model)
    if search.max_iter is None:
        return Trained(widen(start))
    overtones = any(period is None for period in leaves_named(model.kernel, "log_period"))
    lower, upper = bounds(start, labels.y.dtype)

    def best_for(labels: Labels) -> Minimum:
        rough = labels._replace(y=plain)
        loss, warm = _loss(start, f, labels, inducing, search), model.likelihood.cold_start(labels.y)
        if search.optimizer is not None:
            first = widen(start)
            loss = _loss(first, f, labels, inducing, search)
            return _descend(loss, first, _held_fixed(first, search, lower, upper), warm, search)
        starts = _with_first(start, spherical_starts(start, f, rough, overtones))
        found = minimize(loss, starts, *_held_fixed(start, search, lower, upper), search.max_iter, carry=warm)
        if not search.ard:
            return found
        first = widen(found.parameters)
        loss, starts = _loss(first, f, labels, inducing, search), _with_first(first, ard_starts(first, f, rough))
        more = minimize(loss, starts, *_held_fixed(first, search, lower, upper), search.max_iter, _ARD_TOLERANCE, warm)
        return more._replace(evaluations=found.evaluations + more.evaluations)

    def add_fold(k: Int[Array, ""], state: tuple[Minimum, gp.Moments]) -> tuple[Minimum, gp.Moments]:
        found, known = best_for(labels.without(k)), labels.without(k).known
        prior = prior_at(found.parameters, f, inducing)
        latent = predict_labels(found.parameters.likelihood, prior, labels.y, known)
        return found, where_rows(labels.fold == k, latent, state[1])

    held_out = None
    if search.by_fold:  # The fold after the last one is empty, and so gives the model of all the labels.
        nothing = Minimum(widen(start), jnp.int32(0)), none_held_out(model.likelihood, labels.y)
        found, held_out = jax.lax.fori_loop(0, labels.fold.max() + 2, add_fold, nothing)
    else:
        found = best_for(labels)
    return Trained(found.parameters, held_out, None, found.evaluations, *at_bounds(found.parameters, lower, upper))


def with_placeholders(model: DeepKernel) -> DeepKernel:
    """The model with a placeholder for each parameter that `with_defaults` will fill in, and floats for all."""
    placeholders: Any = dict.fromkeys(OPEN_PARAMETERS, lambda _: 0.0)
    kernel, likelihood = map_named((model.kernel, model.likelihood), otherwise=lambda _: 0.0, **placeholders)
    return model._replace(kernel=kernel, likelihood=likelihood)


def is_ard(model: DeepKernel) -> bool:
    """Whether the kernel has a β for each column."""
    return any(map(np.ndim, leaves_named(model.kernel, "log_beta")))


def per_column(model: DeepKernel, dims: int) -> DeepKernel:
    """The same model, written with one β for each column."""
    return model._replace(kernel=map_named(model.kernel, log_beta=lambda b: b.reshape(-1).repeat(dims // b.size)))


def _loss(like: DeepKernel, f: Features, labels: Labels, inducing: Features | None, search: Search) -> Callable:
    """−objective per label, as a function of a model `like` this one and of a warm start."""
    objective, (y, known, *_) = search.objective, labels
    # The distances do not depend on a spherical β, so they are computed once.
    has_distances = isinstance(like.kernel, gp.kernels.Stationary) and inducing is None
    prepared = like.kernel.prepare(f) if has_distances else None

    def prior_of(model: DeepKernel) -> Prior:
        if has_distances:
            return Prior(model.kernel.among(prepared), model.mean_at(f))
        K, mean, _ = prior_at(model, f, inducing)
        if isinstance(K, gp.LowRank) and model.likelihood.additive:
            # The variational bound takes what the inducing points miss for noise, and so smooths the mean too much.
            K = K._replace(residual=0 * K.residual)
        return Prior(K, mean)

    def loss(model: DeepKernel, warm: Any) -> tuple[Scalar, Any]:
        if objective.evidence is None:
            value, warm = inference.log_evidence(model.likelihood, prior_of(model), y, known, warm)
        else:
            value, warm = objective.log_evidence(model, f, y, known, warm)
        value = (value + objective.log_prior(model._replace(network=search.network))) / known.sum()
        if search.progress is not None:
            jax.debug.callback(search.progress, value)
        return -value, warm

    return loss


def _descend(
    loss: Callable, start: DeepKernel, limits: tuple[DeepKernel, DeepKernel], warm: Any, search: Search
) -> Minimum:
    """`max_iter` of the engine's steps by the user's optimiser, each held within the limits."""

    def objective(key: Any, params: DeepKernel, carry: Any, *_: Batch) -> tuple[DeepKernel, Any, Scalar]:
        (value, carry), gradient = jax.value_and_grad(loss, has_aux=True)(params, carry)
        return jax.tree.map(jnp.multiply, gradient, search.free), carry, value

    def step(_: Any, state: epoch.State) -> epoch.State:
        state, _ = epoch.step(jax.random.key(0), learner, state)
        return state._replace(params=optax.projections.projection_box(state.params, *limits))

    learner: Any = epoch.Learner(objective, search.optimizer, None)  # type: ignore[arg-type]
    state = jax.lax.fori_loop(0, search.max_iter, step, epoch.init(learner, start, warm))
    return Minimum(state.params, jnp.int32(search.max_iter))


def _held_fixed(start: DeepKernel, search: Search, *limits: DeepKernel) -> tuple[DeepKernel, DeepKernel]:
    """The limits, which for a parameter that is not free are both its value."""

    def held(limit: DeepKernel) -> DeepKernel:
        return jax.tree.map(lambda free, a, b: jnp.where(free, a, b).astype(b.dtype), search.free, limit, start)

    return held(limits[0]), held(limits[1])


def _with_first(first: DeepKernel, others: DeepKernel) -> DeepKernel:
    return jax.tree.map(lambda a, rest: jnp.concatenate([a[None], rest.astype(a.dtype)]), first, others)


def at_bounds(model: DeepKernel, lower: DeepKernel, upper: DeepKernel) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Whether the length scale, or the noise, ended on a bound. That ARD drops some of the columns is sound."""

    def with_bounds(name: str) -> list[tuple[Any, Any, Any]]:
        return list(zip(*(leaves_named(tree[1:3], name) for tree in (model, lower, upper)), strict=True))

    widths = with_bounds("log_beta")
    too_short = jnp.array([b.min() < low + _NEAR for b, low, _ in widths]).any()
    too_long = jnp.array([b.min() > high - _NEAR for b, _, high in widths]).all() & bool(widths)
    return too_short | too_long, jnp.array([v < low + _NEAR for v, low, _ in with_bounds("log_noise")]).any()
