"""What a model made of its table."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from drbm_gp._names import listing
from drbm_gp.estimators._reading import outcomes
from drbm_gp.reports.page import Html, bullets, table, text

# More neighbouring columns of one role than this take one line.
_LONGEST_RUN = 12


def column_names(model: Any) -> list[str]:
    return list(map(str, getattr(model, "feature_names_in_", range(model.n_features_in_))))


def target_names(model: Any) -> list[str]:
    several = model.classes_ if getattr(model, "multilabel_", False) else getattr(model, "target_names_", None)
    if several is not None:
        return list(map(str, several))
    return [_schema(model).get("target") or getattr(model, "target_name_", None) or "the target"]


def title(model: Any) -> str:
    if not hasattr(model, "predict"):
        return f"A deep belief net of {model.n_features_in_:,} columns"
    return f"A model of {listing(target_names(model), '{}')}"


def what_was_read(model: Any) -> list[Html]:
    """The role of each column, the rows that do not count as they stand, and what was said during the fit."""
    parts = [text(f"Kind of data: {model.kind_of_data_}.")] if model.kind_of_data_ else []
    rows = []
    for role, run in itertools.groupby(_roles(model), key=lambda pair: pair[1]):
        names = [name for name, _ in run]
        is_long = len(names) > _LONGEST_RUN
        rows.append((f"{names[0]} to {names[-1]} ({len(names):,} columns)" if is_long else ", ".join(names), role))
    parts.append(table(["Column", "Role"], rows))
    if rows := _rows_apart(model):
        parts.append(table(["Rows", "Treatment"], rows))
    if notes := getattr(model, "notes_", None):
        parts += [text("Notes from reading and fitting", "h3"), bullets(notes)]
    return parts


def _schema(model: Any) -> dict[str, Any]:
    """What the command remembers of the training file."""
    return getattr(model, "schema_", None) or {}


def _roles(model: Any) -> list[tuple[str, str]]:
    columns, scaling, schema = model.columns_, model.scaling_, _schema(model)
    varying = set(scaling.sources[np.isfinite(scaling.scale[: len(scaling.sources)])].tolist())

    def role(j: int) -> str:
        if j in columns.left_out:
            return f"left out: it {columns.left_out[j]}"
        if j not in varying:
            return "left out: it is constant"
        if j in columns.categories:
            return f"input, categories: {listing(columns.categories[j], '{}')}"
        return "input, date" if j in (columns.dates or ()) else "input, number"

    roles = {name: role(j) for j, name in enumerate(column_names(model))}
    predicted = target_names(model) if hasattr(model, "predict") else []
    others = dict.fromkeys(schema.get("keep", ()), "left out: it names or describes the samples")
    for name in schema.get("header") or () if schema.get("names") else ():
        if name not in (*others, *predicted):
            others[name] = "left out: a flag gave it another use, or none"
    return [
        *((name, "target") for name in predicted),
        *roles.items(),
        *(p for p in others.items() if p[0] not in roles),
    ]


def outliers(model: Any) -> Bool[np.ndarray, "rows targets"]:
    """Which targets in `held_out_` the model has left out, as outliers."""
    has_target, labelled = outcomes(model).notna(), getattr(model, "labelled_", None)
    if labelled is None:
        return has_target.to_numpy() & False
    is_left_out = labelled.places < 0
    if is_left_out.shape != has_target.shape:  # Correlated targets share their rows, and an outlier is a gap in one.
        is_gap = np.isnan(labelled.as_given(model.fitted_.y, 0))
        is_left_out = is_gap & ~is_gap.all(axis=0)
    return has_target.to_numpy() & is_left_out


def repeats(model: Any) -> Bool[np.ndarray, " rows"]:
    """Which rows of `held_out_` count once with an earlier one."""
    if getattr(model, "labelled_", None) is None:
        return np.zeros(len(model.held_out_), bool)
    return pd.DataFrame(model.labelled_.places).duplicated().to_numpy() & ~outliers(model).any(axis=1)


def _rows_apart(model: Any) -> list[tuple[str, str]]:
    ids = {"left out: a feature is missing": getattr(model, "dropped_", [])}
    if getattr(model, "labelled_", None) is not None and model.held_out_ is not None:
        names, is_outlier = model.held_out_.index.astype(str), outliers(model).any(axis=1)
        ids["left out: the target is so far from the others that it was taken for an outlier"] = names[is_outlier]
        ids["counted once with an earlier row"] = names[repeats(model)]
    return [(", ".join(dict.fromkeys(names)), treatment) for treatment, names in ids.items() if len(names)]
