"""Fine-tuning of network, kernel and noise together through the GP's evidence (Eqs. 15–17)."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp.gp.linalg import Scalar
from drbm_gp.training.batches import Batch
from drbm_gp.training.hyperparameters import Hyperparameters
from drbm_gp.training.observations import Observations
from drbm_gp.training.optimizers import Rate, adam
from drbm_gp.training.perturbations import Redraw, perturb

# Log hyperparameters have much further to go than weights, so they take steps this many times larger.
_HYPER_RATE = 30.0
# With little noise, one mini-batch's gradient can dwarf the rest, and would stall Adam for the remainder of the run.
# Nearly every gradient is longer than this, so that all of them count alike.
_GRADIENT_LENGTH = 1e-3


class DeepKernel(NamedTuple):
    """Everything that fine-tuning changes: the W of Eq. 15, and α, β and σ²."""

    layers: tuple[rbm.Params, ...]
    hyper: Hyperparameters

    def features(self, units: rbm.Units, x: Float[Array, "rows visible"]) -> Float[Array, "rows features"]:
        """F(x | W)."""
        return rbm.features(rbm.Stack(self.layers, units), x)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Evidence:
    """Minus the log evidence per label of a mini-batch of (x, y, row number).

    x is first redrawn, if that is asked for, and then perturbed by dropout and an adversarial step. The carry holds
    each row's warm start. `spread` is that of ARD's prior, times the root of the number of labels that share it.
    """

    observations: Observations
    units: rbm.Units
    dropout: float = 0.0
    adversarial: float | None = None
    redraw: Redraw | None = None
    spread: float = math.inf

    def __call__(
        self, key: PRNGKeyArray, params: DeepKernel, carry: Any, *batches: Batch
    ) -> tuple[DeepKernel, Any, Scalar]:
        (((x, y, rows), weights),) = batches
        real = weights > 0

        def loss(model: DeepKernel, x: Float[Array, "rows visible"]) -> tuple[Scalar, Any]:
            K = model.hyper.kernel(model.features(self.units, x))
            noise, warm = model.hyper.noise, jax.tree.map(lambda column: column[rows], carry)
            # Padding is made independent of everything, so that it adds only a constant.
            K, noise = jnp.where(real[:, None] & real, K, jnp.diag(~real)), jnp.where(real, noise, 0)
            log_evidence, warm = self.observations.log_evidence(K, noise, y, warm)
            return -log_evidence / real.sum() - model.hyper.log_prior(self.spread), warm

        if self.redraw is not None:
            x = self.redraw(jax.random.fold_in(key, 1), x)
        x = perturb(key, x, lambda x: jax.grad(loss, 1, has_aux=True)(params, x)[0], self.dropout, self.adversarial)
        (value, warm), gradient = jax.value_and_grad(loss, has_aux=True)(params, x)
        carry = jax.tree.map(
            lambda old, new: old.at[jnp.where(real, rows, len(old))].set(new, mode="drop"), carry, warm
        )
        return gradient, carry, value


def optimizer(
    rate: Rate, anneal: Rate, steps: Rate, lower: Hyperparameters, upper: Hyperparameters
) -> optax.GradientTransformation:
    """Adam on gradients clipped to one length. The hyperparameters take larger steps, within their bounds."""

    def hyper_step(update: Array, value: Array, low: Array, high: Array) -> Array:
        return jnp.clip(_HYPER_RATE * update, low - value, high - value)

    def boost(updates: DeepKernel, params: DeepKernel) -> DeepKernel:
        return updates._replace(hyper=jax.tree.map(hyper_step, updates.hyper, params.hyper, lower, upper))

    return optax.chain(
        optax.clip_by_global_norm(_GRADIENT_LENGTH), adam(rate, 0.0, anneal, steps), optax.stateless(boost)
    )
