"""The tables that commands write."""

import sys
from typing import Any

import numpy as np

from drbm_gp.io.alignments import write_fasta
from drbm_gp.io.examples import spread
from drbm_gp.io.schema import Schema, decode
from drbm_gp.io.spreadsheet import save_csv, save_workbook, write_csv
from drbm_gp.storage.atomic import atomic_write


def write(copies: dict[str, np.ndarray], columns: dict[str, np.ndarray], out: str | None) -> None:
    """Writes the copied columns, and then ours."""
    columns = {f"input_{name}" if name in columns else name: cells for name, cells in copies.items()} | columns
    if out is None:
        write_csv(columns, sys.stdout)
    else:
        (save_workbook if out.lower().endswith(".xlsx") else save_csv)(columns, out)


def write_rows(schema: Schema, X: np.ndarray, out: str | None, titles: list[str] | None = None) -> None:
    """Writes a model's inputs in the manner of the file that it was trained on."""
    if out and out.lower().endswith(".npy"):
        with atomic_write(out) as path, path.open("wb") as binary:
            np.save(binary, X)
    elif schema.sequences:
        titles = titles or [f"sample_{i + 1}" for i in range(len(X))]
        codes = X if schema.coded else X.reshape(len(X), len(schema.positions), -1).argmax(axis=2)
        if out is None:
            write_fasta(titles, codes, sys.stdout)
        else:
            with atomic_write(out) as path, path.open("w", encoding="utf-8") as file:
                write_fasta(titles, codes, file)
    else:
        write({}, dict(zip(schema.names or (f"x{j}" for j in schema.positions), decode(schema, X), strict=True)), out)


def with_gaps(column: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The column with an empty cell for each row that was left out, so that it lines up with the file."""
    return column if kept.all() else spread(column.astype(object), kept, "")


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
