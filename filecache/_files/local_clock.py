"""The clock that gives local files their times. A test may have set the process's to any other."""

import os
from itertools import chain, starmap

from .._base import clock
from .._base.interrupts import try_foreign
from .held import close_held

_REUSE_NS = 10_000_000
_last: tuple[object, int, int] = None, 0, 0  # A reading: by which function, when, and what.


def age_ns(st: os.stat_result) -> int:
    """At least how long ago a local file last changed."""
    return recent_ns() - max(st.st_mtime_ns, st.st_ctime_ns)


def recent_ns() -> int:
    """A time that this clock has reached, or 0 if we cannot tell."""
    global _last
    if os.name != "posix":
        return clock.system_ns()
    fstat, period, now_ns = _last
    if fstat is not os.fstat or period != clock.system_ns() // _REUSE_NS:
        _last = os.fstat, clock.system_ns() // _REUSE_NS, (now_ns := try_foreign(file_time_ns) or 0)
    return now_ns


def file_time_ns() -> int:
    """The time that a new file gets. It raises if the process is out of descriptors."""
    held: list[int] = []
    try:
        held.extend(chain.from_iterable(starmap(os.pipe, [()])))  # All in C, so that none can leak.
        now_ns = os.fstat(held[0]).st_ctime_ns
        close_held(held)
        close_held(held)
    except BaseException:
        close_held(held)
        close_held(held)
        raise
    return now_ns
