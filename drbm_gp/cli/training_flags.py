"""The flags of the commands that train, and what can be checked of them before any file is read."""

from typing import Any

from absl import flags

from drbm_gp._arguments.automatic import AutoGPClassifierArguments, AutoGPRegressorArguments
from drbm_gp._arguments.gps import GPArguments, GPClassifierArguments, GPRegressorArguments
from drbm_gp._arguments.networks import DBNArguments, RBMClassifierArguments
from drbm_gp._names import suggest
from drbm_gp.cli.data_flags import define_reader_flags, define_target_flags, target
from drbm_gp.cli.estimator_flags import arguments, define_estimator_flags, given, parse_settings
from drbm_gp.cli.parsing import UsageError, require, section

MODELS: dict[str, Any] = {
    "gp_regressor": GPRegressorArguments,
    "gp_classifier": GPClassifierArguments,
    "rbm_classifier": RBMClassifierArguments,
}
AUTOMATIC: dict[str, Any] = {"auto_regressor": AutoGPRegressorArguments, "auto_classifier": AutoGPClassifierArguments}
EVERY_MODEL = MODELS | {"dbn": DBNArguments} | AUTOMATIC
DEFAULTS = {"verbose": True}
_WITHOUT_MODEL = " Without it, the automatic GP that suits the target."


def define_training_flags(values: flags.FlagValues, title: str, models: dict[str, Any]) -> None:
    """Defines them, those of every estimator included."""
    here = section(values, title)
    flags.DEFINE_string(
        "model", None, f"One of {', '.join(models)}.{_WITHOUT_MODEL * ('auto_regressor' in models)}", **here
    )
    flags.DEFINE_string("train", None, "The training data. Rows with an empty target are unlabelled.", **here)
    define_target_flags(values, title)
    flags.DEFINE_string("unlabeled", None, "More rows without targets, to pretrain and fine-tune on.", **here)
    flags.DEFINE_string("network", None, "For a GP: a saved DBN or RBM classifier to build on.", **here)
    flags.DEFINE_string("groups", None, "A column whose equal values are held out together, such as a subject.", **here)
    flags.DEFINE_string("noise", None, "For gp_regressor: a column with each target's known variance.", **here)
    flags.DEFINE_string(
        "validation", None, "Labelled data for rbm_classifier to stop on, and for a sweep to score on.", **here
    )
    define_reader_flags(values, training=True)
    define_estimator_flags(values, list(EVERY_MODEL.values()), DEFAULTS)
    define_host_flags(values)


def define_host_flags(values: flags.FlagValues) -> None:
    """Defines the flags of `runtime.join_hosts`."""
    here = section(values, "Several hosts")
    flags.DEFINE_boolean("distributed", False, "Join a TPU pod, or a Slurm or MPI job of one task per GPU.", **here)
    flags.DEFINE_string("coordinator", None, "Or join them by hand: HOST:PORT of process 0.", **here)
    flags.DEFINE_integer("num_processes", None, "With --coordinator: how many there are.", lower_bound=1, **here)
    flags.DEFINE_integer("process_id", None, "With --coordinator: which this is, from 0.", lower_bound=0, **here)


def chosen(values: flags.FlagValues) -> Any:
    """The arguments of the model that `--model` names."""
    return EVERY_MODEL[values.model or "auto_regressor"]


def settings_given(values: flags.FlagValues) -> dict[str, str]:
    """The text of each estimator's argument that is on the command line."""
    return given(values, [name for known in EVERY_MODEL.values() for name in arguments(known)])


def check_host_flags(values: flags.FlagValues) -> None:
    given = _, count, index = values.coordinator, values.num_processes, values.process_id
    if given != (None, None, None) and (None in given or index >= count):
        raise UsageError("--coordinator and --num_processes go together, with a smaller --process_id")


def check_training_flags(values: flags.FlagValues, models: dict[str, Any], validated: bool = False) -> None:
    """Refuses a value of the wrong type, and any flag that would have no effect. A sweep is `validated`."""
    if values.model and values.model not in models:
        raise UsageError(f"no model {values.model!r}; {suggest(values.model, list(models), '{}')}")
    model, texts = chosen(values), settings_given(values)
    applies = {
        "network": issubclass(model, GPArguments),
        "groups": model is not DBNArguments,
        "validation": validated or model is RBMClassifierArguments,
        "targets": model is not DBNArguments,
        "noise": model is GPRegressorArguments and not validated,
        "labels": model is not DBNArguments,
    }
    own = parse_settings(model, texts)
    rest = {name: text for name, text in texts.items() if name not in own}
    pretraining = parse_settings(DBNArguments, rest) if applies["network"] else {}
    foreign = [name for name in rest if name not in pretraining]
    for name in foreign + [name for name in applies if values[name].value and not applies[name]]:
        elsewhere = name in ("noise", "likelihood") and model is not GPRegressorArguments
        where = f"to --model={values.model}" if values.model else "without --model"
        raise UsageError(f"--{name} does not apply {where}{'; gp_regressor takes it' * elsewhere}")
    if values.network:
        for name in [*pretraining, *given(values, ["categorical", "features"])]:
            raise UsageError(f"--{name} does not apply with --network, which is already trained")
    if model is not DBNArguments:
        require(values, "train")
    elif bool(values.train) == bool(values.unlabeled):
        raise UsageError("--model=dbn takes its data from either --unlabeled or --train")
    target(values)
    check_host_flags(values)
