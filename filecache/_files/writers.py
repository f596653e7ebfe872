"""Writers whose next write may leave a local file's times as they are.

A write through ``mmap`` moves the times only if its page was clean. So before we trust a file's
times, its dirty pages must be written back. That is slow, so we first ask whether it has a writer.
"""

import os
import sys

from .._base.interrupts import try_io
from . import libc, local_clock
from .file_systems import OVERLAY

_DIRTY_NS = 300 * 10**9  # The kernel writes pages back by itself, by default after 30 seconds.


def may_be_dirty(st: os.stat_result) -> bool:
    return sys.platform == "linux" and local_clock.age_ns(st) < _DIRTY_NS


def write_back(descriptor: int) -> None:
    """After this, the next write through any mapping moves the file's times."""
    found = libc.has_writer(descriptor)
    # An overlay hides a mapping whose descriptor is closed. Such a file is mostly of whole pages.
    is_paged = not found and os.fstat(descriptor).st_size % 4096 == 0
    if found or (is_paged and try_io(libc.file_system_of, descriptor) == OVERLAY):
        try_io(os.fdatasync, descriptor)
    elif found is None:
        libc.start_writing_back(descriptor)
