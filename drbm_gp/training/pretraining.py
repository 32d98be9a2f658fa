"""Greedy, layer-by-layer pretraining of a stack of RBMs (section 3.3)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Float, PRNGKeyArray
from scipy.special import logit

from drbm_gp import rbm
from drbm_gp.engine import batches, memory
from drbm_gp.engine.compiling import initialiser
from drbm_gp.engine.job import Execution, Job, Plan, Progress, Result, as_factory
from drbm_gp.engine.plans import run
from drbm_gp.engine.rows import Rows, call_on_rows, thin
from drbm_gp.rbm.units import BERNOULLI
from drbm_gp.training.contrastive import ContrastiveDivergence, WithVariance, centring
from drbm_gp.training.density import warn_if_stuck

# A layer whose reconstructions are this many times worse than the mean of its data has diverged.
_DIVERGED = 100.0
_SUMMARY_ROWS, _PROBED_CHAINS = 5000, 50


class Layer(NamedTuple):
    """How to train one RBM of a stack. `pseudo_likelihood` reports that, if the layer's visible units are binary.

    Several `temperatures` temper the chains, which are then persistent. `learn_variance` is for Gaussian units, and
    learns as many σ as they hold. A `generative` layer is to raise the bound on the whole stack's likelihood: it sees
    draws of the layer below, and if it is wide enough it starts as that layer's mirror image, where the bound is tight.
    """

    n_hidden: int
    optimizer: optax.GradientTransformation | Callable[[], optax.GradientTransformation]
    epochs: int
    k: int = 1
    mean_field: bool = True
    sparsity: float = 0.0
    target: float = 0.1
    persistent: bool = False
    pseudo_likelihood: bool = False
    centred: bool = False
    temperatures: int = 1
    learn_variance: bool = False
    bfloat16: bool = False
    generative: bool = False


def pretrain(
    key: PRNGKeyArray,
    data: Any,
    layers: Sequence[Layer],
    units: rbm.Units,
    hidden: rbm.Family = BERNOULLI,
    *,
    batch_size: int = 100,
    weights: Any = None,
    verbose: bool = False,
) -> tuple[rbm.Stack, list[Result]]:
    """Trains each RBM on the hidden means of the one below, and returns the stack and each result.

    `data` is an array, a CSR matrix or `Rows`, with NaN for what is missing. `weights` are those of its rows. A layer
    that diverges raises `FloatingPointError`.

    >>> from drbm_gp.training import Layer, pretrain
    >>> from drbm_gp import rbm
    >>> import optax
    >>> data, layers = np.eye(4, dtype=np.float32), [Layer(size, optax.adam(0.01), epochs=2) for size in (3, 2)]
    >>> stack, _ = pretrain(jax.random.key(0), data, layers, rbm.Bernoulli())
    >>> rbm.features(stack, data).shape
    (4, 2)
    """
    rows = data if isinstance(data, Rows) else Rows((data,))
    return run(pretraining(key, rows, layers, units, hidden, batch_size=batch_size, weights=weights, verbose=verbose))


def pretraining(
    key: PRNGKeyArray,
    rows: Rows,
    layers: Sequence[Layer],
    units: rbm.Units,
    hidden: rbm.Family = BERNOULLI,
    *,
    batch_size: int,
    weights: Any = None,
    data_parallel: bool = True,
    verbose: bool = False,
) -> Plan[tuple[rbm.Stack, list[Result]]]:
    """`pretrain` as a plan."""
    stack, results, fill = rbm.Stack((), units, hidden), [], data_mean(rows, weights) if rows.has_gaps() else None
    weights = None if weights is None else (weights / np.mean(weights)).astype(np.float32)
    for i, layer in enumerate(layers):
        init_key, train_key = jax.random.split(jax.random.fold_in(key, i))
        objective = ContrastiveDivergence(
            stack,
            None,
            layer.sparsity,
            layer.target,
            layer.k,
            layer.mean_field,
            fill=fill,
            centred=layer.centred,
            bfloat16=layer.bfloat16,
            sampled=layer.generative and i > 0,
        )
        x, family = _sample(objective, rows), stack.units_of(i)
        if objective.sampled:
            x = np.asarray(family.sample(init_key, jax.numpy.asarray(x)))
        mean = np.average(x, axis=0, weights=None if weights is None else weights[_probed(rows)])
        init = initialiser(rbm.init, layer.n_hidden * len(mean), static_argnums=2)
        params = jax.device_get(init(init_key, mean, layer.n_hidden, family))
        # Centred units keep the mean activity that they start with, unless the biases move it.
        if layer.centred and isinstance(hidden, rbm.Bernoulli):
            params = params._replace(c=params.c + float(logit(max(layer.target, 0.01))))
        if objective.sampled:
            params = _mirrored(stack, params)
        learns = layer.learn_variance and i == 0 and bool(jax.tree.leaves(family))
        pseudo = layer.pseudo_likelihood and isinstance(family, rbm.Bernoulli)
        # The floor is for data that barely varies.
        variance = None if pseudo else max(float(x.var(axis=0).sum()), 1e-2 * x.shape[1] ** 0.5)
        chains = np.zeros((layer.temperatures, batches.batch_rows(rows, batch_size), layer.n_hidden), np.float32)
        carry = chains if layer.temperatures > 1 else chains[0] if layer.persistent else None
        metric = "-log pseudo-likelihood per unit" if pseudo else "unexplained variance"
        result = yield Job(
            train_key,
            jax.device_get(WithVariance.start(params, family) if learns else params),
            dataclasses.replace(objective, variance=variance, mean=mean if layer.temperatures > 1 else None),
            Partial(centring, as_factory(layer.optimizer)) if layer.centred else layer.optimizer,
            (rows if weights is None else (rows, weights),),
            layer.epochs,
            batch_size,
            carry=carry,
            limit=_DIVERGED,
            data_parallel=data_parallel,
            execution=Execution(
                32 * chains[..., 0].size * (len(mean) + layer.n_hidden), alone=_with_activations, padded=carry is None
            ),
            progress=Progress(f"layer {i + 1}/{len(layers)}", metric) if verbose else None,
        )
        if result.diverged:
            raise FloatingPointError(f"layer {i + 1} diverged in epoch {len(result.metrics) + 1}: lower learning_rate")
        if learns:
            result, units = result._replace(params=result.params.params), jax.device_get(result.params.units)
        stack = rbm.Stack((*stack.layers, result.params), units, hidden)
        if carry is not None and layer.epochs:
            probed = x[thin(np.arange(len(x)), _PROBED_CHAINS)]
            warn_if_stuck(
                train_key, rbm.Stack((result.params,), stack.units_of(i), hidden), probed, layer.temperatures, i
            )
        results.append(result)
    return stack, results


def data_mean(rows: Rows, weights: Any = None) -> Float[np.ndarray, " visible"]:
    """The mean of the known values of each column, in a sample of the rows unless that has none."""
    index = _probed(rows)
    mean: Any = np.ma.average(
        np.ma.masked_invalid(rows[index]), axis=0, weights=None if weights is None else weights[index]
    )
    if np.ma.is_masked(mean):
        mean = mean.filled(np.ma.vstack([np.ma.masked_invalid(b).mean(axis=0) for b in rows.blocks()]).mean(axis=0))
    return np.asarray(mean, np.float32)


def _mirrored(stack: rbm.Stack, fresh: rbm.Params) -> rbm.Params:
    """The top of the stack turned over, beside any spare units of the `fresh` layer; that layer if it is too narrow."""
    (W, b, c), is_alike = stack.layers[-1], type(stack.units_of(len(stack.layers) - 1)) is type(stack.hidden)
    if len(b) > len(fresh.c) or not is_alike:
        return fresh
    weights: Any = np.vstack([W.T, fresh.W[len(b) :]])
    return rbm.Params(weights, c, np.r_[b, fresh.c[len(b) :]])


def _probed(rows: Rows) -> np.ndarray:
    return rows.spread_index(_SUMMARY_ROWS)


def _sample(objective: ContrastiveDivergence, rows: Rows) -> Float[np.ndarray, "rows visible"]:
    """Some of the next layer's data, without gaps."""
    if objective.below.layers:
        return call_on_rows(objective.features, rows.select(_probed(rows)))
    x = rows[_probed(rows)]
    return x if objective.fill is None else np.where(np.isnan(x), objective.fill, x)


def _with_activations(job: Job) -> Job:
    """The job on activations computed once, if they fit on the device. Larger ones are never built."""
    objective, (source,) = cast(ContrastiveDivergence, job.objective), job.sources
    if not objective.below.layers or 4 * batches.n_rows(source) * len(job.params.b) > memory.resident_bytes():
        return job
    source = jax.tree.map(lambda a: call_on_rows(objective.features, a, 4096) if isinstance(a, Rows) else a, source)
    below = rbm.Stack((), objective.below.hidden, objective.below.hidden)
    return dataclasses.replace(job, objective=objective.replace(below=below, fill=None), sources=(source,))
