"""`drbm-gp sweep`."""

import json
import pathlib
from typing import Any

import numpy as np
from absl import flags

from drbm_gp import plots
from drbm_gp.cli import console, runtime
from drbm_gp.cli.estimator_flags import arguments
from drbm_gp.cli.grids import parse_grids
from drbm_gp.cli.models import MODELS, Task, define_training_flags, save_model
from drbm_gp.cli.parsing import require, section
from drbm_gp.estimators import DBN, sweep
from drbm_gp.io.spreadsheet import save_csv
from drbm_gp.storage.atomic import check_writable

_MODELS = MODELS | {"dbn": DBN}
USAGE = f"--model={'|'.join(_MODELS)} --train=FILE --target=COLUMN\n{'':21}--grid=NAME=A,B [--grid=...] --out=DIR"


def define_flags(values: flags.FlagValues) -> None:
    here = section(values, "Search")
    flags.DEFINE_multi_string(
        "grid",
        None,
        "A setting and its values: alpha=0,0.01 or 'hidden_sizes=(100,100),(300)'. With --trials, also a range: "
        "dropout=0:0.5 or learning_rate=log:1e-4:1e-2. Repeat it for each setting.",
        **here,
    )
    flags.DEFINE_integer("trials", None, "Try this many random settings, not the whole grid.", lower_bound=1, **here)
    flags.DEFINE_float("holdout", 0.2, "The share of the rows to validate on, without --validation.", **here)
    flags.DEFINE_integer("max_together", None, "The most trials to train at once.", lower_bound=1, **here)
    flags.DEFINE_string("out", None, "The folder for results.csv, best.safetensors and scores.png.", **here)
    define_training_flags(values, "Model and files", _MODELS)


def run(values: flags.FlagValues) -> None:
    require(values, "model", "grid", "out")
    writer, out = runtime.join_hosts(values), pathlib.Path(values.out)
    with console.unless_it_fails():
        task = Task.from_flags(values, _MODELS, validated=True)
        own = arguments(task.estimator)
        known = (arguments(DBN) if task.may_pretrain else {}) | own
        grids = parse_grids(values.grid, known, random=values.trials is not None)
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
        max_together=values.max_together,
        random_state=model.random_state or 0,
        **task.data(),
    )
    if not writer:
        return
    results = found.results.rename(columns=lambda name: name.removeprefix("network__"))
    save_csv({name: np.array(list(map(_cell, results[name]))) for name in results}, out / "results.csv")
    plots.save_figure(plots.sweep_scores({n: results[n] for n in grids}, results.validation_score), out / "scores.png")
    save_model(found.best_estimator, task.examples.schema, out / "best.safetensors")
    best = {name.removeprefix("network__"): value for name, value in found.best_settings.items()}
    print(json.dumps(best | {"validation_score": results.validation_score.max()}, indent=2, default=np.generic.item))


def _cell(value: Any) -> str:
    """A value as it would be typed in a flag. A missing score is left empty."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "none" if value is None else "" if value != value else str(value)
