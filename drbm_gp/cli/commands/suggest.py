"""`drbm-gp suggest`."""

import numpy as np
from absl import flags
from sklearn.utils import _safe_indexing

from drbm_gp.cli import console
from drbm_gp.cli.data_flags import define_reader_flags, make_reader
from drbm_gp.cli.models import load_model
from drbm_gp.cli.outputs import define_out_flag, predictions, write
from drbm_gp.cli.parsing import UsageError, output_path, require, section
from drbm_gp.estimators._decisions import GOALS

USAGE = "--model_file=MODEL --data=POOL [--n=10] [--goal=learn|maximize|minimize] [--keep=COLUMNS]"


def define_flags(values: flags.FlagValues) -> None:
    here = section(values, "Model and files")
    flags.DEFINE_string("model_file", None, "A saved GP.", **here)
    flags.DEFINE_string("data", None, "The pool of rows that could be measured.", **here)
    flags.DEFINE_integer("n", 10, "How many to choose.", lower_bound=1, **here)
    flags.DEFINE_enum("goal", "learn", GOALS, "To learn the target everywhere, or to find its extreme values.", **here)
    define_out_flag(here)
    define_reader_flags(values, training=False)


def run(values: flags.FlagValues) -> None:
    require(values, "model_file", "data")
    out = None if values.out is None else output_path(values)
    model, schema = load_model(values.model_file)
    if not hasattr(model, "suggest"):
        raise UsageError(f"{values.model_file} holds a {type(model).__name__}, and only a GP can suggest rows")
    with console.unless_it_fails():
        X, kept, copies = make_reader(values, model).rows_to_predict(values.data, schema, identify=True)
    chosen = model.suggest(X, values.n, values.goal)
    if not len(chosen):
        raise ValueError(f"every row of {values.data} is labelled already")
    rows = np.flatnonzero(kept)[chosen]
    columns = {"row": rows + 1} | predictions(model, _safe_indexing(X, chosen), 0.95)
    write({name: cells[rows] for name, cells in copies.items()}, columns, out)
