"""What the command says on stderr: notes, warnings and errors, each on one line."""

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any


def say(message: object) -> None:
    """Prints one line on stderr."""
    print(" ".join(line.strip() for line in str(message).splitlines()), file=sys.stderr)


def describe(error: BaseException) -> str:
    """An exception's cause, without Python's decoration."""
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else type(error).__name__)


# The first line of each note and warning of the command, for its model to keep. The names of samples come after it.
notes: list[str] = []


def _note(message: str) -> None:
    notes.append(message.partition("\n")[0].removesuffix(":"))
    say(message)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _note(record.getMessage())


@contextlib.contextmanager
def unless_it_fails() -> Iterator[None]:
    """Holds back what a quick step says until it has succeeded, so that its error stands alone."""
    with contextlib.redirect_stderr(io.StringIO()) as held:
        yield
    sys.stderr.write(held.getvalue())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _note(f"warning: {message}")


@contextlib.contextmanager
def one_line_messages() -> Iterator[None]:
    """Shows the library's notes and warnings as plain lines, and writes results as UTF-8."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    notes.clear()
    logger, handler = logging.getLogger("drbm_gp"), _Notes()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            # The readers have already matched the columns, and said how.
            warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
