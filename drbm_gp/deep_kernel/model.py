"""The model as one pytree: a network, a kernel and a likelihood."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp.deep_kernel.networks import Features, Inputs, apply
from drbm_gp.gp.inference import Prior

Targets: TypeAlias = Float[Array, "rows *functions"]


class DeepKernel(NamedTuple):
    """f ~ GP(0, k(F(x | W), F(x′ | W))) (Eq. 15) and y ~ p(y | f).

    The network F is any pytree that maps rows to features when called, such as an `rbm.Stack`, a
    `jax.tree_util.Partial` or an Equinox module. None is a plain GP.
    """

    network: Any = None
    kernel: gp.Kernel = gp.kernels.Gaussian()
    likelihood: gp.Likelihood = gp.likelihoods.Gaussian()

    def features(self, x: Inputs) -> Features:
        """F(x | W), in the kernel's dtype if that is wider."""
        f = apply(self.network, x)
        return jnp.asarray(f, jnp.result_type(f, *jax.tree.leaves(self.kernel), 1.0))

    def prior(self, x: Inputs, inducing: Inputs | None = None) -> Prior:
        """The covariance of the latent values at x: whole, or through inducing inputs."""
        f = self.features(x)
        if inducing is None:
            return self.kernel(f)
        z = self.features(inducing)
        return gp.low_rank(self.kernel(z), self.kernel(z, f), self.kernel.diagonal(f))
