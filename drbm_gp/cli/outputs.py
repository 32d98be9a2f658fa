"""The tables that commands write."""

import pathlib
import sys
from typing import Any

import numpy as np
from absl import flags

from drbm_gp.io.spreadsheet import save_csv, save_workbook, write_csv


def define_out_flag(here: dict[str, Any]) -> None:
    flags.DEFINE_string("out", None, "Where to write the CSV, if not to stdout; or a workbook, if .xlsx.", **here)


def write(copies: dict[str, np.ndarray], columns: dict[str, np.ndarray], out: pathlib.Path | None) -> None:
    """Writes the copied columns, and then ours."""
    columns = {f"input_{name}" if name in columns else name: cells for name, cells in copies.items()} | columns
    if out is None:
        write_csv(columns, sys.stdout)
    else:
        (save_workbook if out.suffix.lower() == ".xlsx" else save_csv)(columns, out)


def predictions(model: Any, X: Any, level: float) -> dict[str, np.ndarray]:
    """The columns that say what a model makes of some rows."""
    if hasattr(model, "predict_interval"):
        (mean, std), (lower, upper) = model.predict(X, return_std=True), model.predict_interval(X, level)
        found = {"prediction": mean, "std": std, "lower": lower, "upper": upper}
        targets = enumerate(getattr(model, "target_names_", None) or ())
        return {f"{name}_{target}": found[name][:, j] for j, target in targets for name in found} or found
    if hasattr(model, "predict_proba"):
        probabilities = np.asarray(model.predict_proba(X))
        columns = {f"p_{label}": p for label, p in zip(model.classes_, probabilities.T, strict=True)}
        if getattr(model, "multilabel_", False):
            present = [";".join(map(str, model.classes_[row])) for row in probabilities > 0.5]
            return {"prediction": np.array(present), **columns}
        return {"prediction": model.classes_[probabilities.argmax(axis=1)], **columns}
    return {f"feature_{j}": column for j, column in enumerate(np.asarray(model.transform(X)).T)}
