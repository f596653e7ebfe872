"""A site's entries and counters.

There is no lock, so there is none to be held by a signal handler's thread, at a fork, at exit, or
while a key's own ``__hash__`` runs. Each change is one atomic step, and a lost race costs a load.
"""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from .._base import clock
from .._base.interrupts import raise_if_interruption
from .._base.snapshot import Snapshot
from .._base.weak import can_be_weak, on_death, reference_in
from .._files.descriptors import let_go
from .._graph.basis import Basis
from .._graph.edge import Reason
from .._graph.guard import era
from . import causes
from .flight import Flight, Inbox
from .keys import Key
from .losses import Losses
from .on_change import Reported

_SETBACKS = 32
_MAX_OTHERS = 15


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int | None
    currsize: int


class Note(NamedTuple):
    """What can be told of one load."""

    cause: str
    ended: float  # As `time.time` gives it.
    seconds: float
    error: str | None  # The name of what it raised.
    is_masked: bool  # An older value stood in.


class Entry:
    """A value and what it rests on. When those change, it is replaced."""

    __slots__ = (
        "basis",
        "change",
        "copy",
        "note",
        "reported",
        "snapshot",
        "ticket",
        "value",
        "value_basis",
    )

    def __init__(
        self, value: Any, basis: Basis, value_basis: Basis, reported: Reported | None, note: Note
    ) -> None:
        self.value = value
        self.basis = basis  # Of the latest load, which may have failed.
        # Most are sound, and then a hit can go straight to the guard.
        self.change = basis.change if basis.doubt or basis.rerun_at_ns else basis.guard.check
        self.value_basis = value_basis  # Of the load that gave the value.
        self.reported = reported
        self.note = note
        self.snapshot: Snapshot | None = None  # Of the value.
        self.copy: Callable[[], Any] | None = None  # Made at the first hit that needs it.
        self.ticket: object = None  # For the compiled front.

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
        *("__weakref__", "entry", "flights", "inboxes", "is_cleared", "is_inner", "key"),
        *("lifetime_refs", "filled", "others", "refreshed", "used"),
    )

    def __init__(self, key: Key) -> None:
        self.key = key
        self.entry: Entry | None = None
        self.others: tuple[Entry, ...] = ()  # For callers whose state picks other data.
        self.flights: dict[int, Flight] = {}  # The load in progress: of all threads, of each loop.
        self.inboxes: dict[Inbox, None] = {}
        self.lifetime_refs: tuple[object, ...] = ()
        self.is_inner = False  # An outer loader has used it.
        self.is_cleared = False  # For good: the key gets a new slot.
        self.used = self.filled = -1  # In the table's ticks.
        self.refreshed = -1  # The moment at which the latest refresh began.

    def has_voided(self, basis: Basis) -> bool:
        return self.is_cleared or self.refreshed > basis.began

    def set_aside(self, reason: Reason, is_wanted: bool) -> None:
        """Before the entry is replaced, for that *reason*: keep it if it suits other callers."""
        if self.entry and (self.others or reason.kind in ("state", "context")):
            entries = (self.entry, *self.others) if is_wanted else ()
            kept = [e for e in entries if not e.basis.doubt and not e.basis.has_same_answers()]
            # A global seldom goes back to an earlier value, and each entry may be large.
            room = _MAX_OTHERS if reason.kind == "context" else max(len(self.others), 1)
            self.others = tuple(kept[:room])

    def refresh(self, began: int) -> None:
        """Outer entries must not go on with what earlier loads gave them."""
        self.refreshed, self.others = max(began, self.refreshed), ()
        if self.is_inner:
            era.end()

    def clear(self) -> None:
        self.is_cleared = True
        if self.is_inner:
            era.end()
        self.entry, self.others = None, ()


class Setback(NamedTuple):
    """A load that failed or went uncached."""

    key: Key
    lifetime_refs: tuple[object, ...]
    note: Note
    basis: Basis
    good: Basis | None  # The last whole load's, which also keeps its inner entries for the next.


class Table:
    def __init__(self, maxsize: int | None) -> None:
        self.recent: dict[Hashable, Slot] = {}  # At most `maxsize`.
        self.alive: dict[Hashable, weakref.ref[Slot]] = {}
        self._maxsize = maxsize
        self.cleared_ns = -1  # When any key last was. What a backing kept before then is void.
        self._whole: dict[None, Slot] = {}
        self.losses = Losses()
        self._reset()

    def _reset(self) -> None:
        # A hit takes one tick, which both counts it and dates its slot. So does a `put`.
        self.ticks, self._puts = itertools.count(), itertools.count()
        self.loads, self.digest_catches = itertools.count(), itertools.count()
        self._by_age: list[tuple[int, weakref.ref[Slot]]] = []
        self.errors = itertools.count()
        self.seconds = 0.0  # Of all loads.
        self.latest: Note | None = None
        self.setbacks: dict[int, Setback] = {}  # By the hash of a key, until that does better.

    def info(self) -> CacheInfo:
        return CacheInfo(self.hits(), total(self.loads), self._maxsize, len(self.recent))

    def hits(self) -> int:
        puts = total(self._puts)
        return total(self.ticks) - puts

    def find(self, key: Key) -> Slot | None:
        slot = self.recent.get(key)
        if slot is None or slot.is_cleared:  # A load that ends during a clear can put one back.
            reference = self.alive.get(key)
            slot = None if reference is None else reference()
        return None if slot is None or slot.is_cleared else slot

    def open_slot(self, key: Key, owners: Sequence[object]) -> Slot:
        """Find or make the slot. It goes when an owner does, before the owner's id is reused."""
        key = _FixedHash(key)
        key.hash = tuple.__hash__(key).__index__
        while True:
            slot = Slot(key)  # A new one each time, since a clear may have found the last.
            for owner in owners:
                if can_be_weak(owner):
                    slot.lifetime_refs += (
                        on_death(owner, self.alive.pop, key),
                        on_death(owner, self.recent.pop, key),
                    )
                elif owner is not None:
                    slot.lifetime_refs += (owner,)
            found = self.alive.setdefault(key, reference_in(self.alive, key, slot))()
            if found is not None and not found.is_cleared:
                return found
            self._take_out(key)  # Another thread is just letting go of it.

    def _take_out(self, key: Key) -> None:
        """Clear a slot while other clears can still find it, and then whichever one comes out."""
        for find in (self.alive.get, self.alive.pop):
            if (reference := find(key, None)) and (slot := reference()):
                slot.clear()

    def put(self, slot: Slot, entry: Entry | None) -> None:
        slot.entry = entry
        if entry is not None:
            slot.used = slot.filled = next(self.ticks)
            next(self._puts)
            self.recent[slot.key] = slot
        if slot.is_cleared:  # Just now, by another thread.
            slot.entry = None
        if slot.entry is None and self.recent.get(slot.key) is slot:
            self.recent.pop(slot.key, None)
        while self._maxsize is not None and len(self.recent) > self._maxsize:
            self._evict()

    def add_setback(self, setback: Setback) -> None:
        self.setbacks.pop(key_hash := hash(setback.key), None)
        self.setbacks[key_hash] = setback
        for oldest in list(self.setbacks)[:-_SETBACKS]:
            if past := self.setbacks.pop(oldest, None):
                how = causes.after(past.note.error, past.basis.doubt)
                self.losses.note(oldest, how, past.lifetime_refs)

    def setback_of(self, key: Key) -> Setback | None:
        found = self.setbacks.get(hash(key)) if self.setbacks else None
        if found is None or found.key != key:
            return None
        owners = (each() for each in found.lifetime_refs if isinstance(each, weakref.ref))
        return None if any(owner is None for owner in owners) else found  # Its id has been reused.

    def setback(self) -> Setback | None:
        """The latest. An error outranks another key's uncached result."""
        newest_first = list(self.setbacks.values())[::-1]
        return max(newest_first, key=lambda each: bool(each.note.error), default=None)

    def slots(self) -> list[Slot]:
        """Return those with an entry, the most recently used last."""
        return sorted((slot for slot in self._all_slots() if slot.entry), key=attrgetter("used"))

    def whole(self) -> Slot:
        """A slot that is cleared when any key is, for an outer entry that came from a backing."""
        slot = self._whole.setdefault(None, Slot(()))
        slot.is_inner = True
        return slot

    def note_clear(self) -> None:
        self.cleared_ns = clock.system_ns()
        self.clear_whole()

    def clear_whole(self) -> None:
        for find in (self._whole.get, self._whole.pop):  # As in `_take_out`.
            if slot := find(None, None):
                slot.clear()

    def invalidate(self, key: Key) -> bool:
        slot = self.find(key)
        had_entry = slot is not None and slot.entry is not None
        self.recent.pop(key, None)
        if slot is not None:
            slot.clear()
        self._take_out(key)
        if self.setbacks.pop(hash(key), None) or had_entry:
            self.losses.note(hash(key), "cleared", slot.lifetime_refs if slot else ())
        return had_entry

    def clear(self) -> None:
        slots, failed = self._all_slots(), self.setbacks.copy()
        self.recent.clear()
        self._reset()
        for slot in slots:
            slot.is_cleared = True  # All of them, before a value's finalizer can hold us up.
        if any(slot.is_inner for slot in slots):
            era.end()
        for slot in slots:
            self._take_out(slot.key)
            slot.clear()
            self.losses.note(hash(slot.key), "cleared", slot.lifetime_refs)
        for key_hash in failed:
            self.losses.note(key_hash, "cleared", ())
        let_go()

    def _all_slots(self) -> set[Slot]:
        alive = (reference() for reference in list(self.alive.values()))
        return {*list(self.recent.values()), *filter(None, alive)}

    def _evict(self) -> None:
        # One sort serves many evictions: a slot used since then is newer than all the rest.
        try:
            used, reference = self._by_age.pop()
        except IndexError as error:
            raise_if_interruption(error)
            ages = [(slot.used, weakref.ref(slot)) for slot in list(self.recent.values())]
            self._by_age = sorted(ages, key=itemgetter(0), reverse=True)
            return
        slot = reference()
        if slot is not None and slot.used == used and self.recent.get(slot.key) is slot:
            self.recent.pop(slot.key, None)
            if self._maxsize:
                self.losses.note(hash(slot.key), "evicted", slot.lifetime_refs)


def total(counter: "itertools.count[int]") -> int:
    """Read a counter without advancing it. Unlike ``+= 1``, it counts exactly among threads."""
    return int(repr(counter).removeprefix("count(").removesuffix(")"))
