"""A call that found no valid entry: it waits for another caller's load, or runs its own."""

from collections.abc import Hashable
from typing import Any, TypeVar, cast

from ._dependencies import Dependencies
from ._flight import Flight, Outcome, TaskFlight, ThreadFlight
from ._keys import Args, Key, Kwargs
from ._load import Load
from ._recording import Recording, active_recording
from ._site import Site
from ._table import Entry

_F = TypeVar("_F", bound=Flight)

# While a file keeps changing, every shared load ends out of date. Then a caller goes alone.
_MAX_WAITS = 2


class Miss:
    def __init__(
        self, site: Site, key: Key, slot: Hashable, args: Args, kwargs: Kwargs, stale: Entry | None
    ) -> None:
        self._site = site
        self._key = key
        self._slot = slot  # The key, within the current frozen block.
        self._args = args
        self._kwargs = kwargs
        self._stale = stale
        self._parent = active_recording()
        self._outcome: Outcome | None = None
        self._waits = 0

    def resolve(self) -> Any:
        own = ThreadFlight(self._new_recording())
        load = None
        try:
            with own.running:
                while (flight := self._next_flight(own)) and flight is not own:
                    flight.wait()
                    self._take_outcome(flight)
                if flight is own:
                    with self._new_load(own) as load:
                        load.begin()
                        load.finish(self._site.loader(*self._args, **self._kwargs))
                    self._outcome = own.outcome
        finally:
            own.recording.close()
            self._tell_parent()
        if load is not None:
            load.announce()
        return self._result()

    async def resolve_async(self) -> Any:
        own = TaskFlight(self._new_recording())

        async def run() -> None:
            with self._new_load(own) as load:
                load.begin()
                load.finish(await self._site.loader(*self._args, **self._kwargs))
            load.announce()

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
        table = self._site.table
        while self._outcome is None:
            entry = table.entries.get(self._slot)
            if entry is not None and entry is not self._stale and entry.dependencies.allow_hit():
                entry.used = next(table.ticks)
                self._outcome = Outcome(entry.dependencies, entry.value, None)
                break
            self._stale = entry
            other = cast(_F | None, table.flight(self._slot, own.lane))
            if other is not None and other.is_alive():
                # Announced before the check, so that of two loads closing a cycle, one sees it.
                self._will_wait_for(other)
                if other.needs(self._parent) or self._waits >= _MAX_WAITS:
                    self._will_wait_for(own)
                    return own  # Unclaimed, so its result is for this caller only.
                # A load that began before an edit is overtaken, not waited for.
                if other.recording.so_far().hold():
                    return other
            self._will_wait_for(own)
            if table.claim(self._slot, own, entry, other):
                return own
        return None

    def _take_outcome(self, flight: Flight) -> None:
        # The load may have begun before an edit that this caller has a right to see.
        self._waits += 1
        if flight.outcome is not None and flight.outcome.dependencies.hold():
            self._outcome = flight.outcome
            if flight.outcome.error is None:
                next(self._site.table.ticks)

    def _will_wait_for(self, flight: Flight) -> None:
        if self._parent is not None:
            self._parent.waits_for[id(self)] = flight.recording

    def _new_recording(self) -> Recording:
        return Recording(self._site.options.always_digest, self._parent)

    def _new_load(self, own: Flight) -> Load:
        keys = self._site.keys
        instance = keys.instance(self._args, self._kwargs)
        return Load(self._site, self._slot, keys.picked(self._key), instance, own, self._stale)

    def _tell_parent(self) -> None:
        if self._parent is None:
            return
        self._parent.waits_for.pop(id(self), None)
        if self._outcome is None:  # Cancelled or interrupted, which the outer loader may swallow.
            self._parent.spoiled = True
        else:
            dependencies = self._outcome.dependencies
            hand_up(self._parent, self._site, self._key, self._args, self._kwargs, dependencies)

    def _result(self) -> Any:
        assert self._outcome is not None
        if self._outcome.error is not None:
            raise self._outcome.error
        return self._outcome.value


def hand_up(
    outer: Recording, site: Site, key: Key, args: Args, kwargs: Kwargs, inner: Dependencies
) -> None:
    """Make an outer loader depend on all that this call of *site* did."""
    outer.inherit(inner)
    for choice in site.keys.choices(key, args, kwargs):
        outer.add_choice(choice)
