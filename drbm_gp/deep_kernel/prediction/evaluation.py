"""Where a fitted model's members are evaluated.

Under `jit`, `grad` or `vmap` they are traced with everything else. Otherwise the rows stay on the host, where they may
be sparse or mapped from disk, and each member takes them a block at a time. Then memory grows only with the results,
and another choice of members compiles nothing.
"""

import contextlib
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from drbm_gp import gp
from drbm_gp._pytrees import leaves_of_type
from drbm_gp.data.gaps import DRAWS
from drbm_gp.deep_kernel.bend import Bend
from drbm_gp.deep_kernel.fitted import Fitted, Member
from drbm_gp.deep_kernel.networks import Wrapped, as_network, flattened
from drbm_gp.engine.memory import padded
from drbm_gp.engine.precision import computing_in
from drbm_gp.engine.rows import Rows
from drbm_gp.engine.stages import is_tracing, over_rows

# The parts of models that are on the device, by the identity of those on the host, which never change.
_RESIDENT: dict[int, Any] = {}


def _has_tracers(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


@contextlib.contextmanager
def computing(fitted: Fitted, rows: Any = None) -> Iterator[None]:
    """The model's own precision, and the host, unless it or the rows are traced.

    A trace has its precision already, and one that is too low is an error.
    """
    if not _has_tracers(fitted, rows):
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
    if _has_tracers(fitted, rows):
        rows = jnp.asarray(rows)
    elif not scipy.sparse.issparse(rows):
        rows = np.asarray(rows)
    if rows.dtype.kind not in "biuf":
        raise ValueError("the rows must be numbers: an estimator's `encode` makes them of a table with text")
    for network in leaves_of_type([member.model.network for member in fitted.members], Wrapped):
        rows = flattened(rows, network.shape)
    width = rows.shape[-1] if fitted.scaling is None else len(fitted.scaling.families)
    if rows.shape[1:] != (width,):
        raise ValueError(f"the rows must be a matrix of {width} columns, not of shape {rows.shape}")
    return rows.tocsr() if scipy.sparse.issparse(rows) else rows


def each_member(function: Callable[[Member, Any], Any], fitted: Fitted, rows: Any, draw: Any = None) -> list[Any]:
    """`function(member, scaled rows)` for each member. Gaps get their mean, or else the `draw` of this number."""
    x = _scaled(fitted, rows, draw)
    return [over_rows(function, resident(member), x) for member in fitted.members]


def outlier_sizes(fitted: Fitted, rows: Any) -> Any:
    """By how much each row's target is off if the outliers near it are right."""
    return 0.0 if fitted.outliers is None else on_scaled(fitted.outliers, fitted, rows)


def bend_variance(fitted: Fitted, rows: Any) -> Any:
    """What lying beyond the labels' range adds to each row's latent variance."""
    return 0.0 if fitted.bend is None else on_scaled(fitted.bend, fitted, rows)


def bend_distances(fitted: Fitted, rows: Any) -> Any:
    """How far each row is beyond each end of that range."""
    return over_rows(Bend.distances, _on_device(fitted.bend), _scaled(fitted, rows, None))


def noise_ratio(fitted: Fitted, rows: Any, mean: Any) -> Any:
    """The variance of each row's noise over the usual one, given its latent mean."""
    if (uneven := fitted.uneven_noise) is None:
        return 1.0
    steps = uneven.along_features
    ratio = uneven.along_target(mean) + (0 if steps is None else on_scaled(steps, fitted, rows))
    return ratio.clip(min=0)  # A sum of steps up and down may round to less.


def on_scaled(function: Any, fitted: Fitted, rows: Any) -> Any:
    """A pytree that is called on the scaled rows."""
    return over_rows(operator.call, _on_device(function), _scaled(fitted, rows, None))


def _scaled(fitted: Fitted, rows: Any, draw: Any) -> Any:
    if is_tracing():
        return rows if fitted.scaling is None else fitted.scaling(rows, draw)
    if fitted.scaling is not None:
        return fitted.scaling.rows(rows, draw=draw)
    return Rows((rows,), dtype=np.float32 if rows.dtype == np.float32 else np.dtype(fitted.precision).type)


def variance_over_draws(function: Callable[[Any, Any], Any], fitted: Fitted, rows: Any, like: Any) -> Any:
    """The variance of `function(rows, draw)` over the draws of their gaps, which is 0 for a complete row."""
    if fitted.scaling is None or fitted.scaling.gaps is None:
        return 0 * like
    if is_tracing():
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


def resident(member: Member) -> Member:
    """The member on the device, padded so that nearby numbers of labels share their programs. A trace has its own."""
    return _on_device(member, _lean)


def _lean(member: Member) -> Member:
    model = member.model._replace(network=as_network(member.model.network))
    weights, root = member.posterior
    posterior = gp.Posterior(padded(weights, -1, mode="constant"), padded(root, -2, -1, mode="constant"))
    return Member(model, padded(member.basis), posterior, calibration=member.calibration)


def _on_device(part: Any, prepare: Callable[[Any], Any] = lambda part: part) -> Any:
    if is_tracing():
        return part
    if id(part) not in _RESIDENT:
        _RESIDENT[id(part)] = jax.device_put(prepare(part))
        weakref.finalize(part, _RESIDENT.pop, id(part))
    return _RESIDENT[id(part)]


def features_of(fitted: Fitted, rows: Any) -> list[Any]:
    """Each member's features of the rows."""
    return each_member(_features, fitted, rows)


def _features(member: Member, x: Any) -> Any:
    return member.model.features(x)
