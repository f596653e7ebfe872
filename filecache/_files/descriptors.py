"""Reading a file without costing the process its locks.

Closing *any* descriptor of a file drops all of the process's POSIX locks on it, SQLite's among
them. So where a lock is held, or could be taken just as we close, we park the descriptor, read
through it next time, and close it once that is safe.

It is safe when the program does not have the file open. To know that takes a look through all of
the process's descriptors, so we close ours in batches, with one look for each.

Another thread could still take a file's first lock between our asking and our closing. So beside
other threads, the accelerator reads in a thread that has a table of descriptors of its own.
"""

import _thread
import functools
import itertools
import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection
from stat import S_ISREG
from typing import TypeVar

from .._base import clock
from .._base.interrupts import raise_if_interruption, raise_unless_io_error
from .._base.speedups import compiled
from . import locks, smb
from .held import close_held
from .locks import Identity
from .paths import AnyPath

T = TypeVar("T")
# Takes a size, and the offset that the reads so far have led to.
Read = Callable[[int, int], bytes]
Prepare = Callable[[int], None] | None  # It is given the descriptor, before any read.

# How many descriptors stay parked although the program does not have their files open just now.
SPARE = 32
_BATCH = 16  # How many more may gather before we close them.
_LOCKED_FILES_REMEMBERED = 4096

SQLITE_HEADER = b"SQLite format 3\0"
_DATABASE_HEADERS = (SQLITE_HEADER, (3007000).to_bytes(4, sys.byteorder))  # And -shm's.
_NEWBORN_NS = 2_000_000_000
_FLAGS = os.O_RDONLY | getattr(os, "O_NOCTTY", 0) | getattr(os, "O_BINARY", 0)
_HAS_POSIX_LOCKS = os.name == "posix"
_NONBLOCK = getattr(os, "O_NONBLOCK", 0)
_FEW_DESCRIPTORS = 256  # With more, a look through them on each read would cost too much.
_REAL_FSTAT = sys.modules[os.name].fstat
_apart = getattr(compiled, "read_apart", None)
_has_threads = _thread._count

# There is no lock: each change is one atomic step, and a repeated step does no harm.
_parked: dict[int, "_Parked"] = {}
_idle: dict[int, "_Parked"] = {}  # Those of them whose files the program is not known to have open.
_to_visit: list["_Parked"] = []  # The others, as far as this round has not reached them.
_reusable: dict[Identity, "_Parked"] = {}
_seen_locked: OrderedDict[Identity, AnyPath] = OrderedDict()
_uses = itertools.count()
_calls_since_tidying = 0


def read_file(
    path: AnyPath,
    st: os.stat_result | None,
    consume: Callable[[Read, os.stat_result], T],
    *,
    blocking: bool = False,
    start: int = 0,
    prepare: Prepare = None,
) -> T:
    """Open *path*, whose stat was just taken, and return what *consume* makes of it."""
    if _parked:
        let_go()
        parked = None if st is None else _reusable.get((st.st_dev, st.st_ino))
        if parked is not None and (results := parked.read(consume, prepare)):
            return results[0]
    if st and not prepare and _has_threads() and (results := _read_apart(path, st, consume)):
        return results[0]
    held: list[int] = []
    try:
        # All in C, so that no signal handler can run between the open and our knowing of it.
        held.extend(map(os.open, (path,), (_FLAGS if blocking else _FLAGS | _NONBLOCK,)))
        descriptor = held[0]
        opened = os.fstat(descriptor)
        if prepare and S_ISREG(opened.st_mode):
            prepare(descriptor)
        if start:
            os.lseek(descriptor, start, os.SEEK_SET)
        result = consume(lambda size, _: os.read(descriptor, size), opened)
        _release(held, path, opened)
    except BaseException:
        if id(held) not in _parked and held:
            _release(held, path, None)
        raise
    return result


def read_plainly(path: str, size: int) -> bytes | None:
    """Read a small local file that is no database. Return None if that needs `read_file`."""
    if _parked or _seen_locked or _has_threads():
        return None
    held: list[int] = []
    try:
        held.extend(map(os.open, (path,), (_FLAGS | _NONBLOCK,)))
        content = os.read(held[0], size + 1)
        close_held(held) if locks.lock_holder(held[0]) is None else _release(held, path, None)
    except BaseException as error:
        if id(held) not in _parked and held:
            _release(held, path, None)
        if not isinstance(error, OSError):
            raise
        raise_unless_io_error(error)
        return None
    return content


def _read_apart(
    path: AnyPath, st: os.stat_result, consume: Callable[[Read, os.stat_result], T]
) -> list[T]:
    """Return the result in a list, or no result if the file must be opened in the usual way."""
    is_real = os.fstat is _REAL_FSTAT and S_ISREG(st.st_mode)  # A test may have patched it.
    if not (_apart and is_real) or smb.mount_of(st):
        return []
    read = functools.partial(_apart, path, st.st_dev, st.st_ino)
    try:
        is_database = fits_a_database(st) and read(16, 0).startswith(_DATABASE_HEADERS)
        return [] if is_database else [consume(read, st)]  # A database is read often: park it.
    except OSError as error:  # Such as that the file has been replaced, or that the kernel is old.
        raise_unless_io_error(error)
        return []


def let_go() -> None:
    """Close parked descriptors that are done with. On average, a call costs a few system calls."""
    global _calls_since_tidying
    if not _parked:
        return
    _find_newly_idle()
    _calls_since_tidying += 1
    if len(_idle) >= SPARE + _BATCH:
        surplus = sorted(_idle.copy().values(), key=_Parked.last_use)[:-SPARE]
        _close_unless_open(surplus, must_go=set(surplus))
    elif _calls_since_tidying >= len(_idle) // 2 + locks.last_look_size // 128:
        _calls_since_tidying = 0  # The more that tidying costs, the more calls share it.
        _close_unless_open([parked for parked in _idle.copy().values() if not parked.is_wanted()])


def let_go_of_all() -> None:
    """Close every parked descriptor that is safe to close."""
    _close_unless_open(list(_parked.copy().values()))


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
            holder = locks.lock_holder(descriptor)
            if (
                holder is not None
                or (size % 512 <= 3 and _is_database(descriptor, path, st))
                or (_seen_locked and _was_seen_locked(st))
                or (not size and _may_be_a_new_database(st))
                or (_has_threads() and locks.last_look_size < _FEW_DESCRIPTORS)
            ):
                os.lseek(descriptor, locks.OUR_OFFSET, os.SEEK_SET)
                identity = (st.st_dev, st.st_ino)
                stays = _should_stay(descriptor, path, st, holder)
                if stays or locks.may_be_locked(descriptor, identity):
                    key, parked = id(held), _Parked(held, path, identity, stays)
                    _parked[key] = _idle[key] = _reusable[identity] = parked
                    return
    except OSError as error:
        raise_unless_io_error(error)
    close_held(held)


def _find_newly_idle() -> None:
    """Go round those whose files the program had open, until two in a row are open still."""
    still_open = 0
    while still_open < 2:
        if not _to_visit:
            _to_visit.extend([parked for key, parked in _parked.copy().items() if key not in _idle])
        try:
            parked = _to_visit.pop()
        except IndexError as error:  # There are none, or another thread took the last.
            raise_if_interruption(error)
            return
        still_open = still_open + 1 if parked.is_known_open() else 0
        if not still_open and id(parked.held) in _parked:
            _idle[id(parked.held)] = parked


def _close_unless_open(batch: list["_Parked"], must_go: Collection["_Parked"] = ()) -> None:
    """Where we cannot tell what the program has open, keep all but the deleted and *must_go*."""
    doubtful = {}
    for parked in batch:
        if (descriptor := parked.descriptor()) is None:
            parked.close()
        elif parked.is_known_open() or locks.is_open_just_below(descriptor, parked.identity):
            _idle.pop(id(parked.held), None)
        else:
            doubtful[descriptor] = parked
    if not doubtful:
        return
    numbers: Collection[int] | None = locks.list_descriptors(max(doubtful))
    if numbers is None:
        doubtful = {
            descriptor: parked
            for descriptor, parked in doubtful.items()
            if parked in must_go or parked.is_deleted() or locks.lock_holder(descriptor) is None
        }
        if not doubtful:
            return
        numbers = locks.guess_descriptors(doubtful)
    open_files = locks.look_through(numbers)
    for descriptor, parked in doubtful.items():
        if parked.identity in open_files or locks.is_locked_by_program(descriptor):
            _idle.pop(id(parked.held), None)
        else:
            parked.close()


def _should_stay(descriptor: int, path: AnyPath, st: os.stat_result, holder: int | None) -> bool:
    """Another thread may open and lock such a file at any moment, so no close is quite safe."""
    if _is_database(descriptor, path, st):
        return smb.mount_of(st) is None  # There, an open descriptor hides the file's replacement.
    if holder not in (None, locks.UNKNOWN):
        _seen_locked[st.st_dev, st.st_ino] = path
        if len(_seen_locked) > _LOCKED_FILES_REMEMBERED:
            _seen_locked.popitem(last=False)
    elif not _was_seen_locked(st):
        return False
    mount = smb.any_mount_of(st)
    return mount is None or mount.is_local  # On NFS, only a new open is sure to see new content.


def _was_seen_locked(st: os.stat_result) -> bool:
    """The name must still lead to it, or else a new file may have got a deleted one's inode."""
    path = _seen_locked.get((st.st_dev, st.st_ino))
    try:
        return path is not None and os.path.samestat(os.stat(path), st)
    except OSError as error:
        raise_unless_io_error(error)
        return False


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

    __slots__ = ("held", "identity", "path", "stays", "used")

    def __init__(self, held: list[int], path: AnyPath, identity: Identity, stays: bool) -> None:
        self.held = held  # Empty once it is closed.
        self.path = path
        self.identity = identity
        self.stays = stays  # Even while the program does not have the file open.
        self.used = next(_uses)

    def read(self, consume: Callable[[Read, os.stat_result], T], prepare: Prepare) -> list[T]:
        """Return the result in a list, or no result if the descriptor went in the meantime."""
        self.used = next(_uses)
        if not self.stays and not self.is_wanted():
            _close_unless_open([self])  # On NFS, only a new open is sure to see new content.
        if (descriptor := self.descriptor()) is None:
            return []
        try:
            if prepare:
                prepare(descriptor)
            result = consume(functools.partial(os.pread, descriptor), os.fstat(descriptor))
        except OSError as error:
            raise_unless_io_error(error)
            if self.held:
                raise
            return []
        return [result] if self.held else []

    def last_use(self) -> int:
        """Of the file. Threads that open it together park one each, and no close is safer."""
        return _reusable.get(self.identity, self).used

    def is_known_open(self) -> bool:
        """Tell whether the program has the file open, as far as that shows without a look."""
        is_open = locks.is_still_open(self.identity)
        return is_open or any(map(locks.is_locked_by_program, self.held[:]))

    def is_wanted(self) -> bool:
        """Tell whether to keep it while the program does not have the file open."""
        if (descriptor := self.descriptor()) is None:
            return False
        try:
            if not self.stays:  # It may have been locked since, or have become a database.
                holder = locks.lock_holder(descriptor)
                self.stays = _should_stay(descriptor, self.path, os.fstat(descriptor), holder)
        except OSError as error:
            raise_unless_io_error(error)
        return self.stays and not self.is_deleted()

    def is_deleted(self) -> bool:
        try:
            return not any(os.fstat(descriptor).st_nlink for descriptor in self.held[:])
        except OSError as error:
            raise_unless_io_error(error)
            return False

    def close(self) -> None:
        close_held(self.held)
        if _reusable.get(self.identity) is self:
            _reusable.pop(self.identity, None)
        _idle.pop(id(self.held), None)
        _parked.pop(id(self.held), None)

    def descriptor(self) -> int | None:
        for descriptor in self.held[:]:
            identity, is_ours = locks.describe(descriptor)
            if is_ours and identity == self.identity:
                return descriptor
            if is_ours and identity is None:  # Its file is gone, and any lock with it.
                close_held(self.held)
        self.held.clear()  # A daemon closed all its descriptors: the number is no longer ours.
        return None
