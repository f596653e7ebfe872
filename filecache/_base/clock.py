"""Every reading of a clock."""

import functools
import itertools
import os
import time

from .interrupts import raise_if_interruption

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
        age_ns = time.thread_time_ns()  # Its first thread has run for at least that long.
    return system_ns() - age_ns


STARTED_NS = _started_ns()
