"""The few system calls that `os` lacks."""

import functools
import os
import signal
import sys
from typing import Any

from .._base.interrupts import try_foreign

_AT_FDCWD, _FORCE_SYNC, _BASIC_STATS = -100, 0x2000, 0x7FF
_WAIT_BEFORE_AND_WRITE = 3
_SET_SIGNAL, _SET_LEASE, _READ, _UNLOCK = 10, 1024, 0, 2
_NAME_ON_MACOS = slice(72, 88)


@functools.cache
def _library() -> Any:
    """Return `ctypes` and the C library, or None if this Python cannot call it."""

    def load() -> Any:
        import ctypes

        return ctypes, ctypes.CDLL(None, use_errno=True)

    return try_foreign(load) if sys.platform in ("linux", "darwin") else None


def file_system_of(path: str | int) -> int | str | None:
    """Return Linux's number for its kind, or macOS's name. None if we cannot ask."""
    if (found := _library()) is None:
        return None
    ctypes, libc = found
    answer = ctypes.create_string_buffer(4096 if sys.platform == "darwin" else 256)
    name = "fstatfs" if isinstance(path, int) else "statfs"
    if sys.platform == "darwin" and hasattr(libc, f"{name}$INODE64"):  # On Intel.
        name += "$INODE64"
    if getattr(libc, name)(path if isinstance(path, int) else os.fsencode(path), answer):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    if sys.platform == "darwin":
        return str(answer[_NAME_ON_MACOS].partition(b"\0")[0].decode())
    return int(ctypes.c_uint32.from_buffer(answer).value)


def can_sync_stat() -> bool:
    return (found := _library()) is not None and hasattr(found[1], "statx")


def sync_stat(path: str) -> bool:
    """Have the kernel ask the server, so that the next `stat` is current. Tell whether it did."""
    ctypes, libc = _library()
    answer = ctypes.create_string_buffer(256)
    return not libc.statx(_AT_FDCWD, os.fsencode(path), _FORCE_SYNC, _BASIC_STATS, answer)


def has_writer(descriptor: int) -> bool | None:
    """Take a read lease, and give it straight back. None if it is not ours to take."""
    # A writer that comes in that instant signals us. By default, this signal is ignored.
    commands, values = (_SET_SIGNAL, _SET_LEASE, _SET_LEASE), (int(signal.SIGURG), _READ, _UNLOCK)
    # All in C and with the GIL held, since such a writer is refused or kept waiting meanwhile.
    _, refusal, _ = map(_fcntl(), [descriptor] * 3, commands, values)
    if not refusal:
        return False
    return True if os.geteuid() == os.fstat(descriptor).st_uid else None


@functools.cache
def _fcntl() -> Any:
    return _library()[0].PyDLL(None).fcntl


def start_writing_back(descriptor: int) -> None:
    ctypes, libc = _library()
    libc.sync_file_range(descriptor, ctypes.c_int64(), ctypes.c_int64(), _WAIT_BEFORE_AND_WRITE)
