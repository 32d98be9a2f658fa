"""Where a fitted model's members are evaluated.

Under `jit`, `grad` or `vmap` they are traced with everything else. Otherwise the rows stay on the host, where they may
be sparse or mapped from disk, and each member takes them a block at a time. Then memory grows only with the results,
and another choice of members compiles nothing.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from drbm_gp.data.gaps import DRAWS
from drbm_gp.deep_kernel import padding, widths
from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.networks import Then, as_network
from drbm_gp.engine.precision import computing_in
from drbm_gp.engine.rows import Rows, call_on_rows, map_rows, on_blocks

# The members that are on the device, by the identity of those on the host, which never change.
_RESIDENT: dict[int, Member] = {}


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


@contextlib.contextmanager
def computing(fitted: Fitted, rows: Any = None) -> Iterator[None]:
    """The model's own precision. A trace has its precision already, and one that is too low is an error."""
    if not is_traced(fitted, rows):
        with jax.core.eval_context(), computing_in(fitted.precision):
            yield
        return
    if fitted.precision == "float64" and not jax.enable_x64.value:
        raise ValueError(
            "this model was fitted in float64, and JAX would round it to float32, which can be far off: call jit, grad "
            "or vmap inside `with jax.enable_x64(True):`, or fit with precision='float32'"
        )
    yield


def as_rows(fitted: Fitted, rows: Any) -> Any:
    """A matrix with the model's columns."""
    if is_traced(fitted, rows):
        rows = jnp.asarray(rows)
    elif not scipy.sparse.issparse(rows):
        rows = np.asarray(rows)
    if rows.dtype.kind not in "biuf":
        raise ValueError("the rows must be numbers: an estimator's `encode` makes them of a table with text")
    width = rows.shape[-1] if fitted.scaling is None else len(fitted.scaling.families)
    if rows.shape[1:] != (width,):
        raise ValueError(f"the rows must be a matrix of {width} columns, not of shape {rows.shape}")
    return rows.tocsr() if scipy.sparse.issparse(rows) else rows


def each_member(function: Callable[[Member, Any], Any], fitted: Fitted, rows: Any, draw: Any = None) -> list[Any]:
    """`function(member, scaled rows)` for each member. Gaps get their mean, or else the `draw` of this number."""
    x = _scaled(fitted, rows, draw)
    if not isinstance(x, Rows):
        return [function(member, x) for member in fitted.members]
    return [_on_rows(function, resident(member, x.shape[1]), x) for member in fitted.members]


def _on_rows(function: Callable[[Member, Any], Any], member: Member, x: Rows) -> Any:
    """Padded features come from a program of their own, so that the GP's serves tables of any width."""
    network = member.model.network
    if not (isinstance(network, Then) and isinstance(network.head, widths.Zeros)):
        return map_rows(function, member, x)
    bare = member.replace(model=member.model._replace(network=None))
    features = network.head if network.network is None else on_blocks(network, len(x))
    return map_rows(function, bare, x, before=features)


def slip_sizes(fitted: Fitted, rows: Any) -> Any:
    """By how much each row's target is off if the slips near it are right."""
    return 0.0 if fitted.slips is None else on_scaled(fitted.slips, fitted, rows)


def on_scaled(function: Any, fitted: Fitted, rows: Any) -> Any:
    """A pytree that is called on the scaled rows."""
    x = _scaled(fitted, rows, None)
    return call_on_rows(function, x) if isinstance(x, Rows) else function(x)


def _scaled(fitted: Fitted, rows: Any, draw: Any) -> Any:
    if is_traced(fitted, rows):
        return rows if fitted.scaling is None else fitted.scaling(rows, draw)
    if fitted.scaling is not None:
        return fitted.scaling.rows(rows, draw=draw)
    return Rows((rows,), dtype=np.float32 if rows.dtype == np.float32 else np.dtype(fitted.precision).type)


def variance_over_draws(function: Callable[[Any, Any], Any], fitted: Fitted, rows: Any, like: Any) -> Any:
    """The variance of `function(rows, draw)` over the draws of their gaps, which is 0 for a complete row."""
    if fitted.scaling is None or fitted.scaling.gaps is None:
        return 0 * like
    if is_traced(fitted, rows):
        return jax.lax.cond(
            fitted.scaling.incomplete(rows).any(),
            lambda: jax.lax.map(lambda draw: function(rows, draw), jnp.arange(DRAWS)).var(axis=0, ddof=1),
            lambda: jnp.zeros_like(like),
        )
    variance = np.zeros_like(like)
    incomplete = fitted.scaling.incomplete_rows(rows)
    if len(incomplete):
        variance[incomplete] = np.var([function(rows[incomplete], draw) for draw in range(DRAWS)], axis=0, ddof=1)
    return variance


def resident(member: Member, columns: int) -> Member:
    """The member on the device, padded so that nearby numbers of labels and of features share their programs."""
    if id(member) not in _RESIDENT:
        network = as_network(member.model.network, columns, trained=False)
        if width := widths.width_for(member.model.kernel, member.basis.shape[1]):
            network = Then(network, widths.Zeros(width))
        kernel, basis = widths.widened(member.model.kernel, member.basis)
        model = member.model._replace(network=network, kernel=kernel)
        basis, posterior = padding.widened(basis, member.posterior)
        _RESIDENT[id(member)] = jax.device_put(Member(model, basis, posterior, calibration=member.calibration))
        weakref.finalize(member, _RESIDENT.pop, id(member))
    return _RESIDENT[id(member)]


def features_of(fitted: Fitted, rows: Any) -> list[Any]:
    """Each member's features of the rows, without padding."""
    each = each_member(_features, fitted, rows)
    return [f[:, -member.basis.shape[1] :] for member, f in zip(fitted.members, each, strict=True)]


def _features(member: Member, x: Any) -> Any:
    return member.model.features(x)
