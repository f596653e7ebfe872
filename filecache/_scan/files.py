"""Which files a scan reads, and their text."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from importlib.util import decode_source
from itertools import islice
from pathlib import Path
from stat import S_ISREG

from .gitignore import ignored_in
from .settings import Settings

MAX_SIZE = 5_000_000
MAX_TOKENS = 400_000
_TOKEN = re.compile(r"\w+|\S")
MAX_NOTEBOOK_SIZE = 200_000_000  # Its outputs are in it too.

_SUFFIXES = (".py", ".pyw", ".ipynb")
_TEST_FOLDERS = ("test", "tests")
_TEST_FILE = re.compile(r"(test_.*|.*_test|tests|conftest)\.py")
_FOREIGN_FOLDERS = ("site-packages", "dist-packages", "node_modules")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

Skip = Callable[[str, str], None]  # Is told a path that is passed over, and why.


class Unreadable(Exception):
    """Says why a file is passed over. It never quotes the file."""


def find_files(
    roots: Sequence[str], settings: Settings, skip: Skip, warn: Callable[[str], None]
) -> list[str]:
    found: dict[str, str] = {}
    for root in roots:
        if os.path.isdir(root):
            paths = _walk(root, settings, skip, warn)
        else:
            paths = [] if settings.excludes(root, is_named=True) else [root]
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def read_bytes(path: str, limit: int) -> bytes:
    try:
        st = os.stat(path)
        if not S_ISREG(st.st_mode):
            raise Unreadable("it is not a regular file")
        if st.st_size > limit:
            raise Unreadable(f"it is over {limit // 10**6} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror) from None


def check_density(text: str) -> str:
    """Python's parser takes a kilobyte of memory for each token."""
    if len(text) > MAX_TOKENS and next(islice(_TOKEN.finditer(text), MAX_TOKENS, None), None):
        raise Unreadable(f"it has over {MAX_TOKENS:,} words and signs")
    return text


def decode(content: bytes) -> str:
    try:
        return check_density(decode_source(content))
    except (SyntaxError, ValueError, LookupError):
        raise Unreadable("it is not in UTF-8, or in the encoding that it declares") from None


def _walk(root: str, settings: Settings, skip: Skip, warn: Callable[[str], None]) -> list[str]:
    ignored, folders, files = ignored_in(root, warn), [root], list[str]()
    for folder in folders:  # It grows.
        try:
            found = list(_candidates(folder, is_named=folder == root))
        except OSError as error:
            skip(folder, str(error.strerror))
            continue
        for path, is_folder in found:
            if not (os.path.abspath(path) in ignored or settings.excludes(path)):
                (folders if is_folder else files).append(path)
    return files


def _candidates(folder: str, is_named: bool) -> Iterator[tuple[str, bool]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if not is_named and any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
        return
    for entry in entries:
        name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
        if is_folder:
            is_wanted = name not in _TEST_FOLDERS + _FOREIGN_FOLDERS
        else:
            is_wanted = name.endswith(_SUFFIXES) and not _TEST_FILE.fullmatch(name)
        if is_wanted and not name.startswith("."):
            yield entry.path.removeprefix(os.curdir + os.sep), is_folder
