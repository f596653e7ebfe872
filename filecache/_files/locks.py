"""Finding out whether closing a descriptor could cost this process a POSIX lock."""

import errno
import os
import struct
import sys
from collections.abc import Collection, Iterable
from stat import S_ISREG

from .._base import clock
from .._base.interrupts import raise_unless_io_error

# Device and inode: one file under all its names.
Identity = tuple[int, int]

UNKNOWN = 0
# Our own long-lived descriptors rest at this offset, which tells them from the program's.
OUR_OFFSET = 0x7FFF_FC01

_TICK_NS = 20_000_000
# What /dev/fd lists on the BSDs without fdescfs, whatever is open.
_FIXED_LISTINGS = (set(range(3)), set(range(64)))
# The lowest free number is taken first, so the program's descriptors are seldom far above ours.
_GUESS_MARGIN = 1024

# The program's descriptors at our last look, when that began, and how many it went through.
_last_seen: dict[Identity, int] = {}
_last_look_ns = 0
last_look_size = 0

if sys.platform == "linux":
    import fcntl

    _FLOCK = struct.Struct("hhqqi0q")
    _ANY_LOCK = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    _NO_LOCK = _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, 0, 0, 0)
    _F_OFD_GETLK = 36  # Unlike F_GETLK, it sees our own process's locks. Old builds lack the name.
    _F_OFD_SETLK = 37

    def lock_holder(descriptor: int) -> int | None:
        """Return the process behind one of the file's locks, or None if there are none."""
        try:
            found = fcntl.fcntl(descriptor, _F_OFD_GETLK, _ANY_LOCK)
        except OSError as error:
            raise_unless_io_error(error)
            return UNKNOWN
        return None if found == _NO_LOCK else int(_FLOCK.unpack(found)[4])

    def unlock_nothing(descriptor: int) -> None:
        """Release the locks of this one descriptor, which has none."""
        fcntl.fcntl(descriptor, _F_OFD_SETLK, _NO_LOCK)

else:

    def unlock_nothing(descriptor: int) -> None: ...

    def lock_holder(descriptor: int) -> int | None:
        return None if sys.platform == "win32" else UNKNOWN  # On Windows, a lock is its handle's.


def may_be_locked(descriptor: int, identity: Identity) -> bool:
    """A program that has the file open can lock it at any moment. One that has not holds none."""
    if is_still_open(identity) or (numbers := list_descriptors(descriptor)) is None:
        return True
    return identity in look_through(numbers) or is_locked_by_program(descriptor)


def is_locked_by_program(descriptor: int) -> bool:
    """Ask this last before closing, since the program may have opened the file as we looked."""
    return lock_holder(descriptor) == os.getpid()


def is_still_open(identity: Identity) -> bool:
    """Tell whether the program has the file open under the number at which we last saw it."""
    return (number := _last_seen.get(identity)) is not None and _is_open_as(number, identity)


def is_open_just_below(descriptor: int, identity: Identity) -> bool:
    """That is where a file is that the program opened just before we did. It spares a look."""
    for number in range(descriptor)[-4:]:
        if _is_open_as(number, identity):
            _last_seen[identity] = number
            return True
    return False


def list_descriptors(ours: int) -> set[int] | None:
    """Return the process's descriptors, or None if we cannot tell. *ours* must be among them."""
    try:
        numbers = set(map(int, os.listdir("/dev/fd")))
    except OSError as error:
        raise_unless_io_error(error)
        return None
    return numbers if ours in numbers and numbers not in _FIXED_LISTINGS else None


def guess_descriptors(ours: Iterable[int]) -> range:
    return range(max(ours, default=0) + _GUESS_MARGIN)


def look_through(numbers: Collection[int]) -> Collection[Identity]:
    """Return the files that the program has open under these numbers."""
    global _last_seen, _last_look_ns, last_look_size
    began_ns = clock.system_ns()
    described = ((number, *describe(number)) for number in numbers)
    _last_seen = seen = {file: number for number, file, ours in described if file and not ours}
    _last_look_ns, last_look_size = began_ns, len(numbers)
    return seen


def was_closed_after(identity: Identity, file_time_ns: int) -> bool:
    """Tell whether our last look, made since that time, found the file not open. It is free."""
    is_since = file_time_ns + _TICK_NS < _last_look_ns <= clock.system_ns()
    return is_since and identity not in _last_seen


def describe(descriptor: int) -> tuple[Identity | None, bool]:
    """Return the file that is open as *descriptor*, and whether we are the ones holding it."""
    try:
        st = os.fstat(descriptor)
    except OSError as error:
        raise_unless_io_error(error)
        is_gone = error.errno in (errno.ESTALE, errno.ENOENT)  # Deleted on a file server.
        return None, is_gone and _rests_at_our_offset(descriptor)
    return (st.st_dev, st.st_ino), S_ISREG(st.st_mode) and _rests_at_our_offset(descriptor)


def _rests_at_our_offset(descriptor: int) -> bool:
    try:
        return os.lseek(descriptor, 0, os.SEEK_CUR) == OUR_OFFSET
    except OSError as error:
        raise_unless_io_error(error)
        return False


def _is_open_as(number: int, identity: Identity) -> bool:
    return describe(number) == (identity, False)
