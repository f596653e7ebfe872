"""Letting one of several processes run a load, while the others wait for its entry."""

import os
import time

from .._base.interrupts import try_io
from .._files.held import close_held

PATIENCE = 15.0  # Seconds, unless an earlier load shows that it takes longer.

_ours: dict[str, "LoadLock"] = {}


class LoadLock:
    """A lock on a scratch file. The kernel gives it up if its holder is killed."""

    def __init__(self, path: str) -> None:
        self._path, self._held = path, list[int]()

    def take(self, patience: float) -> None:
        """Return without it after so many seconds, since its holder may hang."""
        if os.name != "posix" or _ours.setdefault(self._path, self) is not self:
            return
        import fcntl

        for _ in range(int(max(patience, PATIENCE) / 0.05)):
            self._held.extend(map(os.open, [self._path], [os.O_RDWR | os.O_CREAT], [0o600]))
            refusal = try_io(fcntl.flock, self._held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Any other refusal says that there are no locks. With no link, its holder is just done.
            if not isinstance(refusal, BlockingIOError) and os.fstat(self._held[0]).st_nlink:
                return
            close_held(self._held)
            time.sleep(0.05 if refusal else 0)

    def end(self) -> None:
        if self._held:
            try_io(os.unlink, self._path)
            close_held(self._held)
        if _ours.get(self._path) is self:
            del _ours[self._path]
