"""One RBM's objective for the engine: contrastive divergence and its relatives, and the optimiser that centres it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp._pytrees import Module, static
from drbm_gp.engine.batches import Batch
from drbm_gp.rbm.contrastive import RowWeights, VisibleRows, contrast
from drbm_gp.rbm.noise import sample_binary
from drbm_gp.rbm.units import VisibleBias

_MONITOR_ROWS = 16
# A learnt σ stays above this, since a column that the others determine would otherwise freeze the chains.
_LEAST_SIGMA = 0.05
# A persistent chain restarts about once in this many updates. It settles in tens, so that under 1% are on their way.
_CHAIN_LIFE = 10_000


class WithVariance(NamedTuple):
    """What is trained if Gaussian units learn their σ. `spread` is the family with log(σ − least) in place of σ."""

    params: rbm.Params
    spread: rbm.Units

    @classmethod
    def start(cls, params: rbm.Params, units: rbm.Units) -> "WithVariance":
        return cls(params, jax.tree.map(lambda sigma: jnp.log(sigma - _LEAST_SIGMA), units))

    @property
    def units(self) -> rbm.Units:
        return jax.tree.map(lambda s: _LEAST_SIGMA + jnp.exp(s), self.spread)


class Filled(Module):
    """The `stack`, on rows whose gaps its lowest RBM fills, setting out from the data's `mean`."""

    stack: rbm.Stack
    mean: VisibleBias

    def complete(self, x: VisibleRows) -> VisibleRows:
        return rbm.mean_field_fill(self.stack.layers[0], x, self.mean, *self.stack[1:])

    def __call__(self, x: VisibleRows) -> Array:
        return self.stack(self.complete(x))


class ContrastiveDivergence(Module):
    """CD-k for the RBM above the frozen layers `below`, with a penalty of weight `sparsity` on hidden units
    whose mean activity is not `target`.

    A batch holds x, or (x, each row's weight). A carry of hidden states makes the chains persistent, and with a
    leading axis of temperatures tempers them towards independent units with the data's `mean`. If `fill` is given, x
    has gaps, which start at those values. A `centred` gradient is for the optimiser `centring`. A `sampled` layer is
    shown draws of the units below, and not their means.

    The metric is the squared error of one-step reconstructions as a fraction of `variance`, that of the layer's
    data, so that 1 is no better than guessing the mean. Without a `variance` it is minus the log pseudo-likelihood of
    a binary unit, in nats.
    """

    below: rbm.Stack
    variance: float | None
    sparsity: float = 0.0
    target: float = 0.1
    k: int = static(default=1)
    mean_field: bool = static(default=True)
    mean: Float[Any, " visible"] | None = None
    fill: Float[Any, " columns"] | None = None
    centred: bool = static(default=False)
    bfloat16: bool = static(default=False)
    sampled: bool = static(default=False)

    @property
    def features(self) -> Any:
        """From the data to this layer's visible units."""
        return Filled(self.below, self.fill) if self.fill is not None and self.below.layers else self.below

    def __call__(self, key: PRNGKeyArray, params: Any, carry: Any, *batches: Batch) -> tuple[Any, Any, Array]:
        x, weights, share = weighted(*batches)
        learnt, hidden = isinstance(params, WithVariance), self.below.hidden
        params, units = (params.params, params.units) if learnt else (params, self._units)
        x, params = self.features(x), in_bfloat16(params) if self.bfloat16 else params
        if self.sampled:
            x = units.sample(jax.random.fold_in(key, self.k + 3), x)
        if self.fill is not None and not self.below.layers:
            start = rbm.mean_field_fill(params, x, self.fill, units, hidden, k=4)
            x = rbm.conditional_chain(jax.random.fold_in(key, self.k + 1), params, x, start, units, hidden)
        recon, carry = self._negative(key, params, units, x, carry)
        if self.variance is None or carry is not None or learnt:
            error = self._monitor(jax.random.fold_in(key, self.k), params, units, Batch(x, share))
        else:
            error = share @ jnp.sum((x - recon) ** 2, axis=1) / self.variance
        # Negative weights turn the likelihood's gradient into that of a loss.
        gradient: Any = contrast(params, x, recon, -weights, units, hidden)
        offsets = rbm.Offsets(share @ units.statistic(x), share @ rbm.hidden_mean(params, x, units, hidden))
        # The cross-entropy from the target to a unit's mean activity has this slope in the unit's input.
        excess = self.sparsity * (offsets.hidden - self.target)
        gradient = gradient._replace(W=gradient.W + excess[:, None] * offsets.visible, c=gradient.c + excess)
        if learnt:
            slope = rbm.variance_gradient(params, x, recon, -weights, units, hidden)
            gradient = WithVariance(gradient, jax.tree.map(lambda g, s: g * (1 - _LEAST_SIGMA / s), slope, units))
        return (gradient, offsets, units) if self.centred else gradient, carry, error

    @property
    def _units(self) -> rbm.Units:
        return self.below.units_of(len(self.below.layers))

    def _negative(self, key: PRNGKeyArray, params: rbm.Params, units: rbm.Units, x: VisibleRows, carry: Any) -> Any:
        """Where the chains end, and their next carry."""
        hidden = self.below.hidden
        if carry is None:
            return rbm.gibbs_chain(key, params, x, units, hidden, k=self.k, mean_field=self.mean_field), None
        carry = restarted(jax.random.fold_in(key, self.k + 2), carry)
        if carry.ndim == 2:
            return rbm.persistent_chain(key, params, carry, units, hidden, like=x, k=self.k, mean_field=self.mean_field)
        return rbm.tempered_chain(key, params, carry, units.bias_for(self.mean), units, hidden, like=x, k=self.k)  # type: ignore[arg-type]

    def _monitor(self, key: PRNGKeyArray, params: rbm.Params, units: rbm.Units, batch: Batch) -> Float[Array, ""]:
        """The metric, from a few rows, when the chains do not provide it."""
        x, weights = batch.first(_MONITOR_ROWS)
        if self.variance is None:
            return -weights @ rbm.pseudo_log_likelihood(key, params, jnp.round(x), self.below.hidden) / x.shape[1]
        recon = rbm.gibbs_step(key, params, x, units, self.below.hidden, mean_field=True)
        return weights @ jnp.sum((x - recon) ** 2, axis=1) / self.variance


def weighted(batch: Batch) -> tuple[VisibleRows, RowWeights, RowWeights]:
    """The rows of a batch of x or of (x, each row's weight), their weights, and those as shares of 1."""
    if not isinstance(batch.data, tuple):
        return batch.data, batch.weights, batch.weights
    weights = batch.weights * batch.data[1]
    return batch.data[0], weights, weights / weights.sum()


def in_bfloat16(params: rbm.Params) -> rbm.Params:
    return params._replace(W=params.W.astype(jnp.bfloat16))


def restarted(key: PRNGKeyArray, chains: Float[Array, "... chains hidden"]) -> Float[Array, "... chains hidden"]:
    """Now and then, one chain begins again from a random state, with anything from none to all of its units on.

    Training lowers only what the chains visit. Without this, a mode far from the data can grow to hold all the mass.
    """
    chain_key, density_key, state_key = jax.random.split(key, 3)
    count, n_hidden = chains.shape[-2:]
    restarts = jnp.arange(count) == jax.random.randint(chain_key, (), 0, max(_CHAIN_LIFE, count))
    state = sample_binary(state_key, jnp.full(n_hidden, jax.random.uniform(density_key)))
    return jnp.where(restarts[:, None], state.astype(chains.dtype), chains)


def centring(optimizer: Callable[[], optax.GradientTransformation]) -> optax.GradientTransformation:
    """`optimizer` in the centred parameters, for a gradient that comes with its offsets and units."""
    inner = optimizer()

    def on_rbm(function: Callable[..., rbm.Params], tree: Any, *given: Any) -> Any:
        if isinstance(tree, WithVariance):
            return tree._replace(params=function(tree.params, *given))
        if isinstance(tree, rbm.BeliefNet):
            return tree._replace(top=function(tree.top, *given))
        return function(tree, *given)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        step, state = inner.update(on_rbm(rbm.centred_gradient, *updates), state, params)
        return on_rbm(rbm.uncentred, step, *updates[1:]), state

    return optax.GradientTransformation(inner.init, update)
