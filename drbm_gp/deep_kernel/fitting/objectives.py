"""What a fit maximises, within which bounds: for the kernel alone, and on the perturbed mini-batches of fine-tuning."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from drbm_gp._pytrees import Module, leaves_named, map_named
from drbm_gp.deep_kernel import inference
from drbm_gp.deep_kernel.inference import Known, Targets
from drbm_gp.deep_kernel.model import DeepKernel, prior_at
from drbm_gp.deep_kernel.networks import Inputs, in_training
from drbm_gp.engine import Batch
from drbm_gp.gp.linalg import Scalar
from drbm_gp.rbm.perturbations import perturb

# How far a logarithm may move from its start: a factor of a million.
_REACH = 14.0
# For each dtype, bounds that keep α/σ², and with it the condition number, within what it can factor.
_LEAST_ALPHA = 1e-4
_GREATEST_ALPHA = {"float64": 1e4, "float32": 1e2}
_LEAST_NOISE = {"float64": 1e-6, "float32": 1e-4}
_GREATEST_NOISE = 10.0
# One far row inflates the inputs' variance, so that the right β may lie this far below it, where the dtype allows.
_REACH_BELOW_BETA = {"float64": 24.0, "float32": _REACH}


class Objective(Module):
    """log p(y | x, θ) + log p(θ). A user's own `evidence` replaces the first term, and a `prior` adds to the second.

    The default prior is −Σₖ (log βₖ − mean log β)² / 2·ard_spread², which ties ARD's length scales together.
    """

    ard_spread: Any = math.inf
    evidence: Callable[..., Scalar] | None = None
    prior: Callable[[DeepKernel], Scalar] | None = None

    def log_evidence(self, model: DeepKernel, x: Inputs, y: Targets, known: Known, warm: Any) -> tuple[Scalar, Any]:
        """The first term, and the next warm start."""
        if self.evidence is not None:
            return self.evidence(model, x, y, known=known), warm
        return inference.log_evidence(model.likelihood, prior_at(model, x), y, known, warm)

    def log_prior(self, model: DeepKernel) -> Any:
        scatter = sum(jnp.var(b) * jnp.size(b) for b in leaves_named(model.kernel, "log_beta") if b is not None)
        return -scatter / 2 / self.ard_spread**2 + (0.0 if self.prior is None else self.prior(model))


class MiniBatch(Module):
    """The engine's objective: −`objective` per label, on a mini-batch of (x, y, row number) out of so many `labels`.

    x is first redrawn, if that is asked for, and then perturbed by dropout and an adversarial step. The carry holds
    each row's warm start. `state` is that of a `Wrapped` network, which is kept out of the parameters.
    """

    objective: Objective = Objective()
    labels: Any = 1.0
    dropout: Any = 0.0
    adversarial: Any = None
    redraw: Callable[[PRNGKeyArray, Inputs], Inputs] | None = None
    state: Any = None

    def whole(self, params: DeepKernel) -> DeepKernel:
        """The model with these parameters."""
        return params if self.state is None else params._replace(network=params.network.replace(state=self.state))

    def __call__(
        self, key: PRNGKeyArray, params: DeepKernel, carry: Any, *batches: Batch
    ) -> tuple[DeepKernel, Any, Scalar]:
        (((x, y, rows), weights),) = batches
        known = weights > 0

        def loss(model: DeepKernel, x: Inputs) -> tuple[Scalar, Any]:
            model, own = self.whole(model), jax.tree.map(lambda column: column[rows], carry)
            noisy = model._replace(network=in_training(model.network, jax.random.fold_in(key, 2)))
            value, warm = self.objective.log_evidence(noisy, x, y, known, own)
            return -value / known.sum() - self.objective.log_prior(model) / self.labels, warm

        if self.redraw is not None:
            x = self.redraw(jax.random.fold_in(key, 1), x)
        x = perturb(key, x, lambda x: jax.grad(loss, 1, has_aux=True)(params, x)[0], self.dropout, self.adversarial)
        (value, warm), gradient = jax.value_and_grad(loss, has_aux=True)(params, x)
        carry = jax.tree.map(
            lambda old, new: old.at[jnp.where(known, rows, len(old))].set(new, mode="drop"), carry, warm
        )
        return gradient, carry, value


def bounds(start: DeepKernel, dtype: Any, least_noise: float = 0.0) -> list[DeepKernel]:
    """The lower and the upper ones of the kernel and the likelihood, for standardised targets. A mean has none."""
    name = jnp.dtype(dtype).name

    def bound(alpha: float, noise: float, beta_reach: float, reach: float) -> DeepKernel:
        kernel, likelihood = map_named(
            (start.kernel, start.likelihood),
            log_alpha=lambda _: math.log(alpha),
            log_noise=lambda _: math.log(noise),
            log_beta=lambda b: b.mean() + beta_reach,
            otherwise=lambda value: value + reach,
        )
        return DeepKernel(None, kernel, likelihood, jax.tree.map(lambda _: reach * math.inf, start.mean))

    return [
        bound(_LEAST_ALPHA, max(least_noise, _LEAST_NOISE[name]), -_REACH_BELOW_BETA[name], -_REACH),
        bound(_GREATEST_ALPHA[name], _GREATEST_NOISE, _REACH, _REACH),
    ]
