"""Reading a file without costing the process its locks.

Closing *any* descriptor of a file drops all of the process's POSIX locks on it, SQLite's among
them. So where a lock is held, or could be taken just as we close, we park the descriptor, read
through it next time, and close it once that is safe.
"""

import functools
import itertools
import os
import sys
from collections.abc import Callable
from stat import S_ISREG
from typing import TypeVar

from . import clock, locks, smb
from .held import close_held
from .interrupts import raise_unless_io_error
from .locks import Identity
from .paths import AnyPath

T = TypeVar("T")
# Takes a size, and the offset that the reads so far have led to.
Read = Callable[[int, int], bytes]

# How many databases stay parked although the program has no connection to them just now.
SPARE = 32

SQLITE_HEADER = b"SQLite format 3\0"
_DATABASE_HEADERS = (SQLITE_HEADER, (3007000).to_bytes(4, sys.byteorder))  # And -shm's.
_NEWBORN_NS = 2_000_000_000
_FLAGS = os.O_RDONLY | getattr(os, "O_NOCTTY", 0) | getattr(os, "O_BINARY", 0)
_HAS_POSIX_LOCKS = os.name == "posix"
_NONBLOCK = getattr(os, "O_NONBLOCK", 0)

# There is no lock: each change is one atomic step, and a repeated step does no harm.
_parked: dict[int, "_Parked"] = {}
_reusable: dict[Identity, "_Parked"] = {}
_uses = itertools.count()
_turns = itertools.count()


def read_file(
    path: AnyPath,
    st: os.stat_result | None,
    consume: Callable[[Read, os.stat_result], T],
    *,
    blocking: bool = False,
    start: int = 0,
) -> T:
    """Open *path*, whose stat was just taken, and return what *consume* makes of it."""
    if _parked:
        let_go()
        parked = None if st is None else _reusable.get((st.st_dev, st.st_ino))
        if parked is not None and (results := parked.read(consume)):
            return results[0]
    held: list[int] = []
    try:
        # All in C, so that no signal handler can run between the open and our knowing of it.
        held.extend(map(os.open, (path,), (_FLAGS if blocking else _FLAGS | _NONBLOCK,)))
        descriptor = held[0]
        opened = os.fstat(descriptor)
        if start:
            os.lseek(descriptor, start, os.SEEK_SET)
        result = consume(lambda size, _: os.read(descriptor, size), opened)
        _release(held, path, opened)
    except BaseException:
        if held:
            _release(held, path, None)
        raise
    return result


def let_go() -> None:
    """Close parked descriptors that are done with. It takes them in turn, so it costs little."""
    if not _parked:
        return
    waiting = list(_parked.values())
    start, kept = 2 * next(_turns), 0
    for turn in range(start, start + len(waiting)):
        kept += not waiting[turn % len(waiting)].close_if_safe()
        if kept == 2:
            break


def is_known_locked(st: os.stat_result) -> bool:
    """Tell whether we have this file parked, and the kernel says that it is locked."""
    parked = _reusable.get((st.st_dev, st.st_ino))
    return parked is not None and any(
        locks.lock_holder(number) not in (None, locks.UNKNOWN) for number in parked.held[:]
    )


def fits_a_database(st: os.stat_result) -> bool:
    return st.st_size % 512 == 0 and st.st_size > 0  # A whole number of pages.


def _release(held: list[int], path: AnyPath, st: os.stat_result | None) -> None:
    descriptor = held[0]
    try:
        st = st or os.fstat(descriptor)
        if _HAS_POSIX_LOCKS and S_ISREG(st.st_mode) and not smb.prepare_to_close(descriptor, st):
            size = st.st_size
            is_database = size % 512 <= 3 and _is_database(descriptor, path, st)
            if (
                is_database
                or (not size and _may_be_a_new_database(st))
                or locks.lock_holder(descriptor) is not None
            ):
                os.lseek(descriptor, locks.OUR_OFFSET, os.SEEK_SET)
                identity = (st.st_dev, st.st_ino)
                stays = is_database and _may_idle(st)
                if stays or locks.may_be_locked(descriptor, identity):
                    _parked[id(held)] = _reusable[identity] = _Parked(held, identity, stays)
                    return
    except OSError as error:
        raise_unless_io_error(error)
    close_held(held)


def _may_idle(st: os.stat_result) -> bool:
    """On SMB, an open descriptor hides the file's replacement, whatever the mount options."""
    return smb.mount_of(st) is None


def _is_database(descriptor: int, path: AnyPath, st: os.stat_result) -> bool:
    if fits_a_database(st) and os.pread(descriptor, 16, 0).startswith(_DATABASE_HEADERS):
        return True
    # An index is cut to 3 bytes, then filled with zeros, before it gets its header.
    return os.fsdecode(path).endswith("-shm")


def _may_be_a_new_database(st: os.stat_result) -> bool:
    """One is empty until its first commit, and open since its birth."""
    is_young = abs(clock.system_ns() - st.st_ctime_ns) < _NEWBORN_NS
    return is_young and not locks.was_closed_after((st.st_dev, st.st_ino), st.st_ctime_ns)


class _Parked:
    """Threads share it, so they read by offset and leave its own alone."""

    __slots__ = ("held", "identity", "stays", "used")

    latest_use = 0

    def __init__(self, held: list[int], identity: Identity, stays: bool) -> None:
        self.held = held  # Empty once it is closed.
        self.identity = identity
        self.stays = stays  # Even while the program does not have the file open.
        self.used = _Parked.latest_use = next(_uses)

    def read(self, consume: Callable[[Read, os.stat_result], T]) -> list[T]:
        """Return the result in a list, or no result if the descriptor went in the meantime."""
        self.used = _Parked.latest_use = next(_uses)
        if not self.stays:
            self.close_if_safe()  # On NFS, only a new open is sure to see new content.
        if (descriptor := self._descriptor()) is None:
            return []
        try:
            result = consume(functools.partial(os.pread, descriptor), os.fstat(descriptor))
        except OSError as error:
            raise_unless_io_error(error)
            if self.held:
                raise
            return []
        return [result] if self.held else []

    def close_if_safe(self) -> bool:
        if (descriptor := self._descriptor()) is not None:
            try:
                st = os.fstat(descriptor)
                stays = self.stays or (_is_database(descriptor, "", st) and _may_idle(st))
            except OSError as error:
                raise_unless_io_error(error)
                return False
            has_room = len(_parked) <= SPARE or _Parked.latest_use - self.used < SPARE
            if stays and st.st_nlink and has_room:
                return False
            if locks.may_be_locked(descriptor, self.identity):
                return False
            close_held(self.held)
        if _reusable.get(self.identity) is self:
            _reusable.pop(self.identity, None)
        _parked.pop(id(self.held), None)
        return True

    def _descriptor(self) -> int | None:
        for descriptor in self.held[:]:
            identity, is_ours = locks.describe(descriptor)
            if is_ours and identity == self.identity:
                return descriptor
            if is_ours and identity is None:  # Its file is gone, and any lock with it.
                close_held(self.held)
        self.held.clear()  # A daemon closed all its descriptors: the number is no longer ours.
        return None
