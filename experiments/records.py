"""Reading what the experiments have written."""

import hashlib
import json
import os
import pathlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

# File systems take names of 255 bytes, and some take paths of little more.
_LONGEST_NAME = 100


def load(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Every record in the folder and below it, with a row for each cell.

    The columns are `experiment`, `run` (the subfolder), `cell`, `seed`, `source` and `device`; each metric; each of the
    run's flags, as `--epochs`; and each argument of the cell's own estimators, as `DBN.epochs`.
    """
    if not (paths := sorted(pathlib.Path(folder).rglob("*.json"))):
        raise FileNotFoundError(f"there is no record in {os.fspath(folder)}")
    rows = []
    for path in paths:
        record = json.loads(path.read_text(encoding="utf-8"))
        if not (isinstance(record, dict) and "cells" in record):
            continue
        run = {"experiment": path.stem, "run": "/".join(path.relative_to(folder).parts[:-1])}
        given = {f"--{name}": _hashable(value) for name, value in record.get("flags", {}).items()}
        for name, cell in read_cells(record).items():
            origin = {"seed": record["seed"], "source": cell["source"], "device": cell["environment"]["device"]["name"]}
            own = dict(_flat(cell["metrics"], "")) | given | dict(_flat(cell["settings"], "", "settings"))
            rows.append(run | {"cell": name} | origin | own)
    return pd.DataFrame(rows)


def read_cells(record: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The cells, each with its source and its environment in full. A head without a list is itself the environment."""
    environments = record.get("environments") or [{key: record[key] for key in ("versions", "device")}]
    return {
        name: cell | {"source": cell.get("source"), "environment": environments[cell.get("environment", 0)]}
        for name, cell in record["cells"].items()
    }


def folder_name(settings: Mapping[str, Any]) -> str:
    """Such as `epochs=5+hidden_sizes=500,500`. One that had to be changed ends in a hash, so that no two are alike."""
    texts = {name: ",".join(map(str, value)) if isinstance(value, list) else value for name, value in settings.items()}
    whole = "+".join(f"{name}={value}" for name, value in sorted(texts.items())) or "defaults"
    safe = re.sub(r"[^\w=+,.-]", "_", whole)[:_LONGEST_NAME]
    return safe if safe == whole else f"{safe}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def _flat(value: Any, prefix: str, unnamed: str = "") -> Iterator[tuple[str, Any]]:
    """Nested dicts with dotted names. A cell's settings may be a list, whose plain items go by their places."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(item, f"{prefix}.{name}" if prefix else name)
    elif isinstance(value, list) and not prefix:
        for i, item in enumerate(value):
            yield from _flat(item, "" if isinstance(item, dict) else f"{unnamed}.{i}")
    elif value is not None or prefix:
        yield prefix or unnamed, _hashable(value)


def _hashable(value: Any) -> Any:
    """So that `groupby` takes it."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
