"""Greedy, layer-by-layer pretraining of a stack of RBMs (section 3.3)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp._pytrees import Module
from drbm_gp.engine import batches
from drbm_gp.engine.batches import Batch
from drbm_gp.engine.job import Execution, Job, Plan, Progress, Result
from drbm_gp.engine.plans import run
from drbm_gp.engine.rows import Rows, map_rows

# A layer whose reconstructions are this many times worse than the mean of its data has diverged.
_DIVERGED = 100.0
_SUMMARY_ROWS, _MONITOR_ROWS = 5000, 16


class ContrastiveDivergence(Module):
    """CD-k for the RBM above the frozen layers `below`, with a penalty of weight `sparsity` on hidden units
    whose mean activity is not `target`.

    A carry of hidden states makes the chains persistent. The metric is the squared error of one-step
    reconstructions as a fraction of `variance`, that of the layer's data, so that 1 is no better than guessing
    the mean. Without a `variance` it is minus the log pseudo-likelihood of a binary unit, in nats.
    """

    below: rbm.Stack
    variance: float | None
    sparsity: float = 0.0
    target: float = 0.1
    k: int = dataclasses.field(default=1, metadata={"static": True})
    mean_field: bool = dataclasses.field(default=True, metadata={"static": True})

    def __call__(
        self, key: PRNGKeyArray, params: rbm.Params, carry: Any, *batches: Batch
    ) -> tuple[rbm.Params, Any, Float[Array, ""]]:
        ((x, weights),) = batches
        x, units = rbm.features(self.below, x), self.below.units_of(len(self.below.layers))
        gibbs: dict[str, Any] = {"k": self.k, "mean_field": self.mean_field}
        # Negative weights turn the likelihood's gradient into that of a loss.
        if carry is None:
            gradient, recon = rbm.cd_gradient(key, params, x, units, weights=-weights, with_sample=True, **gibbs)
        else:
            gradient, carry = rbm.persistent_gradient(key, params, x, carry, units, weights=-weights, **gibbs)
        if self.variance is None or carry is not None:
            error = self._monitor(jax.random.fold_in(key, self.k), params, units, Batch(x, weights))
        else:
            error = weights @ jnp.sum((x - recon) ** 2, axis=1) / self.variance
        # The cross-entropy from the target to a unit's mean activity has this slope in the unit's input.
        excess = self.sparsity * (weights @ rbm.hidden_mean(params, x, units) - self.target)
        W = gradient.W + excess[:, None] * (weights @ units.statistic(x))
        return gradient._replace(W=W, c=gradient.c + excess), carry, error

    def _monitor(self, key: PRNGKeyArray, params: rbm.Params, units: rbm.Units, batch: Batch) -> Float[Array, ""]:
        """The metric, from a few rows, when the chains do not provide it."""
        x, weights = batch.first(_MONITOR_ROWS)
        if self.variance is None:
            return -weights @ rbm.pseudo_log_likelihood(key, params, jnp.round(x)) / x.shape[1]
        recon = rbm.gibbs_step(key, params, x, units, mean_field=True)
        return weights @ jnp.sum((x - recon) ** 2, axis=1) / self.variance


class Layer(NamedTuple):
    """How to train one RBM of a stack. `pseudo_likelihood` reports that, if the layer's visible units are binary."""

    n_hidden: int
    optimizer: optax.GradientTransformation | Callable[[], optax.GradientTransformation]
    epochs: int
    k: int = 1
    mean_field: bool = True
    sparsity: float = 0.0
    target: float = 0.1
    persistent: bool = False
    pseudo_likelihood: bool = False


features = jax.jit(rbm.features)


def pretrain(
    key: PRNGKeyArray,
    data: Any,
    layers: Sequence[Layer],
    units: rbm.Units,
    *,
    batch_size: int = 100,
    verbose: bool = False,
) -> tuple[rbm.Stack, list[Result]]:
    """Trains each RBM on the hidden probabilities of the one below, and returns the stack and each result.

    `data` is an array, a CSR matrix or `Rows`. A layer that diverges raises `FloatingPointError`.
    """
    rows = data if isinstance(data, Rows) else Rows((data,))
    return run(pretraining(key, rows, layers, units, batch_size=batch_size, verbose=verbose))


def pretraining(
    key: PRNGKeyArray,
    rows: Rows,
    layers: Sequence[Layer],
    units: rbm.Units,
    *,
    batch_size: int,
    data_parallel: bool = True,
    verbose: bool = False,
) -> Plan[tuple[rbm.Stack, list[Result]]]:
    """`pretrain` as a plan."""
    stack, results = rbm.Stack((), units), []
    for i, layer in enumerate(layers):
        init_key, train_key = jax.random.split(jax.random.fold_in(key, i))
        mean, variance = _summarise(stack, rows)
        params = rbm.init(init_key, jnp.asarray(mean), layer.n_hidden, stack.units_of(i))
        pseudo = layer.pseudo_likelihood and isinstance(stack.units_of(i), rbm.Bernoulli)
        metric = "-log pseudo-likelihood per unit" if pseudo else "unexplained variance"
        chains = np.zeros((batches.batch_rows(rows, batch_size), layer.n_hidden), np.float32)
        result = yield Job(
            train_key,
            jax.device_get(params),
            ContrastiveDivergence(
                stack, None if pseudo else variance, layer.sparsity, layer.target, layer.k, layer.mean_field
            ),
            layer.optimizer,
            (rows,),
            layer.epochs,
            batch_size,
            carry=chains if layer.persistent else None,
            limit=_DIVERGED,
            data_parallel=data_parallel,
            execution=Execution(32 * batch_size * (len(mean) + layer.n_hidden), alone=_with_activations),
            progress=Progress(f"layer {i + 1}/{len(layers)}", metric) if verbose else None,
        )
        if result.diverged:
            raise FloatingPointError(f"layer {i + 1} diverged in epoch {len(result.metrics) + 1}: lower learning_rate")
        stack = rbm.Stack((*stack.layers, result.params), units)
        results.append(result)
    return stack, results


def _summarise(stack: rbm.Stack, rows: Rows) -> tuple[Float[np.ndarray, " visible"], float]:
    """The mean and total variance of the next layer's data. The floor is for data that barely varies."""
    x = np.asarray(features(stack, rows.spread(_SUMMARY_ROWS)))
    return x.mean(axis=0), max(float(x.var(axis=0).sum()), 1e-2 * x.shape[1] ** 0.5)


def _with_activations(job: Job) -> Job:
    """The job on activations computed once, if they fit on the device. Larger ones are never built."""
    objective, (rows,) = cast(ContrastiveDivergence, job.objective), job.sources
    if not objective.below.layers or 4 * len(rows) * len(job.params.b) > batches.RESIDENT_BYTES:
        return job
    activations = map_rows(rbm.features, objective.below, rows, 4096)
    return dataclasses.replace(
        job, objective=dataclasses.replace(objective, below=rbm.Stack(())), sources=(activations,)
    )
