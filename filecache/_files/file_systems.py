"""The cheapest check that is sound where a file lives."""

import os
import sys
import time
from typing import Literal

from .._base.interrupts import try_io
from . import libc
from .mounts import Mounts
from .paths import ABSENT, real_path

# A plain `stat`; one that asks the server; or the content, on every call.
Check = Literal["stat", "server", "content"]

OVERLAY, _NFS, _FUSE = 0x794C7630, 0x6969, 0x65735546
# Their times come from this kernel's clock, and each write moves a change time that nobody can set.
_LOCAL = {
    *(0xEF53, 0x58465342, 0x9123683E, 0xF2F52010),  # ext2 to ext4, XFS, Btrfs, F2FS
    *(0x2FC12FC1, 0xCA451A4E, 0x3153464A, 0x3434),  # ZFS, bcachefs, JFS, NILFS
    *(0x52654973, 0x24051905, 0x01021994, 0x858458F6),  # ReiserFS, UBIFS, tmpfs, ramfs
    *(OVERLAY, "apfs", "hfs"),
}
# These pass on the change time of a real disk. Other FUSE programs may make one up.
_PASSING_ON = ("fuse.bindfs", "fuse.fuse-overlayfs", "fuse.gocryptfs", "fuse.mergerfs", "virtiofs")
_REUSE_NS = 2_000_000  # Too short a time for a device's number to pass to another mount.
_stat = sys.modules[os.name].stat
_local = (-1, 0)  # A device that was found to be local, and when.


def check_at(path: str) -> Check:
    """For a path that is absent, go by the nearest folder that is not."""
    while isinstance(kind := try_io(libc.file_system_of, path), ABSENT):
        real = real_path(path) if os.path.lexists(path) else path  # A link may lead far away.
        if path == (path := os.path.dirname(real) or os.curdir):
            break
    if kind in _LOCAL:
        return "stat"
    has_change_times = kind == _NFS or (kind == _FUSE and _passes_on_times(path))
    return "server" if has_change_times and libc.can_sync_stat() else "content"


def check_of(path: str, st: os.stat_result) -> Check:
    """As `check_at`. Many files on one disk, examined at once, share one answer."""
    global _local
    now = st.st_dev, time.perf_counter_ns() // _REUSE_NS
    if now == _local:
        return "stat"
    # The path may lead to another device by now.
    if (check := check_at(path)) == "stat" and getattr(try_io(_stat, path), "st_dev", -1) == now[0]:
        _local = now
    return check


def refresh(path: str) -> bool:
    """Make the kernel's idea of *path* as current as an `open` would. Tell whether that worked."""
    return libc.can_sync_stat() and libc.sync_stat(path)


def drop_cached_pages(descriptor: int) -> None:
    if sys.platform == "linux":
        try_io(os.posix_fadvise, descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def _passes_on_times(path: str) -> bool:
    mounts = try_io(Mounts)
    mount = mounts.find(real_path(path)) if isinstance(mounts, Mounts) else None
    if mount is None:
        return False
    # An older bindfs gives no name of its own, but the folder that it shows.
    is_bound = mount.kind == "fuse" and mount.source.startswith("/") and "/dev/" not in mount.source
    return is_bound or mount.kind in _PASSING_ON
