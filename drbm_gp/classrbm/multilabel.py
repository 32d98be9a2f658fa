"""Several binary labels that share the hidden layer: E = A(x; b) − hᵀ(c + W z(x) + Uy) − dᵀy for y in {0, 1}ᴸ.

The parameters are `classrbm.Params`, with a column of U for each label. A missing label is NaN, and is summed
out. Exact inference treats the 2ᴸ sets of labels as the classes of a classification RBM; mean field costs O(nL).
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from drbm_gp import rbm
from drbm_gp.classrbm.gradients import Phase, total
from drbm_gp.classrbm.model import Params, input_rbm
from drbm_gp.classrbm.posterior import expectations
from drbm_gp.classrbm.posterior import log_posterior as log_class_posterior
from drbm_gp.rbm.checks import check_shapes, check_values
from drbm_gp.rbm.contrastive import HiddenRows, RowWeights, VisibleRows, as_rows, emit, persist
from drbm_gp.rbm.likelihood import binary_states
from drbm_gp.rbm.model import hidden_input
from drbm_gp.rbm.noise import sample_binary
from drbm_gp.rbm.units import BERNOULLI, Units

__all__ = ["Marginals", "contrastive_gradient", "gradient", "log_likelihood", "marginals"]

LabelSets: TypeAlias = Float[Array, "rows labels"]

_MEAN_FIELD_STEPS = 10


class Marginals(NamedTuple):
    """The probability that each label, and each hidden unit, is on."""

    y: LabelSets
    h: HiddenRows


def marginals(
    params: Params, x: VisibleRows, known: LabelSets | None = None, units: Units = BERNOULLI, *, exact: bool = True
) -> Marginals:
    """p(yₗ = 1 | x, known) and p(hⱼ = 1 | x, known). Labels that are NaN in `known`, or all by default, are free."""
    return infer(params, x, known, jnp.ones(len(x), params.U.dtype), units, exact)[1]


def log_likelihood(params: Params, x: VisibleRows, y: LabelSets, units: Units = BERNOULLI) -> Float[Array, " rows"]:
    """log p(y | x) = log Σ_{y′ that agree with y} softmax_y′(dᵀy′ + Σⱼ softplus(c + Wx + Uy′)ⱼ), exactly.

    >>> from drbm_gp.classrbm.multilabel import log_likelihood
    >>> from drbm_gp import classrbm
    >>> params = classrbm.init(jax.random.key(0), jnp.full(2, 0.5), n_hidden=1, n_classes=3)
    >>> y = jnp.array([1.0, 0.0, jnp.nan])  # Two labels are known, and each is as likely as not.
    >>> print(f"{jnp.exp(log_likelihood(params, jnp.ones(2), y)):.2f}")
    0.25
    """
    check_shapes("hidden labels, labels, ... visible, ... labels", U=params.U, d=params.d, x=x, y=y)
    sets, as_classes = _sets_as_classes(params)
    return jax.nn.logsumexp(log_class_posterior(as_classes, x, units), axis=-1, where=_agree(y, sets))


def gradient(
    params: Params,
    x: VisibleRows,
    y: LabelSets,
    units: Units = BERNOULLI,
    *,
    exact: bool = True,
    weights: RowWeights | None = None,
    with_value: bool = False,
) -> Any:
    """∂ log p(y | x)/∂θ = ⟨−∂E/∂θ⟩ given x and the known labels − ⟨−∂E/∂θ⟩ given x alone, averaged over rows.

    `with_value` gives a pair: the gradient, and for each row the sum over known labels of log p(yₗ | x).
    """
    x, weights = as_rows(x, weights)
    phase, value = discriminative(params, x, y, weights, units, exact)
    return (total(params, units, phase), value) if with_value else total(params, units, phase)


def discriminative(
    params: Params, x: VisibleRows, y: LabelSets, weights: RowWeights, units: Units, exact: bool
) -> tuple[Phase, Float[Array, " rows"]]:
    """The phase that is `gradient`, and the sum over known labels of log p(yₗ | x)."""
    free, found = infer(params, x, None, -weights, units, exact)
    return infer(params, x, y, weights, units, exact)[0].plus(free), log_scores(found.y, y).sum(axis=1)


def log_scores(p: LabelSets, y: LabelSets) -> LabelSets:
    """The log probability that p gives to each label, and 0 for a missing one."""
    return jnp.log(jnp.maximum(jnp.where(jnp.isnan(y), 1, jnp.where(y == 1, p, 1 - p)), 1e-7))


def infer(
    params: Params, x: VisibleRows, known: LabelSets | None, weights: RowWeights, units: Units, exact: bool
) -> tuple[Phase, Marginals]:
    """The phase under p(y, h | x, known), and its marginals."""
    check_shapes("hidden labels, labels, rows visible, rows labels | 1 labels", U=params.U, d=params.d, x=x, y=known)
    a = hidden_input(input_rbm(params), x, units)
    known = jnp.full((len(x), len(params.d)), jnp.nan, a.dtype) if known is None else known
    if not exact:
        found = _mean_field(params, a, known)
        return _factorial(x, found, weights), found
    sets, as_classes = _sets_as_classes(params)
    allowed = as_classes._replace(d=jnp.where(_agree(known, sets), as_classes.d, -jnp.inf))
    log_p, h, h_set = expectations(allowed, a, weights)
    y = jnp.exp(log_p) @ sets
    return Phase(x, weights, weights[:, None] * h, h_set @ sets, weights @ y), Marginals(y, h)


def contrastive_gradient(
    key: PRNGKeyArray,
    params: Params,
    x: VisibleRows,
    y: LabelSets | None,
    chains: HiddenRows | None = None,
    units: Units = BERNOULLI,
    *,
    exact: bool = True,
    k: int = 1,
    mean_field: bool = False,
    weights: RowWeights | None = None,
) -> tuple[Params, HiddenRows | None]:
    """∂ log p(known y, x)/∂θ ≈ ⟨−∂E/∂θ⟩ given those − ⟨−∂E/∂θ⟩ after k Gibbs steps, and the next `chains`.

    The steps start from the hidden states `chains`, which is persistent CD, or without them from the data.
    """
    (x, weights), (start_key, key) = as_rows(x, weights), jax.random.split(key)
    positive, found = infer(params, x, y, weights, units, exact)

    def down(key: PRNGKeyArray, h: HiddenRows) -> tuple[VisibleRows, LabelSets]:
        input_key, label_key = jax.random.split(key)
        y = sample_binary(label_key, jax.nn.sigmoid(params.d + h @ params.U))
        return emit(input_key, input_rbm(params), h, units, x, mean_field), y

    def up(state: tuple[VisibleRows, LabelSets]) -> HiddenRows:
        return rbm.hidden_mean(input_rbm(params)._replace(c=params.c + state[1] @ params.U.T), state[0], units)

    start = sample_binary(start_key, found.h) if chains is None else chains
    end, h = persist(key, down, lambda key, state: sample_binary(key, up(state)), start, k)
    negative = _factorial(end[0], Marginals(end[1], up(end)), -weights)
    return total(params, units, positive, negative), None if chains is None else h


def _mean_field(params: Params, a: HiddenRows, known: LabelSets) -> Marginals:
    """Alternates q(h) = sigm(a + U q(y)) and q(y) = sigm(d + Uᵀq(h)), each of which raises the variational bound."""

    def sweep(_: int, q: Marginals) -> Marginals:
        y = jnp.where(jnp.isnan(known), jax.nn.sigmoid(params.d + q.h @ params.U), known)
        return Marginals(y, jax.nn.sigmoid(a + y @ params.U.T))

    check_values(known, lambda y: ~((y < 0) | (y > 1)), "labels must lie between 0 and 1, or be NaN")
    y = jnp.nan_to_num(known).astype(a.dtype)
    return jax.lax.fori_loop(0, _MEAN_FIELD_STEPS, sweep, Marginals(y, jax.nn.sigmoid(a + y @ params.U.T)))


def _factorial(x: VisibleRows, q: Marginals, weights: RowWeights) -> Phase:
    h = weights[:, None] * q.h
    return Phase(x, weights, h, h.T @ q.y, weights @ q.y)


def _sets_as_classes(params: Params) -> tuple[Float[Array, "sets labels"], Params]:
    """Every set of labels, and the classification RBM that has a class for each."""
    if (n := len(params.d)) > 16:
        raise ValueError(f"{n} labels have too many sets for exact inference; use mean field")
    sets = binary_states(jnp.arange(2**n), n).astype(params.U.dtype)
    return sets, params._replace(U=params.U @ sets.T, d=sets @ params.d)


def _agree(known: LabelSets, sets: Float[Array, "sets labels"]) -> Bool[Array, "rows sets"]:
    check_values(known, lambda y: (y == 0) | (y == 1) | (y != y), "labels must be 0, 1 or NaN")
    return jnp.all(jnp.isnan(known[..., None, :]) | (known[..., None, :] == sets), axis=-1)
