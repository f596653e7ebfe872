"""Once a server has timed out, the rest of that call does not wait for it again.

A call is known by the moment at which it began. Inner loaders and the store count as part of it.
"""

import errno
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from .._base.interrupts import raise_if_interruption
from .._cache.plug_in import PlugIn, installed
from .._graph.recording import Recording, active_recording
from .access import Access

T = TypeVar("T")

# Not the current recording, which the store hides. Its `shared` is emptied as its load ends.
_outermost: ContextVar[Recording | None] = ContextVar("filecache.remote", default=None)
_hangs: deque[tuple[object, int]] = deque(maxlen=4096)  # Each has a server and a call.


def unless_hung(access: Access, path: str, since: int, ask: Callable[[], T]) -> T:
    """*since* stands for the call if no load has begun, as while an entry is checked."""
    hang = access.server(path), _loading_call(since)
    if hang in _hangs.copy():
        raise OSError(errno.ETIMEDOUT, "The server timed out in this call", access.name(path))
    try:
        return ask()
    except TimeoutError as error:
        raise_if_interruption(error)
        _hangs.append(hang)
        raise


def _loading_call(default: int) -> Any:
    if (recording := _outermost.get()) and (began := recording.shared.get(_outermost)) is not None:
        return began
    if recording := active_recording():  # The load that imported this module began untracked.
        return recording.shared.setdefault(_outermost, default)
    return default


class _CallTracker(PlugIn):
    async def start(self, load: Any) -> None:
        if _loading_call(load.since) == load.since:
            _outermost.set(load.recording)


installed.switch(_CallTracker())
