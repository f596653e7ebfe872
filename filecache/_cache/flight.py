"""A load that other callers can wait for."""

import asyncio
import itertools
import os
import threading
import traceback
from collections.abc import Callable, Coroutine
from typing import Any

from .._graph.dependencies import Dependencies
from .._graph.recording import Recording

PATIENCE = 9.0  # Seconds.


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
        self.shared: Outcome | None = None  # The same, with an error that no caller has raised.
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
        self._gave_up: dict[object, object] = {}

    def needs(self, caller: Recording | None) -> bool:
        return self._thread == threading.get_ident() or super().needs(caller)

    def wait(self) -> bool:
        """Wait for the load to end, or return False if this caller should stop waiting.

        A caller may hold a lock that the loader needs, which we cannot see. But callers with the
        same stack are likely to hold the same locks, so one of each kind is enough to find out.
        """
        for turn in itertools.count():
            if self.running.acquire(timeout=PATIENCE):
                self.running.release()
                break
            stack = tuple((frame.f_code, frame.f_lasti) for frame, _ in traceback.walk_stack(None))
            if self._gave_up.setdefault((stack, turn), mine := object()) is mine:
                return False
        return True


class TaskFlight(Flight):
    """Runs in a task of its own, which goes on for as long as anyone is waiting."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self.lane = id(asyncio.get_running_loop())
        self._task: asyncio.Task[None] | None = None
        self._waiters = 0

    def is_alive(self) -> bool:
        return super().is_alive() and self._task is not None and not self._task.done()

    async def lead(self, load: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._task = asyncio.create_task(load())
        # Marks its error as seen, or asyncio would log the message.
        asyncio.gather(self._task, return_exceptions=True)
        await self.wait()
        self._task.result()

    async def wait(self) -> None:
        self._waiters += 1
        assert self._task is not None
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            if self._waiters == 1 and self._task is not None:
                # Spoiled, so that nobody joins it, and what a cut-short loader returns is not kept.
                self.recording.spoiled = True
                self._task.cancel()
            raise
        finally:
            self._waiters -= 1
