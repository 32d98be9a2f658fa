"""`drbm-gp fit`."""

from absl import flags

from drbm_gp.cli import console, runtime
from drbm_gp.cli.models import MODELS, Task, define_training_flags, save_model
from drbm_gp.cli.parsing import output_path, require, section

USAGE = (
    f"--model={'|'.join(MODELS)} --train=FILE --target=COLUMN\n"
    "                   [--unlabeled=FILE] [--network=NETWORK] --out=MODEL"
)


def define_flags(values: flags.FlagValues) -> None:
    define_training_flags(values, "Model and files")
    flags.DEFINE_string("out", None, "Where to save the model.", **section(values, "Model and files"))


def run(values: flags.FlagValues) -> None:
    require(values, "model", "train", "out")
    out, writer = output_path(values), runtime.join_hosts(values)
    with console.unless_it_fails():
        task = Task.from_flags(values)
        model = task.build()
    model.fit(task.examples.X, task.examples.y, **task.data())
    if writer:
        save_model(model, task.examples.schema, out)
