"""`drbm-gp fit`."""

from typing import Any

import numpy as np
from absl import flags

from drbm_gp.cli import console, runtime
from drbm_gp.cli.campaign import tell_marks
from drbm_gp.cli.models import Task, save_model
from drbm_gp.io.samples import named


def run(values: flags.FlagValues) -> None:
    writer = runtime.join_hosts(values)
    with console.unless_it_fails():
        task = Task.from_flags(values)
        model = task.build()
        console.say(task.describe(model))
    model.fit(named(task.examples.X, task.examples.ids), task.examples.y, **task.data())
    if hasattr(model, "suggest") and (runs := task.examples.unfinished) is not None:
        tell_marks(model, runs, task.examples.marks)
    if hasattr(model, "expected_error_"):
        _explain(model)
    if writer:
        model.dropped_ = list(task.examples.dropped)
        save_model(model, task.examples.schema, values.out, "fit", values)
    if writer and values.figure:
        from drbm_gp import plots

        plots.save_figure(plots.model_choice(model), values.figure)


def _explain(model: Any) -> None:
    names = getattr(model, "feature_names_in_", range(model.n_features_in_))
    score = "error rate" if hasattr(model, "classes_") else "RMSE"
    targets = [f" for {name}" for name in model._target_names or ()] or [""]
    errors = np.atleast_1d(model.expected_error_, model.expected_error_std_)
    for target, error, std in zip(targets, *errors, strict=True):
        console.say(f"{score} to expect{target}: {error:.3g} ± {std:.2g}")
    shares = model.feature_importances_
    main = [f"{names[j]} ({shares[j]:.0%})" for j in np.argsort(-shares)[:5] if shares[j] > 0]
    console.say(f"main columns: {', '.join(main) or 'none'}")
