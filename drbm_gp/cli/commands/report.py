"""`drbm-gp report`."""

from typing import Any

from absl import flags

from drbm_gp import report
from drbm_gp.cli import console
from drbm_gp.cli.data_flags import target
from drbm_gp.cli.models import load_model, make_reader


def run(values: flags.FlagValues) -> None:
    model, schema = load_model(values.model_file)
    reader, new = make_reader(values), None
    train: Any = None
    with console.unless_it_fails():
        if values.data:
            new = reader.named_features(values.data, schema)
        if values.train and hasattr(model, "predict"):
            numeric = not hasattr(model, "classes_")
            examples = reader.test(values.train, schema, target(values), numeric=numeric, labels=values.labels)
            train = examples.X, examples.y
    report(model, values.out, new, train=train)
    console.say(f"saved {values.out}")
