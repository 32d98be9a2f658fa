"""The training objectives of the classification RBM."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import classrbm, rbm
from drbm_gp.classrbm import multilabel
from drbm_gp.classrbm.gradients import Phase, clamped, discriminative, marginal, total
from drbm_gp.classrbm.model import PerClass
from drbm_gp.rbm.contrastive import HiddenRows, Rows, RowWeights
from drbm_gp.rbm.noise import sample_binary
from drbm_gp.training.batches import Batch
from drbm_gp.training.column_sampling import transposed
from drbm_gp.training.optimizers import Rate, annealed
from drbm_gp.training.perturbations import perturb

Chains: TypeAlias = HiddenRows | None

# Generative training needs p(y | x) only to report on, so it is computed for just this many rows.
_METRIC_ROWS = 16
_VALIDATION_ROWS = 250
# Self-training sharpens p(y | x) to this temperature, then balances it.
_TEMPERATURE, _BALANCING_STEPS = 0.7, 10


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassifierObjective:
    """L = disc·L_disc + gen·L_gen + unsup·L_unsup, each term averaged over its mini-batch.

    A weight of None leaves its term out. The first source holds (x, y), and a second holds unlabelled x if
    `unsup` is given. `dropout` and `adversarial` perturb the inputs of L_disc alone. `gen_rows` estimates L_gen,
    the dearer term, from only the first rows of each shuffled mini-batch. `self_training` weighs a further
    L_disc, on the unlabelled rows with labels that the model draws for them. A carry of hidden states for L_gen
    and for L_unsup makes their chains persistent. The metric is the labelled log loss.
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
        self, key: PRNGKeyArray, params: classrbm.Params, carry: tuple[Chains, Chains] | None, *batches: Batch
    ) -> tuple[classrbm.Params, Any, Float[Array, ""]]:
        dropout_key, gen_key, unsup_key, guess_key = jax.random.split(key, 4)
        gen_chains, unsup_chains = carry or (None, None)
        # Phases ascend, so they are weighted negatively to give the gradient of the loss.
        phases = []
        (x, y), weights = batches[0].first(_METRIC_ROWS if self.disc is None else None)
        if self.disc is None:
            _, log_likelihood = self._discriminative(params, x, y, weights)
        else:
            phase, log_likelihood = self._perturbed(dropout_key, params, x, y, -self.disc * weights)
            phases.append(phase)
        log_loss = -weights @ log_likelihood

        if self.gen is not None:
            (x, y), weights = batches[0].first(self.gen_rows)
            positive, negative, gen_chains = self._generative(gen_key, params, x, y, -self.gen * weights, gen_chains)
            phases += [phases.pop().plus(positive) if phases and phases[0].x is x else positive, negative]
        if self.unsup is not None:
            x, weights = batches[1]
            *both, unsup_chains = self._generative(unsup_key, params, x, None, -self.unsup * weights, unsup_chains)
            phases += both
            if self.self_training is not None:
                phases.append(self._self_trained(guess_key, params, batches[0], batches[1], self.self_training))
        return total(params, self.units, *phases), carry and (gen_chains, unsup_chains), log_loss

    def _discriminative(
        self, params: classrbm.Params, x: Rows, y: Array, weights: RowWeights
    ) -> tuple[Phase, Float[Array, " rows"]]:
        """The gradient of log p(y | x) as a phase, and log p(y | x)."""
        phase, log_p = discriminative(params, x, y, weights, self.units)
        return phase, jnp.take_along_axis(log_p, y[:, None], axis=1)[:, 0]

    def _generative(
        self, key: PRNGKeyArray, params: classrbm.Params, x: Rows, y: Array | None, weights: RowWeights, chains: Chains
    ) -> tuple[Phase, Phase, Chains]:
        """The positive and negative phases of log p(y, x), or of log p(x) without y, and the next chains."""
        if y is None:
            class_key, key = jax.random.split(key)
            positive, log_p = marginal(params, x, weights, self.units)
            y = jax.random.categorical(class_key, log_p)
        else:
            positive = clamped(params, x, y, weights, self.units)
        gibbs: dict[str, Any] = {"k": self.k, "mean_field": self.mean_field}
        if chains is None:
            end = classrbm.gibbs_chain(key, params, x, y, self.units, **gibbs)
        else:
            end, chains = classrbm.persistent_chain(key, params, chains, self.units, like=x, **gibbs)
        return positive, clamped(params, *end, -weights, self.units), chains

    def _perturbed(
        self, key: PRNGKeyArray, params: classrbm.Params, x: Rows, y: Array, weights: RowWeights
    ) -> tuple[Phase, Float[Array, " rows"]]:
        def slope(x: Rows) -> Rows:
            return self._discriminative(params, x, y, -jnp.abs(weights))[0].h @ params.W

        return self._discriminative(params, perturb(key, x, slope, self.dropout, self.adversarial), y, weights)

    def _self_trained(
        self, key: PRNGKeyArray, params: classrbm.Params, labelled: Batch, unlabelled: Batch, weight: float
    ) -> Phase:
        (class_key, dropout_key), (x, weights) = jax.random.split(key), unlabelled
        shares = labelled.weights @ jax.nn.one_hot(labelled.data[1], len(params.d), dtype=weights.dtype)
        log_p = marginal(params, x, weights, self.units)[1]
        y = jax.random.categorical(class_key, balance(log_p / _TEMPERATURE, weights, shares))
        return self._perturbed(dropout_key, params, x, y, -weight * weights)[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MultiLabelObjective(ClassifierObjective):
    """The same terms for rows of binary labels, with NaN for a missing one. There is no self-training."""

    exact: bool = dataclasses.field(default=True, metadata={"static": True})

    def _discriminative(
        self, params: classrbm.Params, x: Rows, y: Array, weights: RowWeights
    ) -> tuple[Phase, Float[Array, " rows"]]:
        return multilabel.discriminative(params, x, y, weights, self.units, self.exact)

    def _generative(
        self, key: PRNGKeyArray, params: classrbm.Params, x: Rows, y: Array | None, weights: RowWeights, chains: Chains
    ) -> tuple[Phase, Phase, Chains]:
        start_key, key = jax.random.split(key)
        positive, found = multilabel.infer(params, x, y, weights, self.units, self.exact)
        h = sample_binary(start_key, found.h) if chains is None else chains
        negative, h = multilabel.fantasy(key, params, h, x, -weights, self.units, self.k, self.mean_field)
        return positive, negative, None if chains is None else h


def balance(log_p: PerClass, weights: RowWeights, shares: Float[Array, " classes"]) -> PerClass:
    """log q ∝ log p + log u, with the u under which Σᵢ weightᵢ qᵢ = shares, by Sinkhorn's iteration.

    Self-training on q rather than p keeps the classes that are ahead from swallowing the others.
    """

    def rescale(_: int, log_q: PerClass) -> PerClass:
        log_totals = jax.nn.logsumexp(log_q, axis=0, b=weights[:, None])
        return jax.nn.log_softmax(log_q + jnp.log(shares + 1e-6) - log_totals)

    return jax.lax.fori_loop(0, _BALANCING_STEPS, rescale, jax.nn.log_softmax(log_p))


def sparse(
    optimizer: Callable[[], optax.GradientTransformation], delta: Rate, anneal: Rate, steps: Rate
) -> optax.GradientTransformation:
    """`optimizer`, then c ← c − δ after every update. δ is annealed as the learning rate is."""

    def push_down(updates: Any, count: Any, params: Any = None) -> tuple[Any, Any]:
        return updates._replace(c=updates.c - annealed(delta, anneal, steps)(count)), count + 1

    return optax.chain(optimizer(), optax.GradientTransformation(lambda params: jnp.zeros((), jnp.int32), push_down))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ValidationError:
    """The share of the known labels y that are predicted wrongly. The log loss, worth under half an error, breaks ties.

    y holds class indices or, if `exact` is not None, rows of binary labels. `transposed` says that W is.
    """

    units: rbm.Units
    x: Any
    y: Any
    exact: bool | None = dataclasses.field(default=None, metadata={"static": True})
    transposed: bool = dataclasses.field(default=False, metadata={"static": True})

    def __call__(self, params: classrbm.Params) -> Float[Array, ""]:
        params = transposed(params) if self.transposed else params
        n, rows = len(self.y), min(len(self.y), _VALIDATION_ROWS)

        def block(start: Array) -> tuple[Array, ...]:
            # The last block slides back to fit; the rows that it shares with the one before are not counted again.
            x, y = (jax.lax.dynamic_slice_in_dim(a, start, rows) for a in (self.x, self.y))
            new = jnp.arange(rows) >= start + rows - n
            return tuple(jnp.sum(a.reshape(rows, -1), where=new[:, None]) for a in self._judge(params, x, y))

        errors, log_likelihood = map(jnp.sum, jax.lax.map(block, jnp.arange(0, n, rows)))
        known = jnp.sum(~jnp.isnan(self.y))
        return (errors + log_likelihood / (2 * log_likelihood - 2 * known)) / known

    def _judge(self, params: classrbm.Params, x: Rows, y: Array) -> tuple[Array, Array]:
        if self.exact is None:
            log_p = marginal(params, x, jnp.ones(len(x), x.dtype), self.units)[1]
            return jnp.argmax(log_p, axis=1) != y, jnp.take_along_axis(log_p, y[:, None], axis=1)
        p = multilabel.marginals(params, x, None, self.units, exact=self.exact).y
        return jnp.abs(p - y) > 0.5, multilabel.log_scores(p, y)
