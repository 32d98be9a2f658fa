"""Where to start L-BFGS. The evidence has a broad optimum at which all is noise, beside a narrow one that is right."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from drbm_gp import gp
from drbm_gp._pytrees import leaves_named, map_named, stacked
from drbm_gp.deep_kernel.fitting.labels import Labels
from drbm_gp.deep_kernel.inference import Known
from drbm_gp.deep_kernel.initialising import total_variance
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.deep_kernel.networks import Features
from drbm_gp.gp.linalg import Scalar
from drbm_gp.gp.marginalising import at_each_noise

Columns = Bool[Array, " features"]

# A grid costs an eigendecomposition of these rows for each of these length scales.
_ROWS = 256
_SCALES = 12
# A periodogram's peak may be an overtone, with a half or a third of the true period.
_PERIOD_FACTORS = 1, 2, 3
# From a graph kernel's usual smoothness to one that is nearly constant on each cluster.
_KAPPA_FACTORS = 1, 0.03, 1e-4
# ARD tries this many columns alone, each beside others whose β is this many times the total variance.
_COLUMNS = 2
_REMOTE = 20.0


def spherical_starts(model: DeepKernel, f: Features, labels: Labels, overtones: bool) -> DeepKernel:
    """The best of a grid on a random sample of the rows, and on a neighbourhood, which shows finer detail.

    The labels are `plain_targets`. The leaves of the result have an axis of starts.
    """
    samples = [labels.sample(_ROWS)]
    if len(f) > _ROWS:
        distances = jnp.sum((f - f[samples[0][0]]) ** 2, axis=1)
        samples.append(jnp.argsort(jnp.where(labels.known, distances, jnp.inf))[:_ROWS])
    periods = _PERIOD_FACTORS if overtones else (1,)
    kappas = _KAPPA_FACTORS if leaves_named(model.kernel, "log_kappa") else (1,)
    grids = [
        (map_named(model.kernel, log_period=lambda p, by=period: p + by, log_kappa=lambda k, by=kappa: k + by), rows)
        for period, kappa in np.log(list(itertools.product(periods, kappas))).tolist()
        for rows in samples
    ]
    every = jnp.ones(f.shape[1], bool)
    return jax.lax.map(lambda grid: _best(model._replace(kernel=grid[0]), f, labels, grid[1], every), stacked(grids))


def ard_starts(model: DeepKernel, f: Features, labels: Labels) -> DeepKernel:
    """The best of a grid on each of the columns along which y is smoothest, and on those together."""
    many = labels.sample(4 * _ROWS)
    y, known = labels.y[many], labels.known[many]

    def roughness(column: Float[Array, " rows"]) -> Scalar:
        order = jnp.argsort(jnp.where(known, column, jnp.inf))
        return jnp.sum(jnp.diff(y[order], axis=0) ** 2, where=known[order][1:, None])

    smoothest = jnp.argsort(jax.lax.map(roughness, f[many].T))[:_COLUMNS]
    alone = smoothest[:, None] == jnp.arange(f.shape[1])
    choices = jnp.vstack([alone, alone.any(axis=0)])
    return jax.lax.map(lambda columns: _best(model, f, labels, labels.sample(_ROWS), columns), choices)


def _best(model: DeepKernel, f: Features, labels: Labels, rows: Int[Array, " some"], columns: Columns) -> DeepKernel:
    """The model at the β of these columns, the variance and the noise that have most evidence on these rows."""
    f, y, known = f[rows], labels.y[rows], labels.known[rows]
    grid = jnp.where(columns, _scales(f * columns, known)[:, None], jnp.log(_REMOTE * total_variance(f, known)))
    if not leaves_named(model.kernel, "log_beta"):
        grid = grid[:1]
    found = jax.lax.map(lambda log_beta: at_each_noise(_stretched(model.kernel, log_beta)(f), y, known)[:3], grid)
    log_joint, signal, noise = found
    best = jnp.unravel_index(jnp.nan_to_num(log_joint, nan=-jnp.inf).argmax(), log_joint.shape)
    log_alpha = jnp.log(signal[best] * model.likelihood.latent_scale**2)
    kernel = _amplified(_stretched(model.kernel, grid[best[0]]), log_alpha)
    likelihood = map_named(model.likelihood, log_noise=lambda _: jnp.log(noise[best]))
    return model._replace(kernel=kernel, likelihood=likelihood)


def _scales(f: Features, known: Known) -> Float[Array, " scales"]:
    """Values of log β, from under the usual squared distance between neighbours to beyond the data."""
    d, spread = gp.squared_distances(f), total_variance(f, known)
    is_apart = known[:, None] & known & (d > 100 * jnp.finfo(d.dtype).eps * spread)
    nearest = jnp.sort(d.min(axis=1, where=is_apart, initial=jnp.inf))[known.sum() // 2]
    return jnp.linspace(jnp.log(jnp.minimum(nearest, spread) / 3), jnp.log(16 * spread), _SCALES)


def _stretched(kernel: gp.Kernel, log_beta: Float[Any, " dims"]) -> gp.Kernel:
    """The kernel at unit variance and this β."""
    return map_named(kernel, log_alpha=lambda a: 0 * a, log_beta=lambda b: log_beta if np.ndim(b) else log_beta[0])


def _amplified(kernel: Any, log_factor: Any) -> gp.Kernel:
    if isinstance(kernel, gp.kernels.Sum | gp.kernels.Product):
        both = isinstance(kernel, gp.kernels.Sum)
        return type(kernel)(_amplified(kernel.first, log_factor), _amplified(kernel.second, both * log_factor))
    return map_named(kernel, log_alpha=lambda a: a + log_factor)
