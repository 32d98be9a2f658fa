"""Values, taken from the data, for the parameters that a model leaves open."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp import gp
from drbm_gp._pytrees import map_named
from drbm_gp.deep_kernel.inference import Known, Targets, filled, where_rows
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features, Inputs, apply, as_network
from drbm_gp.engine.precision import current_dtype
from drbm_gp.gp.linalg import Scalar

# The parameters that may be None until a model has seen its data.
OPEN_PARAMETERS = "log_beta", "log_noise", "log_variances", "log_shares", "log_widths", "log_period"
# The share of the targets' variance that starts as noise.
_NOISE_SHARE = 0.1
# A periodogram's peak is one cycle wide, over the whole span, and is sampled this finely.
_CYCLE_STEP = 0.1
# The labels of a periodogram, whose cost is these times five frequencies for each row.
_PERIODOGRAM_LABELS = 512
# Fewer different values than this show no period.
_FEWEST_FOR_PERIOD = 5


def init(model: DeepKernel, x: Inputs, y: Targets, *, known: Known | None = None) -> DeepKernel:
    """The model with an array of floats for every parameter, and no other leaf, so that any optax loop can train it.

    What it leaves open comes from the data. β is the total variance of the features, at which typical pairs have
    correlation 1/e. The noise is a tenth of the variance of y, and a period is the strongest one in y. A module of
    your own is wrapped, and `model.network.module` gives it back.

    >>> from drbm_gp import deep_kernel
    >>> model = deep_kernel.init(deep_kernel.DeepKernel(), jnp.array([[-2.0], [2.0]]), jnp.array([0.0, 20.0]))
    >>> print(f"{model.kernel.beta:.1f} {model.likelihood.noise:.1f}")
    4.0 10.0
    """
    x, y = filled(jnp.asarray(x), known), jnp.asarray(y, current_dtype())
    known = jnp.ones(len(y), bool) if known is None else known
    model = model._replace(network=as_network(model.network), mean=as_network(model.mean))
    f = apply(model.network, x).astype(y.dtype)
    scale = model.likelihood.location(where_rows(known, y, jnp.nan))[1]
    return with_defaults(model, f, plain_targets(model.likelihood, y, known), known, jnp.mean(jnp.square(scale)))


def with_defaults(
    model: DeepKernel, f: Features, y: Float[Array, "rows columns"], known: Known, variance: Any = 1.0
) -> DeepKernel:
    """`init` for the features f and the `plain_targets` y, whose `variance` is given."""
    defaults = {
        "log_beta": lambda: jnp.log(total_variance(f, known)),
        "log_noise": lambda: jnp.log(_NOISE_SHARE * variance),
        "log_variances": lambda: jnp.full(5, math.log(0.2)),
        "log_shares": lambda: jnp.zeros(f.shape[1]),
        "log_widths": lambda: jnp.zeros(2),
        "log_period": lambda: jnp.log(jax.lax.map(lambda t: _period(t, y[:, 0], known), f.T)),
    }
    fill: Any = {name: lambda leaf, make=make: make() if leaf is None else leaf for name, make in defaults.items()}
    parts = map_named((model.kernel, model.likelihood), **fill)
    kernel, likelihood = jax.tree.map(lambda leaf: jnp.asarray(leaf, y.dtype), parts)
    return model._replace(kernel=kernel, likelihood=likelihood)


def plain_targets(likelihood: gp.Likelihood, y: Targets, known: Known) -> Float[Array, "rows columns"]:
    """Stand-ins for the labels, for what is chosen by least squares. They are 0 where no label is known."""
    return jnp.nan_to_num(likelihood.plain(where_rows(known, y, jnp.nan))).reshape(len(y), -1)


def total_variance(f: Features, known: Known) -> Scalar:
    """Σₖ Var[fₖ] over the known rows; 1 if they are all alike."""
    total = jnp.var(f - f[known.argmax()], axis=0, where=known[:, None]).sum()
    return jnp.where(total > 0, total, 1)


def _period(t: Float[Array, " rows"], y: Float[Array, " rows"], known: Known) -> Scalar:
    """The peak of the periodogram of y, less its trend, among periods of over two mean steps.

    The power at a frequency is the variance that a sine and a cosine explain by least squares, as for Lomb and Scargle.
    """
    ordered = jnp.sort(filled(t, known))
    span, steps = ordered[-1] - ordered[0], jnp.count_nonzero(jnp.diff(ordered))
    cycles = jnp.arange(0.5, len(t) / 2 + 1, _CYCLE_STEP, dtype=t.dtype)
    # A fixed shuffle, since evenly spaced labels would alias the short periods.
    rows = jnp.argsort(jax.random.uniform(jax.random.key(0), known.shape) + ~known)[:_PERIODOGRAM_LABELS]
    used = known[rows]
    t, y = ((a[rows] - a[rows].mean(where=used)) * used for a in (t, y))
    y -= t * (t @ y) / (t @ t)

    def power(count: Scalar) -> Scalar:
        c, s = (wave(2 * math.pi * count * t / span) * used for wave in (jnp.cos, jnp.sin))
        explained = (s @ s) * (c @ y) ** 2 - 2 * (c @ s) * (c @ y) * (s @ y) + (c @ c) * (s @ y) ** 2
        return jnp.where(count < steps / 2, explained / ((c @ c) * (s @ s) - (c @ s) ** 2), 0)

    best = cycles[jnp.nan_to_num(jax.lax.map(power, cycles, batch_size=256)).argmax()]
    return jnp.where(steps + 1 >= _FEWEST_FOR_PERIOD, span / best, jnp.where(span > 0, 4 * span, 1))
