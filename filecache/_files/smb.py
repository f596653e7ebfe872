"""Where Linux's SMB client departs from POSIX, for those who only read.

- It asks about a lock by taking one, and while it has it, other clients' writes fail.
- A handle that stays open keeps showing the old file, after another client has replaced it.
- It keeps each handle for a second after the close, to use it again. So frequent reads do too.
"""

import functools
import os

from .._base import clock
from .._base.interrupts import raise_unless_io_error
from . import locks
from .mounts import Mount, Mounts

_SMALLEST_BLOCK = 16 * 1024  # That the client reports. It spares most local files the search.


def mount_of(st: os.stat_result) -> Mount | None:
    """Return the SMB mount that a file is on, if any."""
    mount = None if getattr(st, "st_blksize", 0) < _SMALLEST_BLOCK else any_mount_of(st)
    return mount if mount and mount.is_smb else None


def any_mount_of(st: os.stat_result) -> Mount | None:
    """Return the mount that a file is on, of whatever kind, if the system tells."""
    return _look_up(st.st_dev, clock.steady_ns() // 10**9)


def prepare_to_close(descriptor: int, st: os.stat_result) -> bool:
    """Tell whether an SMB server keeps the locks, each with its own handle, so that none can go."""
    mount = mount_of(st)
    if mount is None or mount.options & {"nobrl", "unix"}:
        return False
    locks.unlock_nothing(descriptor)  # After any call about locks, the client closes for real.
    return True


@functools.lru_cache(maxsize=16)
def _look_up(device: int, second: int) -> Mount | None:
    """The answer lasts a second, because a device's number is used again after an unmount."""
    try:
        return Mounts().by_device.get(device)
    except OSError as error:
        raise_unless_io_error(error)
        return None
