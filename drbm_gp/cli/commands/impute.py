"""`drbm-gp impute`."""

import numpy as np
from absl import flags

from drbm_gp.cli import console
from drbm_gp.cli.models import load_dbn, make_reader
from drbm_gp.cli.outputs import write, write_rows
from drbm_gp.cli.parsing import UsageError
from drbm_gp.engine.rows import as_dense
from drbm_gp.io.arrays import Matrix
from drbm_gp.io.examples import spread
from drbm_gp.io.schema import decode
from drbm_gp.io.table import as_typed


def run(values: flags.FlagValues) -> None:
    if values.drop_incomplete or values.keep:
        raise UsageError("--drop_incomplete and --keep do not apply: impute writes every row and column")
    network, schema = load_dbn(values.model_file)
    if schema.sequences and not schema.coded:
        raise UsageError(f"{values.model_file} cannot fill in residues: pretrain it without --visible")
    with console.unless_it_fails():
        X, source, places = make_reader(values).with_gaps(values.data, schema)
    filled = np.asarray(network.impute(X, values.steps, random_state=values.random_state))
    console.say(f"filled the gaps in {np.isnan(as_dense(X)).any(axis=1).sum():,} of {len(filled):,} rows")
    if isinstance(source, Matrix) or (values.out or "").lower().endswith(".npy"):
        write_rows(schema, filled, values.out, getattr(source, "titles", None))
        return
    cells = list(map(as_typed, source.columns))
    for i, (j, found) in enumerate(zip(places, decode(schema, filled), strict=True)):
        gaps = source.text(j) == "" if i in schema.categories else np.isnan(source.numbers(j, allow_missing=True))
        text = found if i in schema.categories else [f"{v:.7g}".replace(".", source.decimal or ".") for v in found]
        cells[j] = np.where(gaps, text, cells[j])
    columns = {source.title(j): spread(column, source.filled, "") for j, column in enumerate(cells)}
    write({}, columns, values.out)
