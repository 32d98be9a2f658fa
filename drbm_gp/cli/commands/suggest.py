"""`drbm-gp suggest`."""

import numpy as np
from absl import flags
from sklearn.utils import _safe_indexing

from drbm_gp.cli import console
from drbm_gp.cli.models import load_model, make_reader
from drbm_gp.cli.outputs import predictions, write
from drbm_gp.cli.parsing import UsageError


def run(values: flags.FlagValues) -> None:
    model, schema = load_model(values.model_file)
    if not hasattr(model, "suggest"):
        raise UsageError(f"{values.model_file} holds a {type(model).__name__}, and only a GP can suggest rows")
    with console.unless_it_fails():
        X, kept, copies = make_reader(values).rows_to_predict(values.data, schema, identify=True)
    chosen = model.suggest(X, values.n, values.goal)
    if not len(chosen):
        raise ValueError(f"every row of {values.data} is labelled already")
    rows = np.flatnonzero(kept)[chosen]
    columns = {"row": rows + 1} | predictions(model, _safe_indexing(X, chosen), 0.95)
    write({name: cells[rows] for name, cells in copies.items()}, columns, values.out)
