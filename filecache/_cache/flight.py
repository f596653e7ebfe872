"""A load that other callers can wait for."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._base.interrupts import raise_if_interruption
from .._base.snapshot import Snapshot
from .._graph.basis import Basis
from .._graph.recording import Recording

THREADS = 0  # The lane of all threads. Each event loop has one of its own.


class Outcome(NamedTuple):
    """How a load ended: with a value or an error."""

    value: Any
    error: Exception | None
    basis: Basis
    began: int  # The moment.
    snapshot: Snapshot | None  # Of the value.


class Inbox:
    """Where a waiting caller finds the outcome of the latest load to begin, among those ended."""

    outcome: Outcome | None = None

    def offer(self, outcome: Outcome) -> None:
        if self.outcome is None or outcome.began > self.outcome.began:
            self.outcome = outcome


class Flight:
    __slots__ = (
        *("_flights", "_pid", "_started", "began", "has_ended", "has_overtaken", "lane"),
        *("recording", "rescuers", "tasks", "thread", "waiters", "wakers", "was_rescue_cut"),
    )

    def __init__(self, flights: dict[int, "Flight"], lane: int, recording: Recording) -> None:
        self._flights = flights
        self.lane = lane
        self.recording = recording
        self.began = sys.maxsize  # The moment, once it has.
        self.has_overtaken = False  # It was started beside a load that was out of date.
        self.has_ended = False
        self.wakers: dict[Callable[[], object], None] = {}
        self.tasks: list[Callable[[], Any]] = []  # Weakly, so that a closed loop's can go.
        self.waiters = 0  # On those tasks.
        self.was_rescue_cut = False  # A caller that ran the loader beside it was cancelled.
        self._started = time.monotonic()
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
        return not self.tasks or ((task := self.tasks[0]()) is not None and not task.done())

    def age(self) -> float:
        return time.monotonic() - self._started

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
        self.wakers[woken.release] = None
        try:
            return self.has_ended or woken.acquire(timeout=seconds)
        finally:
            del self.wakers[woken.release]

    @contextlib.contextmanager
    def awaited(self) -> Iterator[None]:
        """Its own tasks go on for as long as some caller is in this block."""
        self.waiters += 1
        try:
            yield
        finally:
            self.waiters -= 1
            tasks = [task for each in self.tasks if (task := each()) and not task.done()]
            if tasks and not self.waiters:
                self.end()  # Nobody may join it now, nor keep what a cut-short loader returns.
                for task in tasks:
                    if not task.get_loop().is_closed():
                        task.cancel()

    def end(self) -> None:
        """Let the waiters go. It can be called again, as after an interruption."""
        self.has_ended = True
        if self._flights.get(self.lane) is self:  # No deeper than `claim`, if the stack is full.
            self._flights.pop(self.lane, None)
        for wake in self.wakers.copy():
            try:
                wake()
            except RuntimeError as error:  # It is awake already, or its loop is closed.
                raise_if_interruption(error)
