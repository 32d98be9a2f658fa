"""GPs on labels that are padded to one of a few sizes, so that cross-validation and labelling loops compile once.

A padded row is made independent of all the others. It then changes no posterior, and what it adds to the evidence can
be taken off again.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from drbm_gp import gp
from drbm_gp.deep_kernel import widths
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded
from drbm_gp.gp.inference import Inference
from drbm_gp.gp.linalg import Scalar, Square

Real = Bool[Array, " n"]


def isolated(K: Square, real: Real) -> Square:
    """K among the real rows, and the identity among the others."""
    return jnp.where(real[:, None] & real, K, jnp.diag(~real))


def log_evidence(likelihood: gp.Likelihood, K: Any, y: Array, warm: Any, real: Real | None) -> tuple[Scalar, Any]:
    """`likelihood.log_evidence` of the real rows; with None, of all."""
    if real is None:
        return likelihood.log_evidence(K, y, warm)
    y = likelihood.silenced(y, real)
    value, warm = likelihood.log_evidence(isolated(K, real), y, warm)
    return value - likelihood.log_alone(y).sum(where=~real), warm


def condition(likelihood: gp.Likelihood, K: Any, y: Array, real: Real | None) -> tuple[gp.Posterior, Inference]:
    """`likelihood.condition` on the real rows. The posterior gives the others no weight."""
    if real is None:
        return likelihood.condition(K, y)
    y = likelihood.silenced(y, real)
    (weights, root), inference = likelihood.condition(isolated(K, real), y)
    evidence = inference.log_evidence - likelihood.log_alone(y).sum(where=~real)
    return gp.Posterior(weights * real, root * real), inference._replace(log_evidence=evidence)


def trimmed(conditioned: tuple[gp.Posterior, Inference], n: int) -> tuple[gp.Posterior, Inference]:
    """The results of `condition` for the first n rows, on the host."""
    (weights, root), inference = jax.device_get(conditioned)
    each = root.shape[-2] // root.shape[-1]  # Several targets have a row of the root for each target and label.
    root = root.reshape(*root.shape[:-2], each, *root.shape[-1:] * 2)[..., :n, :n].reshape(*root.shape[:-2], -1, n)
    left_out = gp.Moments._make(part[:n] for part in inference.left_out)
    return gp.Posterior(weights[..., :n], root), inference._replace(left_out=left_out)


def widened(basis: Any, posterior: gp.Posterior) -> tuple[Any, gp.Posterior]:
    """A basis and its posterior, padded. They predict what they did."""
    weights = padded(posterior.weights, -1, mode="constant")
    root = padded(posterior.root, -2, -1, mode="constant")
    return padded(basis), gp.Posterior(weights, root)


def extended(
    kernel: gp.Kernel, basis: Any, posterior: gp.Posterior, f: Any, noise: Any, y: Any
) -> tuple[gp.Posterior, float]:
    """`gp.extend` for rows with the features f, on the host; and the log density with which their y was predicted."""
    kernel, wide_basis, f = widths.widened(kernel, basis, f)
    (weights, root), log_density = jax.device_get(_extended(kernel, *widened(wide_basis, posterior), f, noise, y))
    kept = np.r_[: len(basis), len(root) - len(f) : len(root)]
    return gp.Posterior(weights[..., kept], root[np.ix_(kept, kept)]), float(log_density)


@jit
def _extended(kernel: gp.Kernel, basis: Any, posterior: gp.Posterior, f: Any, noise: Any, y: Any) -> Any:
    given = posterior, kernel(basis, f), gp.linalg.add_diagonal(kernel(f), noise)
    mean, covariance = gp.predict_joint(*given)
    return gp.extend(*given, y), jax.vmap(gp.log_marginal, (None, 0))(covariance, jnp.atleast_2d(y - mean)).sum()
