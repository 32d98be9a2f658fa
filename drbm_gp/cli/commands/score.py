"""`drbm-gp score`."""

from absl import flags

from drbm_gp.cli import console
from drbm_gp.cli.models import load_dbn, make_reader
from drbm_gp.cli.outputs import with_gaps, write


def run(values: flags.FlagValues) -> None:
    network, schema = load_dbn(values.model_file)
    with console.unless_it_fails():
        X, kept, copies = make_reader(values).rows_to_predict(values.data, schema, identify=True)
    write(copies, {"score": with_gaps(network.score_samples(X), kept)}, values.out)
