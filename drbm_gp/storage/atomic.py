"""Writing a file so that it appears whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

__all__ = ["atomic_write", "check_writable"]


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary file beside `path` that replaces it when the block ends without an exception.

    The temporary name ends as `path` does, for writers that choose a format by suffix. As with `open`,
    the folder must exist, links are followed, a new file gets the umask's permissions and an old one keeps
    its own. A device or pipe such as /dev/null cannot be replaced, so it is yielded itself.
    """
    if _is_stream(path):
        yield Path(path)
        return
    target = Path(os.path.realpath(path))
    temporary = _create_temporary(path)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise _cannot_write(path, error) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises a one-line `OSError` if `atomic_write(path)` could not start. Leaves nothing behind."""
    if not _is_stream(path):
        _create_temporary(path).unlink()


def _is_stream(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _create_temporary(path: str | os.PathLike[str]) -> Path:
    target = Path(os.path.realpath(path))
    # Only the end of the name is kept, so that the longest legal name still has a legal temporary.
    temporary = target.parent / f".{secrets.token_hex(6)}.{Path(path).name[-48:]}"
    try:
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            raise IsADirectoryError("it names a folder, not a file")
        if not target.parent.is_dir():
            raise FileNotFoundError(f"there is no folder {target.parent}")
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError("the file is read-only")
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise _cannot_write(path, error) from error
    return temporary


def _cannot_write(path: str | os.PathLike[str], cause: OSError) -> OSError:
    error = type(cause)(f"Cannot write {os.fspath(path)}: {cause.strerror or cause}.")
    error.errno = cause.errno
    return error
