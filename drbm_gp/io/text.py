"""From a file to text: gzip, encodings and line ends."""

import codecs
import gzip
import logging
import re
import unicodedata
import zlib
from pathlib import Path

logger = logging.getLogger(__name__)

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def read_bytes(path: Path, size: int = -1) -> bytes:
    """The first `size` bytes of a file, or all of them, after undoing gzip."""
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            return file.read(size)
        try:
            return gzip.GzipFile(fileobj=file).read(size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file: {error}") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, with line feeds for line ends and accents composed (NFC)."""
    data = read_bytes(path)
    encoding = encoding or _wide_encoding(data)
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"--encoding={encoding} is not a known text encoding") from None
    except UnicodeDecodeError as error:
        if encoding:
            raise ValueError(
                f"{path} is not {encoding} text at byte {error.start}; name its encoding with --encoding"
            ) from None
        text, encoding = data.decode("cp1252", errors="replace"), "Windows-1252"
    head = text[:4096]
    if len(_CONTROL.findall(head)) > max(2, len(head) // 50):
        raise ValueError(f"{path} is neither a text table nor an npy, npz, mat or idx file; save it as CSV")
    if encoding == "Windows-1252":
        if "\ufffd" in text:
            raise ValueError(f"{path} is neither UTF-8 nor Windows-1252; name its encoding with --encoding")
        logger.info("%s: read as Windows-1252 (--encoding names another encoding)", path)
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, told by a byte-order mark or by a zero in every other byte."""
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:400:2].count(0), data[1:400:2].count(0)
    if max(even, odd) > min(len(data), 400) // 4 > 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None
