"""One HTML file that says what a model read, how good it is, and what it goes by."""

import os
import warnings
from typing import Any

from sklearn.utils.validation import check_is_fitted

from drbm_gp.campaigns import Standing
from drbm_gp.reports import accuracy, reading, record, relevance
from drbm_gp.reports.campaign import campaign
from drbm_gp.reports.page import page
from drbm_gp.reports.targets import held_out_targets, new_targets
from drbm_gp.reports.training import training_of, without_unlabelled
from drbm_gp.reports.verdict import signature, verdict
from drbm_gp.storage.atomic import atomic_write

__all__ = ["write"]


def write(
    model: Any,
    path: str | os.PathLike[str],
    X_new: Any = None,
    y_new: Any = None,
    train: tuple[Any, Any] | None = None,
    files: dict[str, str] | None = None,
    standing: Standing | None = None,
) -> None:
    """See `drbm_gp.report`. `files` are the checksums of those that the new rows came from."""
    if not hasattr(model, "encode"):
        raise TypeError(f"a report is of one of drbm_gp's estimators, not of a {type(model).__name__}")
    if y_new is not None and (X_new is None or not hasattr(model, "predict")):
        raise ValueError("y_new goes with X_new, and with a model that predicts a target")
    check_is_fitted(model)
    novelty = None if X_new is None or model.novelty_ is None else model.novelty(X_new)
    with warnings.catch_warnings(action="ignore"):  # What is refitted or probed here would repeat those of the fit.
        training, held = training_of(model, train), held_out_targets(model)
        new = [] if y_new is None else new_targets(model, X_new, y_new)
        rivals = [accuracy.baselines(model, training, target, j) for j, target in enumerate(held)]
        alone = held_out_targets(without_unlabelled(model))
        sections = {
            "Verdict": verdict(model, held, rivals, new, novelty) + signature(model, X_new, y_new, files or {}),
            "The campaign": campaign(model, standing),
            "Validation": accuracy.in_detail(new, "new labels", held),
            "The error to expect": accuracy.errors(model, held, rivals, alone, training is not None),
            "Held-out labels": accuracy.in_detail(held, "held-out labels"),
            "What matters": relevance.what_matters(model, training, X_new),
            "New rows": [] if novelty is None else record.new_rows(model, X_new, novelty),
            "What was read": reading.what_was_read(model),
            "How to repeat it": record.settings(model),
        }
    with atomic_write(path) as temporary:
        temporary.write_text(page(reading.title(model), sections), encoding="utf-8")
