"""`--grid`: an experiment once for each combination of some flags, with their training side by side."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from absl import flags
from absl.testing import flagsaver
from sklearn.model_selection import ParameterGrid, ParameterSampler

from drbm_gp._arguments.annotations import Option
from drbm_gp.cli.estimator_flags import Argument, arguments
from drbm_gp.cli.grids import parse_grids
from drbm_gp.engine import plans
from drbm_gp.engine.programs import as_plan
from experiments.records import folder_name

FLAGS = flags.FLAGS
OWN = "grid", "trials", "num_processes", "process_id"


def define_flags() -> None:
    here: Any = {"module_name": sys.argv[0]}
    flags.DEFINE_multi_string(
        "grid", [], "NAME=A,B,… runs once for each value of any flag. It may be repeated.", **here
    )
    flags.DEFINE_integer("trials", None, "Draw this many trials; allows NAME=[log:]LOW:HIGH.", lower_bound=1, **here)
    flags.DEFINE_integer("num_processes", 1, "How many processes share the grid.", lower_bound=1, **here)
    flags.DEFINE_integer("process_id", 0, "Which of them this is, from 0.", lower_bound=0, **here)
    flags.register_multi_flags_validator(
        ["num_processes", "process_id"], lambda given: given["process_id"] < given["num_processes"], "no such process"
    )


def run(main: Callable[[], None], estimators: Sequence[type]) -> None:
    """This process's share of the trials. One that diverges stops no other, and is raised at the end."""
    known = {flag.name: _argument(flag) for flag in FLAGS.get_key_flags_for_module(sys.argv[0]) if flag.name not in OWN}
    for estimator in estimators:
        known = arguments(estimator) | known
    grids = parse_grids(FLAGS.grid, known, random=FLAGS.trials is not None)
    every = (
        ParameterGrid(grids) if FLAGS.trials is None else ParameterSampler(grids, FLAGS.trials, random_state=FLAGS.seed)
    )
    trials = list({repr(trial): {name: _text(value) for name, value in trial.items()} for trial in every}.values())
    share = np.array_split(np.arange(len(trials)), FLAGS.num_processes)[FLAGS.process_id]
    failures = []

    def attempt(trial: dict[str, str]) -> None:
        try:
            main()
        except FloatingPointError as error:
            failures.append(f"{folder_name(trial)}: {error}")

    def plan(trial: dict[str, str]) -> Any:
        own = dict(trial)
        if getattr(FLAGS, "checkpoint_dir", None):
            own["checkpoint_dir"] = f"{FLAGS.checkpoint_dir}/{folder_name(trial)}"
        return plans.within(lambda: flagsaver.as_parsed(**own), as_plan(functools.partial(attempt, trial)))

    plans.run_together([plan(trials[i]) for i in share])
    if failures:
        raise FloatingPointError("\n".join(failures))


def swept() -> list[str]:
    """The names of the flags that the grid sets."""
    return [text.partition("=")[0] for text in FLAGS.grid]


def _argument(flag: flags.Flag) -> Argument:
    """A list is written in brackets, as an estimator's is."""
    option = Option(
        flag.parser.syntactic_help or flag.flag_type(),
        lambda value: True,
        lambda text: flag.parser.parse(text.strip("()[]")),
    )
    return Argument(flag.name, [option], flag.default, "")


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
