"""`drbm-gp predict`."""

import numpy as np
from absl import flags

from drbm_gp.cli import console
from drbm_gp.cli.data_flags import define_reader_flags, make_reader
from drbm_gp.cli.models import load_model
from drbm_gp.cli.outputs import define_out_flag, predictions, write
from drbm_gp.cli.parsing import UsageError, output_path, require, section
from drbm_gp.io.examples import spread

USAGE = "--model_file=MODEL --data=FILE [--keep=COLUMNS] [--out=CSV]"


def define_flags(values: flags.FlagValues) -> None:
    here = section(values, "Model and files")
    flags.DEFINE_string("model_file", None, "A saved model; for a DBN, its features are written.", **here)
    flags.DEFINE_string("data", None, "The rows to predict, with or without their targets.", **here)
    define_out_flag(here)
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
    columns = {name: _with_gaps(column, kept) for name, column in predictions(model, X, values.level).items()}
    write(copies, columns, out)


def _with_gaps(column: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The column with an empty cell for each row that was left out, so that it lines up with the file."""
    return column if kept.all() else spread(column.astype(object), kept, "")
