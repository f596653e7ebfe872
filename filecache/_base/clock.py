"""Every reading of a clock."""

import functools
import itertools
import os
import sys
import time

from .interrupts import raise_if_interruption, try_foreign

# Moments put this process's events in order. Unlike a clock, they never give a tie.
moment = itertools.count().__next__


def wall_ns() -> int:
    """The time of day as the program sees it, which freezegun can set."""
    return time.time_ns()


# File times are never frozen, so what is compared with them must not be either.
if hasattr(time, "clock_gettime_ns"):

    def system_ns() -> int:
        """The true time of day."""
        return time.clock_gettime_ns(time.CLOCK_REALTIME)

    def steady_ns() -> int:
        """True elapsed time, from an arbitrary start."""
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC)

else:  # Windows. freezegun replaces module attributes, and does not look inside a partial.
    system_ns = functools.partial(time.time_ns)
    steady_ns = functools.partial(time.monotonic_ns)


def _started_ns() -> int:
    """When the process started, or a little later."""
    try:
        with open("/proc/self/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19]) + 1
        age_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - ticks * 10**9 // os.sysconf(
            "SC_CLK_TCK"
        )
    except (OSError, AttributeError) as error:
        raise_if_interruption(error)
        # Failing that, its first thread has run for at least so long.
        return try_foreign(_started_without_proc_ns) or system_ns() - time.thread_time_ns()
    return system_ns() - age_ns


def _started_without_proc_ns() -> int | None:
    import ctypes

    answer = (ctypes.c_int64 * 128)()
    if sys.platform == "win32":
        this, unused = ctypes.c_void_p(-1), [ctypes.byref(answer, 8)] * 3
        if ctypes.WinDLL("kernel32").GetProcessTimes(this, answer, *unused):
            # It counts in 100 ns from the year 1601, by a clock whose tick is 16 ms.
            return int(answer[0]) * 100 - 11_644_473_600 * 10**9 + 16_000_000
    if sys.platform == "darwin":  # The answer for kern.proc.pid begins with that time.
        name, size = (ctypes.c_int * 4)(1, 14, 1, os.getpid()), ctypes.c_size_t(1024)
        if not ctypes.CDLL(None).sysctl(name, 4, answer, ctypes.byref(size), None, None):
            return int(answer[0]) * 10**9 + int(answer[1]) % 2**32 * 1000
    return None


STARTED_NS = _started_ns()
