"""What every experiment program shares: flags, and a JSON record that lets it resume."""

import hashlib
import importlib.metadata
import json
import os
import pathlib
import platform
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from absl import app, flags, logging
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

import drbm_gp
from drbm_gp import plots
from drbm_gp.cli import console
from drbm_gp.cli.estimator_flags import arguments, define_estimator_flags, given, parse_settings
from drbm_gp.cli.parsing import UsageError
from drbm_gp.storage.atomic import atomic_write
from experiments import records
from experiments.common import grids

FLAGS = flags.FLAGS
_PACKAGES = ("jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn")
# These flags, like any list, choose among a table's cells and change none of them.
_CHOOSE_CELLS = "draws", "seeds", "problems", "splits", "figures", "timing", "repeats", "deadline", "against", "corpus"
_NOT_RECORDED = "out", "checkpoint_dir", "verbose", *grids.OWN


def source_fingerprint(*packages: pathlib.Path, without: Sequence[pathlib.Path] = ()) -> str:
    """A hash of the names and contents of the packages' Python files, apart from those in the folders `without`."""
    files = {
        path.relative_to(package.parent).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for package in packages
        for path in package.rglob("[!.]*.py")
        if not any(map(path.is_relative_to, without))
    }
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:12]


# Taken on import, so that they describe the code that is running even if its files are edited meanwhile.
_LIBRARY, _HERE = pathlib.Path(drbm_gp.__file__).parent, pathlib.Path(__file__).parents[1]
LIBRARY_SOURCE = source_fingerprint(_LIBRARY)
SOURCE = source_fingerprint(_LIBRARY, _HERE, without=[_HERE / "report", _HERE / "results"])


def run(main: Callable[[], None], define_flags: Callable[[], None], estimators: Sequence[type] = ()) -> None:
    """Runs an experiment. The arguments of `estimators` become flags too; none is defined on import."""
    flags.DEFINE_integer("seed", 0, "Seeds the data, the draws of labels and the models.", module_name=sys.argv[0])
    flags.DEFINE_string("out", "runs", "The folder for the JSON record and the figures.", module_name=sys.argv[0])
    before = set(FLAGS)
    define_flags()
    for name in set(FLAGS) - before:
        FLAGS.register_key_flag_for_module(sys.argv[0], FLAGS[name])
    define_estimator_flags(FLAGS, estimators)
    grids.define_flags()

    def guarded(argv: list[str]) -> None:
        if argv[1:]:
            raise app.UsageError(f"unexpected arguments: {' '.join(argv[1:])}")
        logging.set_verbosity(logging.WARNING)
        drbm_gp.use_cache()
        try:
            if FLAGS.grid:
                grids.run(main, estimators)
            else:
                main()
        except (OSError, ValueError, UsageError, FloatingPointError, MemoryError) as error:
            sys.exit(f"error: {console.describe(error)}")
        except KeyboardInterrupt:
            sys.exit(130)

    app.run(guarded)


def define_subset(name: str, choices: Sequence[str], text: str) -> None:
    """A flag that lists some of the choices; by default all."""
    flags.DEFINE_list(name, list(choices), text)
    flags.register_validator(name, lambda names: set(names) <= set(choices), f"must be among {', '.join(choices)}")


def overrides(estimator: type) -> dict[str, Any]:
    """The estimator's arguments that were given as flags."""
    return parse_settings(estimator, given(FLAGS, arguments(estimator)))


def environment() -> dict[str, Any]:
    """The versions and the device."""
    device = jax.devices()[0]
    name = device.device_kind
    if device.platform == "cpu" and (info := pathlib.Path("/proc/cpuinfo")).exists():
        names = (line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line)
        name = next(names, name)
    return {
        "versions": {"python": platform.python_version(), "drbm_gp": drbm_gp.__version__}
        | {p: importlib.metadata.version(p) for p in _PACKAGES},
        "device": {"platform": device.platform, "name": name, "count": jax.device_count(), "cores": os.cpu_count()},
    }


def plain(value: Any) -> Any:
    """Settings or metrics as JSON values. An estimator is its class and those arguments that affect results."""
    if isinstance(value, BaseEstimator):
        settings = value.get_params(deep=False)
        idle = ("verbose", "checkpoint_dir") + (() if settings.get("fine_tune", True) else ("fine_tune_",))
        return {type(value).__name__: {k: plain(v) for k, v in settings.items() if not k.startswith(idle)}}
    if isinstance(value, dict):
        return {str(k): plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(v) for v in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}")
    return value.item() if isinstance(value, np.generic) else value


class Record:
    """An experiment's JSON file, rewritten after every cell.

    A cell is reused if its settings, source and environment all match. Any other stays until it is asked for.
    A run with other settings than those of the file that is there, and each trial of a grid, gets a folder of its own.
    """

    def __init__(self, name: str, local_flags: Sequence[str] = ()) -> None:
        own = FLAGS.get_key_flags_for_module(sys.argv[0])
        shown = {flag.name: flag.value for flag in own} | {n: FLAGS[n].value for n in FLAGS if FLAGS[n].present}
        shown = plain({n: value for n, value in sorted(shown.items()) if n not in (*_NOT_RECORDED, *local_flags)})
        self._head = {"experiment": name, "flags": shown, "seed": FLAGS.seed}
        self._origin = {"source": SOURCE, "environment": environment()}

        self.folder, self._label = pathlib.Path(FLAGS.out), ""
        swept = {flag: FLAGS[flag].value for flag in grids.swept()}
        first = _read(self.folder / f"{name}.json")
        if swept or (first and _settings(first) != _settings(self._head)):
            self._label = records.folder_name(_settings(self._head) | swept)
            self.folder /= self._label
        self.folder.mkdir(parents=True, exist_ok=True)
        self._path = self.folder / f"{name}.json"
        self.cells = records.read_cells(old) if (old := _read(self._path)) else {}

    def cell(self, name: str, settings: Any, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The metrics that `compute` gives, with the seconds that it took."""
        identity = {"settings": plain(settings)} | self._origin
        if name not in self.cells or any(self.cells[name][key] != value for key, value in identity.items()):
            start = time.perf_counter()
            metrics = compute()
            metrics = plain({"seconds": round(time.perf_counter() - start, 1)} | metrics)
            self.cells[name] = {"metrics": metrics} | identity
            self._write()
        metrics = self.cells[name]["metrics"]
        print(
            f"{self._label} {name}".lstrip(),
            *(f"{k}={v:.4g}" for k, v in metrics.items() if isinstance(v, int | float)),
            sep="  ",
            flush=True,
        )
        return dict(metrics)

    def figure(self, name: str, figure: Figure) -> None:
        """Saves a figure beside the record."""
        plots.save_figure(figure, self.folder / f"{name}.png")

    def _write(self) -> None:
        """One cell to a line, so that a new run makes a readable diff. Each environment is listed once."""
        environments, lines = [], []
        for name, cell in self.cells.items():
            if cell["environment"] not in environments:
                environments.append(cell["environment"])
            stored = cell | {"environment": environments.index(cell["environment"])}
            lines.append(f"  {json.dumps(name)}: {json.dumps(stored)}")
        fields, cells = self._head | {"environments": environments}, ",\n".join(lines)
        head = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in fields.items())
        with atomic_write(self._path) as path:
            path.write_text(f'{{\n{head} "cells": {{\n{cells}\n }}\n}}\n')


def _read(path: pathlib.Path) -> dict[str, Any] | None:
    return json.loads(path.read_text()) if path.exists() else None


def _settings(record: dict[str, Any]) -> dict[str, Any]:
    """Those of a record's flags that change its results, and are not at their defaults."""
    given = record.get("flags", {}) | {"seed": record["seed"]}
    return {
        name: value
        for name, value in given.items()
        if name in FLAGS and name not in (*_CHOOSE_CELLS, *_NOT_RECORDED)
        if not isinstance(value, list) and value != plain(FLAGS[name].default)
    }
