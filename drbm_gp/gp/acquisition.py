"""Choosing the rows of a pool whose labels would say most about the rest.

A label's value does not change the variances that it leaves. So each choice is made as if those before it had been
labelled, which makes a batch diverse. Only the chosen columns of the pool's covariance are ever formed.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drbm_gp._pytrees import Module
from drbm_gp.gp.kernels import Kernel
from drbm_gp.gp.linalg import Scalar, matmul

__all__ = ["Covariance", "to_learn"]

Pool = Float[Array, " pool"]
Batch = Int[Array, " n"]


class Covariance(Module):
    """C = Σₚ (kₚ(x, x′) − eₚ(x)·eₚ(x′)) + d(x)·d(x′) + diag(u) on a pool, as the latent posterior of a mean of GPs is.

    Attributes:
      parts: for each GP, a factor on it, its kernel, its features of the pool, and e = root · k*.
      deviations: d, by which their means differ. One GP has none.
      own: u, the variance that each row has to itself, as for its missing values.
    """

    parts: tuple[tuple[float | Scalar, Kernel, Float[Array, "pool _features"], Float[Array, "_rank pool"]], ...]
    deviations: Float[Any, "_ pool"] | None = None
    own: float | Pool = 0.0

    def diagonal(self) -> Pool:
        variance: Any = self.own
        for weight, kernel, x, explained in self.parts:
            variance += weight * jnp.maximum(kernel.diagonal(x) - jnp.sum(explained**2, axis=0), 0)
        return variance if self.deviations is None else variance + jnp.sum(self.deviations**2, axis=0)

    def __call__(self, rows: Int[Array, " m"]) -> Float[Array, "pool m"]:
        """These columns."""
        C: Any = sum(w * (k(x, x[rows]) - matmul(e.T, e[:, rows])) for w, k, x, e in self.parts)
        C += 0 if self.deviations is None else matmul(self.deviations.T, self.deviations[:, rows])
        return C.at[rows, jnp.arange(len(rows))].set(self.diagonal()[rows])


def to_learn(
    C: Covariance,
    noise: float | Scalar,
    allowed: Bool[Array, " pool"],
    n: int,
    reference: Int[Array, " m"],
    uncertainty: Pool,
    pending: int = 0,
) -> Batch:
    """Each choice maximises uᵢ³ Σⱼ uⱼ Cᵢⱼ² / (Cᵢᵢ + σ²) over the `reference` rows j, which stand for the whole pool.

    With an `uncertainty` u of 1, that is the variance that its label would remove from them. For classes, u is 1 less
    the margin between the two likeliest. After row i, C ← C − l lᵀ with l = Cᵢ / √(Cᵢᵢ + σ²). The first `pending` rows
    of the pool are chosen already, and there must be n `allowed` ones besides.
    """

    def choose(state: Any, step: Int[Array, ""]) -> tuple[Any, Int[Array, ""]]:
        variance, learnt, allowed = state
        remaining = cross - matmul(learnt.T, learnt[:, reference])
        score = uncertainty**3 * matmul(remaining**2, uncertainty[reference]) / (variance + noise)
        i = jnp.where(step < pending, step, jnp.argmax(jnp.where(allowed, jnp.nan_to_num(score), -jnp.inf)))
        column = (C(i[None])[:, 0] - matmul(learnt[:, i], learnt)) / jnp.sqrt(variance[i] + noise)
        return (jnp.maximum(variance - column**2, 0), learnt.at[step].set(column), allowed.at[i].set(False)), i

    cross, variance = C(reference), C.diagonal()
    start = variance, jnp.zeros((pending + n, len(variance)), variance.dtype), jnp.asarray(allowed)
    return jax.lax.scan(choose, start, jnp.arange(pending + n))[1][pending:]
