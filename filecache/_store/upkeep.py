"""Seeing and limiting the size of a store's folder. Nothing here unpickles."""

import contextlib
import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .._base import clock
from .._files.paths import ABSENT
from .entry import MAGIC
from .shelves import ENTRY, with_file

_GROUP = re.compile(r"([A-Za-z0-9_.]*)-[0-9a-f]{12}")


class _Entry(NamedTuple):
    used_ns: int
    size: int
    path: str
    loader: str


@dataclasses.dataclass
class Usage:
    loader: str
    entries: int
    bytes: int
    last_used: float  # As `time.time` gives it.


def usage(folder: str) -> list[Usage]:
    """The largest first."""
    by_loader = defaultdict(list)
    for entry in _entries(folder):
        by_loader[entry.loader].append(entry)
    found = (
        Usage(loader, len(entries), sum(each.size for each in entries), max(entries).used_ns / 1e9)
        for loader, entries in by_loader.items()
    )
    return sorted(found, key=lambda each: (-each.bytes, each.loader))


def prune(folder: str, max_size: float | None, max_age: float | None) -> tuple[int, int, int]:
    """Remove the least recently used. Return how many went, their bytes, and the bytes left."""
    entries = sorted(_entries(folder))
    before = left = sum(entry.size for entry in entries)
    count, now_ns = 0, clock.system_ns()
    for entry in entries:
        is_old = max_age is not None and now_ns - entry.used_ns > max_age * 1e9
        if not (is_old or (max_size is not None and left > max_size)):
            break
        with contextlib.suppress(*ABSENT):
            if os.lstat(entry.path).st_mtime_ns != entry.used_ns:  # A program has just used it.
                continue
            os.unlink(entry.path)
        count, left = count + 1, left - entry.size
    return count, before - left, left


def _entries(folder: str) -> Iterator[_Entry]:
    """Those files whose folder, name and first bytes are all ours. No link is followed."""
    for group in list(os.scandir(folder)):
        if (named := _GROUP.fullmatch(group.name)) and group.is_dir(follow_symlinks=False):
            with contextlib.suppress(*ABSENT):
                yield from filter(None, [_entry(each, named[1]) for each in os.scandir(group.path)])


def _entry(file: os.DirEntry[str], loader: str) -> _Entry | None:
    if ENTRY.fullmatch(file.name) and file.is_file(follow_symlinks=False):
        with contextlib.suppress(*ABSENT):
            st = file.stat(follow_symlinks=False)
            if with_file(file.path, os.O_RDONLY, lambda opened: opened.read(len(MAGIC))) == MAGIC:
                return _Entry(st.st_mtime_ns, st.st_size, file.path, loader)
    return None
