"""Weighting models by their held-out predictions."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from drbm_gp.engine.stages import stage
from drbm_gp.gp.linalg import matmul

Weights = Float[Any, " members"]

# The weights of a few labels are noisy, so a ridge worth this many labels draws them to even.
RIDGE = 30.0
# A member with less weight than this is not worth its time in every prediction.
_LEAST_WEIGHT = 0.02


@stage
def stack(
    means: Float[Any, "members labels *outputs"],
    y: Float[Any, "labels *outputs"],
    ridges: float | Weights = RIDGE,
    used: Bool[Any, " labels"] | bool = True,
) -> Weights:
    """The w with Σw = 1 that minimises ‖y − Σ wᵢ mᵢ‖² + e Σ ridgeᵢ wᵢ², where e is the best mean squared error.

    The lightest member is dropped until each has a weight of 0.02. A member whose means are all NaN gets none, and a
    label counts only if it is `used`, and all the others have a mean for it.

    >>> from drbm_gp.auto.stacking import stack
    >>> y = np.linspace(-1, 1, 2000)
    >>> print(stack(np.stack([y + 1, y - 3]), y).round(2))
    [0.75 0.25]
    """
    errors = (means - y).reshape(*means.shape[:2], -1)
    has_mean = jnp.isfinite(errors).all(axis=2)
    competes = has_mean.any(axis=1)
    counts = used & has_mean.all(axis=0, where=competes[:, None])
    errors = jnp.where(has_mean[..., None] & counts[:, None], errors, 0).reshape(len(means), -1)
    products = matmul(errors, errors.T)
    best = jnp.diag(products).min(where=competes, initial=jnp.inf)
    # A member may be exact, as on a constant target.
    best = jnp.maximum(best, jnp.finfo(best.dtype).eps * jnp.maximum(counts.sum(), 1))
    penalised = products / best + jnp.eye(len(means)) * ridges / jnp.maximum(counts.sum(), 1)

    def weights_of(kept: Bool[Array, " members"]) -> Weights:
        w = jnp.linalg.solve(jnp.where(kept[:, None] & kept, penalised, jnp.eye(len(kept))), kept.astype(best.dtype))
        return w / w.sum()

    def without_lightest(state: tuple[Array, Weights]) -> tuple[Array, Weights]:
        kept, w = state
        kept = kept.at[jnp.where(kept, w, jnp.inf).argmin()].set(False)
        return kept, weights_of(kept)

    def has_light(state: tuple[Array, Weights]) -> Array:
        kept, w = state
        return jnp.any(kept & (w < _LEAST_WEIGHT))

    return jax.lax.while_loop(has_light, without_lightest, (competes, weights_of(competes)))[1].astype(means.dtype)
