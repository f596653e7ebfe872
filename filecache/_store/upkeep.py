"""Seeing and limiting the size of a store's folder. Nothing here unpickles."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .._base import clock
from .._base.interrupts import try_io
from .._files.paths import ABSENT
from .._files.private import with_file
from .backends import ENTRY, GROUP, SCRATCH, SUFFIX
from .entry import MAGIC

_ABANDONED_NS = 600 * 10**9  # A scratch file that nobody has written to for this long.
_SLACK = 16  # We look at a folder again after adding this part of its limit.

_rooms: dict[tuple[str, float], float] = {}  # By folder and limit: the bytes until the next look.


class _File(NamedTuple):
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
    for entry in filter(_is_entry, _files_in(folder)):
        by_loader[entry.loader].append(entry)
    found = (
        Usage(loader, len(entries), sum(each.size for each in entries), max(entries).used_ns / 1e9)
        for loader, entries in by_loader.items()
    )
    return sorted(found, key=lambda each: (-each.bytes, each.loader))


def prune(folder: str, max_size: float | None, max_age: float | None) -> tuple[int, int, int, int]:
    """Return how many entries and unfinished files went, their bytes, and the bytes left."""
    found = sorted(_files_in(folder))
    entries, leftovers = list(filter(_is_entry, found)), _sweep(found)
    oldest_ns = 0 if max_age is None else clock.system_ns() - max_age * 1e9
    gone = _evict(entries, max_size, oldest_ns)
    freed = sum(each.size for each in gone)
    left = sum(each.size for each in entries) - freed
    return len(gone), len(leftovers), freed + sum(each.size for each in leftovers), left


def trim(folder: str, limit: float, added: int, in_use_ns: int) -> None:
    """Keep to the *limit*, sparing older formats and what has been used since *in_use_ns*."""
    _rooms[folder, limit] = room = _rooms.get((folder, limit), 0) - added
    if room >= 0:
        return
    found = sorted(_files_in(folder))
    _sweep(found)
    entries = [each for each in found if each.path.endswith(SUFFIX)]
    total = sum(each.size for each in entries)
    if total > limit:  # A look at many entries is slow, so make room for more than the next.
        spare = [each for each in entries if each.used_ns < in_use_ns]
        excess = total - limit + (limit / _SLACK if len(entries) > _SLACK**2 else 0)
        total -= sum(each.size for each in _evict(spare, sum(e.size for e in spare) - excess, 0))
    _rooms[folder, limit] = min(limit - total, limit / _SLACK)


def _evict(entries: list[_File], max_size: float | None, oldest_ns: float) -> list[_File]:
    """The least recently used come first."""
    gone, left = [], sum(entry.size for entry in entries)
    for entry in entries:
        if entry.used_ns >= oldest_ns and (max_size is None or left <= max_size):
            break
        with contextlib.suppress(*ABSENT):
            if os.lstat(entry.path).st_mtime_ns != entry.used_ns:  # A program has just used it.
                continue
            os.unlink(entry.path)
        gone.append(entry)
        left -= entry.size
    return gone


def _sweep(found: list[_File]) -> list[_File]:
    """Remove what killed writers have left."""
    scratch = [each for each in found if each.path.endswith(".tmp")]
    return _evict(scratch, None, clock.system_ns() - _ABANDONED_NS)


def _files_in(folder: str) -> Iterator[_File]:
    """Those whose folder and name are ours. No link is followed."""
    for group in list(os.scandir(folder)):
        if (named := GROUP.fullmatch(group.name)) and group.is_dir(follow_symlinks=False):
            files = try_io(lambda path: list(os.scandir(path)), group.path)
            for file in files if isinstance(files, list) else ():
                is_ours = ENTRY.fullmatch(file.name) or SCRATCH.fullmatch(file.name)
                st = try_io(os.lstat, file.path) if is_ours else None
                if isinstance(st, os.stat_result) and file.is_file(follow_symlinks=False):
                    yield _File(st.st_mtime_ns, st.st_size, file.path, named[1])


def _is_entry(file: _File) -> bool:
    head = with_file(file.path, os.O_RDONLY, lambda opened: opened.read(len(MAGIC)))
    return head == MAGIC and not file.path.endswith(".tmp")
