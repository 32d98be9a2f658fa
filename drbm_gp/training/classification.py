"""The training objectives of the classification RBM."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drbm_gp import classrbm, rbm
from drbm_gp.classrbm.gradients import Phase, clamped, discriminative, marginal, total
from drbm_gp.classrbm.model import PerClass
from drbm_gp.rbm.contrastive import Rows, RowWeights
from drbm_gp.rbm.noise import dropout
from drbm_gp.training.batches import Batch
from drbm_gp.training.optimizers import Rate, annealed

# Generative training needs p(y | x) only to report on, so it is computed for just this many rows.
_METRIC_ROWS = 16
# Self-training sharpens p(y | x) to this temperature, then balances it.
_TEMPERATURE, _BALANCING_STEPS = 0.7, 10


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassifierObjective:
    """L = disc·L_disc + gen·L_gen + unsup·L_unsup, each term averaged over its mini-batch.

    A weight of None leaves its term out. The first source holds (x, y), and a second holds unlabelled x if
    `unsup` is given. `dropout` and `adversarial` perturb the inputs of L_disc alone. `gen_rows` estimates L_gen,
    the dearer term, from only the first rows of each shuffled mini-batch. `self_training` weighs a further
    L_disc, on the unlabelled rows with labels that the model draws for them. The metric is the labelled log loss.
    """

    units: rbm.Units
    disc: float | None = 1.0
    gen: float | None = None
    unsup: float | None = None
    self_training: float | None = None
    dropout: float | None = None
    adversarial: float | None = None
    gen_rows: int | None = dataclasses.field(default=None, metadata={"static": True})
    k: int = dataclasses.field(default=1, metadata={"static": True})
    mean_field: bool = dataclasses.field(default=False, metadata={"static": True})

    def __call__(
        self, key: PRNGKeyArray, params: classrbm.Params, carry: Any, *batches: Batch
    ) -> tuple[classrbm.Params, Any, Float[Array, ""]]:
        dropout_key, gen_key, unsup_key = jax.random.split(key, 3)
        # Phases ascend, so they are weighted negatively to give the gradient of the loss.
        phases = []
        if self.disc is None:
            (x, y), weights = batches[0].first(_METRIC_ROWS)
            log_p = marginal(params, x, weights, self.units)[1]
        else:
            (x, y), weights = batches[0]
            phase, log_p = self._discriminative(dropout_key, params, x, y, -self.disc * weights)
            phases.append(phase)
        log_loss = -weights @ jnp.take_along_axis(log_p, y[:, None], axis=1)[:, 0]

        if self.gen is not None:
            (x, y), weights = batches[0].first(self.gen_rows)
            positive = clamped(params, x, y, -self.gen * weights, self.units)
            phases.append(phases.pop().plus(positive) if phases and phases[0].x is x else positive)
            phases.append(self._negative(gen_key, params, positive, y))
        if self.unsup is not None:
            x, weights = batches[1]
            positive, log_p = marginal(params, x, -self.unsup * weights, self.units)
            class_key, chain_key = jax.random.split(unsup_key)
            y = jax.random.categorical(class_key, log_p)
            phases += [positive, self._negative(chain_key, params, positive, y)]
            if self.self_training is not None:
                class_key, dropout_key = jax.random.split(jax.random.fold_in(key, 3))
                (_, known), shares = batches[0]
                shares = shares @ jax.nn.one_hot(known, len(params.d), dtype=shares.dtype)
                y = jax.random.categorical(class_key, balance(log_p / _TEMPERATURE, weights, shares))
                phases.append(self._discriminative(dropout_key, params, x, y, -self.self_training * weights)[0])
        return total(params, self.units, *phases), carry, log_loss

    def _discriminative(
        self, key: PRNGKeyArray, params: classrbm.Params, x: Rows, y: Int[Array, " rows"], weights: RowWeights
    ) -> tuple[Phase, PerClass]:
        def slope(x: Rows) -> Rows:
            return discriminative(params, x, y, -jnp.abs(weights), self.units)[0].h @ params.W

        return discriminative(params, perturb(key, x, slope, self.dropout, self.adversarial), y, weights, self.units)

    def _negative(self, key: PRNGKeyArray, params: classrbm.Params, positive: Phase, y: Int[Array, " rows"]) -> Phase:
        end = classrbm.gibbs_chain(key, params, positive.x, y, self.units, k=self.k, mean_field=self.mean_field)
        return clamped(params, *end, -positive.weights, self.units)


def balance(log_p: PerClass, weights: RowWeights, shares: Float[Array, " classes"]) -> PerClass:
    """log q ∝ log p + log u, with the u under which Σᵢ weightᵢ qᵢ = shares, by Sinkhorn's iteration.

    Self-training on q rather than p keeps the classes that are ahead from swallowing the others.
    """

    def rescale(_: int, log_q: PerClass) -> PerClass:
        log_totals = jax.nn.logsumexp(log_q, axis=0, b=weights[:, None])
        return jax.nn.log_softmax(log_q + jnp.log(shares + 1e-6) - log_totals)

    return jax.lax.fori_loop(0, _BALANCING_STEPS, rescale, jax.nn.log_softmax(log_p))


def perturb(
    key: PRNGKeyArray, x: Rows, slope: Callable[[Rows], Rows], dropout_rate: Rate | None, epsilon: Rate | None
) -> Rows:
    """Dropout, then an adversarial step of length ε‖x‖ along `slope`, the loss's gradient in x. None skips either."""
    noisy = x if dropout_rate is None else dropout(key, x, dropout_rate)
    if epsilon is None:
        return noisy
    # The slope at a confident prediction is so small that its square underflows, so it is scaled up first.
    g = slope(noisy)
    g /= jnp.max(jnp.abs(g), axis=1, keepdims=True) + 1e-30
    length = epsilon * jnp.linalg.norm(x, axis=1, keepdims=True)
    return noisy + length * g / (jnp.linalg.norm(g, axis=1, keepdims=True) + 1e-12)


def sparse(
    optimizer: Callable[[], optax.GradientTransformation], delta: Rate, anneal: Rate, steps: Rate
) -> optax.GradientTransformation:
    """`optimizer`, then c ← c − δ after every update. δ is annealed as the learning rate is."""

    def push_down(updates: classrbm.Params, count: Array, params: Any = None) -> tuple[classrbm.Params, Array]:
        return updates._replace(c=updates.c - annealed(delta, anneal, steps)(count)), count + 1

    return optax.chain(optimizer(), optax.GradientTransformation(lambda _: jnp.zeros((), jnp.int32), push_down))  # type: ignore[arg-type]


def validation_error(
    units: rbm.Units, x: Float[Array, "rows visible"], y: Int[Array, " rows"], params: classrbm.Params
) -> Float[Array, ""]:
    """The error rate. Ties go to the lower log loss, which adds less than half an error."""
    x = jnp.pad(x, ((0, -len(y) % (rows := min(len(y), 250))), (0, 0))).reshape(-1, rows, x.shape[1])
    log_p = jax.lax.map(lambda block: marginal(params, block, jnp.ones(rows, x.dtype), units)[1], x)
    log_p = log_p.reshape(-1, len(params.d))[: len(y)]
    log_loss = -jnp.mean(jnp.take_along_axis(log_p, y[:, None], axis=1))
    return (jnp.sum(jnp.argmax(log_p, axis=1) != y) + log_loss / (2 + 2 * log_loss)) / len(y)
