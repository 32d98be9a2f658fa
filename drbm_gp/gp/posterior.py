"""The Gaussian posterior over latent values, whichever likelihood it came from."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp.gp.linalg import Square, Vector, lower_gram, matmul


class Posterior(NamedTuple):
    """What prediction needs. In exact regression, weights = K_y⁻¹y and rootᵀroot = K_y⁻¹; root is lower triangular."""

    weights: Vector
    root: Square


def predict(
    posterior: Posterior, k_star: Float[Array, "n m"], k_star_star: float | Float[Array, " #m"]
) -> tuple[Float[Array, " m"], Float[Array, " m"]]:
    """The latent mean k*ᵀK_y⁻¹y and variance k** − k*ᵀK_y⁻¹k* (Eq. 4 before σ² is added, and Eq. 5)."""
    explained = jnp.sum(matmul(posterior.root, k_star) ** 2, axis=0)
    return matmul(posterior.weights, k_star), jnp.maximum(k_star_star - explained, 0)


def evidence_gradient(posterior: Posterior) -> Square:
    """∂L/∂K_y = ½(K_y⁻¹ y yᵀ K_y⁻¹ − K_y⁻¹) (Eq. 16). It holds for EP's posterior too."""
    return (posterior.weights[:, None] * posterior.weights - lower_gram(posterior.root)) / 2
