"""What a campaign is after: targets to maximise or minimise, and bounds on others."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from drbm_gp._names import match, suggest
from drbm_gp._pytrees import namespace
from drbm_gp.gp.improvement import undominated

_SIGNS = {"maximize": 1.0, "maximise": 1.0, "minimize": -1.0, "minimise": -1.0}
_SCREENS = {"screen_high": 1.0, "screen_low": -1.0}
_SIGNS |= _SCREENS
# The hypervolume's cost grows as the points of the front to the power of the objectives less one.
_MOST_OBJECTIVES = 3
# The rows that are compared with one another at a time.
_BLOCK = 1024
_WORDS = "'maximize', 'minimize', 'screen_high', 'screen_low'"
_WAYS = f"{_WORDS}, or a bound such as ('<', 2), ('>', 2) or (1, 2)"


class Goals(NamedTuple):
    """The positions of the `targets`: first the objectives, which have `signs`, and then those with bounds.

    It `screens` if it is after many of the best rows of a pool.
    """

    targets: tuple[int, ...]
    signs: Float[np.ndarray, " objectives"]
    lower: Float[np.ndarray, " bounded"]
    upper: Float[np.ndarray, " bounded"]
    screens: bool = False

    @classmethod
    def of(cls, goal: Any, names: Sequence[Any] | None) -> "Goals":
        """From "maximize" or "minimize", or a mapping from the `names` of several targets to those or to bounds."""
        if not isinstance(goal, Mapping):
            if not (isinstance(goal, str) and goal in _SIGNS):
                raise ValueError(f"goal must be 'learn', {_WORDS} or a dict of targets, not {goal!r}")
            if names is not None:
                raise ValueError(f"this model has {len(names)} targets: name each that counts, as in {names[0]}:{goal}")
            goal = {0: goal}
        if names is None and len(goal) > 1:
            raise ValueError(f"the goal names {len(goal)} targets, and this model has one: fit it to all of them")
        ways = {0 if names is None else _position(name, names): way for name, way in goal.items()}
        if len(ways) < len(goal):
            raise ValueError("the goal names one target twice")
        signs = {j: _SIGNS[way] for j, way in ways.items() if isinstance(way, str) and way in _SIGNS}
        bounds = {j: _bounds(way) for j, way in ways.items() if j not in signs}
        if not 1 <= len(signs) <= _MOST_OBJECTIVES:
            raise ValueError(
                f"a goal maximises or minimises 1 to {_MOST_OBJECTIVES} targets, not {len(signs)}; others take bounds"
            )
        screens = any(ways[j] in _SCREENS for j in signs)
        if screens and len(signs) > 1:
            raise ValueError("screening is for one target: give the others bounds")
        lower, upper = np.reshape([*bounds.values()], (-1, 2)).T
        return cls((*signs, *bounds), np.array([*signs.values()]), lower, upper, screens)

    def objectives(self, y: Float[Any, "rows targets"]) -> Float[Any, "rows objectives"]:
        """Those columns of all a model's targets."""
        return y[:, np.array(self.targets)[: len(self.signs)]]

    def are_met(self, y: Float[Any, "rows targets"]) -> Bool[Any, " rows"]:
        """Which rows keep the bounds, and have a value for each objective."""
        bounded = y[:, np.array(self.targets)[len(self.signs) :]]
        has_values = ~namespace(y).isnan(self.objectives(y)).any(axis=1)
        return has_values & ((self.lower <= bounded) & (bounded <= self.upper)).all(axis=1)

    def front(self, y: Float[np.ndarray, "rows targets"]) -> np.ndarray:
        """The positions of the rows on the Pareto front of those, the best in the first objective first."""
        gains, rows = self.signs * self.objectives(y), np.flatnonzero(self.are_met(y))
        front = rows[:0]
        for start in range(0, len(rows), _BLOCK):
            front = np.r_[front, rows[start : start + _BLOCK]]
            front = front[undominated(gains[front])]
        return front[np.argsort(-gains[front, 0], kind="stable")]


def _position(name: Any, names: Sequence[Any]) -> int:
    known = list(map(str, names))
    if (found := match([str(name)], known)[0]) is None:
        raise ValueError(f"the goal names {name!r}, which is no target of this model; {suggest(str(name), known)}")
    return found


def _bounds(way: Any) -> tuple[float, float]:
    match way:
        case ("<" | "<=", numbers.Real() as upper):
            bounds = -np.inf, float(upper)
        case (">" | ">=", numbers.Real() as lower):
            bounds = float(lower), np.inf
        case (numbers.Real() as lower, numbers.Real() as upper):
            bounds = float(lower), float(upper)
        case _:
            raise ValueError(f"a target's goal is {_WAYS}, not {way!r}")
    if not bounds[0] < bounds[1]:
        raise ValueError(f"nothing lies within the bound {way!r}")
    return bounds
