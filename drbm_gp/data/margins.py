"""How far rows can move before their labels stop being true."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

_PROBED_ROWS = 1000


def margins(x: Float[np.ndarray, "rows columns"], y: Float[np.ndarray, "rows targets"]) -> Float[np.ndarray, " probed"]:
    """(‖x − o‖² − ‖x − s‖²) / 2‖o − s‖, for the nearest row s with a like target and the nearest o with an unlike one.

    That is the distance to the plane between the two, and is negative on the wrong side. Targets are unlike if they
    are further apart than their root mean square distance from the mean, and alike within half of that.
    """
    probed = np.random.default_rng(0).permutation(len(x))[:_PROBED_ROWS]
    centred = x - x[0].astype(float)
    lengths = np.sum(centred**2, axis=1)
    d, gap = lengths[probed, None] + lengths - 2 * centred[probed] @ centred.T, cdist(y[probed], y)
    spread, apart = np.sqrt(y.var(axis=0).sum()), d > 1e-5 * d.mean()
    like, unlike = (np.where(apart & chosen, d, np.inf) for chosen in (gap <= spread / 2, gap > spread))
    between = np.linalg.norm(x[unlike.argmin(axis=1)] - x[like.argmin(axis=1)], axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = (unlike.min(axis=1) - like.min(axis=1)) / (2 * between)
    return found[np.isfinite(found)]
