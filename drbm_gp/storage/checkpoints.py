"""A folder of checkpoints that belongs to one run, and refuses any other.

`run.safetensors` holds the run's settings and the fingerprints of its data. `stage-N.safetensors` holds the
progress of the Nth training job. All are written atomically, so a run may be killed at any moment.
"""

import hashlib
import itertools
import os
import pathlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from drbm_gp.storage import archive
from drbm_gp.storage.atomic import check_writable

# A stage is saved again once it has trained this many times longer than saving took.
_WORK_PER_SAVE = 10.0
_MANIFEST = "run.safetensors"
# Settings whose default version 1 wrote otherwise, as (name, then, now).
_RENAMED_DEFAULTS = {("fine_tune_dropout", "0.25", "None")}


class Stage:
    """The checkpoint of one training job. Of several processes only the `writer` writes, and all save in step."""

    def __init__(self, path: pathlib.Path, writer: bool, in_step: bool, migrate: Callable | None = None) -> None:
        self._path, self._writer, self._in_step, self._migrate = path, writer, in_step, migrate
        self._next_save = 0.0

    def load(self) -> Any:
        """What was last saved, or None. `migrate` is applied to what version 1 saved."""
        version, content = archive.read_versioned(self._path, "checkpoint") if self._path.exists() else (None, None)
        return self._migrate(content) if self._migrate and version == 1 else content

    def due(self) -> bool:
        """Whether enough work has been done to save again."""
        return self._in_step or time.monotonic() >= self._next_save

    def save(self, content: Any) -> None:
        start = time.monotonic()
        if self._writer:
            archive.write(self._path, "checkpoint", content)
        self._next_save = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - start)


def format_version(folder: str | os.PathLike[str]) -> int:
    """That of the run in `folder`, or of a new run."""
    manifest = pathlib.Path(folder) / _MANIFEST
    return archive.read_versioned(manifest, "checkpoint manifest")[0] if manifest.exists() else archive.FORMAT_VERSION


def open_run(
    folder: str | os.PathLike[str],
    settings: Mapping[str, str],
    data: Mapping[str, str],
    process: int = 0,
    processes: int = 1,
    shared: bool = False,
    migrate: Callable[[Any], Any] | None = None,
) -> Iterator[Stage]:
    """The stages of the run in `folder`, which is created if need be.

    If the folder is `shared` with other runs, as by the folds of a search, each gets a folder inside it.

    Raises:
      ValueError: the folder belongs to a run with other settings or data; the message names the difference.
    """
    folder = pathlib.Path(folder)
    own = folder / f"run-{hashlib.sha256(repr([sorted(settings.items()), dict(data)]).encode()).hexdigest()[:12]}"
    if own.exists() or (shared and not _holds(folder, settings, data)):
        folder = own
    manifest = folder / _MANIFEST
    folder.mkdir(parents=True, exist_ok=True)
    if manifest.exists():
        if differences := _differences(archive.read(manifest, "checkpoint manifest"), settings, data):
            raise ValueError(
                f"the checkpoint in {folder} is from another run ({'; '.join(differences)}): "
                "delete it, or choose another checkpoint_dir"
            )
    elif process == 0:
        for orphan in folder.glob("stage-*.safetensors"):
            orphan.unlink()
        archive.write(manifest, "checkpoint manifest", {"settings": dict(settings), "data": dict(data)})
    if process == 0:
        check_writable(manifest)
        for abandoned in [*folder.glob(".*.stage-*.safetensors"), *folder.glob(f".*.{manifest.name}")]:
            abandoned.unlink()
    return (Stage(folder / f"stage-{n}.safetensors", process == 0, processes > 1, migrate) for n in itertools.count())


def _holds(folder: pathlib.Path, settings: Mapping[str, str], data: Mapping[str, str]) -> bool:
    manifest = folder / _MANIFEST
    return manifest.exists() and not _differences(archive.read(manifest, "checkpoint manifest"), settings, data)


def _differences(saved: Any, settings: Mapping[str, str], data: Mapping[str, str]) -> list[str]:
    # Only settings that were saved are compared, so that a release with new arguments still resumes.
    changed = [
        f"{name} was {before}, and is now {settings.get(name)}"
        for name, before in saved["settings"].items()
        if settings.get(name) != before and (name, before, settings.get(name)) not in _RENAMED_DEFAULTS
    ]
    return changed + [
        f"{name} differs" for name in sorted({*data, *saved["data"]}) if data.get(name) != saved["data"].get(name)
    ]
