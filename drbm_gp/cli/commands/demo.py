"""`drbm-gp demo`."""

import importlib

from absl import flags

from drbm_gp.cli.parsing import output_path, section

USAGE = "[--out=FIGURE]"


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", "demo.png", "Where to save the figure.", **section(values, "Files"))


def run(values: flags.FlagValues) -> None:
    out = output_path(values)
    importlib.import_module("drbm_gp.cli.demo").run(out)
