"""Finding a benchmark file: in the user's data folder, in the cache, or by download."""

import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pooch
from scipy.io.matlab import MatReadError

from drbm_gp.storage.cache import cache_dir

_DAMAGE = (OSError, EOFError, ValueError, LookupError, MatReadError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


class Source(NamedTuple):
    """One file of a data set."""

    name: str  # relative to the data folder
    urls: tuple[str, ...] = ()  # mirrors, tried in order
    sha256: str | None = None  # of the download, where the publisher's is known


def locate(source: Source) -> Path:
    """The file's path. Downloads it if it is not in the cache, but never while `DRBM_GP_DATA` is set."""
    folder = os.environ.get("DRBM_GP_DATA")
    path = (Path(folder).expanduser() if folder else cache_dir()) / source.name
    if path.is_file():
        return path
    if not source.urls:
        raise FileNotFoundError(
            f"{source.name} is missing and has no download address: put a copy at {path}, "
            "or set DRBM_GP_DATA to a folder that has it."
        )
    if folder:
        raise FileNotFoundError(
            f"{source.name} is not in DRBM_GP_DATA: save {source.urls[0]} as {path}, "
            "or unset DRBM_GP_DATA to have it downloaded."
        )
    _download(source, path)
    return path


@contextmanager
def reading(source: Source) -> Iterator[Path]:
    """Yields the file's path, and turns a failure to parse it into a one-line `ValueError` that names it."""
    path = locate(source)
    try:
        yield path
    except PermissionError:
        raise
    except _DAMAGE as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise ValueError(f"{path} is damaged or is another file ({cause}): delete or replace it.") from error


def _download(source: Source, path: Path) -> None:
    """Tries each mirror. pooch moves a download into place only once it is whole and matches the checksum."""
    failure: Exception | None = None
    for url in source.urls:
        try:
            pooch.retrieve(url, known_hash=source.sha256, fname=path.name, path=path.parent)
            return
        except (OSError, ValueError) as error:
            failure = error
    # The errors of requests are OSErrors with long messages and no strerror; those of a disk have one.
    cause = getattr(failure, "strerror", None) or type(failure).__name__
    raise FileNotFoundError(
        f"Could not download {source.name} ({'wrong checksum' if cause == 'ValueError' else cause}): "
        f"save {source.urls[0]} as {path}, or set DRBM_GP_DATA to a folder that has it."
    ) from failure
