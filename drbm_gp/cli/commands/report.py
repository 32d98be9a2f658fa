"""`drbm-gp report`."""

from typing import Any

from absl import flags

from drbm_gp import reports
from drbm_gp.campaigns.files import read_space
from drbm_gp.cli import console
from drbm_gp.cli.campaign import read_pool, standing
from drbm_gp.cli.data_flags import target
from drbm_gp.cli.goals import parse_goal
from drbm_gp.cli.models import checksums, load_model, make_reader
from drbm_gp.cli.parsing import UsageError
from drbm_gp.data.targets import as_classes


def run(values: flags.FlagValues) -> None:
    model, schema = load_model(values.model_file)
    reader, numeric = make_reader(values), not hasattr(model, "classes_")
    X_new = y_new = None
    train: Any = None
    with console.unless_it_fails():
        if values.data:
            # With --train, the flags say where its targets are.
            own, labels = (None, None) if values.train else (target(values), values.labels)
            X_new, y_new = reader.new_rows(values.data, schema, own, numeric=numeric, labels=labels)
        if y_new is not None and not numeric and y_new.ndim == 1:
            y_new = as_classes(y_new, model.classes_, values.data)
        if values.train and hasattr(model, "predict"):
            examples = reader.test(values.train, schema, target(values), numeric=numeric, labels=values.labels)
            train = examples.X, examples.y
    y_new = y_new if hasattr(model, "predict") else None
    files = checksums(values, "data", "labels", "model_file")
    reports.write(model, values.out, X_new, y_new, train, files, _standing(values, model, schema))
    console.say(f"saved {values.out}")


def _standing(values: flags.FlagValues, model: Any, schema: Any) -> Any:
    if not (values.space or values.goal):
        return None
    if not hasattr(model, "standing"):
        raise UsageError(f"{values.model_file} holds a {type(model).__name__}, and a campaign needs a GP of numbers")
    options, where = read_space(values.space) if values.space else (read_pool(values, model, schema).X, None)
    return standing(values, model, schema, options, parse_goal(values.goal or "maximize"), where=where)
