"""What a model makes of new rows, and what it takes to fit it again."""

from typing import Any

import numpy as np
import pandas as pd

from drbm_gp import versions
from drbm_gp.estimators._reading import row_names
from drbm_gp.estimators.metrics import NOVEL
from drbm_gp.reports.page import Html, table, text
from drbm_gp.reports.reading import target_names

_MOST_LISTED = 1000


def new_rows(model: Any, X: Any, novelty: np.ndarray) -> list[Html]:
    """Which are novel, with their predictions."""
    novel = np.argsort(-novelty, kind="stable")[: np.sum(novelty > NOVEL)]
    words = (
        f"{len(novel):,} of {len(novelty):,} new rows have a novelty above {NOVEL}: they are stranger than "
        f"{NOVEL:.0%} of rows like those of training. About {(1 - NOVEL) * len(novelty):,.0f} would be by chance. "
        "The error to expect does not hold for rows of another kind."
    )
    if not len(novel):
        return [text(words)]
    columns = {"Id": row_names(X).astype(str), "Novelty": novelty}
    if hasattr(model, "predict"):
        predicted = pd.DataFrame(model.predict(X))
        columns |= {f"Predicted {name}": predicted[j].to_numpy() for j, name in enumerate(target_names(model))}
    words += f" The {_MOST_LISTED:,} strangest are listed." * (len(novel) > _MOST_LISTED)
    return [text(words), table(list(columns), zip(*(c[novel[:_MOST_LISTED]] for c in columns.values()), strict=True))]


def settings(model: Any) -> list[Html]:
    """The versions, the command if one fitted it, and every argument as the fit resolved it."""
    parts = [text(f"This page is by {versions()}.")]
    if command := getattr(model, "command_", None):
        parts += [text(f"The model was fitted by {model.versions_}, with the command"), text(command, "pre")]
    if (tried := getattr(model, "candidates_", None)) is not None:
        mixed = tried.query("weight > 0").filter(["target", "candidate", "weight"]).rename(columns=str.capitalize)
        parts += [text("It is a weighted mean of these Gaussian processes."), table(list(mixed), mixed.to_numpy())]
    network: Any = getattr(model, "network_", None)
    for estimator in model, network:
        if hasattr(estimator, "get_params"):
            resolved = getattr(estimator, "recipe_", None) or estimator.get_params(deep=False)
            arguments = ", ".join(f"{name}={value!r}" for name, value in resolved.items())
            parts.append(text(f"{type(estimator).__name__}({arguments})", "pre"))
    return parts
