"""`drbm-gp fit`."""

from typing import Any

import numpy as np
from absl import flags

from drbm_gp.cli import console, runtime
from drbm_gp.cli.models import AUTOMATIC, MODELS, Task, define_training_flags, save_model
from drbm_gp.cli.parsing import UsageError, output_path, require, section

USAGE = (
    "--train=FILE --target=COLUMN --out=MODEL [--unlabeled=FILE]\n"
    f"                   [--model={'|'.join(MODELS)}] [--network=NETWORK]"
)


def define_flags(values: flags.FlagValues) -> None:
    here = section(values, "Model and files")
    define_training_flags(values, "Model and files", AUTOMATIC | MODELS)
    flags.DEFINE_string("out", None, "Where to save the model.", **here)
    flags.DEFINE_string("figure", None, "For an automatic GP: where to draw what it tried and found.", **here)


def run(values: flags.FlagValues) -> None:
    require(values, "train", "out")
    if values.figure and values.model in MODELS:
        raise UsageError(f"--figure does not apply to --model={values.model}")
    out, figure = output_path(values), values.figure and output_path(values, "figure")
    writer = runtime.join_hosts(values)
    with console.unless_it_fails():
        task = Task.from_flags(values, AUTOMATIC | MODELS)
        model = task.build()
        console.say(task.describe(model))
    model.fit(task.examples.X, task.examples.y, **task.data())
    if hasattr(model, "expected_error_"):
        _explain(model)
    if writer:
        save_model(model, task.examples.schema, out)
    if writer and figure:
        from drbm_gp import plots

        plots.save_figure(plots.model_choice(model), figure)


def _explain(model: Any) -> None:
    shares, names = model.feature_importances_, getattr(model, "feature_names_in_", range(model.n_features_in_))
    score = "error rate" if hasattr(model, "classes_") else "RMSE"
    console.say(f"{score} to expect: {model.expected_error_:.3g} ± {model.expected_error_std_:.2g}")
    console.say(f"main columns: {', '.join(f'{names[j]} ({shares[j]:.0%})' for j in np.argsort(-shares)[:5])}")
