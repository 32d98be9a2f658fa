"""The model as one pytree, and its evidence (Eqs. 3 and 15), whose gradient is Eq. 17."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp.deep_kernel import inference
from drbm_gp.deep_kernel.inference import Known, Prior, Targets, filled
from drbm_gp.deep_kernel.networks import Features, Inputs, apply, as_network, example_shape, flattened
from drbm_gp.gp.linalg import Scalar, Square


class DeepKernel(NamedTuple):
    """f ~ GP(m(F(x | W)), k(F(x | W), F(x′ | W))) (Eq. 15) and y ~ p(y | f).

    The network F is any pytree that maps rows to features when called, such as an `rbm.Stack`, a
    `jax.tree_util.Partial` or an Equinox module. None is a plain GP. The mean m is another such, which maps the
    features to one number, in the units of y if that is f plus noise. None is 0.
    """

    network: Any = None
    kernel: gp.Kernel = gp.kernels.Gaussian()
    likelihood: gp.Likelihood = gp.likelihoods.Gaussian()
    mean: Any = None

    def features(self, x: Inputs) -> Features:
        """F(x | W), in the kernel's dtype if that is wider."""
        f = apply(self.network, x)
        return jnp.asarray(f, jnp.result_type(f, *jax.tree.leaves(self.kernel), 1.0))

    def prior(self, x: Inputs, inducing: Inputs | None = None) -> Square | gp.LowRank:
        """The covariance of the latent values at x: whole, or through inducing inputs."""
        f = self.features(x)
        if inducing is None:
            return self.kernel(f)
        z = self.features(inducing)
        return gp.low_rank(self.kernel(z), self.kernel(z, f), self.kernel.diagonal(f))

    def mean_at(self, f: Features) -> Float[Array, " rows"] | None:
        """m(f) for these features; None without a mean function."""
        if self.mean is None:
            return None
        values = apply(self.mean, f)
        if values.size != len(f):
            raise ValueError(f"the mean function must give one number for each row, not {values.size // len(f)}")
        return values.reshape(len(f)).astype(f.dtype)


def on_rows(model: DeepKernel, x: Any) -> tuple[DeepKernel, Any]:
    """Examples of any shape as rows, and the model whose network gives them that shape again."""
    if (shape := example_shape(model.network, x)) is None:
        return model, x
    return model._replace(network=as_network(model.network, shape=shape)), flattened(x, shape)


def prior_at(model: DeepKernel, x: Inputs, inducing: Inputs | None = None) -> Prior:
    """The covariance and the mean of the latent values at x."""
    f, z = model.features(x), None if inducing is None else model.features(inducing)
    return Prior(model._replace(network=None).prior(f, z), model.mean_at(f))


def log_evidence(
    model: DeepKernel, x: Inputs, y: Targets, inducing: Inputs | None = None, *, known: Known | None = None
) -> Scalar:
    """log p(y | x) = log ∫ p(y | f) N(f | m, K) df. With inducing inputs and Gaussian noise, a lower bound on it.

    Rows that are not `known` are ignored.

    >>> from drbm_gp.deep_kernel import DeepKernel, log_evidence
    >>> model = DeepKernel(jax.tree_util.Partial(lambda W, x: x @ W, jnp.ones((2, 1))))
    >>> jax.grad(log_evidence)(model, jnp.eye(2), jnp.array([1.0, -1.0])).network.args[0].shape
    (2, 1)
    """
    prior, y = prior_at(model, filled(x, known), inducing), filled(y, known)
    return inference.log_evidence(model.likelihood, prior, y, known, model.likelihood.cold_start(y))[0]
