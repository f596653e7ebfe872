"""How a path given by a user becomes the string we watch."""

import errno
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from .._base.interrupts import try_io

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
LOCAL_PATH = type(Path())


class AnyUPath(Protocol):
    """What a type checker can tell a ``upath.UPath`` by."""

    @property
    def storage_options(self) -> Mapping[str, Any]: ...


# The errors that mean "there is no such file", as opposed to "we could not tell".
ABSENT = (FileNotFoundError, NotADirectoryError)


def means_absence(error: OSError) -> bool:
    """To a walk, a loop of links is as good as nothing."""
    return isinstance(error, ABSENT) or error.errno == errno.ELOOP


def expand(path: AnyPath) -> str:
    """Return *path* as text with ``~`` expanded. A relative path stays relative."""
    text = os.fspath(path)
    if not isinstance(text, str):
        text = os.fsdecode(text)
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a file name: it is empty or contains a NUL")
    return expand_home(text) if text[0] == "~" else text


def expand_home(text: str) -> str:
    """As `os.path.expanduser`, whose look at ``HOME`` costs more than a hit."""
    home = getattr(os.environ, "_data", {}).get(b"HOME")
    return _below(home, text) if home and text[:2] == "~/" else os.path.expanduser(text)


@functools.lru_cache(1024)
def _below(home: bytes, text: str) -> str:
    return os.fsdecode(home).rstrip("/") + text[1:]


def working_directory() -> str:
    found = try_io(os.getcwd)
    return found if isinstance(found, str) else ""  # If it is deleted, relative paths are missing.


def real_path(path: str) -> str:
    """Resolve links as far as they lead. A name that no file could have is returned as it is."""
    for strict in (True, False):  # The lenient way would swallow a signal handler's TimeoutError.
        if isinstance(
            found := try_io(functools.partial(os.path.realpath, path, strict=strict)), str
        ):
            return found
    return path
