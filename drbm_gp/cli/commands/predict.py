"""`drbm-gp predict`."""

from absl import flags

from drbm_gp.cli import console
from drbm_gp.cli.models import load_model, make_reader
from drbm_gp.cli.outputs import predictions, with_gaps, write
from drbm_gp.cli.parsing import UsageError
from drbm_gp.estimators.metrics import too_many_novel


def run(values: flags.FlagValues) -> None:
    model, schema = load_model(values.model_file)
    if values["level"].present and not hasattr(model, "predict_interval"):
        raise UsageError(f"--level does not apply to a {type(model).__name__}")
    with console.unless_it_fails():
        X, kept, copies = make_reader(values).rows_to_predict(values.data, schema)
    columns = predictions(model, X, values.level)
    if "novelty" in columns and (words := too_many_novel(columns["novelty"])):
        console.say(f"warning: {words}")
    write(copies, {name: with_gaps(column, kept) for name, column in columns.items()}, values.out)
