"""The evidence of a kernel's shape at many levels of noise, from one eigendecomposition."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from drbm_gp.gp.linalg import Square, eigh, matmul


def profile_evidence(
    R: Square, y: Float[Array, "n functions"], ratios: Float[Array, " ratios"], real: Bool[Array, " n"] | None = None
) -> tuple[Float[Array, " ratios"], Float[Array, " ratios"]]:
    """max_α Σₖ log N(yₖ | 0, α(R + ρI)) and the α that attains it, for each ratio ρ of noise to signal.

    With R = Q diag(λ) Qᵀ, α is the mean of (Qᵀy)ᵢₖ² / (λᵢ + ρ), and the maximum is −½ Σᵢₖ (log 2πα(λᵢ + ρ) + 1).
    Rows that are not `real` are padding, and are left out.
    """
    real = jnp.ones(len(y), bool) if real is None else real
    (eigenvalues, Q), n = eigh(R * (real[:, None] & real)), real.sum(dtype=ratios.dtype)
    spectrum = jnp.maximum(eigenvalues, 0) + ratios[:, None]
    alpha = jnp.sum(jnp.mean(matmul(Q.T, y * real[:, None]) ** 2, axis=1) / spectrum, axis=1) / n
    log_det = jnp.log(spectrum).sum(axis=1) - (len(y) - n) * jnp.log(ratios)
    return -y.shape[1] / 2 * (log_det + n * (jnp.log(2 * jnp.pi * alpha) + 1)), alpha
