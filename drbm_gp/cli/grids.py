"""The values of `--grid`."""

import re
from collections.abc import Sequence
from typing import Any

from absl import flags

from drbm_gp._arguments.gps import GPArguments
from drbm_gp._arguments.networks import DBNArguments
from drbm_gp._names import suggest
from drbm_gp.cli.estimator_flags import Argument, arguments
from drbm_gp.cli.parsing import UsageError
from drbm_gp.cli.training_flags import chosen

_ITEM = re.compile(r"[(\[][^)\]]*[)\]]|[^,]+")


def grids_given(values: flags.FlagValues) -> dict[str, Any]:
    """`parse_grids` of a sweep's flags. Under a GP that has no network yet, a DBN's arguments may be swept too."""
    pretrains = issubclass(model := chosen(values), GPArguments) and not values.network
    known = (arguments(DBNArguments) if pretrains else {}) | arguments(model)
    return parse_grids(values.grid, known, random=values.trials is not None)


def parse_grids(texts: Sequence[str], known: dict[str, Argument], random: bool) -> dict[str, Any]:
    """For each NAME=A,B,… a list of values, and for NAME=LOW:HIGH or NAME=log:LOW:HIGH a distribution."""
    grids = {}
    for text in texts:
        name, _, values = text.partition("=")
        if not values.strip(", "):
            raise UsageError(f"--grid={text} must be written NAME=VALUE,VALUE,…")
        if name not in known:
            raise UsageError(f"--grid: this model has no setting {name!r}; {suggest(name, list(known), '{}')}")
        if name in grids:
            raise UsageError(f"--grid names {name} twice; put all its values in one list")
        if ":" not in values:
            grids[name] = [known[name].parse(item) for item in _ITEM.findall(values.replace(" ", ""))]
        elif random:
            grids[name] = _distribution(known[name], values)
        else:
            raise UsageError(f"--grid={text} is a range, which needs --trials")
    return grids


def _distribution(argument: Argument, text: str) -> Any:
    ends = [argument.parse(end) for end in text.removeprefix("log:").split(":")]
    log = text.startswith("log:")
    if len(ends) != 2 or not all(type(end) in (int, float) for end in ends) or ends[0] >= ends[1]:
        raise UsageError(f"--grid={argument.name}={text} must be LOW:HIGH or log:LOW:HIGH, with LOW below HIGH")
    low, high = ends
    whole = isinstance(low, int) and isinstance(high, int)
    if log and (whole or low <= 0):
        raise UsageError(f"--grid={argument.name}={text}: a log range is for real numbers above 0")
    import scipy.stats

    if whole:
        return scipy.stats.randint(low, high + 1)
    return scipy.stats.loguniform(low, high) if log else scipy.stats.uniform(low, high - low)
