"""`drbm-gp evaluate`."""

import json
import math
from typing import Any

from absl import flags

from drbm_gp.cli import console
from drbm_gp.cli.data_flags import target
from drbm_gp.cli.models import load_model, make_reader
from drbm_gp.cli.parsing import UsageError
from drbm_gp.data.targets import as_classes
from drbm_gp.estimators import metrics
from drbm_gp.io.schema import Schema


def run(values: flags.FlagValues) -> None:
    model, schema = load_model(values.model_file)
    scores = (_predictive if hasattr(model, "predict") else _generative)(values, model, schema)
    print(json.dumps({name: value if math.isfinite(value) else None for name, value in scores.items()}, indent=2))


def _predictive(values: flags.FlagValues, model: Any, schema: Schema) -> dict[str, float]:
    if values.ais_steps:
        raise UsageError(f"--ais_steps does not apply to a {type(model).__name__}")
    numeric, multilabel = not hasattr(model, "classes_"), getattr(model, "multilabel_", False)
    with console.unless_it_fails():
        examples = make_reader(values).test(values.data, schema, target(values), numeric=numeric, labels=values.labels)
        y = (
            examples.y
            if numeric or multilabel
            else as_classes(examples.y, model.classes_, values.labels or values.data)
        )
    return metrics.evaluate(model, examples.X, y)


def _generative(values: flags.FlagValues, network: Any, schema: Schema) -> dict[str, float]:
    if target(values) or values.labels:
        raise ValueError(f"{values.model_file} holds a network alone; give it to `drbm-gp fit` as --network")
    with console.unless_it_fails():
        X = make_reader(values).features(values.data, schema)
    scores = {"explained_variance": network.score(X)}
    if values.ais_steps:
        found = network.log_likelihood(X, chains=values.ais_chains, steps=values.ais_steps)
        scores |= {f"log_likelihood_{name}": value for name, value in found._asdict().items()}
    return scores
