"""One HTML file that says what a model read, how good it is, and what it goes by."""

import os
import warnings
from typing import Any

from sklearn.utils.validation import check_is_fitted

from drbm_gp.reports import accuracy, reading, record, relevance
from drbm_gp.reports.page import page
from drbm_gp.reports.training import training_of
from drbm_gp.storage.atomic import atomic_write

__all__ = ["write"]


def write(model: Any, path: str | os.PathLike[str], X_new: Any = None, train: tuple[Any, Any] | None = None) -> None:
    """See `drbm_gp.report`."""
    if not hasattr(model, "encode"):
        raise TypeError(f"a report is of one of drbm_gp's estimators, not of a {type(model).__name__}")
    check_is_fitted(model)
    new = [] if X_new is None else record.new_rows(model, X_new)
    with warnings.catch_warnings(action="ignore"):  # What is refitted or probed here would repeat those of the fit.
        training = training_of(model, train)
        sections = {
            "The error to expect": accuracy.errors(model, training),
            "Held-out labels": accuracy.held_out(model),
            "What matters": relevance.what_matters(model, training, X_new),
            "New rows": new,
            "What was read": reading.what_was_read(model),
            "How to repeat it": record.settings(model),
        }
    with atomic_write(path) as temporary:
        temporary.write_text(page(reading.title(model), sections), encoding="utf-8")
