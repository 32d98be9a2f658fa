"""A folder of checkpoints that belongs to one run, and refuses any other.

`run.safetensors` holds the run's settings and the fingerprints of its data, and `recipes.safetensors` what its
defaults came to. `stage-N.safetensors` holds the progress of the Nth training job. All are written atomically, so a
run may be killed at any moment.
"""

import hashlib
import itertools
import os
import pathlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from drbm_gp.storage import archive
from drbm_gp.storage.atomic import check_writable

# A stage is saved again once it has trained this many times longer than saving took.
_WORK_PER_SAVE = 10.0
_MANIFEST, _RECIPES = "run.safetensors", "recipes.safetensors"
# The arguments that version 1 did not have, at the values under which it ran.
_SINCE_VERSION_1 = {"kernel": "gaussian", "kind_of_data": "auto", "recipe": "auto"}
# Those that versions 2 or 3 did not have, at their defaults. A run keeps the meaning that they had when it began.
_SINCE_VERSION_2 = {
    "semi_supervised": "True",
    "semi_supervised_steps": "None",
    "adapt_targets": "True",
    "average": "True",
}
# Those that it did not have either, and under whose defaults it ran.
_IMPLIED = {
    "bounds": "None",
    "features": "None",
    "likelihood": "gaussian",
    "centred": "None",
    "temperatures": "1",
    "learn_variance": "None",
    "bfloat16": "False",
    "hidden": "binary",
    "up_down_epochs": "None",
}


class Stage:
    """The checkpoint of one training job. Of several processes only the `writer` writes, and all save in step."""

    def __init__(self, path: pathlib.Path, writer: bool, in_step: bool, migrate: Callable | None = None) -> None:
        self.path, self._writer, self._in_step, self._migrate = path, writer, in_step, migrate
        self._next_save = 0.0

    def load(self) -> Any:
        """What was last saved, or None. `migrate` is applied to what version 1 saved."""
        version, content = archive.read_versioned(self.path, "checkpoint") if self.path.exists() else (None, None)
        return self._migrate(content) if self._migrate and version == 1 else content

    def due(self) -> bool:
        """Whether enough work has been done to save again."""
        return self._in_step or time.monotonic() >= self._next_save

    def save(self, content: Any) -> None:
        start = time.monotonic()
        if self._writer:
            archive.write(self.path, "checkpoint", content)
        self._next_save = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - start)


def format_version(folder: str | os.PathLike[str]) -> int:
    """That of the run in `folder`, or of a new run."""
    manifest = pathlib.Path(folder) / _MANIFEST
    return archive.read_versioned(manifest, "checkpoint manifest")[0] if manifest.exists() else archive.FORMAT_VERSION


def remember(folder: str | os.PathLike[str], name: str, decided: dict[str, Any]) -> dict[str, Any]:
    """What the run in `folder` first decided under this name, so that a later release's defaults leave it alone."""
    path = pathlib.Path(folder) / _RECIPES
    known = archive.read(path, "checkpoint recipes") if path.exists() else {}
    if name not in known and jax.process_index() == 0:
        archive.write(path, "checkpoint recipes", known | {name: decided})
    return decided | known.get(name, {})


def open_run(
    folder: str | os.PathLike[str],
    settings: Mapping[str, str],
    data: Mapping[str, str],
    process: int = 0,
    processes: int = 1,
    shared: bool = False,
) -> Iterator[Stage]:
    """The stages of the run in `folder`, which is created if need be.

    If the folder is `shared` with other runs, as by the folds of a search, each gets a folder inside it.

    Raises:
      ValueError: the folder belongs to a run with other settings or data; the message names the difference.
    """
    folder = pathlib.Path(folder)
    telling = sorted((k, v) for k, v in settings.items() if (_SINCE_VERSION_2 | _IMPLIED).get(k.split("__")[-1]) != v)
    own = folder / f"run-{hashlib.sha256(repr([telling, dict(data)]).encode()).hexdigest()[:12]}"
    if own.exists() or (shared and _differences(folder / _MANIFEST, settings, data) != []):
        folder = own
    manifest = folder / _MANIFEST
    folder.mkdir(parents=True, exist_ok=True)
    if differences := _differences(manifest, settings, data):
        raise ValueError(
            f"the checkpoint in {folder} is from another run ({'; '.join(differences)}): "
            "delete it, or choose another checkpoint_dir"
        )
    if differences is None and process == 0:
        for orphan in [*folder.glob("stage-*.safetensors"), *folder.glob(_RECIPES)]:
            orphan.unlink()
        archive.write(manifest, "checkpoint manifest", {"settings": dict(settings), "data": dict(data)})
    if process == 0:
        check_writable(manifest)
        for abandoned in [*folder.glob(".*.stage-*.safetensors"), *folder.glob(f".*.{manifest.name}")]:
            abandoned.unlink()
    migrate = _without_noise if settings.get("model") == "GPClassifier" else None
    return (Stage(folder / f"stage-{n}.safetensors", process == 0, processes > 1, migrate) for n in itertools.count())


def _differences(manifest: pathlib.Path, settings: Mapping[str, str], data: Mapping[str, str]) -> list[str] | None:
    """How the run of a manifest differs from this one; None if there is no manifest."""
    if not manifest.exists():
        return None
    version, saved = archive.read_versioned(manifest, "checkpoint manifest")
    then = {name: _IMPLIED[last] for name in settings if (last := name.split("__")[-1]) in _IMPLIED} | saved["settings"]
    if version == 1:
        then |= {
            name: _SINCE_VERSION_1[last] for name in settings if (last := name.split("__")[-1]) in _SINCE_VERSION_1
        }
        if (then.get("fine_tune_dropout"), settings.get("fine_tune_dropout")) == ("0.25", "None"):
            del then["fine_tune_dropout"]  # Its default.
    if version < 5:  # `deep_kernel.sweep` knew its models by a structure, and a setting, that they no longer have.
        then = {name: value for name, value in then.items() if not name.startswith("quick of trial")}
        data = {**data} | {name: value for name, value in saved["data"].items() if name == "models"}
    changed = [f"{name} was {a}, and is now {b}" for name, a in then.items() if (b := settings.get(name)) != a]
    return changed + [
        f"{name} differs" for name in sorted({*data, *saved["data"]}) if data.get(name) != saved["data"].get(name)
    ]


def _without_noise(stage: Any) -> Any:
    """A GP classifier's stage. Fine-tuning kept an unused σ² after the parameters, and after each of Adam's moments."""
    leaves = stage["results"][0]["params"]
    n = len(leaves)
    if np.ndim(leaves[-1]):  # It trains an RBM.
        return stage
    results = [result | {"params": result["params"][:-1]} for result in stage["results"]]
    state = stage["state"] and [[a for i, a in enumerate(s) if i not in (n - 1, 2 * n, 3 * n)] for s in stage["state"]]
    return stage | {"results": results, "state": state}
