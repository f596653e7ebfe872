"""A call that found no valid entry: it waits for another caller's load, or runs its own."""

import logging
import sys
from typing import Any, TypeVar, cast

from .._graph.recording import Recording, active_recording
from .call import Call
from .errors import copy_error
from .flight import PATIENCE, Flight, Outcome, TaskFlight, ThreadFlight
from .load import Load
from .table import Entry, holds_lock

log = logging.getLogger("filecache")

_F = TypeVar("_F", bound=Flight)

# While a file keeps changing, every shared load ends out of date. Then a caller goes alone.
_MAX_WAITS = 2


class Miss:
    def __init__(self, call: Call, stale: Entry | None) -> None:
        self._call = call
        self._stale = stale
        self._parent = active_recording()
        self._recording = Recording(call.site.options.always_digest, self._parent)
        self._outcome: Outcome | None = None
        self._waits = 0

    def resolve(self) -> Any:
        call, own = self._call, ThreadFlight(self._recording)
        try:
            with own.running:
                while (flight := self._next_flight(own)) and flight is not own:
                    if flight.wait():
                        self._take_outcome(flight)
                    else:
                        flight = self._take_over(own)
                        break
                if flight is own:
                    with Load(call, own, self._stale) as load:
                        load.begin()
                        load.finish(call.site.loader(*call.args, **call.kwargs))
                    self._outcome = own.outcome
        finally:
            self._recording.close()
            self._tell_parent()
            self._recording.run_deferred()
        return self._result()

    async def resolve_async(self) -> Any:
        call, own = self._call, TaskFlight(self._recording)

        async def run() -> None:
            try:
                with Load(call, own, self._stale) as load:
                    load.begin()
                    load.finish(await call.site.loader(*call.args, **call.kwargs))
            finally:
                self._recording.run_deferred()

        try:
            while (flight := self._next_flight(own)) and flight is not own:
                await flight.wait()
                self._take_outcome(flight)
            if flight is own:
                await own.lead(run)
                self._outcome = own.outcome
        finally:
            self._tell_parent()
        return self._result()

    def _next_flight(self, own: _F) -> _F | None:
        """Return a flight to wait for, or *own* to lead, or None once there is an outcome."""
        table, slot = self._call.site.table, self._call.slot
        while self._outcome is None:
            entry = table.entries.get(slot)
            if entry is not None and entry is not self._stale and entry.dependencies.allow_hit():
                entry.used = next(table.ticks)
                self._outcome = Outcome(entry.dependencies, entry.value)
                break
            self._stale = entry
            other = cast(_F | None, table.flight(slot, own.lane))
            if other is not None and other.is_alive() and not sys.is_finalizing():
                # Announced before the check, so that of two loads closing a cycle, one sees it.
                self._will_wait_for(other)
                if other.needs(self._parent) or holds_lock() or self._waits >= _MAX_WAITS:
                    self._will_wait_for(own)
                    return own  # Unclaimed, so its result is for this caller only.
                # A load that began before an edit is overtaken, not waited for.
                if other.recording.so_far().hold():
                    return other
            self._will_wait_for(own)
            if table.claim(slot, own, entry, other):
                return own
        return None

    def _take_over(self, own: _F) -> _F:
        log.warning(
            "%s: a load has kept a caller waiting for %g s, so that caller is loading too. "
            "Does it hold a lock that the loader needs?",
            self._call.site.name,
            PATIENCE,
        )
        self._will_wait_for(own)
        table, slot = self._call.site.table, self._call.slot
        table.claim(slot, own, self._stale, table.flight(slot, own.lane))
        return own

    def _take_outcome(self, flight: Flight) -> None:
        # The load may have begun before an edit that this caller has a right to see.
        self._waits += 1
        if (shared := flight.shared) is None or not shared.dependencies.hold():
            return
        if shared.error is None:
            self._outcome = shared
            next(self._call.site.table.ticks)
        elif error := copy_error(shared.error):
            self._outcome = Outcome(shared.dependencies, None, error, shared.retry)

    def _will_wait_for(self, flight: Flight) -> None:
        if self._parent is not None:
            self._parent.waits_for[id(self)] = flight.recording

    def _tell_parent(self) -> None:
        if self._parent is None:
            return
        self._parent.waits_for.pop(id(self), None)
        # With no outcome it was cancelled or interrupted, which the outer loader may swallow.
        if self._outcome is None or self._outcome.retry:
            self._parent.spoiled = True
        if self._outcome is not None:
            self._call.hand_up(self._parent, self._outcome.dependencies)

    def _result(self) -> Any:
        assert self._outcome is not None
        if self._outcome.error is not None:
            if self._parent is not None:
                self._parent.expected = id(self._outcome.error)
            raise self._outcome.error
        return self._outcome.value
