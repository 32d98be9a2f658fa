"""The model as one pytree, its posterior, and predictions from it."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp._pytrees import Module
from drbm_gp.deep_kernel.calibration import Calibration
from drbm_gp.gp.likelihoods import Inference, Prior

Inputs: TypeAlias = Float[Array, "rows columns"]
Features: TypeAlias = Float[Array, "rows features"]
Targets: TypeAlias = Float[Array, "rows *functions"]


class DeepKernel(NamedTuple):
    """f ~ GP(0, k(F(x | W), F(x′ | W))) (Eq. 15) and y ~ p(y | f).

    The network F is any pytree of arrays that maps rows to features when called, such as an `rbm.Stack` or a
    `jax.tree_util.Partial`. None is a plain GP.
    """

    network: Any = None
    kernel: gp.Kernel = gp.kernels.Gaussian()
    likelihood: gp.Likelihood = gp.likelihoods.Gaussian()

    def features(self, x: Inputs) -> Features:
        """F(x | W), in the kernel's dtype if that is wider."""
        f = x if self.network is None else self.network(x)
        return jnp.asarray(f, jnp.result_type(f, *jax.tree.leaves(self.kernel), 1.0))

    def prior(self, x: Inputs, inducing: Inputs | None = None) -> Prior:
        """The covariance of the latent values at x: whole, or through inducing inputs."""
        f = self.features(x)
        if inducing is None:
            return self.kernel(f)
        z = self.features(inducing)
        return gp.low_rank(self.kernel(z), self.kernel(z, f), self.kernel.diagonal(f))


class Then(Module):
    """A network with a `head` on top. Either may be None."""

    network: Any
    head: Any

    def __call__(self, x: Inputs) -> Features:
        f = x if self.network is None else self.network(x)
        return f if self.head is None else self.head(f)


class Fitted(NamedTuple):
    """A model given its labels: the posterior on the features `basis`, for targets (y − y_mean) / y_scale."""

    model: DeepKernel
    basis: Features
    posterior: gp.Posterior
    calibration: Calibration = Calibration()
    y_mean: Any = 0.0
    y_scale: Any = 1.0


def condition(model: DeepKernel, x: Inputs, y: Targets, inducing: Inputs | None = None) -> tuple[Fitted, Inference]:
    """p(f | x, y) at the model's own parameters, uncalibrated.

    >>> fitted, _ = condition(DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> mean, variance = predict(fitted, jnp.zeros((1, 1)))
    >>> print(f"{mean[0]:.3f} {variance[0]:.3f}")
    1.000 0.191
    """
    posterior, inference = model.likelihood.condition(model.prior(x, inducing), y)
    basis = model.features(x if inducing is None else inducing)
    several = isinstance(likelihood := model.likelihood, gp.multitarget.Correlated)
    noise: Any = jnp.diagonal(likelihood.Sigma) if several else getattr(likelihood, "noise", 0.0)  # type: ignore[attr-defined]
    return Fitted(model, basis, posterior, Calibration(noise=noise)), inference


def predict(fitted: Fitted, x: Inputs) -> gp.Moments:
    """The calibrated mean and variance: of y under a Gaussian likelihood (Eq. 4), and otherwise of f (Eq. 5)."""
    kernel, f = fitted.model.kernel, fitted.model.features(x)
    mean, variance = gp.predict(fitted.posterior, kernel(fitted.basis, f), kernel.diagonal(f))
    mean, variance = fitted.calibration.apply(gp.Moments(mean.T, variance.T * fitted.model.likelihood.variances))
    return gp.Moments(fitted.y_mean + fitted.y_scale * mean, fitted.y_scale**2 * (variance + fitted.calibration.noise))


def predict_latent(fitted: Fitted, x: Inputs) -> gp.Moments:
    """`predict` before calibration and noise."""
    return predict(Fitted(*fitted[:3]), x)
