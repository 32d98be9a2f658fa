"""`drbm-gp demo`."""

import importlib
import pathlib

from absl import flags


def run(values: flags.FlagValues) -> None:
    importlib.import_module("drbm_gp.cli.demo").run(pathlib.Path(values.out))
