"""The bounds of a target. One that is stated holds. One that is guessed gives way to a trend that passes it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from drbm_gp.deep_kernel.fitting.pilot import Column, Pilot
from drbm_gp.deep_kernel.inference import Known
from drbm_gp.gp.linalg import Scalar
from drbm_gp.gp.warps import Warp

# Fewer labels are skewed, far apart, or all positive, by chance.
FEWEST_LABELS = 10
# Rounded labels tie by chance, so a pile has this many more than twice what the next values have.
_PILE = 3
# A model that is sure of a bound may be wrong, so an interval on one keeps this many deviations.
LEAST_WIDTH = 0.25


def with_guessed(warp: Warp, pilot: Pilot, y: Column, known: Known, side: Column) -> Warp:
    """With a bound at a pile of labels; and at 0, and then 1 or 100, if all the labels lie within those.

    Each label on a bound, or censored towards it, lets a trend pass it by one more deviation before it gives way.
    """
    low, high = ends(y, known)
    low_pile, high_pile = piles(pilot, y, known & (side == 0)).any(axis=1)
    is_positive = (known.sum() >= FEWEST_LABELS) & (high > low) & (low >= 0)
    # A fraction or a percentage, if the labels reach well into its range.
    whole = jnp.where(high <= 1, 1.0, 100.0)
    is_share = is_positive & (whole / 2 < high) & (high <= whole) & ~jnp.any(known & (side > 0))
    floor = jnp.where(low_pile, low, jnp.where(is_positive, 0, -jnp.inf))
    ceiling = jnp.where(high_pile, high, jnp.where(is_share, whole, jnp.inf))

    # Under a root or a logarithm, every label speaks for the floor.
    on_floor = (y == floor) | (side < 0) | (warp.power < 1)
    floor_slack, ceiling_slack = (y.std(where=known) * jnp.sum(known & on) for on in (on_floor, y == ceiling))
    warp = warp.replace(floor=floor, floor_gives=1, floor_slack=floor_slack, least_width=LEAST_WIDTH)
    warp = warp.replace(ceiling=ceiling, ceiling_gives=1, ceiling_slack=ceiling_slack)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, y.dtype), warp)


def with_stated(warp: Warp, bounds: Sequence[Any]) -> Warp:
    """With these in place of any guess: a pair, in which None is an open end, or a pair for each target."""
    floor, ceiling = as_ends(bounds)
    stated = {"floor": floor, "ceiling": ceiling, "floor_gives": 0, "ceiling_gives": 0}
    stated |= {"is_stated": 1, "least_width": LEAST_WIDTH}
    return warp.replace(**{name: jnp.zeros_like(warp.power) + value for name, value in stated.items()})


def as_ends(bounds: Sequence[Any]) -> tuple[Any, Any]:
    """The floors and the ceilings. Raises a `ValueError` unless they are pairs in rising order."""
    try:
        floor, ceiling = np.array(bounds, float).T
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be (lowest, highest), or such a pair for each target, not {bounds!r}") from None
    floor, ceiling = np.where(np.isnan(floor), -np.inf, floor), np.where(np.isnan(ceiling), np.inf, ceiling)
    if np.any(floor >= ceiling):
        raise ValueError(f"the lower bound must be below the upper one, not {bounds!r}")
    return floor.tolist() if floor.ndim == 0 else floor, ceiling.tolist() if floor.ndim == 0 else ceiling


def check_within(y: Any, bounds: Sequence[Any] | None) -> None:
    """Raises a `ValueError` that names a target which is outside its stated bounds."""
    if bounds is None:
        return
    floor, ceiling = as_ends(bounds)
    if np.shape(floor) not in ((), y.shape[1:]):
        raise ValueError(f"bounds has {len(floor)} pairs, but y has shape {y.shape}")
    for place in np.argwhere((y < floor) | (y > ceiling))[:1]:
        raise ValueError(
            f"y is {y[*place]:g} in labelled row {place[0]}, outside the bounds {bounds}: mend it, or widen them"
        )


def piles(pilot: Pilot, y: Column, known: Known) -> Bool[Array, "2 rows"]:
    """The labels that are piled on the lowest value, and on the highest. Repeats of one row count once."""
    counted = known[pilot.rows] & pilot.is_first

    def pile_on(end: Scalar) -> Known:
        counts = _count_by_value(jnp.abs(y[pilot.rows] - end), counted)
        next_to_it = counts[1:4]
        on_it = jnp.sum(counted & (y[pilot.rows] == end))
        is_pile = (jnp.count_nonzero(counts) > 2) & (on_it >= _PILE + 2 * next_to_it.mean(where=next_to_it > 0))
        return known & (y == end) & is_pile & (known.sum() >= FEWEST_LABELS)

    return jax.vmap(pile_on)(jnp.stack(ends(y, known)))


def ends(y: Column, known: Known) -> tuple[Scalar, Scalar]:
    """The lowest and the highest known value."""
    return y.min(where=known, initial=np.inf), y.max(where=known, initial=-np.inf)


def _count_by_value(y: Column, known: Known) -> Int[Array, " rows"]:
    """How many labels have each different value, from the least; and then zeros."""
    ordered = jnp.sort(jnp.where(known, y, jnp.inf))
    place = jnp.cumsum(jnp.diff(ordered, prepend=ordered[0]) > 0)
    return jnp.zeros(len(y), int).at[place].add(jnp.isfinite(ordered))
