"""`drbm-gp evaluate`."""

import json
import math

from absl import flags

from drbm_gp.cli import console
from drbm_gp.cli.data_flags import define_reader_flags, define_target_flags, make_reader
from drbm_gp.cli.models import load_model
from drbm_gp.cli.parsing import require, section
from drbm_gp.estimators import metrics
from drbm_gp.io.targets import as_classes

USAGE = "--model_file=MODEL --data=FILE"


def define_flags(values: flags.FlagValues) -> None:
    here = section(values, "Model and files")
    flags.DEFINE_string("model_file", None, "A saved regressor or classifier.", **here)
    flags.DEFINE_string("data", None, "Labelled rows; by default the target is as in training.", **here)
    define_target_flags(values, "Model and files")
    define_reader_flags(values, training=False)


def run(values: flags.FlagValues) -> None:
    require(values, "model_file", "data")
    model, schema = load_model(values.model_file)
    if not hasattr(model, "predict"):
        raise ValueError(f"{values.model_file} holds a network alone; give it to `drbm-gp fit` as --network")
    numeric = not hasattr(model, "classes_")
    with console.unless_it_fails():
        examples = make_reader(values).test(values.data, schema, values.target, numeric=numeric, labels=values.labels)
        y = examples.y if numeric else as_classes(examples.y, model.classes_, values.labels or values.data)
    scores = metrics.evaluate(model, examples.X, y)
    print(json.dumps({name: value if math.isfinite(value) else None for name, value in scores.items()}, indent=2))
