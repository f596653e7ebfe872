"""A site's entries and counters. A hit takes no lock, and each change takes a short one."""

import dataclasses
import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple, TypeVar, cast

from .._base import clock
from .._base.snapshot import Snapshot
from .._base.weak import can_be_weak, find_or_add, on_death
from .._graph.checker import generation
from .._graph.dependency import Reason
from .._graph.dependency_set import DependencySet
from .causes import LostKeys, after
from .keys import Key

F = TypeVar("F", bound=Callable[..., Any])

_MAX_UNCACHED = 32
_MAX_OTHERS = 15
_PATIENCE = 1.0  # In seconds, for the lock.
_release = methodcaller("release")

# It is re-entrant, since a signal handler or a finalizer may call a loader at any moment.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # The child lacks the thread that may be holding it.
    os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


def locked(function: F) -> F:
    """It must call no user code. So it returns what it drops, whose finalizers then run outside."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        # The holder may be stuck in a signal handler or a finalizer that waits for us. To go on
        # without the lock is then no worse than what that handler could do itself.
        lock, seconds, held = _lock, 0 if sys.is_finalizing() else _PATIENCE, list[Any]()
        try:
            # All in C, so that no handler can run between a step and our knowing of it.
            held.extend(itertools.compress([lock], map(lock.acquire, [True], [seconds])))
            result = function(*args)
            any(map(_release, map(list.pop, [held] * len(held))))
        except BaseException:
            any(map(_release, map(list.pop, [held] * len(held))))
            raise
        return result

    return cast(F, call)


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int | None
    currsize: int


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Entry:
    """The record of a finished load. If the load raised, the value is an earlier load's or None."""

    value: Any
    snapshot: Snapshot | None  # It tells whether a caller has changed the value.
    deps: DependencySet
    good: DependencySet | None  # The dependencies of the load that gave the value.
    cause: str
    seconds: float
    is_sound: bool  # If not, it is never served.
    reported: Any = None  # What `on_change` last heard of.
    copy: Callable[[], Any] | None = None  # Made at the first hit that needs it.
    fast_path: object = None  # For the accelerator.

    def is_intact(self) -> bool:
        return self.snapshot is None or self.snapshot.holds()


class _FixedHash(tuple[Any, ...]):
    """A key that stays findable, and so can be evicted, after an argument is changed in place."""

    hash: Callable[[], int]
    # Not a method: weak references' callbacks hash it, and would lose a signal handler's exception.
    __hash__ = property(attrgetter("hash"))


class Slot:
    """The place of one key. It lasts while the table, a load or an outer entry holds it."""

    __slots__ = (
        *("__weakref__", "entry", "filled", "is_inner", "key", "others", "owners", "uncached"),
        *("used", "voided"),
    )

    def __init__(self, key: Key) -> None:
        self.key = key
        self.entry: Entry | None = None
        self.others: tuple[Entry, ...] = ()  # For callers whose state picks other data.
        self.uncached: Entry | None = None  # Its latest load, if that raised or was not kept.
        self.owners: tuple[object, ...] = ()  # References to the objects whose ids are in the key.
        self.is_inner = False  # An outer loader has used it.
        self.used = self.filled = -1  # In the table's ticks.
        self.voided = -1  # Loads that began before this moment were cleared or refreshed.

    def has_voided(self, deps: DependencySet) -> bool:
        return self.voided > deps.began

    def void(self, moment: int) -> None:
        self.voided = max(self.voided, moment)
        if self.is_inner:
            generation.end()

    def other_entry(self, since: int) -> Entry | None:
        """Return the entry that was set aside for a caller with this one's state, if any."""
        return next((entry for entry in self.others if entry.deps.has_same_answers(since)), None)

    def to_set_aside(self, reason: Reason, since: int) -> tuple[Entry, ...]:
        """Return the entries that suit other callers, as one is replaced for that *reason*."""
        if not (self.entry and (self.others or reason.kind in ("state", "context"))):
            return self.others
        sound = (each for each in (self.entry, *self.others) if each.is_sound)
        kept = [each for each in sound if not each.deps.has_same_answers(since)]
        # A global seldom goes back to an earlier value, and each entry may be large.
        return tuple(kept[: _MAX_OTHERS if reason.kind == "context" else max(len(self.others), 1)])


class Table:
    def __init__(self, maxsize: int | None) -> None:
        self.slots: dict[Hashable, weakref.ref[Slot]] = {}
        self.running: dict[Hashable, Any] = {}  # The loads in progress. See `sharing`.
        self.queues: dict[Hashable, Any] = {}
        self.any_key = Slot(())  # It is voided whenever another is.
        self.cleared_ns = -1  # When a user last cleared or refreshed any key.
        self.lost = LostKeys()
        self.ticks = itertools.count()  # A hit takes one, which both counts it and dates its slot.
        self._maxsize = maxsize
        # These hold slots by id, so that no key's own `__eq__` runs under the lock.
        self._recent: dict[int, Slot] = {}
        self._uncached: dict[int, Slot] = {}
        self._by_age: list[tuple[int, int]] = []
        self._reset()

    def _reset(self) -> None:
        self._other_ticks = next(self.ticks) + 1
        self.hits_at_error = self.latest_began = self.loads = self.errors = self.digest_catches = 0
        self.seconds = 0.0  # Of all loads.
        self.latest: tuple[str, float] | tuple[None, None] = None, None  # Its cause, and its end.

    @locked
    def info(self) -> CacheInfo:
        self._other_ticks += 1
        hits = next(self.ticks) + 1 - self._other_ticks
        return CacheInfo(hits, self.loads, self._maxsize, len(self._recent))

    @locked
    def count_load(self) -> None:
        self.loads += 1

    def find(self, key: Key) -> Slot | None:
        return reference() if (reference := self.slots.get(key)) else None

    def all_slots(self) -> list[Slot]:
        """The most recently used come last."""
        found = (reference() for reference in self.slots.copy().values())
        return sorted(filter(None, found), key=attrgetter("used"))

    def open_slot(self, key: Key, owners: Sequence[object]) -> Slot:
        """Find or make the slot. It goes when an owner does, before the owner's id is reused."""
        key = _FixedHash(key)
        key.hash = tuple.__hash__(key).__index__
        slot = Slot(key)
        for owner in owners:
            if can_be_weak(owner):
                places = (self.slots, key), (self._recent, id(slot)), (self._uncached, id(slot))
                slot.owners += tuple(on_death(owner, held.pop, name) for held, name in places)
            elif owner is not None:
                slot.owners += (owner,)
        return find_or_add(self.slots, key, slot)

    @locked
    def put(self, load: Any, entry: Entry | None, others: tuple[Entry, ...]) -> list[object] | None:
        """Keep a load's result, and return what it displaces. None if it has come too late."""
        slot, result, now = load.slot, load.result, load.slot.entry
        if slot.has_voided(deps := result.deps):
            return None
        self.latest, self.seconds = (result.cause, deps.ended), self.seconds + result.seconds
        self.latest_began = deps.began
        if deps.error:
            self.errors, self.hits_at_error = self.errors + 1, self.info().hits
        if not load.is_latest():
            return None
        dropped = [now, slot.others, slot.uncached, self._uncached.pop(id(slot), None)]
        self.digest_catches += load.reason.is_hidden
        self._other_ticks += 1
        slot.used = slot.filled = next(self.ticks)
        slot.uncached = None
        # In one step, since a signal handler may have cleared the slot just now.
        slot.entry, slot.others = (entry, others) if slot.voided < deps.began else (None, ())
        self._recent[id(slot)] = slot
        if slot.entry is None:
            self._recent.pop(id(slot), None)
        if deps.error or deps.uncacheable:
            dropped.append(self._note_uncached(slot, result))
        while self._maxsize is not None and len(self._recent) > self._maxsize:
            dropped.append(self._evict())
        return dropped

    def note_clear(self) -> None:
        self.cleared_ns = clock.system_ns()
        self.any_key.void(clock.moment())

    def clear(self) -> None:
        self._drop(self.all_slots(), True)

    def invalidate(self, key: Key) -> None:
        self._drop([slot] if (slot := self.find(key)) else [], False)

    @locked
    def _drop(self, slots: list[Slot], resets: bool) -> object:
        dropped = []
        for slot in slots:
            slot.void(clock.moment())
            dropped.append((slot.entry, slot.others, slot.uncached))
            if slot.entry or slot.uncached:
                self.lost.note(slot, "cleared")
            slot.entry, slot.others, slot.uncached = None, (), None
            self._recent.pop(id(slot), None)
            self._uncached.pop(id(slot), None)
        if resets:
            self._reset()
        return dropped

    def _note_uncached(self, slot: Slot, result: Entry) -> object:
        slot.uncached = dataclasses.replace(result, value=None, snapshot=None, reported=None)
        self._uncached[id(slot)] = slot
        if len(self._uncached) <= _MAX_UNCACHED:
            return None
        # A broken file must stay in the audit, however many mistaken calls follow.
        spare = min(self._uncached.copy().values(), key=_gravity)
        oldest = self._uncached.pop(id(spare), spare)
        past, oldest.uncached = oldest.uncached, None
        self.lost.note(oldest, after((past or result).deps))
        return oldest, past

    def _evict(self) -> Slot | None:
        # One sort serves many evictions: a slot used since then is newer than all the rest.
        self._by_age = self._by_age or sorted(
            ((slot.used, name) for name, slot in self._recent.copy().items()), reverse=True
        )
        used, name = self._by_age.pop() if self._by_age else (0, 0)
        if (slot := self._recent.get(name)) is None or slot.used != used:
            return slot
        if self._maxsize:
            self.lost.note(slot, "evicted")
        self._uncached.pop(name, None)
        return self._recent.pop(name, slot)


def _gravity(slot: Slot) -> tuple[bool, ...]:
    if (entry := slot.uncached) is None or not (error := entry.deps.error):
        return ()
    return error not in ("FileNotFoundError", "KeyError"), entry.good is not None
