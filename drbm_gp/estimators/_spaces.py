"""Matching a space of conditions to the columns of a model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from drbm_gp._names import listing, match
from drbm_gp._names import suggest as hint
from drbm_gp.campaigns.space import Space, Unit


def column_names(model: Any) -> list[Any]:
    return list(getattr(model, "feature_names_in_", range(model.n_features_in_)))


def inputs_of(model: Any, space: Space) -> dict[Any, Any]:
    """The model's name for each column of the space that it needs, in its own order."""
    names, given = column_names(model), list(map(str, space.names))
    if not hasattr(model, "feature_names_in_") and len(given) == len(names) and set(space.names) != set(names):
        return dict(zip(space.names, names, strict=True))  # It has no names to go by.
    found = match(list(map(str, names)), given)
    for unknown in set(range(len(given))) - set(found):
        raise ValueError(f"the model has no column {given[unknown]!r}; {hint(given[unknown], list(map(str, names)))}")
    if absent := [name for j, name in enumerate(names) if found[j] is None and j not in model.columns_.left_out]:
        remedy = "give it a range, a list or one value; or if it is no condition, fit without it (in a shell, --ignore)"
        raise ValueError(f"the space lacks the model's column {listing(absent)}: {remedy}")
    fixed = {name for name, levels in space.levels.items() if len(levels) == 1}
    for j, reason in model.columns_.left_out.items():
        if (i := found[j]) is not None and space.names[i] not in fixed:
            remedy = "if it is a category, fit with it declared as one: astype('category'), or --categorical"
            raise ValueError(f"the space varies {names[j]!r}, which the model left out since it {reason}; {remedy}")
    for j in set(model.columns_.categories) - set(model.columns_.left_out):
        if space.is_ordered[found[j]]:
            raise ValueError(f"{names[j]!r} is a category, so the space must list its values, and not give a range")
    return {space.names[i]: name for i, name in zip(found, names, strict=True) if i is not None}


def encoder(model: Any, space: Space, inputs: dict[Any, Any]) -> Callable[[Unit], np.ndarray]:
    """From points to the model's rows. Each level is read once, as it would be in a table."""
    table = space.table(np.zeros((max(map(len, space.levels.values()), default=1), len(space.names))))
    for name, levels in space.levels.items():
        table[name] = np.resize(levels, len(table))
    codes = np.asarray(model.encode(table[list(inputs)].rename(columns=inputs)), float)
    places = {name: column_names(model).index(column) for name, column in inputs.items()}
    for name, j in places.items():
        if j not in model.columns_.left_out and (unread := np.isnan(codes[:, j])).any():
            raise ValueError(
                f"the model takes {name!r} for numbers, and the space has {table[name][unread.argmax()]!r}: fit "
                "with that column declared a category, by astype('category') or --categorical"
            )

    def encode(points: Unit) -> np.ndarray:
        rows = np.full((len(points), codes.shape[1]), np.nan)
        for name, values in space.columns(points).items():
            rows[:, places[name]] = codes[values, places[name]] if name in space.levels else values
        return rows

    return encode
