"""Finding out whether closing a descriptor could cost this process a POSIX lock."""

import errno
import os
import struct
import sys
from stat import S_ISREG

from . import clock
from .interrupts import raise_unless_io_error

# Device and inode: one file under all its names.
Identity = tuple[int, int]

UNKNOWN = 0
# Our own long-lived descriptors rest at this offset, which tells them from the program's.
OUR_OFFSET = 0x7FFF_FC01

_TICK_NS = 20_000_000

# The program's descriptors at our last look, and when that began.
_last_seen: dict[Identity, int] = {}
_last_look_ns = 0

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
    try:
        if _program_has_open(identity):
            return True
    except OSError as error:
        raise_unless_io_error(error)
        return lock_holder(descriptor) not in (None, UNKNOWN)
    return lock_holder(descriptor) == os.getpid()  # It may have opened the file as we looked.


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


def _program_has_open(identity: Identity) -> bool:
    global _last_seen, _last_look_ns
    if (last := _last_seen.get(identity)) is not None and describe(last) == (identity, False):
        return True
    began_ns = clock.system_ns()
    described = ((number, *describe(number)) for number in map(int, os.listdir("/dev/fd")))
    _last_seen = seen = {file: number for number, file, ours in described if file and not ours}
    _last_look_ns = began_ns
    return identity in seen
