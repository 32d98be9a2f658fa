"""Families of visible units.

An RBM with binary hidden units has the energy

    E(x, h) = A(x; b) − cᵀh − hᵀ W z(x),

so a family is defined by its own energy A and its sufficient statistic z. The hidden layer acts on it only
through the field Wᵀh. Families are pytrees: pass them through `jit` and `vmap` like any other argument.
A `Family` provides all this, and can be hidden too.
"""

from typing import Literal, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, logit
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp._pytrees import Module, static
from drbm_gp.rbm.checks import check_shapes
from drbm_gp.rbm.families import Family, PerUnit
from drbm_gp.rbm.noise import sample_binary

Visible: TypeAlias = Float[Array, "*batch visible"]
VisibleBias: TypeAlias = Float[Array, " visible"]


class Units(Protocol):
    """What a family of visible units provides. `like` supplies what p(x | h) is conditioned on besides h."""

    def statistic(self, x: Visible) -> Visible:
        """z(x), which the weights multiply."""

    def energy(self, b: VisibleBias, x: Visible) -> Float[Array, "*batch"]:
        """A(x; b), the part of the energy without hidden units."""

    def bias_gradient(self, b: VisibleBias, x: Visible) -> Visible:
        """−∂A/∂b."""

    def mean(self, b: VisibleBias, field: Visible, like: Visible) -> Visible:
        """E[x | h], given the field Wᵀh."""

    def sample(self, key: PRNGKeyArray, mean: Visible) -> Visible:
        """A draw from the p(x | h) that has this mean."""

    def bias_for(self, mean: VisibleBias) -> VisibleBias:
        """The b at which units without weights have this mean."""

    def log_normalizer(self, b: VisibleBias, field: Visible, length: float | Array) -> Float[Array, "*batch"]:
        """log Σₓ exp(−A(x; b) + fieldᵀz(x)). Counts are summed over the documents of one length."""


class Bernoulli(Family):
    """Binary units: B = 0 and ψ = softplus, so that p(s = 1 | a) = sigm(a)."""

    def potential(self, s: PerUnit) -> PerUnit:
        return jnp.zeros_like(s)

    def cumulant(self, a: PerUnit) -> PerUnit:
        return jax.nn.softplus(a)

    def activation(self, a: PerUnit) -> PerUnit:
        return jax.nn.sigmoid(a)

    def draw(self, key: PRNGKeyArray, a: PerUnit) -> PerUnit:
        return sample_binary(key, jax.nn.sigmoid(a))

    def sample(self, key: PRNGKeyArray, mean: Visible) -> Visible:
        return sample_binary(key, mean)

    def bias_for(self, mean: VisibleBias) -> VisibleBias:
        return logit(jnp.clip(mean, _smallest(mean), 1 - _smallest(mean)))


class Gaussian(Family):
    """Real units (Eqs. 7–9): A = Σᵢ (xᵢ − bᵢ)² / 2σᵢ², z = x/σ and p(xᵢ | h) = N(bᵢ + σᵢ(Wᵀh)ᵢ, σᵢ²).

    As hidden units they have B(s) = s²/2σ² and p(s | a) = N(σ²a, σ²).

    >>> from drbm_gp import rbm
    >>> params = rbm.Params(W=jnp.ones((1, 1)), b=jnp.array([3.0]), c=jnp.zeros(1))
    >>> print(rbm.visible_mean(params, jnp.ones(1), rbm.Gaussian(sigma=2.0)))  # 3 + 2 · 1
    [5.]
    """

    sigma: float | Float[Array, " #visible"] = 1.0

    def potential(self, s: PerUnit) -> PerUnit:
        return (s / self.sigma) ** 2 / 2

    def cumulant(self, a: PerUnit) -> PerUnit:
        return (jnp.log(2 * jnp.pi * self.sigma**2) + (self.sigma * a) ** 2) / 2

    def draw(self, key: PRNGKeyArray, a: PerUnit) -> PerUnit:
        return self.sample(key, self.sigma**2 * a)

    def statistic(self, x: Visible) -> Visible:
        self._check(x=x)
        return x / self.sigma

    def energy(self, b: VisibleBias, x: Visible) -> Float[Array, "*batch"]:
        self._check(x=x, b=b)
        return jnp.sum(((x - b) / self.sigma) ** 2, axis=-1) / 2

    def bias_gradient(self, b: VisibleBias, x: Visible) -> Visible:
        self._check(x=x, b=b)
        return (x - b) / self.sigma**2

    def mean(self, b: VisibleBias, field: Visible, like: Visible) -> Visible:
        self._check(b=b, field=field)
        return b + self.sigma * field

    def sample(self, key: PRNGKeyArray, mean: Visible) -> Visible:
        self._check(mean)
        return mean + self.sigma * jax.random.normal(key, mean.shape, mean.dtype)

    def bias_for(self, mean: VisibleBias) -> VisibleBias:
        return mean

    def log_normalizer(self, b: VisibleBias, field: Visible, length: float | Array) -> Float[Array, "*batch"]:
        self._check(b=b, field=field)
        return jnp.sum(jnp.log(2 * jnp.pi * self.sigma**2) / 2 + field * (b / self.sigma + field / 2), axis=-1)

    def _check(self, x: Visible | None = None, **others: Visible) -> None:
        check_shapes("... visible" + ", ... visible?" * (len(others) + 1), x=x, **others, sigma=self.sigma)


class Poisson(Module):
    """Constrained Poisson counts (Eqs. 12–13): A = −bᵀx + Σᵢ log xᵢ!, z = x and E[x | h] = N softmax(b + Wᵀh).

    N is the length of the document `like`. The sampler "poisson" draws independent counts, as Eq. 12 says.
    "multinomial" draws exactly N words, which is the true conditional of Eq. 13 given the length.

    >>> from drbm_gp import rbm
    >>> params = rbm.Params(W=jnp.zeros((1, 2)), b=jnp.log(jnp.array([1.0, 3.0])), c=jnp.zeros(1))
    >>> print(rbm.visible_mean(params, jnp.ones(1), rbm.Poisson(), like=jnp.array([5.0, 3.0])).round(2))  # 8 words
    [2. 6.]
    """

    sampler: Literal["poisson", "multinomial"] = static(default="poisson")

    def statistic(self, x: Visible) -> Visible:
        return x

    def energy(self, b: VisibleBias, x: Visible) -> Float[Array, "*batch"]:
        check_shapes("... visible, ... visible?", x=x, b=b)
        return jnp.sum(gammaln(x + 1) - b * x, axis=-1)

    def bias_gradient(self, b: VisibleBias, x: Visible) -> Visible:
        return x

    def mean(self, b: VisibleBias, field: Visible, like: Visible) -> Visible:
        check_shapes("... visible?, ... visible?, ... visible | ... 1", b=b, field=field, like=like)
        return jnp.sum(like, axis=-1, keepdims=True) * jax.nn.softmax(b + field)

    def sample(self, key: PRNGKeyArray, mean: Visible) -> Visible:
        if self.sampler == "poisson":
            counts = jax.random.poisson(key, mean)
        elif self.sampler == "multinomial":
            length = jnp.sum(mean, axis=-1, keepdims=True)
            p = mean / jnp.where(length > 0, length, 1)
            counts = jax.random.multinomial(key, jnp.round(length[..., 0]), p, dtype=mean.dtype)
        else:
            raise ValueError(f"sampler must be 'poisson' or 'multinomial', not {self.sampler!r}")
        # The samplers turn NaN into a number, which would hide a diverged model.
        return jnp.where(jnp.isnan(mean), mean, counts.astype(mean.dtype))

    def bias_for(self, mean: VisibleBias) -> VisibleBias:
        return jnp.log(mean + _smallest(mean))

    def log_normalizer(self, b: VisibleBias, field: Visible, length: float | Array) -> Float[Array, "*batch"]:
        check_shapes("... visible?, ... visible?, ...", b=b, field=field, length=length)
        return length * jax.nn.logsumexp(b + field, axis=-1) - gammaln(length + 1)


def exactly_sampled(units: Units) -> Units:
    """The family with a sampler that leaves the model's distribution unchanged."""
    return Poisson("multinomial") if isinstance(units, Poisson) else units


def _smallest(mean: VisibleBias) -> float:
    """Keeps the initial bias of a unit that is never on within reach of updates, yet adds few units to a row."""
    return min(1e-3, 5 / len(mean))


BERNOULLI = Bernoulli()
