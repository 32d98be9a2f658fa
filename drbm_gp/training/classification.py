"""The training objectives of the classification RBM: weighted sums of the public gradients of `classrbm`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import classrbm, rbm
from drbm_gp._pytrees import Module, static
from drbm_gp.classrbm import multilabel
from drbm_gp.classrbm.gradients import discriminative, marginal
from drbm_gp.classrbm.model import Params, PerClass, input_rbm
from drbm_gp.engine import Batch
from drbm_gp.engine.optimizers import Rate, annealed
from drbm_gp.rbm.contrastive import HiddenRows, RowWeights, VisibleRows
from drbm_gp.rbm.model import product
from drbm_gp.rbm.perturbations import perturb
from drbm_gp.training.column_sampling import transposed

# Generative training needs p(y | x) only to report on, so it is computed for just this many rows.
_METRIC_ROWS = 16
_VALIDATION_ROWS = 250
# Self-training sharpens p(y | x) to this temperature, then balances it.
_TEMPERATURE, _BALANCING_STEPS = 0.7, 10


class Chains(NamedTuple):
    """The hidden states of the persistent chains of L_gen and of L_unsup. None is CD, which keeps no state."""

    gen: HiddenRows | None = None
    unsup: HiddenRows | None = None


class ClassifierObjective(Module):
    """L = disc·L_disc + gen·L_gen + unsup·L_unsup, each term averaged over its mini-batch.

    A weight of None leaves its term out. The first source holds (x, y), and a second holds unlabelled x if
    `unsup` is given. `dropout` and `adversarial` perturb the inputs of L_disc alone. `gen_rows` estimates L_gen,
    the dearer term, from only the first rows of each shuffled mini-batch. `self_training` weighs a further
    L_disc, on the unlabelled rows with labels that the model draws for them. The carry is the `Chains`, and the
    metric the labelled log loss. `exact` is None for classes, and otherwise says how several labels are inferred.
    """

    units: rbm.Units
    disc: float | None = 1.0
    gen: float | None = None
    unsup: float | None = None
    self_training: float | None = None
    dropout: float | None = None
    adversarial: float | None = None
    gen_rows: int | None = static(default=None)
    k: int = static(default=1)
    mean_field: bool = static(default=False)
    exact: bool | None = static(default=None)
    bfloat16: bool = static(default=False)

    def __call__(
        self, key: PRNGKeyArray, params: Params, carry: Chains, *batches: Batch
    ) -> tuple[Params, Chains, Float[Array, ""]]:
        dropout_key, gen_key, unsup_key, guess_key = jax.random.split(key, 4)
        params = params._replace(W=params.W.astype(jnp.bfloat16)) if self.bfloat16 else params
        (gen_chains, unsup_chains), ascents = carry, []
        (x, y), weights = batches[0].first(_METRIC_ROWS if self.disc is None else None)
        together = self._shares_rows(len(weights)) and gen_chains is None
        if together:
            disc: Any = self.disc
            options: Any = {"alpha": self.gen / disc, "k": self.k, "mean_field": self.mean_field, "with_value": True}
            ascent, log_likelihood = classrbm.hybrid_gradient(
                gen_key, params, x, y, self.units, weights=disc * weights, **options
            )
            ascents.append(ascent)
        elif self.disc is None:
            _, log_likelihood = self._discriminative(params, x, y, weights)
        else:
            x = self._perturbed(dropout_key, params, x, y, weights)
            ascent, log_likelihood = self._discriminative(params, x, y, self.disc * weights)
            ascents.append(ascent)
        log_loss = -weights @ log_likelihood

        if self.gen is not None and not together:
            (x, y), weights = batches[0].first(self.gen_rows)
            ascent, gen_chains = self._generative(gen_key, params, x, y, self.gen * weights, gen_chains)
            ascents.append(ascent)
        if self.unsup is not None:
            x, weights = batches[1]
            ascent, unsup_chains = self._generative(unsup_key, params, x, None, self.unsup * weights, unsup_chains)
            ascents.append(ascent)
            if self.self_training is not None:
                class_key, dropout_key = jax.random.split(guess_key)
                y = guess(class_key, params, self.units, *batches)
                x = self._perturbed(dropout_key, params, x, y, weights)
                ascents.append(self._discriminative(params, x, y, self.self_training * weights)[0])
        gradient = optax.tree.scale(-1, functools.reduce(optax.tree.add, ascents))
        return gradient, Chains(gen_chains, unsup_chains), log_loss

    def _shares_rows(self, rows: int) -> bool:
        """Whether L_disc and L_gen are both taken on the same rows, with one class for each."""
        plain = all(option is None for option in (self.dropout, self.adversarial, self.exact))
        return plain and self.disc is not None and self.gen is not None and (self.gen_rows or rows) >= rows

    def _discriminative(self, params: Params, x: VisibleRows, y: Array, weights: RowWeights) -> tuple[Params, Array]:
        """The gradient of log p(y | x), and its value for each row."""
        if self.exact is None:
            return classrbm.exact_gradient(params, x, y, self.units, weights=weights, with_value=True)
        return multilabel.gradient(params, x, y, self.units, exact=self.exact, weights=weights, with_value=True)

    def _generative(
        self, key: PRNGKeyArray, params: Params, x: VisibleRows, y: Array | None, weights: RowWeights, chains: Any
    ) -> tuple[Params, HiddenRows | None]:
        """The gradient of log p(y, x), or of log p(x) without y, and the next chains."""
        options: dict[str, Any] = {"units": self.units, "k": self.k, "mean_field": self.mean_field, "weights": weights}
        if self.exact is not None:
            return multilabel.contrastive_gradient(key, params, x, y, chains, exact=self.exact, **options)
        if chains is not None:
            return classrbm.persistent_gradient(key, params, x, y, chains, **options)
        if y is None:
            return classrbm.unlabeled_gradient(key, params, x, **options), None
        return classrbm.cd_gradient(key, params, x, y, **options), None

    def _perturbed(self, key: PRNGKeyArray, params: Params, x: VisibleRows, y: Array, weights: RowWeights) -> Array:
        def slope(x: VisibleRows) -> VisibleRows:
            """−∂ log p(y | x)/∂x = Wᵀ(E[h | x] − E[h | x, y])."""
            if self.exact is None:
                h = discriminative(params, x, y, -weights, self.units)[0].h
            else:
                h = multilabel.discriminative(params, x, y, -weights, self.units, self.exact)[0].h
            return product(input_rbm(params), h, params.W)

        return perturb(key, x, slope, self.dropout, self.adversarial)


def guess(key: PRNGKeyArray, params: Params, units: rbm.Units, labelled: Batch, unlabelled: Batch) -> Array:
    """A class for each unlabelled row, drawn from a sharpened p(y | x) in the proportions of the labels."""
    x, weights = unlabelled
    shares = labelled.weights @ jax.nn.one_hot(labelled.data[1], len(params.d), dtype=weights.dtype)
    return jax.random.categorical(key, balance(marginal(params, x, weights, units)[1] / _TEMPERATURE, weights, shares))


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


class ValidationError(Module):
    """The share of the known labels y that are predicted wrongly. The log loss, worth under half an error, breaks ties.

    y holds class indices or, if `exact` is not None, rows of binary labels. `transposed` says that W is.
    """

    units: rbm.Units
    x: Any
    y: Any
    exact: bool | None = static(default=None)
    transposed: bool = static(default=False)

    def __call__(self, params: Params) -> Float[Array, ""]:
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

    def _judge(self, params: Params, x: VisibleRows, y: Array) -> tuple[Array, Array]:
        if self.exact is None:
            log_p = marginal(params, x, jnp.ones(len(x), x.dtype), self.units)[1]
            return jnp.argmax(log_p, axis=1) != y, jnp.take_along_axis(log_p, y[:, None], axis=1)
        p = multilabel.marginals(params, x, None, self.units, exact=self.exact).y
        return jnp.abs(p - y) > 0.5, multilabel.log_scores(p, y)
