"""The evidence of a kernel's shape at many levels of noise, from one eigendecomposition."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp.gp.linalg import Square, matmul


def profile_evidence(
    R: Square, y: Float[Array, "n functions"], ratios: Float[Array, " ratios"]
) -> tuple[Float[Array, " ratios"], Float[Array, " ratios"]]:
    """max_α Σₖ log N(yₖ | 0, α(R + ρI)) and the α that attains it, for each ratio ρ of noise to signal.

    With R = Q diag(λ) Qᵀ, α is the mean of (Qᵀy)ᵢₖ² / (λᵢ + ρ), and the maximum is −½ Σᵢₖ (log 2πα(λᵢ + ρ) + 1).
    """
    eigenvalues, Q = jnp.linalg.eigh(R)
    spectrum = jnp.maximum(eigenvalues, 0) + ratios[:, None]
    alpha = jnp.mean(jnp.mean(matmul(Q.T, y) ** 2, axis=1) / spectrum, axis=1)
    return -y.shape[1] / 2 * jnp.sum(jnp.log(2 * jnp.pi * alpha[:, None] * spectrum) + 1, axis=1), alpha
