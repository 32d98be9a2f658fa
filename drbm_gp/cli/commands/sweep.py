"""`drbm-gp sweep`."""

import json
import pathlib
from typing import Any

import numpy as np
from absl import flags

from drbm_gp import plots
from drbm_gp.cli import console, runtime
from drbm_gp.cli.estimator_flags import arguments
from drbm_gp.cli.grids import grids_given
from drbm_gp.cli.models import Task, save_model
from drbm_gp.estimators import sweep
from drbm_gp.io.spreadsheet import save_csv
from drbm_gp.storage.atomic import check_writable


def run(values: flags.FlagValues) -> None:
    writer, out = runtime.join_hosts(values), pathlib.Path(values.out)
    with console.unless_it_fails():
        task, grids = Task.from_flags(values), grids_given(values)
        own = arguments(task.estimator)
        model = task.build(pretrain=not set(grids) <= set(own))
    out.mkdir(parents=True, exist_ok=True)
    check_writable(out / "results.csv")
    found = sweep(
        model,
        {name if name in own else f"network__{name}": grid for name, grid in grids.items()},
        task.examples.X,
        task.examples.y,
        n_trials=values.trials,
        holdout=values.holdout,
        halving=values.halving,
        max_together=values.max_together,
        random_state=model.random_state or 0,
        **task.data(),
    )
    if not writer:
        return
    results = found.results.rename(columns=lambda name: name.removeprefix("network__"))
    save_csv({name: np.array(list(map(_cell, results[name]))) for name in results}, out / "results.csv")
    figure = plots.sweep_scores({name: results[name] for name in grids}, results.validation_score, results.early_score)
    plots.save_figure(figure, out / "scores.png")
    save_model(found.best_estimator, task.examples.schema, out / "best.safetensors", "sweep", values)
    best = {name.removeprefix("network__"): value for name, value in found.best_settings.items()}
    print(json.dumps(best | {"validation_score": results.validation_score.max()}, indent=2, default=np.generic.item))


def _cell(value: Any) -> str:
    """A value as it would be typed in a flag. A missing score is left empty."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "none" if value is None else "" if value != value else str(value)
