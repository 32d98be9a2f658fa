"""The poster's gradients, all ascent directions and averaged over rows unless `weights` are given.

Each is a signed sum of phases ⟨−∂E/∂θ⟩, taken under three distributions:

    ∂ log p(y | x)/∂θ = clamped(x, y) − marginal(x)
    ∂ log p(y, x)/∂θ  ≈ clamped(x, y) − clamped(x′, y′)
    ∂ log p(x)/∂θ     ≈ marginal(x) − clamped(x′, y′)

where (x′, y′) ends a Gibbs chain. `total` adds phases with one product for W.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from drbm_gp.classrbm.model import Labels, Params, PerClass, hidden_mean, input_rbm
from drbm_gp.classrbm.posterior import expectations
from drbm_gp.classrbm.sampling import gibbs_chain, persistent_chain
from drbm_gp.rbm.checks import check_shapes
from drbm_gp.rbm.contrastive import HiddenRows, RowWeights, VisibleRows, as_rows, statistics
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import hidden_input
from drbm_gp.rbm.units import BERNOULLI, Units, Visible


class Phase(NamedTuple):
    """Expectations of h, h yᵀ and y for the rows x, each multiplied by its row's weight."""

    x: VisibleRows
    weights: RowWeights
    h: Float[Array, "rows hidden"]
    hy: Float[Array, "hidden classes"]
    y: Float[Array, " classes"]

    def plus(self, other: "Phase") -> "Phase":
        """The sum of two phases on the same rows."""
        return Phase(self.x, *(a + b for a, b in zip(self[1:], other[1:], strict=True)))


def clamped(
    params: Params, x: VisibleRows, y: Labels, weights: RowWeights, units: Units, hidden: Family = BERNOULLI
) -> Phase:
    """The phase under p(h | y, x)."""
    h = weights[:, None] * hidden_mean(params, x, y, units, hidden)
    onehot = jax.nn.one_hot(y, len(params.d), dtype=h.dtype)
    return Phase(x, weights, h, (onehot.T @ h).T, weights @ onehot)


def marginal(
    params: Params, x: VisibleRows, weights: RowWeights, units: Units, hidden: Family = BERNOULLI
) -> tuple[Phase, PerClass]:
    """The phase under p(y, h | x), and log p(y | x)."""
    log_p, h, hy = expectations(params, hidden_input(input_rbm(params), x, units), weights, hidden)
    return Phase(x, weights, weights[:, None] * h, hy, weights @ jnp.exp(log_p)), log_p


def total(params: Params, units: Units, *phases: Phase) -> Params:
    """Σ ⟨−∂E/∂θ⟩ over the phases."""
    x, weights, h = (jnp.concatenate([phase[i] for phase in phases]) for i in range(3))
    W, b, c = statistics(input_rbm(params), x, h, weights, units)
    return Params(W, jnp.sum(jnp.stack([p.hy for p in phases]), 0), b, c, jnp.sum(jnp.stack([p.y for p in phases]), 0))


def discriminative(
    params: Params, x: VisibleRows, y: Labels, weights: RowWeights, units: Units, hidden: Family = BERNOULLI
) -> tuple[Phase, PerClass]:
    """The phase that is ∂ log p(y | x)/∂θ, and log p(y | x)."""
    free, log_p = marginal(params, x, -weights, units, hidden)
    return clamped(params, x, y, weights, units, hidden).plus(free), log_p


def _labeled_rows(
    params: Params, x: Visible, y: Labels, weights: RowWeights | None
) -> tuple[VisibleRows, Labels, RowWeights]:
    """`as_rows`, with one class for each row."""
    with jax.ensure_compile_time_eval():  # Classes that are constants stay so under `jit`, and can be checked.
        y = jnp.ravel(jnp.asarray(y))
    x, weights = as_rows(x, weights)
    check_shapes("hidden classes, classes, rows visible, rows", U=params.U, d=params.d, x=x, y=y)
    return x, y, weights


def exact_gradient(
    params: Params,
    x: Visible,
    y: Labels,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    weights: RowWeights | None = None,
    with_value: bool = False,
) -> Any:
    """∂ log p(y | x)/∂θ = Σⱼ sigm(oᵧⱼ) ∂oᵧⱼ/∂θ − Σⱼₖ sigm(oₖⱼ) p(k | x) ∂oₖⱼ/∂θ.

    The poster leaves out the class bias, for which it is onehot(y) − p(y | x). The visible bias gets zero.
    `with_value` gives a pair: the gradient, and log p(y | x) for each row.

    >>> from drbm_gp.classrbm import Params, exact_gradient
    >>> params = Params(jnp.zeros((1, 2)), jnp.array([[0.0, jnp.log(5)]]), jnp.zeros(2), jnp.zeros(1), jnp.zeros(2))
    >>> print(exact_gradient(params, jnp.zeros(2), 1).d.round(2))  # The label, less p(y | x).
    [-0.25  0.25]
    """
    x, y, weights = _labeled_rows(params, x, y, weights)
    phase, log_p = discriminative(params, x, y, weights, units, hidden)
    gradient = total(params, units, phase)
    return (gradient, jnp.take_along_axis(log_p, y[:, None], axis=1)[:, 0]) if with_value else gradient


def cd_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    y: Labels,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
    weights: RowWeights | None = None,
) -> Params:
    """The CD-k estimate of ∂ log p(y, x)/∂θ. For one row, θ + λ·cd_gradient is the poster's update.

    >>> from drbm_gp import classrbm
    >>> params = classrbm.init(key := jax.random.key(0), jnp.full(2, 0.5), n_hidden=3, n_classes=2)
    >>> gradient = classrbm.cd_gradient(key, params, jnp.ones((2000, 2)), jnp.ones(2000, int))
    >>> print(gradient.d.round(1))  # Every row is of class 1, and the model gives it ½.
    [-0.5  0.5]
    """
    x, y, weights = _labeled_rows(params, x, y, weights)
    end = gibbs_chain(key, params, x, y, units, hidden, k=k, mean_field=mean_field)
    return total(
        params, units, clamped(params, x, y, weights, units, hidden), clamped(params, *end, -weights, units, hidden)
    )


def hybrid_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    y: Labels,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    alpha: float | Float[Array, ""],
    k: int = 1,
    mean_field: bool = False,
    weights: RowWeights | None = None,
    with_value: bool = False,
) -> Any:
    """∂(log p(y | x) + α log p(y, x))/∂θ ≈ `exact_gradient` + α·`cd_gradient`, in five products where those take six.

    `with_value` gives a pair: the gradient, and log p(y | x) for each row.

    >>> from drbm_gp import classrbm
    >>> params = classrbm.init(key := jax.random.key(0), jnp.full(2, 0.5), n_hidden=3, n_classes=2)
    >>> gradient = classrbm.hybrid_gradient(key, params, jnp.ones((2000, 2)), jnp.ones(2000, int), alpha=0.2)
    >>> print(gradient.d.round(1))  # Each term gives ±½.
    [-0.6  0.6]
    """
    x, y, weights = _labeled_rows(params, x, y, weights)
    end = gibbs_chain(key, params, x, y, units, hidden, k=k, mean_field=mean_field)
    free, log_p = marginal(params, x, -weights, units, hidden)
    positive = clamped(params, x, y, (1 + alpha) * weights, units, hidden).plus(free)
    gradient = total(params, units, positive, clamped(params, *end, -alpha * weights, units, hidden))
    return (gradient, jnp.take_along_axis(log_p, y[:, None], axis=1)[:, 0]) if with_value else gradient


def unlabeled_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
    weights: RowWeights | None = None,
) -> Params:
    """The CD-k estimate of ∂ log p(x)/∂θ. Its positive phase is exact; its chain starts at y ~ p(y | x).

    >>> from drbm_gp import classrbm
    >>> params = classrbm.init(key := jax.random.key(0), jnp.full(2, 0.5), n_hidden=3, n_classes=2)
    >>> print(classrbm.unlabeled_gradient(key, params, jnp.ones((2000, 2))).b.round(1))  # 1 less the model's ½.
    [0.5 0.5]
    """
    x, weights = as_rows(x, weights)
    class_key, chain_key = jax.random.split(key)
    positive, log_p = marginal(params, x, weights, units, hidden)
    y = jax.random.categorical(class_key, log_p)
    end = gibbs_chain(chain_key, params, x, y, units, hidden, k=k, mean_field=mean_field)
    return total(params, units, positive, clamped(params, *end, -weights, units, hidden))


def persistent_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: VisibleRows,
    y: Labels | None,
    chains: HiddenRows,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
    weights: RowWeights | None = None,
) -> tuple[Params, HiddenRows]:
    """The persistent CD estimate of ∂ log p(y, x)/∂θ, or of ∂ log p(x)/∂θ without y, and the chains' next states."""
    x, weights = as_rows(x, weights)
    check_shapes("rows visible, rows, rows hidden", x=x, y=y, chains=chains)
    positive = (
        marginal(params, x, weights, units, hidden)[0] if y is None else clamped(params, x, y, weights, units, hidden)
    )
    end, chains = persistent_chain(key, params, chains, units, hidden, like=x, k=k, mean_field=mean_field)
    return total(params, units, positive, clamped(params, *end, -weights, units, hidden)), chains
