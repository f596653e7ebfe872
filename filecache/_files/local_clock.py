"""Telling that a file's tick is over, where its times come from this kernel's own clock."""

import functools
import os
from collections.abc import Callable

from .._base.interrupts import try_io
from .held import close_held
from .mounts import Mounts
from .version import RACY_MTIME_WINDOW_NS


def judge() -> Callable[[os.stat_result | str], bool] | None:
    """Return a test for a stat taken from now on. None if this system cannot tell."""
    mounts = try_io(Mounts)
    now_ns = try_io(_file_time_ns) if hasattr(os, "memfd_create") else None
    if not (isinstance(mounts, Mounts) and isinstance(now_ns, int)):
        return None
    devices = {device for device, mount in mounts.by_device.items() if mount.is_local}
    return functools.partial(_is_quiet, devices, now_ns - RACY_MTIME_WINDOW_NS)


def _is_quiet(devices: set[int], before_ns: int, st: os.stat_result | str) -> bool:
    if isinstance(st, str):
        return False
    return st.st_dev in devices and st.st_mtime_ns < before_ns and st.st_ctime_ns < before_ns


def _file_time_ns() -> int:
    """The time that a new file gets. A test may have set the process's own clock to any other."""
    held: list[int] = []
    try:
        held.extend(map(os.memfd_create, ["filecache"]))
        now_ns = os.fstat(held[0]).st_ctime_ns
        close_held(held)
    except BaseException:
        close_held(held)
        raise
    return now_ns
