"""`drbm-gp predict`."""

import sys
from typing import Any

import numpy as np
from absl import flags

from drbm_gp.cli import console
from drbm_gp.cli.data_flags import define_reader_flags, make_reader
from drbm_gp.cli.models import load_model
from drbm_gp.cli.parsing import UsageError, output_path, require, section
from drbm_gp.io.examples import spread
from drbm_gp.io.spreadsheet import save_csv, save_workbook, write_csv

USAGE = "--model_file=MODEL --data=FILE [--keep=COLUMNS] [--out=CSV]"


def define_flags(values: flags.FlagValues) -> None:
    here = section(values, "Model and files")
    flags.DEFINE_string("model_file", None, "A saved model; for a DBN, its features are written.", **here)
    flags.DEFINE_string("data", None, "The rows to predict, with or without their targets.", **here)
    flags.DEFINE_string("out", None, "Where to write the CSV, if not to stdout; or a workbook, if .xlsx.", **here)
    flags.DEFINE_float("level", 0.95, "For regression: the probability of the interval.", **here)
    define_reader_flags(values, training=False)


def run(values: flags.FlagValues) -> None:
    require(values, "model_file", "data")
    if not 0 < values.level < 1:
        raise UsageError(f"--level={values.level:g} must be between 0 and 1, such as 0.95")
    out = None if values.out is None else output_path(values)
    model, schema = load_model(values.model_file)
    if values["level"].present and not hasattr(model, "predict_interval"):
        raise UsageError(f"--level does not apply to a {type(model).__name__}")
    with console.unless_it_fails():
        X, kept, copies = make_reader(values, model).rows_to_predict(values.data, schema)
    columns = {name: _with_gaps(column, kept) for name, column in _predictions(model, X, values.level).items()}
    columns = {f"input_{name}" if name in columns else name: cells for name, cells in copies.items()} | columns
    if out is None:
        write_csv(columns, sys.stdout)
    else:
        (save_workbook if str(out).lower().endswith(".xlsx") else save_csv)(columns, out)


def _with_gaps(column: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The column with an empty cell for each row that was left out, so that it lines up with the file."""
    return column if kept.all() else spread(column.astype(object), kept, "")


def _predictions(model: Any, X: Any, level: float) -> dict[str, np.ndarray]:
    if hasattr(model, "predict_interval"):
        (mean, std), (lower, upper) = model.predict(X, return_std=True), model.predict_interval(X, level)
        return {"prediction": mean, "std": std, "lower": lower, "upper": upper}
    if hasattr(model, "predict_proba"):
        probabilities = np.asarray(model.predict_proba(X))
        columns = {f"p_{label}": p for label, p in zip(model.classes_, probabilities.T, strict=True)}
        if getattr(model, "multilabel_", False):
            present = [";".join(map(str, model.classes_[row])) for row in probabilities > 0.5]
            return {"prediction": np.array(present), **columns}
        return {"prediction": model.classes_[probabilities.argmax(axis=1)], **columns}
    return {f"feature_{j}": column for j, column in enumerate(np.asarray(model.transform(X)).T)}
