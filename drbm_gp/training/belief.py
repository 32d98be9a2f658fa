"""Fine-tuning a pretrained stack as one generative model, on the engine."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp._pytrees import Module, static
from drbm_gp.engine import batches
from drbm_gp.engine.batches import Batch
from drbm_gp.engine.job import Execution, Job, Plan, Progress, Result, as_factory
from drbm_gp.engine.plans import run
from drbm_gp.engine.rows import Rows
from drbm_gp.rbm.belief import log_generative, top_units
from drbm_gp.training.contrastive import centring, in_bfloat16, restarted, weighted
from drbm_gp.training.pretraining import Layer


class UpDown(Module):
    """The engine's objective. A carry of hidden states makes the top RBM's chains persistent.

    The metric is −Σₗ log p(sₗ | sₗ₊₁) on the pass up, in nats: how well each layer explains the one below.
    """

    units: rbm.Units
    hidden: rbm.Family
    k: int = static()
    centred: bool = static()
    bfloat16: bool = static()

    def __call__(self, key: PRNGKeyArray, params: rbm.BeliefNet, carry: Any, *batches: Batch) -> tuple[Any, Any, Array]:
        x, weights, share = weighted(*batches)
        net = params._replace(top=in_bfloat16(params.top)) if self.bfloat16 else params
        key, restart_key = jax.random.split(key)
        chains = None if carry is None else restarted(restart_key, carry)
        # Negative weights turn the likelihood's gradient into that of a loss.
        gradient, states, chains = rbm.up_down_gradient(
            key, net, x, self.units, self.hidden, k=self.k, weights=-weights, chains=chains
        )
        error = -share @ log_generative(net, states, self.units, self.hidden)
        if not self.centred:
            return gradient, chains, error
        family, v = top_units(net, self.units, self.hidden), states[-1]
        offsets = rbm.Offsets(share @ family.statistic(v), share @ rbm.hidden_mean(net.top, v, family, self.hidden))
        return (gradient, offsets, family), chains, error


def up_down(
    key: PRNGKeyArray, data: Any, stack: rbm.Stack, how: Layer, *, batch_size: int = 100, verbose: bool = False
) -> Result:
    """Fine-tunes the stack on complete rows. The result's `params` are an `rbm.BeliefNet`.

    `how` gives the optimiser, the epochs and the top RBM's chains, as for pretraining it.

    >>> from drbm_gp.training import Layer, pretrain, up_down
    >>> from drbm_gp import rbm
    >>> import optax
    >>> data, layers = np.eye(4, dtype=np.float32), [Layer(size, optax.adam(0.01), epochs=2) for size in (3, 2)]
    >>> stack, _ = pretrain(key := jax.random.key(0), data, layers, rbm.Bernoulli())
    >>> up_down(key, data, stack, layers[-1]).params.recognition[0].W.shape
    (3, 4)
    """
    rows = data if isinstance(data, Rows) else Rows((data,))
    return run(tuning_up_and_down(key, rows, stack, how, batch_size=batch_size, verbose=verbose))


def tuning_up_and_down(
    key: PRNGKeyArray,
    rows: Rows,
    stack: rbm.Stack,
    how: Layer,
    *,
    batch_size: int,
    weights: Any = None,
    data_parallel: bool = True,
    verbose: bool = False,
) -> Plan[Result]:
    """`up_down` as a plan."""
    net, count = rbm.belief_net(stack.layers), batches.batch_rows(rows, batch_size)
    chains = np.asarray(stack(jnp.asarray(np.resize(rows.spread(count), (count, rows.shape[1])))))
    result = yield Job(
        key,
        net,
        UpDown(stack.units, stack.hidden, how.k, how.centred, how.bfloat16),
        Partial(centring, as_factory(how.optimizer)) if how.centred else how.optimizer,
        (rows if weights is None else (rows, (weights / np.mean(weights)).astype(np.float32)),),
        how.epochs,
        batch_size,
        carry=chains if how.persistent else None,
        data_parallel=data_parallel,
        execution=Execution(64 * count * sum(sum(layer.W.shape) for layer in stack.layers), padded=not how.persistent),
        progress=Progress("up-down", "-log p(layer | layer above)") if verbose else None,
    )
    if result.diverged:
        raise FloatingPointError(f"up-down diverged in epoch {len(result.metrics) + 1}: lower learning_rate")
    return result
