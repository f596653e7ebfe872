"""How a path given by a user becomes the string we watch."""

import os

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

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
    except OSError:  # It has been deleted, so relative paths are simply missing.
        return ""
