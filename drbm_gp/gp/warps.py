"""Targets that are skewed or bounded: the GP models z = g(y), and its predictions are mapped back."""

from typing import Any

import numpy as np
from jaxtyping import Float

from drbm_gp._pytrees import Module, namespace
from drbm_gp.gp.links import Moments

__all__ = ["Warp"]

Values = Float[Any, "*shape"]

# Gauss–Hermite nodes and weights. A bound is a kink, which this many integrate to a hundredth of a deviation.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(48)
_WEIGHTS /= _WEIGHTS.sum()
# Stands for the power 0, which is the logarithm.
_LEAST_POWER = 1e-6


class Warp(Module):
    """g(y) = unit · (u^λ − 1) / λ for u = (y − origin) / unit between `least` and 1, and a straight line beyond.

    Within the labels' range that is Box and Cox's power. Beyond it a trend continues as a line, and not as an
    exponential. A negative `unit` suits a tail to the left. Each field may hold a value for each of several targets.

    Attributes:
      floor, ceiling: y stays within these, and piles up on them.
      floor_gives, ceiling_gives: 1 for a bound that is a guess. It gives way to a median that passes it.
      floor_slack, ceiling_slack: by how much the median must pass it first.
      least_width: the deviations that an `interval` keeps, even if it lies on a bound.
      is_stated: 1 if the bounds are the user's.
    """

    power: Any = 1.0
    origin: Any = -1.0
    unit: Any = 1.0
    least: Any = 1.0
    floor: Any = -np.inf
    ceiling: Any = np.inf
    floor_gives: Any = 0.0
    ceiling_gives: Any = 0.0
    floor_slack: Any = 0.0
    ceiling_slack: Any = 0.0
    least_width: Any = 0.0
    is_stated: Any = 0.0

    def __call__(self, y: Values) -> Values:
        """g(y)."""
        u = self._within_range(y)
        beyond = y - (self.origin + self.unit * u)  # In the units of y, so that the identity rounds nothing away.
        return self.unit * self._box_cox(u) + beyond * u ** (self.power - 1)

    def log_slope(self, y: Values) -> Values:
        """log g′(y), which turns a density of z into one of y."""
        xp = namespace(self, y)
        return (self.power - 1) * xp.log(self._within_range(y))

    def inverse(self, z: Values) -> Values:
        """g⁻¹(z), without the bounds."""
        xp, power = namespace(self, z), self._power
        t = xp.clip(z / self.unit, self._box_cox(self.least), 0)
        u = xp.exp(xp.log1p(power * t) / power)
        beyond = z - self.unit * t
        return (self.origin + self.unit * u) + beyond * u ** (1 - self.power)

    def targets(self, z: Values, centre: Values) -> Values:
        """The y of values z from a predictive distribution whose median is at `centre`."""
        return namespace(self, z, centre).clip(self.inverse(z), *self._bounds(centre))

    def interval(self, z: Moments, reach: Any) -> tuple[Values, Values]:
        """The y at this many deviations on either side of the mean."""
        xp, (floor, ceiling) = namespace(self, z), self._bounds(z.mean)
        lower, upper = (self.targets(z.mean + side * reach * z.deviation, z.mean) for side in (-1, 1))
        least = self.least_width * xp.minimum(reach, 1) * z.deviation / xp.exp(self.log_slope(upper))
        least = xp.minimum(least, ceiling - floor)
        return xp.minimum(lower, ceiling - least), xp.maximum(upper, floor + least)

    def moments(self, z: Moments) -> Moments:
        """The mean and variance of y for z ~ N(m, v), by quadrature."""
        xp = namespace(self, z)
        shape = (-1, *(1,) * xp.ndim(z.mean))
        nodes, weights = (part.reshape(shape).astype(z.mean.dtype) for part in (_NODES, _WEIGHTS))
        y = self.targets(z.mean + z.deviation * nodes, z.mean)
        mean = xp.sum(weights * y, axis=0)
        return Moments(mean, xp.sum(weights * (y - mean) ** 2, axis=0))

    def admitting(self, y: Float[np.ndarray, "labels *targets"]) -> "Warp":
        """Without a guessed bound that one of these labels passes. Raises a `ValueError` if it passes a stated one."""
        y = y.astype(np.result_type(self.floor))
        if np.any(np.abs(self.within_stated(y) - y) > 0):
            raise ValueError(f"a new target is outside the bounds, from {self.floor} to {self.ceiling}")
        floor = np.where(np.any(y < self.floor, axis=0), -np.inf, self.floor)
        return self.replace(floor=floor, ceiling=np.where(np.any(y > self.ceiling, axis=0), np.inf, self.ceiling))

    def within_stated(self, y: Values) -> Values:
        """y, held within the bounds if they were stated."""
        xp = namespace(self, y)
        return xp.where(self.is_stated > 0, xp.clip(y, self.floor, self.ceiling), y)

    @property
    def average_slope(self) -> Any:
        """That of g⁻¹ over the labels' range. At its far end, where g is 0, the slope is 1."""
        is_straight = self.least >= 1
        return (1 - self.least + is_straight) / (is_straight - self._box_cox(self.least))

    def _bounds(self, centre: Values) -> tuple[Values, Values]:
        xp, median = namespace(self, centre), self.inverse(centre)
        floor = self.floor - 2 * self.floor_gives * xp.maximum(self.floor - self.floor_slack - median, 0)
        return floor, self.ceiling + 2 * self.ceiling_gives * xp.maximum(median - self.ceiling - self.ceiling_slack, 0)

    @property
    def _power(self) -> Any:
        return namespace(self).maximum(self.power, _LEAST_POWER)

    def _within_range(self, y: Values) -> Values:
        """u, held between `least` and 1."""
        return namespace(self, y).clip((y - self.origin) / self.unit, self.least, 1)

    def _box_cox(self, u: Values) -> Values:
        xp = namespace(self, u)
        return xp.expm1(self._power * xp.log(u)) / self._power
