"""Learning the inducing points, and with them the kernel, by the variational bound on mini-batches.

For f = Φw + e with w ~ N(0, I), and any q(w) = N(m, C), the bound of Hensman, Fusi and Lawrence (2013) is

    log p(y) ≥ Σᵢ (log N(yᵢ | φᵢᵀm, σ²) − (φᵢᵀCφᵢ + rᵢ) / 2σ²) − KL(q ‖ p).

The best q follows from Σ φᵢφᵢᵀ and Σ φᵢyᵢ. Their running means are its natural gradient steps, and Adam does the
rest. The points are parameters of the bound and not of the model, so they cannot over-fit.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp.deep_kernel.fitting.hyperparameters import Trained, at_bounds
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.fitting.objectives import Objective, bounds
from drbm_gp.deep_kernel.initialising import plain_targets
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.engine import epoch
from drbm_gp.engine.optimizers import adam
from drbm_gp.engine.stages import stage
from drbm_gp.gp.linalg import Scalar, add_diagonal, factor, invert_lower, lower_gram, matmul

# The steps for each of a recipe's `max_iter`. The default then makes ten passes over 15,000 labels.
STEPS_PER_ITERATION = 6
# Adam's rate: for the logarithms of the hyperparameters, and for a point in standard deviations of each feature.
_RATE = 0.1
_ANNEALED = 0.5
# Each mini-batch replaces this share of the running sums, which must keep up with the moving points.
_FORGETTING = 0.5
_FEWEST_ROWS = 512


class Moving(NamedTuple):
    """A regression, and how far each inducing point has moved."""

    model: DeepKernel
    shift: Features


class Sums(NamedTuple):
    """Σ φφᵀ and Σ φyᵀ."""

    gram: Float[Array, "m m"]
    targets: Float[Array, "m targets"]


def batch_size(points: int) -> int:
    """With two rows for each point, the running sums have full rank."""
    return max(_FEWEST_ROWS, 2 * points)


def expected_log_likelihood(
    K: gp.LowRank, noise: Scalar, y: Float[Array, "rows targets"], sums: Sums
) -> Float[Array, ""]:
    """The bound's mean term for a row, under the best q for these sums: C = (I + Σφφᵀ/σ²)⁻¹ and m = C Σφyᵀ/σ².

    At the best q, the gradient of the whole bound is that of this term with q held still.
    """
    gram, targets = jax.lax.stop_gradient((sums.gram / noise, sums.targets / noise))
    C = lower_gram(invert_lower(factor(add_diagonal(gram, 1.0))))
    # φᵀCφ has the slope 2Cφ, so with one factor held still and doubled, the way back needs no product.
    still = jax.lax.stop_gradient(K.features)
    spread = jnp.sum(matmul(still, C) * (2 * K.features - still), axis=1) + K.residual
    errors = y - matmul(K.features, matmul(C, targets))
    return -jnp.mean((errors**2 + spread[:, None]) / noise + jnp.log(2 * jnp.pi * noise), axis=0).sum() / 2


def _learn(
    model: DeepKernel,
    z: Features,
    f: Features,
    labels: Labels,
    count: Any,
    objective: Objective,
    steps: Any,
    *,
    kernel: bool,
) -> Trained:
    """The points z after these steps on a sample of `count` labels; and the model, which changes only with `kernel`.

    Under any other likelihood than a plain regression's, they are placed for least squares on its `plain_targets`.
    """
    y, order = plain_targets(model.likelihood, labels.y, labels.known), jnp.argsort(labels.rank)
    rows, deviation = batch_size(len(z)), f.std(axis=0, where=labels.known[:, None])
    regression = model
    if not kernel:
        y = model.likelihood.latent_scale * y
        regression = model._replace(
            likelihood=gp.likelihoods.Gaussian(jnp.log(y.var(where=labels.known[:, None]) / 10))
        )
    lower, upper = bounds(regression, y.dtype)

    def loss(params: Moving, sums: Sums, step: Array) -> tuple[Scalar, Sums]:
        batch = order[(step * rows + jnp.arange(rows)) % labels.known.sum()]
        own: Any = params.model if kernel else params.model._replace(kernel=model.kernel)
        points = z + deviation * params.shift
        K = gp.low_rank(own.kernel(points), own.kernel(points, f[batch]), own.kernel.diagonal(f[batch]))
        Phi = jax.lax.stop_gradient(K.features)
        new = optax.tree.scale(count / rows, Sums(matmul(Phi.T, Phi), matmul(Phi.T, y[batch])))
        sums = optax.incremental_update(new, sums, jnp.where(step == 0, 1, _FORGETTING).astype(y.dtype))
        value = expected_log_likelihood(K, own.likelihood.noise, y[batch], sums) + objective.log_prior(own) / count
        return -value, sums

    def gradient(key: Any, params: Moving, carry: tuple[Sums, Array], *_: Any) -> tuple[Moving, Any, Scalar]:
        (value, sums), slope = jax.value_and_grad(loss, has_aux=True)(params, *carry)
        # A kernel of the user's own may have no slope where two points meet.
        return jax.tree.map(jnp.nan_to_num, slope), (sums, carry[1] + 1), value

    def step(_: Any, state: epoch.State) -> epoch.State:
        state, _ = epoch.step(jax.random.key(0), learner, state)
        within = optax.projections.projection_box(state.params.model, lower, upper)
        return state._replace(params=state.params._replace(model=within))

    learner = epoch.Learner(gradient, lambda: adam(_RATE, 0.0, _ANNEALED, steps), None)  # type: ignore[arg-type]
    nothing = Sums(jnp.zeros((len(z), len(z)), y.dtype), jnp.zeros((len(z), y.shape[1]), y.dtype))
    start = epoch.init(learner, Moving(regression, jnp.zeros_like(z)), (nothing, jnp.int32(0)))
    found = jax.lax.fori_loop(0, steps, step, start).params
    basis = z + deviation * found.shift
    if not kernel:
        return Trained(model, basis=basis)
    return Trained(found.model, None, None, steps, *at_bounds(found.model, lower, upper), basis=basis)


learn = stage(_learn, runs_long=True)
