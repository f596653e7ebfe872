"""A site's entries, its loads in flight and its counters."""

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Hashable, Iterable
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from .._files.freshness import Mark
from .._graph.dependencies import Dependencies, can_be_weak
from .._graph.sources import Resolved
from .flight import Flight

# Held only for a few dictionary operations, and never by a hit. There is one for all tables,
# and it is re-entrant, because a finalizer or signal handler can call any loader at any time.
_lock = threading.RLock()


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_lock)


def holds_lock() -> bool:
    """Tell whether this thread was interrupted while it held the lock, so must not wait."""
    return bool(_lock._is_owned())  # type: ignore[attr-defined]


# The value and content that `on_change` was last told of, or would have been.
Reported = tuple[Any, dict[str, str]]


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int | None
    currsize: int


class Entry:
    """The latest value for one key."""

    __slots__ = (
        "__weakref__",
        "anchors",
        "dependencies",
        "failure",
        "key",
        "marks",
        "origin",
        "picked",
        "reported",
        "used",
        "value",
    )

    def __init__(
        self, key: Hashable, value: Any, dependencies: Dependencies, picked: Resolved
    ) -> None:
        self.key = key
        self.value = value
        self.dependencies = dependencies  # Of the latest load, failed or not.
        self.origin = dependencies  # Of the load that gave the value.
        self.picked = picked
        self.failure: str | None = None  # The error that a last good value stands in for.
        self.reported: Reported | None = None
        self.anchors: tuple[object, ...] = ()
        self.marks: tuple[tuple[str, Mark | None], ...] = ()  # Set once stat alone can decide.
        self.used = 0


class Attempt(NamedTuple):
    """What the listing shows of a load that may have left no entry."""

    key_hash: int
    error: str | None
    dependencies: Dependencies
    picked: Resolved


class Table:
    """Removed values are held in a local until the lock is free, since `__del__` is user code."""

    def __init__(self, maxsize: int | None) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self._maxsize = maxsize
        # Weak, so that a load left behind by a closed event loop goes with it.
        self._flights = weakref.WeakValueDictionary[tuple[Hashable, int], Flight]()
        self._reset()

    def _reset(self) -> None:
        # A hit takes one tick, which both counts it and dates the entry, with no lock.
        self.ticks = itertools.count()
        self._other_ticks = 0
        self._by_age: list[tuple[int, weakref.ref[Entry]]] = []
        self._loads = 0
        self.digest_catches = 0
        self.trouble: Attempt | None = None

    def info(self) -> CacheInfo:
        with _lock:
            hits = self._tick() - self._other_ticks + 1
            return CacheInfo(hits, self._loads, self._maxsize, len(self.entries))

    def latest_loads(self) -> list[Entry | Attempt]:
        """Return what the listing knows of, the most recent last."""
        entries = sorted(self.entries.copy().values(), key=attrgetter("used"))
        return [*entries, trouble] if (trouble := self.trouble) else [*entries]

    def note(self, attempt: Attempt) -> None:
        """Keep the latest load that failed or went uncached, until its key does better."""
        past = self.trouble
        if past and past.key_hash == attempt.key_hash:
            past = None
        # An error outranks another key's uncached result.
        if attempt.error or (attempt.dependencies.spoiled and not (past and past.error)):
            past = attempt._replace(dependencies=attempt.dependencies.for_the_record())
        self.trouble = past

    def count_load(self) -> None:
        with _lock:
            self._loads += 1

    def flight(self, key: Hashable, lane: int) -> Flight | None:
        return self._flights.get((key, lane))

    def claim(self, key: Hashable, own: Flight, stale: Entry | None, old: Flight | None) -> bool:
        """Make *own* the load for *key*, unless the entry or the load seen has been replaced."""
        with _lock:
            if self.entries.get(key) is not stale or self.flight(key, own.lane) is not old:
                return False
            self._flights[key, own.lane] = own
            return True

    def release(self, key: Hashable, own: Flight) -> bool:
        """Withdraw *own*, and tell whether it was still the load for *key*."""
        with _lock:
            if self.flight(key, own.lane) is not own:
                return False
            del self._flights[key, own.lane]
            return True

    def land(
        self, key: Hashable, own: Flight, stale: Entry | None, entry: Entry | None, catches: int
    ) -> bool:
        """Put *entry* in place of *stale*, unless the load has been overtaken or cleared."""
        with _lock:
            current = self.entries.get(key)
            if not self.release(key, own) or current not in (stale, None):
                return False
            self.digest_catches += catches
            if entry is None:
                self.entries.pop(key, None)
                return True
            entry.used = self._tick()
            self.entries[key] = entry
            if self._maxsize is not None and len(self.entries) > self._maxsize:
                _evicted = self._evict()
            return True

    def anchor(self, entry: Entry, owners: Iterable[object]) -> None:
        """Have *entry* go when an owner does, which is before the owner's id can be reused."""
        drop = functools.partial(self.entries.pop, entry.key)
        entry.anchors = tuple(
            weakref.ref(owner, drop) if can_be_weak(owner) else owner
            for owner in owners
            if owner is not None
        )

    def invalidate(self, key: Hashable) -> bool:
        with _lock:
            removed = self.entries.pop(key, None)
            for place in [place for place in self._flights if place[0] == key]:
                self._flights.pop(place, None)
        return removed is not None

    def clear(self) -> None:
        with _lock:
            _removed = self.entries.copy(), self.trouble
            self.entries.clear()
            self._flights.clear()
            self._reset()

    def _tick(self) -> int:
        self._other_ticks += 1
        return next(self.ticks)

    def _evict(self) -> Entry | None:
        # One sort serves many evictions: an entry used since then is newer than all the rest.
        while self._by_age:
            used, reference = self._by_age.pop()
            entry = reference()
            if entry is not None and entry.used == used and self.entries.get(entry.key) is entry:
                return self.entries.pop(entry.key, None)
        ages = [(entry.used, weakref.ref(entry)) for entry in self.entries.copy().values()]
        self._by_age = sorted(ages, key=itemgetter(0), reverse=True)
        oldest = self._by_age.pop()[1]() if ages else None
        return None if oldest is None else self.entries.pop(oldest.key, None)
