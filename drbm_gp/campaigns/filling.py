"""Points that fill a space, also where its rule admits only a sliver of the cube."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from drbm_gp._pytrees import namespace
from drbm_gp.campaigns.space import Space, Unit

# A search starts from this many points, and makes do with a quarter of them.
_POINTS = 1024
# The even draws that are tried in turn.
_TRIES = 2**10, 2**14, 2**18
# Once every point has come up this many times on average, there are no others.
_REPEATS = 64
# The draws near the cube's faces. Any one face that leaves three of twenty ranges free comes up about once.
_ON_FACES = 2**16
# The steps of a walk, for each axis. A walker has then moved along every one.
_STEPS_PER_AXIS = 10
# The lengths of a step, as shares of a range.
_STEP_LENGTHS = 0.02, 0.06, 0.2


class Filling(NamedTuple):
    """Different points that meet the rule, and whether the space has no others."""

    points: Unit
    is_complete: bool


def fill(rng: np.random.Generator, space: Space, more: int, known: Unit | None = None) -> Filling:
    """About a thousand points and this many `more`, in an order in which the first of them fill the space as well.

    They are Sobol points, if enough of those meet the rule. Otherwise walkers spread through what the rule allows.
    They set out from those that do, from the `known` points, and from points on the faces of the cube.
    """
    sobol, wanted = scipy.stats.qmc.Sobol(len(space.names), rng=rng), _POINTS + more
    for tries in _TRIES:
        u = sobol.reset().random_base2(math.ceil(math.log2(tries + more)))
        different = _different(space, u)
        points = different[space.allows(different)]
        is_complete = _REPEATS * len(different) < len(u)
        if is_complete or len(points) >= _POINTS / 4 + more:
            return Filling(_some(points, len(different))[:wanted], is_complete and len(points) <= wanted)
    others = np.vstack([_on_faces(rng, len(space.names)), u[:0] if known is None else known])
    starts = _some(np.vstack([points, others[space.allows(others)]]), len(different) + len(others))
    walkers = walked(rng, space, rng.choice(starts, 2 * wanted), _STEPS_PER_AXIS * len(space.names))
    return Filling(_different(space, np.vstack([points, walkers, starts]))[:wanted], False)


def moved(rng: np.random.Generator, points: Unit) -> Unit:
    """Each point after one of four moves, of which each keeps some kind of rule.

    They are: a new value on one axis; a step along one; a step from one to another, which keeps a sum; and a swap of
    two, which keeps the number that are at zero.
    """
    xp, (count, axes) = namespace(points), points.shape
    rows, move = np.arange(count), rng.integers(4, size=count)
    first = rng.integers(axes, size=count)
    second = (first + rng.integers(1, max(axes, 2), size=count)) % axes
    a, b = points[rows, first], points[rows, second]
    step = rng.choice(_STEP_LENGTHS, count) * rng.normal(size=count)
    least, most = xp.maximum(-a, b - 1), xp.minimum(1 - a, b)
    shifted = xp.where((least < step) & (step < most), step, least + (most - least) * rng.random(count))
    for axis, choices in (second, [b, b, b - shifted, a]), (first, [rng.random(count), a + step, a + shifted, b]):
        points = xp.where(axis[:, None] == np.arange(axes), xp.stack(choices)[move, rows, None], points)
    return (1 - abs(1 - abs(points))).clip(0, 1)  # A step is reflected at each end.


def walked(rng: np.random.Generator, space: Space, points: Unit, steps: int) -> Unit:
    """A walk that takes each move which the rule allows. A long one ends up nearly even on that."""
    for _ in range(steps):
        trials = moved(rng, points)
        points = namespace(points).where(space.allows(trials)[:, None], trials, points)
    return points


def _on_faces(rng: np.random.Generator, axes: int) -> Unit:
    """Points with some axes at one end, and the others drawn towards that end: where mixtures and budgets lie."""
    size = _ON_FACES, 1
    is_free = rng.random((_ON_FACES, axes)) < rng.random(size) ** 2
    u = is_free * rng.random(is_free.shape) * np.minimum(2 * rng.random(size), 1)
    is_high = rng.random(is_free.shape) < rng.choice([0, 0, 1 / axes, 0.5, 1], size)
    return np.where(is_high, 1 - u, u)


def _different(space: Space, u: Unit) -> Unit:
    return u[~space.table(u).duplicated()]


def _some(points: Unit, tried: int) -> Unit:
    if not len(points):
        remedy = "if there are some, narrow the ranges towards them, or fit a run that is one"
        raise ValueError(f"none of the {tried:,} conditions that were tried meets the rule `where`: {remedy}")
    return points
