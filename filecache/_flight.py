"""A load that other callers can wait for."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from ._dependencies import Dependencies
from ._recording import Recording


class Outcome:
    """How a call ends: with a value or an error, and the versions that it came from."""

    __slots__ = ("dependencies", "error", "retry", "value")

    def __init__(
        self,
        dependencies: Dependencies,
        value: Any,
        error: Exception | None = None,
        retry: bool = False,
    ) -> None:
        self.dependencies = dependencies
        self.value = value
        self.error = error
        self.retry = retry  # Good for those who waited, but no outer loader may cache it.


class Flight:
    """Callers share a flight only within its lane: all threads, or the tasks of one loop."""

    lane = 0

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.outcome: Outcome | None = None
        self._pid = os.getpid()

    def is_alive(self) -> bool:
        # A forked child inherits flights whose threads it does not have.
        return self._pid == os.getpid() and self.recording.is_open

    def needs(self, caller: Recording | None) -> bool:
        """Tell whether this load is waiting, at any remove, for the one that *caller* is in."""
        pending, seen = [self.recording], set()
        while pending:
            if (recording := pending.pop()) is caller:
                return True
            if recording not in seen:
                seen.add(recording)
                pending += recording.waits_for.copy().values()
        return False


class ThreadFlight(Flight):
    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        # The leader holds it in a `with`, so that no exception can leave a waiter stuck.
        self.running = threading.Lock()
        self._thread = threading.get_ident()

    def needs(self, caller: Recording | None) -> bool:
        return self._thread == threading.get_ident() or super().needs(caller)

    def wait(self) -> None:
        with self.running:
            pass


class TaskFlight(Flight):
    """Runs in a task of its own, which goes on for as long as anyone is waiting."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self.lane = id(asyncio.get_running_loop())
        self._done = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._waiters = 0

    def is_alive(self) -> bool:
        return super().is_alive() and not self._done.is_set()

    async def lead(self, load: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._task = asyncio.create_task(load())
        self._task.add_done_callback(self._finish)
        await self.wait()
        self._task.result()

    async def wait(self) -> None:
        self._waiters += 1
        try:
            await self._done.wait()
        except asyncio.CancelledError:
            if self._waiters == 1 and self._task is not None:
                # Spoiled, so that nobody joins it, and what a cut-short loader returns is not kept.
                self.recording.spoiled = True
                self._task.cancel()
            raise
        finally:
            self._waiters -= 1

    def _finish(self, task: "asyncio.Task[None]") -> None:
        self._done.set()
        if not task.cancelled():
            task.exception()  # Marks it as seen: asyncio would log its message.
