"""From a file to its plain bytes, and from those to lines of text."""

import contextlib
import io
import logging
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
from xopen import xopen

from drbm_gp.io import limits

logger = logging.getLogger(__name__)

_BLOCK = 1 << 20
_ENCODINGS, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """The file, open and seekable. One that is compressed, or a pipe, is first copied out to a temporary file."""
    # Without a name, its content alone tells xopen the compression.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as raw:
        if (stream := xopen(raw, "rb", threads=0)) is raw and raw.seekable():
            yield raw
            return
        with tempfile.TemporaryFile() as copy:
            while copy.write(_block(stream, path)):
                limits.check_expansion(copy.tell() * (stream is not raw), path.stat().st_size, path)
            copy.seek(0)
            yield copy


def read_lines(file: Any, path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of an `unpacked` file, each ending in a line feed."""
    try:
        text = io.TextIOWrapper(file, encoding := encoding or _encoding(file, path))
        text.seek(0)
        if len(re.findall(r"[\x01-\x08\x0e-\x19]", head := text.read(4096))) > max(2, len(head) // 50):
            raise UnicodeError
        text.seek(0)
        while line := text.readline(limits.LINE + 1):
            limits.check(len(line), limits.LINE, "characters in a line", path)
            line = (line.replace("\0", "") if "\0" in line else line).lstrip("\ufeff")
            yield line if line.endswith("\n") and line[-2:-1] != "\x1a" else line.rstrip("\n\x1a") + "\n"
    except LookupError:
        raise ValueError(f"--encoding={encoding} is not a known text encoding") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is neither a text table in {encoding} nor another known format; see --encoding, or save it as CSV"
        ) from None


def _block(stream: Any, path: Path) -> bytes:
    try:
        return stream.read(_BLOCK)
    except Exception as error:  # Each codec has errors of its own.
        raise ValueError(f"{path} is a damaged gzip or other compressed file: {error}") from error


def _encoding(file: Any, path: Path) -> str:
    """That of the first stretch of the file that is not plain ASCII."""
    block = next((b for b in iter(lambda: file.read(_BLOCK), b"") if not b.isascii() or b"\0" in b), b"")
    block += b"" if b"\0" in block else file.readline(_BLOCK)
    matches = charset_normalizer.from_bytes(block, cp_isolation=_ENCODINGS + _WIDE * (b"\0" in block), threshold=9)
    found = [match.encoding for match in matches] or ["utf_8"]
    encoding = "utf_8" if found[0] == "cp1252" and "utf_8" in found else found[0]  # Any UTF-8 passes for that.
    if encoding == "cp1252":
        logger.info("%s: read as Windows-1252 (--encoding names another encoding)", path)
    return encoding
