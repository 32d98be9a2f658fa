"""`drbm-gp pretrain`."""

from absl import flags

from drbm_gp.cli import console, runtime
from drbm_gp.cli.data_flags import define_reader_flags, make_reader
from drbm_gp.cli.estimator_flags import arguments, define_estimator_flags, given
from drbm_gp.cli.models import DEFAULTS, build_dbn, save_model
from drbm_gp.cli.parsing import output_path, require, section
from drbm_gp.estimators import DBN

USAGE = "--unlabeled=FILE --out=NETWORK"


def define_flags(values: flags.FlagValues) -> None:
    here = section(values, "Files")
    flags.DEFINE_string("unlabeled", None, "The data. Leave out a column of targets with --ignore.", **here)
    flags.DEFINE_string("out", None, "Where to save the network.", **here)
    define_reader_flags(values, training=True)
    define_estimator_flags(values, [DBN], DEFAULTS)
    runtime.define_host_flags(values)


def run(values: flags.FlagValues) -> None:
    require(values, "unlabeled", "out")
    network = build_dbn(given(values, arguments(DBN)))
    out, writer = output_path(values), runtime.join_hosts(values)
    with console.unless_it_fails():
        X, schema = make_reader(values).unlabeled(values.unlabeled)
    network.fit(X)
    if writer:
        save_model(network, schema, out)
