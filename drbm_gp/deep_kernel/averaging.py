"""Averaging over the hyperparameters, under normal priors on their logarithms."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from drbm_gp import gp
from drbm_gp._pytrees import map_named
from drbm_gp.deep_kernel import padding, widths
from drbm_gp.deep_kernel.conditioning import Points
from drbm_gp.deep_kernel.hyperparameters import box
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.engine.compiling import compiled
from drbm_gp.engine.memory import padded, real_rows
from drbm_gp.gp.inference import Targets
from drbm_gp.gp.sampling import importance_weights, langevin

# The priors' standard deviations, for standardised inputs and targets. Noise and length scales range most widely
# between tables. A graph's eigenvalues are no parameters. Any other leaf gets 1.
_SPREADS = {
    "log_noise": 2.0,
    "log_beta": 2.0,
    "log_alpha": 1.5,
    "log_variances": 1.5,
    "log_shares": 1.5,
    "eigenvalues": 1e-9,
}
# A chain crosses the posterior in about five steps, so only every fifth is kept.
_THINNING = 5
# On real tables, three times as many steps predict no better.
CHAINS, STEPS = 4, 40
# With more labels than this a step is dear, and the posterior narrow, so that half the chains do.
_FEW_LABELS = 128


class Draws(NamedTuple):
    """Models whose leaves have an axis of draws, and each label's latent moments given the others, over all of them."""

    models: DeepKernel
    left_out: gp.Moments

    def each(self, count: int) -> list[DeepKernel]:
        """This many of them, evenly spaced."""
        total = len(jax.tree.leaves(self.models)[0])
        places = np.linspace(0, total - 1, count).astype(int)
        return [jax.tree.map(lambda leaf, i=i: np.asarray(leaf[i]), self.models) for i in places]

    def mean(self) -> DeepKernel:
        """One model for them all. Variances and shares are averaged as they are, as the kernel is linear in them."""

        def log_mean(logs: np.ndarray) -> np.ndarray:
            return np.log(np.mean(np.exp(logs), axis=0))

        def plain_mean(leaf: Any) -> Any:
            return np.asarray(np.mean(leaf, axis=0))

        def of_shares(logs: np.ndarray) -> np.ndarray:
            return log_mean(logs - np.log(np.sum(np.exp(logs), axis=1, keepdims=True)))

        return map_named(self.models, log_variances=log_mean, log_shares=of_shares, otherwise=plain_mean)


def sample_hyperparameters(
    key: PRNGKeyArray,
    centre: DeepKernel,
    x: Any,
    y: Any,
    chains: int = CHAINS,
    steps: int = STEPS,
    start: DeepKernel | None = None,
    real: Any = None,
    bounds: Any = None,
    used: Any = None,
) -> DeepKernel:
    """Draws from p(θ | x, y) ∝ p(y | x, θ) N(θ | centre, spread²), for a model without a network.

    Each leaf gets a leading axis of chains · steps / 5 draws. The chains set out from `start`, or from the centre.
    `real` and `used` mark the rows and the parameters that are no padding. `bounds` are those of `hyperparameters.box`.
    """
    middle, as_model = ravel_pytree(centre)
    spreads = {name: functools.partial(jnp.full_like, fill_value=spread) for name, spread in _SPREADS.items()}
    spread = ravel_pytree(map_named(centre, otherwise=jnp.ones_like, **_unless_none(spreads)))[0]
    prepared = centre.kernel.prepare(x)

    def model_at(u: Array) -> DeepKernel:
        model = as_model(middle + spread * u)
        return model if bounds is None else jax.tree.map(jnp.clip, model, *bounds)

    def log_evidence(u: Array) -> Array:
        _, kernel, likelihood = model_at(u)
        return padding.log_evidence(likelihood, kernel.among(prepared), y, likelihood.cold_start(y), real)[0]

    first = jnp.zeros_like(middle) if start is None else (ravel_pytree(start)[0] - middle) / spread
    draws = langevin(key, log_evidence, jnp.tile(first, (chains, 1)), steps, used)
    return jax.vmap(model_at)(draws[_THINNING - 1 :: _THINNING].reshape(-1, len(middle)))


def left_out_over(models: DeepKernel, x: Any, y: Any, real: Any = None) -> gp.Moments:
    """Each label's latent moments given the others, over draws that have seen it, by their `importance_weights`."""
    prepared = jax.tree.map(lambda leaf: leaf[0], models.kernel).prepare(x)

    def of_draw(model: DeepKernel) -> tuple[gp.Moments, Array]:
        left_out = padding.condition(model.likelihood, model.kernel.among(prepared), y, real)[1].left_out
        return left_out, model.likelihood.log_predictive(left_out, y)

    (means, variances), log_predictive = jax.lax.map(of_draw, models)
    weights = importance_weights(log_predictive).reshape(*log_predictive.shape, *(1,) * (means.ndim - 2))
    mean = jnp.sum(weights * means, axis=0)
    return gp.Moments(mean, jnp.sum(weights * (variances + (means - mean) ** 2), axis=0))


def draw(key: PRNGKeyArray, centre: DeepKernel, f: Points, y: Targets, start: DeepKernel | None = None) -> Draws:
    """Both of those, on the host. Without a `start`, the noise keeps to what a `Table`'s float32 terms can resolve."""
    _, wide = widths.widened(centre.kernel, padded(f))
    wide_centre, wide_start = widths.with_more_columns((centre, start), f.shape[1], wide.shape[1])
    bounds = box(wide_centre, y.dtype if start else np.float32)
    used = widths.real_parameters(wide_centre, centre)
    program = compiled(_draws, "least")  # Optimising it takes several times as long as all its steps.
    models, left_out = jax.device_get(
        program(key, wide_centre, wide, padded(y), wide_start, real_rows(len(y)), bounds, used)
    )
    return Draws(widths.narrowed(models, centre), gp.Moments._make(part[: len(y)] for part in left_out))


def _draws(key: PRNGKeyArray, centre: DeepKernel, x: Any, y: Any, start: Any, real: Any, bounds: Any, used: Any) -> Any:
    chains = CHAINS if len(y) <= _FEW_LABELS else CHAINS // 2
    models = sample_hyperparameters(key, centre, x, y, chains, start=start, real=real, bounds=bounds, used=used)
    return models, left_out_over(models, x, y, real)


def _unless_none(functions: dict[str, Any]) -> dict[str, Any]:
    return {name: lambda leaf, f=f: None if leaf is None else f(leaf) for name, f in functions.items()}
