"""Which files a scan reads, and their text."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from importlib.util import decode_source
from pathlib import PurePath
from stat import S_ISREG

MAX_SIZE = 5_000_000

_TEST_FOLDERS = ("test", "tests")
_TEST_FILE = re.compile(r"(test_.*|.*_test|tests|conftest)\.py")
_FOREIGN_FOLDERS = ("site-packages", "dist-packages", "node_modules")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class Unreadable(Exception):
    """Says why a file is passed over. It never quotes the file."""


def find_files(
    roots: Sequence[str], exclude: Sequence[str], skip: Callable[[str, str], None]
) -> list[str]:
    found: dict[str, str] = {}
    for root in roots:
        if os.path.isdir(root):
            paths = list(_walk(root, exclude, skip))
        else:
            names = [root, *map(str, PurePath(_from_here(root)).parents)]
            paths = [] if any(_is_excluded(name, exclude) for name in names) else [root]
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def read_source(path: str) -> str:
    try:
        st = os.stat(path)
        if not S_ISREG(st.st_mode):
            raise Unreadable("it is not a regular file")
        if st.st_size > MAX_SIZE:
            raise Unreadable(f"it is over {MAX_SIZE // 10**6} MB")
        with open(path, "rb") as file:
            return decode_source(file.read())
    except OSError as error:
        raise Unreadable(error.strerror) from None
    except (SyntaxError, ValueError, LookupError):
        raise Unreadable("it is not in UTF-8, or in the encoding that it declares") from None


def _walk(root: str, exclude: Sequence[str], skip: Callable[[str, str], None]) -> Iterator[str]:
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            skip(folder, str(error.strerror))
            continue
        if folder != root and any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
            continue
        for entry in entries:
            name, path = entry.name, entry.path.removeprefix(os.curdir + os.sep)
            if name.startswith(".") or _is_excluded(path, exclude):
                continue
            if entry.is_dir(follow_symlinks=False):
                if name not in _TEST_FOLDERS + _FOREIGN_FOLDERS:
                    pending.append(path)
            elif name.endswith((".py", ".pyw")) and not _TEST_FILE.fullmatch(name):
                yield path


def _from_here(path: str) -> str:
    """The folders above the working directory are nobody's to exclude."""
    return os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))


def _is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """A pattern is matched against as many of the path's last parts as it has itself."""
    for pattern in map(PurePath, patterns):
        parts = PurePath(os.path.abspath(path) if pattern.is_absolute() else path).parts
        counts = range(1, len(parts) + 1) if "**" in pattern.parts else [len(pattern.parts)]
        texts = {pattern.as_posix(), pattern.as_posix().replace("**/", "")}
        if any(fnmatch(PurePath(*parts[-n:]).as_posix(), text) for n in counts for text in texts):
            return True
    return False
