"""`drbm-gp sample`."""

import math
import re

from absl import flags

from drbm_gp import plots
from drbm_gp.cli import console
from drbm_gp.cli.models import load_dbn
from drbm_gp.cli.outputs import write_rows
from drbm_gp.cli.parsing import UsageError


def run(values: flags.FlagValues) -> None:
    network, schema = load_dbn(values.model_file)
    side, columns = math.isqrt(network.n_features_in_), network.n_features_in_
    height, width = map(int, re.findall(r"\d+", values.image_shape)) if values.image_shape else (side, side)
    if values.figure and height * width != columns:
        raise UsageError(f"rows of {columns:,} values are not images of {height}x{width}; see --image_shape")
    options: dict = {name: values[name].value for name in ("mean_field", "length", "random_state")}
    drawn = network.sample(values.n, values.steps, **options)
    if values.out or not values.figure:
        write_rows(network, schema, drawn, values.out)
    if values.figure:
        plots.save_figure(plots.image_grid(drawn, (height, width), math.ceil(math.sqrt(len(drawn)))), values.figure)
        console.say(f"saved {values.figure}")
