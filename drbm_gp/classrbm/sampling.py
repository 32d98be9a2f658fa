"""Gibbs sampling in the joint model."""

import jax
from jaxtyping import PRNGKeyArray

from drbm_gp import rbm
from drbm_gp.classrbm.model import Labels, Params, given_class, input_rbm, log_class_probabilities
from drbm_gp.rbm.contrastive import emit, persist, repeat
from drbm_gp.rbm.families import Family
from drbm_gp.rbm.model import Hidden
from drbm_gp.rbm.units import BERNOULLI, Units, Visible


def gibbs_step(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    y: Labels,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    mean_field: bool = False,
) -> tuple[Visible, Labels]:
    """h ~ p(h | y, x), then y′ ~ p(y | h) and x′ ~ p(x | h), or x′ = E[x | h] if `mean_field`."""
    hidden_key, key = jax.random.split(key)
    h = rbm.hidden_sample(hidden_key, given_class(params, x, y), x, units, hidden)
    return _emit(key, params, h, units, x, mean_field)


def _emit(
    key: PRNGKeyArray, params: Params, h: Hidden, units: Units, like: Visible | None, mean_field: bool
) -> tuple[Visible, Labels]:
    class_key, visible_key = jax.random.split(key)
    y = jax.random.categorical(class_key, log_class_probabilities(params, h))
    return emit(visible_key, input_rbm(params), h, units, like, mean_field), y


def gibbs_chain(
    key: PRNGKeyArray,
    params: Params,
    x: Visible,
    y: Labels,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1,
    mean_field: bool = False,
) -> tuple[Visible, Labels]:
    """The state after k ≥ 1 Gibbs steps from (x, y)."""
    return repeat(key, lambda key, xy: gibbs_step(key, params, *xy, units, hidden, mean_field=mean_field), (x, y), k)


def persistent_chain(
    key: PRNGKeyArray,
    params: Params,
    h: Hidden,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    like: Visible | None = None,
    k: int = 1,
    mean_field: bool = False,
) -> tuple[tuple[Visible, Labels], Hidden]:
    """The (x, y) and h after k steps of (x, y) ~ p(x, y | h), h ~ p(h | y, x): the chain of persistent CD."""

    def down(key: PRNGKeyArray, h: Hidden) -> tuple[Visible, Labels]:
        return _emit(key, params, h, units, like, mean_field)

    def up(key: PRNGKeyArray, xy: tuple[Visible, Labels]) -> Hidden:
        return rbm.hidden_sample(key, given_class(params, *xy), xy[0], units, hidden)

    return persist(key, down, up, h, k)


def sample_inputs(
    key: PRNGKeyArray,
    params: Params,
    start: Visible,
    y: Labels,
    units: Units = BERNOULLI,
    hidden: Family = BERNOULLI,
    *,
    k: int = 1000,
    mean_field: bool = False,
) -> Visible:
    """Draws from p(x | y) by k Gibbs steps from `start` with y clamped; `mean_field` ends on E[x | h]."""
    return rbm.sample(
        key, rbm.Stack((given_class(params, start, y),), units, hidden), start, k=k, mean_field=mean_field
    )
