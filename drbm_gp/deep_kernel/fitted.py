"""A model given its labels. A plain GP, a deep kernel, a student and a mixture of any of them are one `Fitted`."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from drbm_gp import gp
from drbm_gp._pytrees import Module, namespace, static
from drbm_gp.data.scaling import Scaling
from drbm_gp.deep_kernel.calibration import Calibration
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Inputs, Then
from drbm_gp.gp.inference import Inference

Bounds = tuple[Any, Any]


class Member(Module):
    """One GP, conditioned on standardised labels.

    Attributes:
      model: its network, kernel and likelihood.
      basis: the features of the labelled rows, or of the inducing points.
      posterior: the weights on those.
      features: with inducing points, those of the labelled rows, unless there are too many to keep.
      jitter: what had to be added to the diagonal.
      log_evidence: log p(y | x), for y in its own units.
    """

    model: DeepKernel
    basis: Float[Any, "basis features"]
    posterior: gp.Posterior
    features: Float[Any, "labels features"] | None = None
    jitter: Any = 0.0
    log_evidence: Any = 0.0

    def __call__(self, x: Inputs) -> gp.Moments:
        """The latent moments at scaled rows (Eq. 5)."""
        f = self.model.features(x)
        kernel = self.model.kernel
        return latent_moments(self.model.likelihood, self.posterior, kernel(self.basis, f), kernel.diagonal(f))

    def preceded_by(self, view: Any) -> "Member":
        """The member that first puts its inputs through `view`."""
        network = view if self.model.network is None else Then(view, self.model.network)
        return self.replace(model=self.model._replace(network=network))


class Fitted(Module):
    """All that predictions need, as one pytree.

    Attributes:
      members: the GPs that it mixes; most models have one.
      weights: theirs, which sum to 1.
      y: the labels, standardised to (y − y_mean) / y_scale. None in files from before they were kept.
      calibration: of the mixture's standardised predictions.
      bounds: on each member's standardised mean, so that a linear kernel does not run away; or None.
      scaling: from rows to the members' inputs; None takes them as they are.
      residuals: held-out |errors| in standard deviations, if they are too far from normal for its quantiles.
      precision: the dtype of the GP's algebra.
    """

    members: tuple[Member, ...]
    weights: Float[Any, " members"]
    y: Any
    calibration: Calibration = Calibration()
    y_mean: Any = 0.0
    y_scale: Any = 1.0
    bounds: Bounds | None = None
    scaling: Scaling | None = None
    residuals: Float[Any, " held"] | None = None
    precision: str = static(default="float32")

    @classmethod
    def of(cls, member: Member, y: Any, **fields: Any) -> "Fitted":
        """A single GP."""
        dtype = member.basis.dtype
        return cls((member,), np.ones(1, dtype), y, precision=dtype.name, **fields)

    @property
    def member(self) -> Member:
        """The one GP of a model that is no mixture."""
        if len(self.members) > 1:
            raise AttributeError(f"this is a mixture of {len(self.members)} GPs: see its `members`")
        return self.members[0]

    @property
    def model(self) -> DeepKernel:
        return self.member.model

    @property
    def basis(self) -> Float[Any, "basis features"]:
        return self.member.basis

    @property
    def posterior(self) -> gp.Posterior:
        return self.member.posterior

    @property
    def likelihood(self) -> Any:
        """The members' likelihoods differ only in their noise, so the first speaks for the targets."""
        return self.members[0].model.likelihood

    def with_more_noise(self, variance: Any) -> "Fitted":
        """For labels that are means: a new one scatters by this much more, in the units and the layout of y."""
        if not np.any(variance):
            return self
        more = self.likelihood.values(np.asarray(variance)[None])[0] / self.y_scale**2
        return self.replace(calibration=self.calibration._replace(noise=self.calibration.noise + more))

    def in_units(self, latent: gp.Moments, include_noise: bool = True) -> gp.Moments:
        """Calibrated and standardised latent moments, in the units of y."""
        variance = latent.variance + self.calibration.noise if include_noise else latent.variance
        return gp.Moments(self.y_mean + self.y_scale * latent.mean, self.y_scale**2 * variance)


class Separate(Module):
    """Several targets, each with a `Fitted` of its own. Predictions have a column for each."""

    parts: tuple[Fitted, ...]


def condition(model: DeepKernel, x: Inputs, y: Any, inducing: Inputs | None = None) -> tuple[Fitted, Inference]:
    """p(f | x, y) at the model's own parameters, uncalibrated.

    >>> from drbm_gp.deep_kernel import predict
    >>> fitted, _ = condition(DeepKernel(), jnp.zeros((1, 1)), jnp.array([1.1]))
    >>> mean, variance = predict(fitted, jnp.zeros((1, 1)))
    >>> print(f"{mean[0]:.3f} {variance[0]:.3f}")
    1.000 0.191
    """
    posterior, inference = model.likelihood.condition(model.prior(x, inducing), y)
    basis = model.features(x if inducing is None else inducing)
    features = None if inducing is None else model.features(x)
    member = Member(model, basis, posterior, features, inference.jitter, inference.log_evidence)
    return Fitted.of(member, y, calibration=Calibration(noise=model.likelihood.usual_noise(y))), inference


def latent_moments(
    likelihood: gp.Likelihood, posterior: gp.Posterior, k_star: Float[Any, "n m"], prior: Float[Any, " m"]
) -> gp.Moments:
    """`gp.predict`, with a row for each input and a column for each of several latent functions."""
    mean, variance = gp.predict(posterior, k_star, prior)
    return gp.Moments(mean.T, jnp.broadcast_to(variance, mean.shape).T * likelihood.variances)


def mixed(weights: Float[Any, " members"], each: Sequence[gp.Moments], bounds: Bounds | None = None) -> gp.Moments:
    """m = Σ wᵢ m̃ᵢ for the means m̃ within the bounds, and v = Σ wᵢ (vᵢ + (mᵢ − m)²): disagreement is doubt too."""
    xp = namespace(weights, each)
    means, variances = (xp.stack(part, axis=-1) for part in zip(*each, strict=True))
    mean = xp.sum(weights * (means if bounds is None else xp.clip(means, *bounds)), axis=-1)
    return gp.Moments(mean, xp.sum(weights * (variances + (means - mean[..., None]) ** 2), axis=-1))


def bounds_of(y: Float[np.ndarray, "labels *columns"]) -> Bounds:
    """A mixture's means may pass the labels' range by a quarter of it."""
    return float(y.min() - np.ptp(y) / 4), float(y.max() + np.ptp(y) / 4)


def log_units(likelihood: gp.Likelihood, y: Float[np.ndarray, "labels *columns"], scale: Any) -> float:
    """What standardising added to the log density of the labels."""
    known = np.sum(~np.isnan(likelihood.values(y)), axis=0)
    return float(np.sum(known * np.log(scale))) if likelihood.additive else 0.0
