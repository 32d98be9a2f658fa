"""Each command's flags, and what can be checked of them at once. Nothing here loads JAX or reads a file."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from absl import flags

from drbm_gp._arguments.networks import DBNArguments
from drbm_gp.cli import training_flags
from drbm_gp.cli.data_flags import define_reader_flags, define_target_flags
from drbm_gp.cli.estimator_flags import arguments, define_estimator_flags, given, parse_settings
from drbm_gp.cli.goals import parse_goal
from drbm_gp.cli.grids import grids_given
from drbm_gp.cli.parsing import UsageError, output_path, require, section
from drbm_gp.cli.training_flags import AUTOMATIC, DEFAULTS, MODELS, check_training_flags, define_training_flags

_SWEPT = MODELS | {"dbn": DBNArguments}
_MARGIN = "The least gain in the first objective that matters. By default at least its noise."
_OUT = "Where to write the CSV, if not to stdout; or a workbook, if .xlsx."
_DATA_OUT = f"{_OUT[:-1]}, or an array, if .npy. Sequences are written as FASTA."


class Command(NamedTuple):
    """What it does, how it is called, the flags that it cannot do without, and how to define and check them all."""

    summary: str
    usage: str
    required: tuple[str, ...]
    define_flags: Callable[[flags.FlagValues], None]
    check: Callable[[flags.FlagValues], Any] = lambda values: None


def _demo(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", "demo.png", "Where to save the figure.", **section(values, "Files"))


def _pretrain(values: flags.FlagValues) -> None:
    here = section(values, "Files")
    flags.DEFINE_string("unlabeled", None, "The data. Leave out a column of targets with --ignore.", **here)
    flags.DEFINE_string("out", None, "Where to save the network.", **here)
    flags.DEFINE_string("sample_weight", None, "A column, or an array, with the weight of each row.", **here)
    text = "In an alignment, sequences that agree at this share of the sites share one weight."
    flags.DEFINE_float("identity", 0.8, text, lower_bound=0.01, upper_bound=1, **here)
    define_reader_flags(values, training=True)
    define_estimator_flags(values, [DBNArguments], DEFAULTS)
    training_flags.define_host_flags(values)


def _check_pretrain(values: flags.FlagValues) -> None:
    parse_settings(DBNArguments, given(values, arguments(DBNArguments)))
    training_flags.check_host_flags(values)


def _fit(values: flags.FlagValues) -> None:
    here = section(values, "Model and files")
    define_training_flags(values, "Model and files", AUTOMATIC | MODELS)
    flags.DEFINE_string("out", None, "Where to save the model.", **here)
    flags.DEFINE_string("figure", None, "For an automatic GP: where to draw what it tried and found.", **here)


def _check_fit(values: flags.FlagValues) -> None:
    if values.figure and values.model in MODELS:
        raise UsageError(f"--figure does not apply to --model={values.model}")
    check_training_flags(values, AUTOMATIC | MODELS)


def _applying(values: flags.FlagValues, model: str, data: str | None, out: str | None) -> dict[str, Any]:
    """The flags of any command that uses a saved model. Returns their section."""
    here = section(values, "Model and files")
    for name, text in {"model_file": model, "data": data, "out": out}.items():
        if text:
            flags.DEFINE_string(name, None, text, **here)
    if data:
        define_reader_flags(values, training=False)
    return here


def _predict(values: flags.FlagValues) -> None:
    model = "A saved model; for a DBN, its features are written."
    here = _applying(values, model, "The rows to predict, with or without their targets.", _OUT)
    flags.DEFINE_float("level", 0.95, "For regression: the probability of the interval.", **here)


def _check_predict(values: flags.FlagValues) -> None:
    if not 0 < values.level < 1:
        raise UsageError(f"--level={values.level:g} must be between 0 and 1, such as 0.95")


def _suggest(values: flags.FlagValues) -> None:
    data = "The pool of rows that could be measured; or with --space, the runs so far, none of which is proposed again."
    here = _applying(values, "A saved GP. Without one, the runs fill the --space.", data, _OUT)
    flags.DEFINE_string("space", None, "A TOML file with a range or a list for each column, to search.", **here)
    flags.DEFINE_integer("n", 10, "How many to choose.", lower_bound=1, **here)
    text = (
        "learn, the default for a pool; maximize, that for a space; minimize; screen_high or screen_low, for many of a "
        "pool's best rows; or for each target that counts, as in 'yield:maximize,cost:minimize,impurity:<2,pH:6..8'."
    )
    flags.DEFINE_string("goal", None, text, **here)
    flags.DEFINE_float("margin", None, _MARGIN, lower_bound=0, **here)
    flags.DEFINE_string("figure", None, "For several objectives: where to draw the Pareto front.", **here)
    flags.DEFINE_integer("random_state", 0, "The seed of the search of a space.", lower_bound=0, **here)


def _check_suggest(values: flags.FlagValues) -> None:
    goal = parse_goal(values.goal or "learn")
    if values.figure and (isinstance(goal, str) or sum(isinstance(way, str) for way in goal.values()) < 2):
        raise UsageError("--figure draws a Pareto front, and needs a --goal that maximises or minimises two targets")
    if not (values.data or values.space):
        raise UsageError("give a pool of rows with --data, or the conditions that are possible with --space")
    if values.data or values.figure:
        require(values, "model_file")


def _evaluate(values: flags.FlagValues) -> None:
    here = _applying(
        values, "A saved model or DBN.", "The rows to score; by default the target is as in training.", None
    )
    text = "For a DBN: estimate its lowest RBM's log-likelihood too."
    flags.DEFINE_integer("ais_steps", 0, text, lower_bound=0, **here)
    flags.DEFINE_integer("ais_chains", 100, "The chains of annealed importance sampling.", lower_bound=2, **here)
    define_target_flags(values, "Model and files")


def _report(values: flags.FlagValues) -> None:
    data = "New rows, to list the novel ones. Any labels that they have validate the model."
    here = _applying(values, "A saved model or DBN.", data, "Where to write the page.")
    text = "The training file, for a linear baseline and the columns' effects. A GP on a small table needs none."
    flags.DEFINE_string("train", None, text, **here)
    text = "For where a campaign stands: the TOML file of its conditions. With --goal alone, --data is its pool."
    flags.DEFINE_string("space", None, text, **here)
    flags.DEFINE_string("goal", None, "That campaign's, as for suggest. For a space the default is maximize.", **here)
    flags.DEFINE_float("margin", None, _MARGIN, lower_bound=0, **here)
    define_target_flags(values, "Model and files")


def _check_report(values: flags.FlagValues) -> None:
    if parse_goal(values.goal or "maximize") == "learn":
        raise UsageError("a campaign stands somewhere only if its --goal is to maximize or minimize")
    if (values.goal or values.margin is not None) and not (values.space or (values.data and values.goal)):
        raise UsageError("--goal and --margin are for a campaign: give its --space, or a --goal and a pool as --data")


def _score(values: flags.FlagValues) -> None:
    _applying(values, "A saved DBN.", "The rows or sequences to score.", _OUT)


def _chains(here: dict[str, Any], steps: int) -> None:
    flags.DEFINE_integer("steps", steps, "The Gibbs steps of each chain.", lower_bound=1, **here)
    flags.DEFINE_integer("random_state", 0, "The seed.", lower_bound=0, **here)


def _impute(values: flags.FlagValues) -> None:
    _chains(_applying(values, "A saved DBN.", "The rows with gaps.", _DATA_OUT), 200)


def _sample(values: flags.FlagValues) -> None:
    here = _applying(values, "A saved DBN.", None, _DATA_OUT)
    flags.DEFINE_integer("n", 100, "How many rows to draw.", lower_bound=1, **here)
    _chains(here, 1000)
    flags.DEFINE_integer("length", 100, "For counts: the words in each document.", lower_bound=1, **here)
    flags.DEFINE_boolean("mean_field", False, "End on the mean of each row, not on a draw.", **here)
    flags.DEFINE_string("figure", None, "Where to draw a sheet of them. They are then written only to --out.", **here)
    flags.DEFINE_string("image_shape", None, "For --figure: HEIGHTxWIDTH, if the images are not square.", **here)


def _check_sample(values: flags.FlagValues) -> None:
    if values.image_shape and not (values.figure and re.fullmatch(r"\d+[x,]\d+", values.image_shape)):
        raise UsageError("--image_shape goes with --figure, and is written as in 28x28")


def _sweep(values: flags.FlagValues) -> None:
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
    flags.DEFINE_bool("halving", True, "Of 8 or more trials, finish only those that lead early.", **here)
    flags.DEFINE_integer("max_together", None, "The most trials to train at once.", lower_bound=1, **here)
    flags.DEFINE_string("out", None, "The folder for results.csv, best.safetensors and scores.png.", **here)
    define_training_flags(values, "Model and files", _SWEPT)


def _check_sweep(values: flags.FlagValues) -> None:
    check_training_flags(values, _SWEPT, validated=True)
    grids_given(values)


def check(name: str, values: flags.FlagValues) -> None:
    """Refuses a command line that cannot work, or whose results could not be written."""
    require(values, *COMMANDS[name].required)
    COMMANDS[name].check(values)
    for flag in ("out", "figure"):
        if name != "sweep" and flag in values and values[flag].value is not None:
            output_path(values, flag)


_ON_DATA, _FILES = ("model_file", "data"), "--model_file=MODEL --data=FILE"
COMMANDS = {
    "demo": Command("Compare a plain GP with deep-kernel GPs on bundled digits.", "[--out=FIGURE]", (), _demo),
    "pretrain": Command(
        "Train a deep belief network on unlabelled data.",
        "--unlabeled=FILE --out=NETWORK",
        ("unlabeled", "out"),
        _pretrain,
        _check_pretrain,
    ),
    "fit": Command(
        "Train a regressor or a classifier.",
        "--train=FILE --target=COLUMN --out=MODEL [--unlabeled=FILE]\n"
        f"{'':19}[--model={'|'.join(MODELS)}] [--network=NETWORK]",
        ("train", "out"),
        _fit,
        _check_fit,
    ),
    "predict": Command(
        "Write a model's predictions as CSV.",
        f"{_FILES} [--keep=COLUMNS] [--out=CSV]",
        _ON_DATA,
        _predict,
        _check_predict,
    ),
    "suggest": Command(
        "Choose what to measure next, from a pool or a space of conditions.",
        "--model_file=MODEL --data=POOL|--space=FILE [--n=10] [--goal=GOAL] [--figure=FIGURE]",
        (),
        _suggest,
        _check_suggest,
    ),
    "evaluate": Command("Print a model's scores on labelled data as JSON.", _FILES, _ON_DATA, _evaluate),
    "report": Command(
        "Write a page on what a model read, its error, and what it goes by.",
        "--model_file=MODEL --out=HTML [--data=FILE]",
        ("model_file", "out"),
        _report,
        _check_report,
    ),
    "score": Command("Write how probable a network finds each row.", f"{_FILES} [--out=CSV]", _ON_DATA, _score),
    "impute": Command("Fill the gaps in a file from a network.", f"{_FILES} [--out=FILE]", _ON_DATA, _impute),
    "sample": Command(
        "Draw new rows from a network.",
        "--model_file=MODEL [--n=100] [--out=FILE] [--figure=FIGURE]",
        ("model_file",),
        _sample,
        _check_sample,
    ),
    "sweep": Command(
        "Try many settings side by side, and keep the best model.",
        f"--model={'|'.join(_SWEPT)} --train=FILE --target=COLUMN\n{'':21}--grid=NAME=A,B [--grid=...] --out=DIR",
        ("model", "grid", "out"),
        _sweep,
        _check_sweep,
    ),
}
