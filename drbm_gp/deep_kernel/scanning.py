"""Where to start L-BFGS. The evidence has a broad optimum at which all is noise, beside a narrow one that is right."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial.distance import pdist, squareform

from drbm_gp import gp
from drbm_gp._pytrees import leaves_named, map_named
from drbm_gp.deep_kernel import widths
from drbm_gp.deep_kernel.model import DeepKernel
from drbm_gp.engine.compiling import jit
from drbm_gp.engine.memory import padded, real_rows
from drbm_gp.gp.profile import profile_evidence

Points = Float[np.ndarray, "n dims"]
Targets = Float[np.ndarray, "n *functions"]

# The rows and length scales of a scan, which costs an eigendecomposition for each, and the columns that ARD scans.
_ROWS, _SCALES, _COLUMNS = 256, 12, 2
_RATIOS = np.geomspace(1e-4, 10, 11)
# Factors on a graph kernel's κ.
_SMOOTHER = (1, 0.03, 1e-4)
# A column that is scanned by itself starts beside others with this many times the total variance as their β.
_REMOTE = 20.0


def started(model: DeepKernel, x: Points, y: Targets) -> DeepKernel:
    """The model with what it left open taken from the data, in the dtype of y.

    β is the total variance of x, at which typical pairs have correlation 1/e, and a period is the strongest
    one in y.
    """
    defaults = {
        "log_beta": lambda: math.log(x.var(axis=0).sum() or 1.0),
        "log_noise": lambda: math.log(0.1),
        "log_variances": lambda: np.full(5, math.log(0.2)),
        "log_shares": lambda: np.zeros(x.shape[1]),
        "log_widths": lambda: np.zeros(2),
        "log_period": lambda: np.log([_period(column, y) for column in x.T]),
    }
    fill: Any = {name: lambda leaf, f=f: f() if leaf is None else leaf for name, f in defaults.items()}
    return jax.tree.map(lambda leaf: np.asarray(leaf, y.dtype), map_named(model, **fill))


def spherical_starts(model: DeepKernel, x: Points, y: Targets, overtones: bool) -> Iterator[DeepKernel]:
    """The best of a grid on a random sample of the rows, and on a neighbourhood, which shows finer detail.

    With `overtones`, the periods may be a half or a third of the true ones.
    """
    samples = [_sample(len(x))]
    if len(x) > _ROWS:
        samples.append(np.argsort(np.sum((x - x[samples[0][0]]) ** 2, axis=1))[:_ROWS])
    factors = itertools.product(
        (1, 2, 3) if overtones else (1,), _SMOOTHER if leaves_named(model, "log_kappa") else (1,)
    )
    for period, kappa in np.log(list(factors)).astype(y.dtype):
        start = map_named(model, log_period=lambda p, m=period: p + m, log_kappa=lambda k, m=kappa: k + m)
        for rows in samples:
            yield from _scan(start, x[rows], y[rows], np.zeros(x.shape[1], bool))


def ard_starts(model: DeepKernel, x: Points, y: Targets) -> Iterator[DeepKernel]:
    """The best of a grid on each of the columns along which y is smoothest, and on those together."""
    rows, many = _sample(len(x)), _sample(len(x), 4 * _ROWS)
    steps = np.diff(y[many][np.argsort(x[many], axis=0, kind="stable")], axis=0)
    smoothest = np.argsort(np.mean(steps.reshape(len(steps), x.shape[1], y[0].size) ** 2, axis=(0, 2)))[:_COLUMNS]
    for columns in [*smoothest[:, None], smoothest]:
        yield from _scan(model, x[rows], y[rows], ~np.isin(np.arange(x.shape[1]), columns))


def _sample(n: int, size: int = _ROWS) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[:size]


def _scan(model: DeepKernel, x: Points, y: Targets, remote: np.ndarray) -> Iterator[DeepKernel]:
    """The best start with a β from the distance between neighbours to beyond the data; none if nothing varies."""
    d = squareform(pdist(x[:, ~remote], "sqeuclidean"))
    if not (d.any() and y.any()):
        return
    betas = np.geomspace(np.median(np.min(d, axis=1, where=d > 0, initial=np.inf)) / 3, 8 * d.mean(), _SCALES)
    grid = np.log(np.where(remote, _REMOTE * x.var(axis=0).sum(), betas[:, None])).astype(y.dtype)
    wide_kernel, wide = widths.widened(model.kernel, padded(x))
    wide_grid = np.pad(grid, ((0, 0), (wide.shape[1] - x.shape[1], 0)), "edge")
    evidence, alpha = jax.device_get(
        _evidence_on_grid(wide_kernel, wide, padded(y.reshape(len(y), -1)), real_rows(len(y)), wide_grid)
    )
    i, j = np.unravel_index(np.argmax(np.nan_to_num(evidence, nan=-np.inf)), evidence.shape)
    size = alpha[i, j] * model.likelihood.latent_scale**2
    kernel = _amplified(_stretched(model.kernel, grid[i]), math.log(size))
    yield map_named(model._replace(kernel=kernel), log_noise=lambda _: np.log(alpha[i, j] * _RATIOS[j]))


def _stretched(kernel: gp.Kernel, log_beta: Float[Any, " dims"]) -> gp.Kernel:
    """The kernel at unit variance and this β."""
    return map_named(kernel, log_alpha=lambda a: 0 * a, log_beta=lambda b: log_beta if np.ndim(b) else log_beta[0])


def _amplified(kernel: Any, log_factor: float) -> gp.Kernel:
    if isinstance(kernel, gp.kernels.Sum | gp.kernels.Product):
        both = isinstance(kernel, gp.kernels.Sum)
        return type(kernel)(_amplified(kernel.first, log_factor), _amplified(kernel.second, both * log_factor))
    return map_named(kernel, log_alpha=lambda a: a + log_factor)


@jit
def _evidence_on_grid(
    kernel: gp.Kernel, x: Array, y: Array, real: Array, grid: Float[Array, "scales dims"]
) -> tuple[Array, Array]:
    ratios = jnp.asarray(_RATIOS, y.dtype)
    return jax.lax.map(lambda log_beta: profile_evidence(_stretched(kernel, log_beta)(x), y, ratios, real), grid)


def _period(t: Float[np.ndarray, " n"], y: Targets) -> float:
    """The peak of the Lomb–Scargle periodogram of y, less its trend, among periods of over two mean steps."""
    import scipy.signal  # It takes as long to import as a small fit.

    rows = _sample(len(t), 2 * _ROWS)
    if (steps := len(np.unique(t)) - 1) < 4:
        return 4 * np.ptp(t) or 1.0
    frequencies = np.arange(0.5, steps / 2, 0.1) * 2 * np.pi / np.ptp(t)
    t, y = t[rows] - t.mean(), y.reshape(len(y), -1)[rows, 0]
    y = y - np.polyval(np.polyfit(t, y, 1), t)
    power = [scipy.signal.lombscargle(t, y, part) for part in np.array_split(frequencies, 1 + steps // 1000)]
    return 2 * np.pi / frequencies[np.argmax(np.concatenate(power))]
