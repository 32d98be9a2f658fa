"""A GP estimator's `hyperparameters_`: its kernel and its noise, for targets of unit variance."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp.deep_kernel import DeepKernel
from drbm_gp.gp.linalg import Scalar, warn_if_narrowed


class Hyperparameters(NamedTuple):
    """Those of the Gaussian kernel: the logarithms of α, β (a scalar, or a vector for ARD) and σ²."""

    log_alpha: Scalar
    log_beta: Float[Array, " *dims"]
    log_noise: Scalar

    @property
    def alpha(self) -> Scalar:
        return _exp(self.log_alpha)

    @property
    def beta(self) -> Float[Array, " *dims"]:
        return _exp(self.log_beta)

    @property
    def noise(self) -> Scalar:
        return _exp(self.log_noise)

    @property
    def kernel(self) -> gp.Kernel:
        """The kernel, to be called as `kernel(x, z)`."""
        warn_if_narrowed(self)
        return gp.kernels.Gaussian(self.log_alpha, self.log_beta)


class AnyHyperparameters(NamedTuple):
    """Those of any other kernel, which holds its own."""

    kernel: gp.Kernel
    log_noise: Scalar

    @property
    def noise(self) -> Scalar:
        return _exp(self.log_noise)


def hyperparameters(model: DeepKernel, dtype: Any) -> Hyperparameters | AnyHyperparameters:
    """A classifier has no noise, and keeps the value that a regressor starts from."""
    kernel: Any = model.kernel
    log_noise: Any = np.asarray(getattr(model.likelihood, "log_noise", np.log(0.1)), dtype)
    if type(model.kernel) is gp.kernels.Gaussian:
        return Hyperparameters(kernel.log_alpha, kernel.log_beta, log_noise)
    return AnyHyperparameters(kernel, log_noise)


def _exp(x: Any) -> Any:
    """A fitted model's values stay on the host, where float64 needs no setting of JAX."""
    return jnp.exp(x) if isinstance(x, jax.Array) else np.exp(x)
