"""How a path given by a user becomes the string we watch."""

import os
from pathlib import Path

from .._base.interrupts import raise_unless_io_error

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
LOCAL_PATH = type(Path())

# The errors that mean "there is no such file", as opposed to "we could not tell".
ABSENT = (FileNotFoundError, NotADirectoryError)


def expand(path: AnyPath) -> str:
    """Return *path* as text with ``~`` expanded. A relative path stays relative."""
    text = os.fspath(path)
    if not isinstance(text, str):
        text = os.fsdecode(text)
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a file name: it is empty or contains a NUL")
    return os.path.expanduser(text) if text[0] == "~" else text


def working_directory() -> str:
    try:
        return os.getcwd()
    except OSError as error:  # It has been deleted, so relative paths are simply missing.
        raise_unless_io_error(error)
        return ""


def real_path(path: str) -> str:
    """Resolve links as far as they lead. A name that no file could have is returned as it is."""
    for strict in (True, False):  # The lenient way would swallow a signal handler's TimeoutError.
        try:
            return os.path.realpath(path, strict=strict)
        except (OSError, ValueError) as error:
            raise_unless_io_error(error)
    return path
