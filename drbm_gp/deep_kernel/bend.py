"""Beyond the labels' range. No held-out label can say whether a slope goes on there, so the prior must.

A `Bend` is a term of the prior that is 0 at every label: at each end of each feature's range, the slope may change.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from drbm_gp._pytrees import Module, namespace
from drbm_gp.deep_kernel.inference import Known
from drbm_gp.deep_kernel.networks import Features, Inputs, apply
from drbm_gp.gp.linalg import inverse, product

# The variance of a change of slope: these shares of the squared slope at that end, of the squared change that the
# slope makes on its way there, and of that feature's share of the labels' variance. A range is the unit.
# These and the next were chosen on random problems, for the best interval score at a coverage of 90%.
_OF_SLOPE = 0.7
_OF_CHANGE = 0.3
_OF_LABELS = 4.0
# A warp is straight beyond the labels, but their growth may go on: by about this many times its curvature at their end.
_OF_CURVATURE = 1.3
# The slope at an end is that over this share of the range.
_END = 1 / 3
# The prior variance of the slopes of all the features together, under which the labels have a variance of 1.
_SLOPES = 12.0
# Half of that is shared evenly, and half by this power of each feature's correlation, which favours the few strongest.
_POWER = 6
# Lines are never exact, and leave at least this share of the labels' variance.
_LEAST_ERROR = 0.01
# Slopes need no more labels than this.
_MOST_LABELS = 256


class Bend(Module):
    """f gains Σⱼ εⱼ (sⱼ dⱼ + cⱼ dⱼ²), with ε ~ N(0, I). dⱼ(x) is how far a feature is beyond one end of its range.

    Attributes:
      low, high: the range of the labelled rows' features under the `network`.
      slopes, curvatures: s and c, for the lower ends and then the upper ones, in standardised units.
    """

    low: Float[Any, " features"]
    high: Float[Any, " features"]
    slopes: Float[Any, "*targets 2*features"]
    curvatures: Float[Any, "*targets 2*features"]
    network: Any = None

    def __call__(self, x: Inputs) -> Float[Any, "rows *targets"]:
        """Its variance at scaled rows."""
        return (self.loadings(self.distances(x)) ** 2).sum(axis=2).T.reshape(len(x), *self.slopes.shape[:-1])

    def distances(self, x: Inputs) -> Float[Any, "rows 2*features"]:
        f = apply(self.network, x)
        xp = namespace(f, self)
        return xp.maximum(xp.hstack([self.low - f, f - self.high]), 0).astype(self.slopes.dtype)

    def loadings(self, d: Float[Any, "rows 2*features"]) -> Float[Any, "targets rows 2*features"]:
        """sⱼ dⱼ + cⱼ dⱼ², for rows at these `distances`. After a whole range, few effects go on: d grows as its log."""
        slopes, curvatures = (part.reshape(-1, 1, d.shape[1]) for part in (self.slopes, self.curvatures))
        xp, width = namespace(self, d), self.high - self.low
        unit = xp.tile(_units(width), 2)
        d = xp.minimum(d, unit) + unit * xp.log(xp.maximum(d / unit, 1))
        return d * (slopes + curvatures * d)

    def covariance(
        self, d: Float[Any, "rows 2*features"], first: int | None = None
    ) -> Float[Any, "targets rows first"]:
        """That of each target, between those rows and the first of them."""
        loadings = self.loadings(d)
        return product(loadings, loadings[:, :first].mT)

    def reaching(self, d: Float[np.ndarray, "rows 2*features"]) -> "Bend":
        """For a range that takes in new labels at these `distances`."""
        below, above = np.split(d.max(axis=0, initial=0), 2)
        return self.replace(low=self.low - below, high=self.high + above)


def fit_bend(f: Features, y: Float[Any, "rows *targets"], known: Known, error: Any, curvature: Any) -> Bend:
    """For the features of standardised labels in a random order, which a model predicts with this squared `error`.

    `curvature` is d²y/dz² over dy/dz at the far end of their warp. The slopes at the ends are from a Bayesian linear
    model, with a broken line of three pieces for each feature.
    """
    xp = namespace(f, y, known)
    low = f.min(axis=0, where=known[:, None], initial=np.inf)
    high = f.max(axis=0, where=known[:, None], initial=-np.inf)
    width, unit = high - low, _units(high - low)
    f, columns, known = f[:_MOST_LABELS], y[:_MOST_LABELS].reshape(-1, y[0].size).T, known[:_MOST_LABELS]
    pieces = xp.stack([f - low, xp.minimum(f - low - _END * width, 0), xp.maximum(f - high + _END * width, 0)]) / unit

    def of_target(column: Float[Any, " rows"], error: Any, curvature: Any) -> Float[Any, "2 2*features"]:
        used = known & ~xp.isnan(column)
        basis = xp.where(used[:, None], pieces, 0)
        basis = (basis - basis.sum(axis=1, keepdims=True) / xp.maximum(used.sum(), 1)) * used[:, None]
        y = xp.where(used, column, 0)
        share = _relevance(basis[0], y)
        weighted = _SLOPES * share * basis
        K = product(weighted, basis.mT).sum(axis=0) + xp.fmax(error, _LEAST_ERROR) * xp.eye(len(f), dtype=f.dtype)
        A = np.linalg.inv(K) if xp is np else inverse(K)
        slope, *changes = product(product(A, y), weighted)
        change = xp.stack(changes)
        outwards = xp.stack([-(slope + change[0]), slope + change[1]])
        deviation = xp.sqrt(_OF_SLOPE * outwards**2 + _OF_CHANGE * change**2 + _OF_LABELS * share)
        growth = _OF_CURVATURE * xp.abs(curvature) * xp.maximum(xp.sign(curvature) * outwards, 0) ** 2
        return xp.where(width > 0, xp.stack([deviation / unit, growth / unit**2]), 0).reshape(2, -1)

    each = map(of_target, columns, *(xp.broadcast_to(part, len(columns)) for part in (error, curvature)))
    slopes, curvatures = xp.stack(list(each), axis=1).reshape(2, *y.shape[1:], -1).astype(y.dtype)
    return Bend(low, high, slopes, curvatures)


def _relevance(f: Features, y: Float[Any, " rows"]) -> Float[Any, " features"]:
    """Each centred feature's share of the prior."""
    xp, tiny = namespace(f, y), np.finfo(f.dtype).tiny
    strength = (product(y, f) / xp.sqrt(xp.sum(f**2, axis=0) * xp.sum(y**2) + tiny)) ** _POWER
    return (1 / len(strength) + strength / (strength.sum() + tiny)) / 2


def _units(width: Float[Any, " features"]) -> Float[Any, " features"]:
    """The ranges. A feature that hardly varies, as a corner pixel does, must not be taken to be steep."""
    xp = namespace(width)
    return xp.where(width > 0, xp.maximum(width, width.mean()), 1)
