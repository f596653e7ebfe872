"""A load that other callers can wait for."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from .._files.interrupts import raise_if_interruption
from .._graph.basis import Basis
from .._graph.recording import Recording

THREADS = 0  # The lane of all threads. Each event loop has one of its own.


class Outcome(NamedTuple):
    """How a load ended: with a value or an error."""

    value: Any
    error: Exception | None
    basis: Basis
    began: int  # The moment.


class Inbox:
    """Where a waiting caller finds the outcome of the latest load to begin, among those ended."""

    outcome: Outcome | None = None

    def offer(self, outcome: Outcome) -> None:
        if self.outcome is None or outcome.began > self.outcome.began:
            self.outcome = outcome


class Flight:
    __slots__ = (
        *("_flights", "_pid", "began", "has_ended", "has_overtaken"),
        *("lane", "recording", "rescuers", "task", "thread", "waiters", "wakers"),
    )

    def __init__(self, flights: dict[int, "Flight"], lane: int, recording: Recording) -> None:
        self._flights = flights
        self.lane = lane
        self.recording = recording
        self.began = sys.maxsize  # The moment, once it has.
        self.has_overtaken = False  # It was started beside a load that was out of date.
        self.has_ended = False
        self.wakers: list[Callable[[], object]] = []
        self.task: Callable[[], Any] | None = None  # Weakly, so that a closed loop's can go.
        self.waiters = 0  # On that task.
        self.rescuers: dict[object, object] = {}  # See `stalls`.
        self._pid = os.getpid()
        self.thread = threading.get_ident() if lane == THREADS else None

    def claim(self, other: "Flight | None") -> bool:
        """Become the load of this key and lane, if that is still *other*."""
        if other is None:
            return self._flights.setdefault(self.lane, self) is self
        if self._flights.get(self.lane) is not other:
            return False
        self._flights[self.lane] = self
        return True

    def is_current(self) -> bool:
        return self._flights.get(self.lane) is self

    def is_running(self) -> bool:
        # A forked child lacks the other threads, and at exit they never run again.
        if self.has_ended or self._pid != os.getpid() or sys.is_finalizing():
            return False
        return self.task is None or ((task := self.task()) is not None and not task.done())

    def needs(self, caller: Recording | None) -> bool:
        """Tell whether this load is waiting, at any remove, for the one that *caller* is in."""
        if self.thread == threading.get_ident():
            return True
        pending, seen = [self.recording], set()
        while pending:
            if (recording := pending.pop()) is caller:
                return True
            if recording not in seen:
                seen.add(recording)
                pending += recording.waits_for.copy().values()
        return False

    def wait(self, seconds: float) -> bool:
        """Block until the load ends, or return False after so many *seconds*."""
        woken = threading.Lock()  # One for each waiter, so that none can hold up another.
        woken.acquire()
        self.wakers.append(woken.release)
        return self.has_ended or woken.acquire(timeout=seconds)

    def end(self) -> None:
        """Let the waiters go. It can be called again, as after an interruption."""
        self.has_ended = True
        if self.is_current():
            self._flights.pop(self.lane, None)
        for wake in self.wakers.copy():
            try:
                wake()
            except RuntimeError as error:  # It is awake already, or its loop is closed.
                raise_if_interruption(error)
