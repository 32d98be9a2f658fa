"""The user's cache folder, and the compiled programs that are kept in it between processes."""

import contextlib
import json
import os
import shutil
import stat
from pathlib import Path

import jax
import platformdirs

from drbm_gp.storage.atomic import atomic_write, check_writable

# A program takes from 2 kB to about 1 MB, so this holds thousands.
_MOST_BYTES = 2**28
# The size and the time of each entry when it was found whole, so that it is read through only once.
_CHECKED = "checked.json"


def cache_dir() -> Path:
    """The folder for downloads and derived files: `DRBM_GP_CACHE`, or the user's cache. It may not exist."""
    return Path(os.environ.get("DRBM_GP_CACHE") or platformdirs.user_cache_dir("drbm_gp")).expanduser()


def use_cache() -> Path | None:
    """See `drbm_gp.use_cache`."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return None
    folder = cache_dir().absolute() / "compiled"
    chosen = jax.config.values["jax_compilation_cache_dir"]
    if chosen and Path(chosen) != folder:
        return Path(chosen)
    try:
        _make_private(folder)
        check_writable(folder / _CHECKED)
        _tidy(folder)
    except OSError:
        return None
    jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
    # A fit is dozens of small programs, and each loads several times as fast as it compiles.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    return folder


def _make_private(folder: Path) -> None:
    """JAX runs what it finds there. So another user's folder is refused, and what others could have written goes."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not hasattr(os, "getuid"):  # Windows has no such modes, and its user folders are private.
        return
    if {folder.lstat().st_uid, folder.stat().st_uid} != {os.getuid()}:
        raise PermissionError(f"{folder} belongs to another user")
    if folder.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        shutil.rmtree(folder)
        folder.mkdir(mode=0o700)
    folder.chmod(0o700)


def _tidy(folder: Path) -> None:
    """Removes the damaged entries, which JAX would never write again, and the longest unused beyond the bound."""
    entries = {}
    for path in folder.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be tidying too.
            entries[path] = path.stat()
    checked = _read_checked(folder)
    kept, total = {}, 0
    for path, status in sorted(entries.items(), key=lambda entry: -max(entry[1].st_atime, entry[1].st_mtime)):
        stamp = [status.st_size, status.st_mtime_ns]
        if total + status.st_size <= _MOST_BYTES and (checked.get(path.name) == stamp or _is_whole(path)):
            kept[path.name] = stamp
            total += status.st_size
        else:
            path.unlink(missing_ok=True)
    if kept != checked:
        with atomic_write(folder / _CHECKED) as path:
            path.write_text(json.dumps(kept))


def _read_checked(folder: Path) -> dict[str, list[int]]:
    try:
        return dict(json.loads((folder / _CHECKED).read_text()))
    except (OSError, ValueError, TypeError):
        return {}


def _is_whole(entry: Path) -> bool:
    """Whether it unpacks. JAX picks its compression by what is installed, and each has errors of its own."""
    try:
        from jax._src.compilation_cache import decompress_executable

        return bool(decompress_executable(entry.read_bytes()))
    except Exception:
        return False
