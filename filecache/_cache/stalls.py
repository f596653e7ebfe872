"""Which callers stop waiting for a load that does not end.

A caller may hold a lock that the loader needs, and we cannot see who holds what. If all of them
ran the loader, every slow load would be a stampede. So we look at what the loading thread is doing.
"""

import dis
import sys
import traceback
from types import FrameType

from .flight import Flight

PATIENCE = 9.0  # The age of a load, in seconds, at the first look.
_LOOKS = 10  # In each such period from then on.

_LOCKING = ("acquire", "__enter__")


def may_rescue(flight: Flight, look: int) -> bool:
    """Tell a waiting caller, at its *look* from 0 on, whether to run the loader for itself."""
    # It seems merely slow: one caller in each period. The looks count too, for a frozen clock.
    kind: object = max(flight.age() // PATIENCE, 1 + look // _LOOKS)
    if flight.thread and _is_taking_a_lock(sys._current_frames().get(flight.thread)):
        if look > 0:
            return True
        # Callers with one stack tend to hold the same locks, so first try one of each.
        kind = tuple((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
    return flight.rescuers.setdefault(kind, mine := object()) is mine


def seconds_until(flight: Flight, look: int) -> float:
    """It goes by the age of the load, since callers with timeouts may each wait only briefly."""
    return PATIENCE / _LOOKS if look else min(max(PATIENCE - flight.age(), 0), PATIENCE)


def _is_taking_a_lock(frame: FrameType | None) -> bool:
    if frame is None or frame.f_globals.get("__package__") == __package__:
        return False  # Our own waits end by themselves.
    if any(f and f.f_code.co_name == "acquire" for f in (frame, frame.f_back)):
        return True  # One written in Python, such as a semaphore or an import's.
    if frame.f_globals.get("__name__") == "threading":  # Events and joins use locks only to sleep.
        return frame.f_code.co_name == "__enter__"
    return any(
        step.opname == "BEFORE_WITH" or step.argval in _LOCKING or step.argrepr in _LOCKING
        for step in dis.get_instructions(frame.f_code)
        if step.positions and step.positions.lineno == frame.f_lineno
    )
