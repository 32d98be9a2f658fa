"""The compiled part of training: one optax update, a scan of them, and many epochs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from drbm_gp.engine.batches import Batch, Block

Optimizer: TypeAlias = optax.GradientTransformation | optax.MultiSteps


class Objective(Protocol):
    """Maps one mini-batch from each source to (gradient of the loss, next carry, a metric to report).

    The carry is whatever must outlive a step, such as persistent chains; most objectives hand it back as it is.
    An objective that is a pytree has its leaves traced, so that changing them compiles nothing.
    """

    def __call__(
        self, key: PRNGKeyArray, params: Any, carry: Any, *batches: Batch
    ) -> tuple[Any, Any, Float[Array, ""]]: ...


class Window(Protocol):
    """Confines each step to part of the parameters, in place of `batches.Feed` and `step`. It is a static pytree."""

    def feed(self, sources: Sequence[PyTree], batch_size: int, steps: int | None, put: Callable) -> Any: ...

    def step(
        self, key: PRNGKeyArray, learner: "Learner", state: "State", *batches: Batch
    ) -> tuple["State", Float[Array, ""]]: ...


class Learner(NamedTuple):
    """What does not change during training, as a pytree whose leaves are the rates."""

    objective: Objective
    optimizer: Callable[[], Optimizer]
    averaging: float | Float[Array, ""] | None
    window: Window | None = None


class State(NamedTuple):
    """What does change. `average` is the moving average of the parameters, if one is kept."""

    params: PyTree
    opt_state: optax.OptState
    average: PyTree
    carry: PyTree
    step: Int[Array, ""]

    @property
    def model(self) -> PyTree:
        """The parameters to validate and to return."""
        return self.params if self.average is None else self.average


def init(learner: Learner, params: PyTree, carry: PyTree) -> State:
    """The state before the first step."""
    average = None if learner.averaging is None else params
    opt_state = learner.optimizer().init(params)
    if _holds(opt_state, optax.LookaheadState) and not _holds(params, optax.LookaheadParams):
        raise ValueError(
            "optax.lookahead keeps two sets of parameters: give the job optax.LookaheadParams.init_synced(params), "
            "and have the objective return the gradient at params.fast"
        )
    return State(params, opt_state, average, carry, jnp.zeros((), jnp.int32))


def _holds(tree: PyTree, kind: type) -> bool:
    return any(isinstance(node, kind) for node in jax.tree.leaves(tree, lambda node: isinstance(node, kind)))


def step(key: PRNGKeyArray, learner: Learner, state: State, *batches: Batch) -> tuple[State, Float[Array, ""]]:
    """One update. The moving average forgets faster at first, so that it soon leaves the initial weights."""
    key = jax.random.fold_in(key, state.step)

    def objective(params: PyTree) -> tuple[PyTree, PyTree, Float[Array, ""]]:
        return learner.objective(key, params, state.carry, *batches)

    gradient, carry, metric = objective(state.params)
    update = functools.partial(learner.optimizer().update, gradient, state.opt_state, state.params)
    # A chain does not say which extra arguments its members need, and some, such as `contrib.sam`, refuse any.
    try:
        updates, opt_state = update()
    except TypeError:
        updates, opt_state = update(value=metric, grad=gradient, value_fn=_as_loss(objective))
    params, average = optax.apply_updates(state.params, updates), None
    if learner.averaging is not None:
        decay = jnp.minimum(learner.averaging, state.step.astype(jnp.float32) / (state.step + 9))
        average = optax.incremental_update(params, state.average, 1 - decay)
    return State(params, opt_state, average, carry, state.step + 1), metric


def _as_loss(objective: Callable[[PyTree], tuple[PyTree, PyTree, Float[Array, ""]]]) -> Callable[[PyTree], Array]:
    """For a line search: the metric as a function of the parameters, whose derivative is the objective's gradient."""

    @jax.custom_jvp
    def loss(params: PyTree) -> Float[Array, ""]:
        return objective(params)[2]

    @loss.defjvp
    def loss_jvp(primals: tuple[PyTree], tangents: tuple[PyTree]) -> tuple[Float[Array, ""], Float[Array, ""]]:
        gradient, _, metric = objective(*primals)
        return metric, jnp.asarray(optax.tree.vdot(gradient, *tangents), metric.dtype)

    return lambda params: loss(params)  # optax reads the signature.


def scan(
    key: PRNGKeyArray,
    learner: Learner,
    state: State,
    blocks: tuple[Block, ...],
    spread: Callable[[Batch], Batch] = lambda batch: batch,
) -> tuple[State, Float[Array, " steps"]]:
    """All the steps of a block as one `lax.scan`: a whole epoch, when the data fits on the device."""

    def body(state: State, i: Int[Array, ""]) -> tuple[State, Float[Array, ""]]:
        update = step if learner.window is None else learner.window.step
        return update(
            key, learner, state, *(spread(Batch(b.take(i), w[i])) for b, w in zip(blocks, weights, strict=True))
        )

    weights = [block.weights for block in blocks]  # Within a step, their totals would be one more sum over devices.
    return jax.lax.scan(body, state, jnp.arange(len(blocks[0].rows)))


class Best(NamedTuple):
    """The parameters to return, their validation loss, and whether no epoch has diverged."""

    model: PyTree
    loss: Float[Array, ""]
    sound: Bool[Array, ""]


class Judge(NamedTuple):
    """What an epoch is judged by. `metric` is that of an epoch whose steps were taken elsewhere."""

    validate: Callable[[PyTree], Any] | None
    limit: Float[Array, ""]
    metric: Float[Array, ""]


def review(judge: Judge, model: PyTree, best: Best, trained: Bool[Array, ""]) -> tuple[Best, tuple[Array, Any]]:
    """The `Best` after an epoch, or before any; its metric, NaN unless the model is finite; and its validation."""
    finite = jnp.all(jnp.array([jnp.all(jnp.isfinite(leaf)) for leaf in jax.tree.leaves(model)]))
    metric, validation = jnp.where(finite, judge.metric, jnp.nan), judge.validate and judge.validate(model)
    sound = best.sound & (~trained | (jnp.isfinite(metric) & (metric <= judge.limit)))
    better, loss = sound, best.loss
    if validation is not None:
        loss = jnp.asarray(validation[0] if isinstance(validation, tuple) else validation, loss.dtype).reshape(())
        sound &= ~(trained & jnp.isnan(loss))
        better = sound & ~(trained & (loss >= best.loss))
    kept = jax.tree.map(lambda new, old: jnp.where(better, new, old), (model, loss), best[:2])
    return Best(kept[0], kept[1], sound), (metric, validation)


def epochs(
    key: PRNGKeyArray,
    learner: Learner,
    state: State,
    best: Best,
    blocks: tuple[tuple[PyTree, ...], tuple[Int[Array, "epochs steps rows"], ...]] | None,
    judge: Judge,
    count: Int[Array, ""],
    trains: Int[Array, ""],
    spread: Callable[[Batch], Batch] = lambda batch: batch,
) -> tuple[State, Best, tuple[Float[Array, " epochs"], Any]]:
    """`scan` and `review` for the first `count` epochs of `blocks`, which holds each source's data and its rows.

    It only reviews if there are no blocks, or if `trains` is 0. No new count needs a new program.
    """
    judged = jax.jit(review)  # So that it is traced once.

    def one(e: Int[Array, ""], carry: tuple[State, Best, Any]) -> tuple[State, Best, Any]:
        (state, best, log), metric = carry, judge.metric

        def steps(_: Any, carry: tuple[State, Array]) -> tuple[State, Array]:
            own = tuple(Block(data, rows[e]) for data, rows in zip(*blocks, strict=True))  # type: ignore[misc]
            state, metrics = scan(key, learner, carry[0], own, spread)
            return state, metrics.mean().astype(metric.dtype)

        if blocks is not None:
            state, metric = jax.lax.fori_loop(0, trains, steps, (state, metric))
        best, found = judged(judge._replace(metric=metric), state.model, best, trains > 0)
        return state, best, jax.tree.map(lambda column, value: column.at[e].set(value), log, found)

    judge = judge._replace(metric=judge.metric.astype(jnp.result_type(*jax.tree.leaves(state.model), jnp.float32)))
    shapes, size = judged.eval_shape(judge, state.model, best, trains > 0)[1], len(blocks[1][0]) if blocks else 1
    log = jax.tree.map(lambda like: jnp.zeros((size, *like.shape), like.dtype), shapes)
    return jax.lax.fori_loop(0, count, one, (state, best, log))
