"""Where to start L-BFGS. The evidence has a broad optimum at which all is noise, beside a narrow one that is right."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial.distance import pdist, squareform

from drbm_gp.gp.kernels import kernel_from_distances
from drbm_gp.gp.profile import profile_evidence

_ROWS, _SCALES, _COLUMNS = 256, 12, 2
_RATIOS = np.geomspace(1e-4, 10, 11)
# A column that is scanned by itself starts beside others with this many times the total variance as their β.
_REMOTE = 20.0


class Start(NamedTuple):
    """α, β and σ²."""

    alpha: float
    beta: float | Float[np.ndarray, " dims"]
    noise: float


def spherical_starts(x: Float[np.ndarray, "n dims"], y: Float[np.ndarray, "n *functions"]) -> list[Start]:
    """The best of a grid on a random sample of the rows, and on a neighbourhood, which shows finer detail."""
    samples = [_sample(len(x))]
    if len(x) > _ROWS:
        samples.append(np.argsort(np.sum((x - x[samples[0][0]]) ** 2, axis=1))[:_ROWS])
    return [start for rows in samples for start in _scan(x[rows], y[rows])]


def ard_starts(x: Float[np.ndarray, "n dims"], y: Float[np.ndarray, "n *functions"]) -> list[Start]:
    """The best of a grid on each of the columns along which y is smoothest, and on those together."""
    rows, starts = _sample(len(x)), []
    shuffled = np.random.default_rng(0).permutation(len(x))[: 4 * _ROWS]
    steps = np.diff(y[shuffled][np.argsort(x[shuffled], axis=0, kind="stable")], axis=0)
    smoothest = np.argsort(np.mean(steps.reshape(len(steps), x.shape[1], -1) ** 2, axis=(0, 2)))[:_COLUMNS]
    for columns in [*smoothest[:, None], smoothest]:
        for start in _scan(x[np.ix_(rows, columns)], y[rows]):
            beta = np.full(x.shape[1], _REMOTE * x.var(axis=0).sum())
            beta[columns] = start.beta
            starts.append(start._replace(beta=beta))
    return starts


def _sample(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[:_ROWS]


def _scan(x: Float[np.ndarray, "n dims"], y: Float[np.ndarray, "n *functions"]) -> list[Start]:
    """The best start with a β from the distance between neighbours to beyond the data; none if nothing varies."""
    d = squareform(pdist(x, "sqeuclidean"))
    if not (d.any() and y.any()):
        return []
    betas = np.geomspace(np.median(np.min(d, axis=1, where=d > 0, initial=np.inf)) / 3, 8 * d.mean(), _SCALES)
    arguments = (a.astype(y.dtype) for a in (d, y.reshape(len(y), -1), betas, _RATIOS))
    evidence, alpha = jax.device_get(_price(*arguments))
    i, j = np.unravel_index(np.argmax(np.nan_to_num(evidence, nan=-np.inf)), evidence.shape)
    return [Start(alpha[i, j], betas[i], alpha[i, j] * _RATIOS[j])]


@jax.jit
def _price(d: Array, y: Array, betas: Array, ratios: Array) -> tuple[Array, Array]:
    return jax.lax.map(lambda beta: profile_evidence(kernel_from_distances(d / beta), y, ratios), betas)
