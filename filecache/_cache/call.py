"""One call of a cached loader, and the hit."""

from typing import Any

from .._graph.answer import add_answer
from .._graph.basis import Basis
from .._graph.edge import Reason
from .._graph.recording import Recording, current_recording
from .keys import Args, Key, Kwargs
from .site import Site
from .table import Entry, Slot

_NO_ENTRY = Reason("no entry")


def serve(
    site: Site, slot: Slot, entry: Entry, args: Args, kwargs: Kwargs, began: int
) -> Reason | None:
    """The hit. Count it, or say why *entry* will not do for a call that *began* at this moment."""
    basis, outer = entry.basis, current_recording.get()
    if (outer is None or not outer.observer.vouches_for(basis)) and (reason := entry.change(began)):
        return reason
    if entry.snapshot and not entry.snapshot.holds():
        return Reason("mutated")
    slot.used = next(site.table.ticks)
    if outer is not None and outer.is_open:
        record_call(outer, site, slot, basis, args, kwargs)
    return None


def record_call(
    outer: Recording, site: Site, slot: Slot, basis: Basis, args: Args, kwargs: Kwargs
) -> None:
    """Make an outer load rest on this call: on how its key was chosen, and on its result."""
    instance = site.keys.instance(args, kwargs)
    for question in site.keys.questions(slot.key, args, kwargs):
        add_answer(outer, *question, instance)
    outer.add_call(basis, slot, instance)


class Call:
    """One that needs more than a hit."""

    __slots__ = ("args", "began", "entry", "is_refresh", "key", "kwargs", "reason", "site", "slot")

    def __init__(self, site: Site, key: Key, args: Args, kwargs: Kwargs, began: int) -> None:
        self.site = site
        self.key = key
        self.began = began
        # Copies, since the load must see what the key was made from.
        self.args, self.kwargs = site.keys.as_keyed(args, kwargs)
        self.slot: Slot | None = None
        self.entry: Entry | None = None
        self.reason = _NO_ENTRY  # Why that entry cannot be served.
        self.is_refresh = False

    def look_up(self) -> Entry | None:
        """Return the key's entry, unless this call has judged that one already."""
        try:
            self.slot = self.site.table.find(self.key)
        except TypeError as error:
            raise self.site.keys.unhashable_error(error) from None
        entry = None if self.slot is None else self.slot.entry
        if entry is self.entry:
            return None
        self.entry, self.reason = entry, self.reason if self.is_refresh else _NO_ENTRY
        return entry

    def is_served_by(self, entry: Entry) -> bool:
        assert self.slot is not None
        if self.is_refresh:
            return False
        reason = serve(self.site, self.slot, entry, self.args, self.kwargs, self.began)
        self.reason = reason or self.reason
        return reason is None

    def other_entry(self) -> Entry | None:
        """Return the entry that was set aside for a caller with this one's state, if any."""
        others = self.slot.others if self.slot else ()
        return next((entry for entry in others if entry.basis.has_same_answers()), None)

    def run_loader(self) -> Any:
        args, kwargs = self.args, self.kwargs
        if self.site.pickers:  # They are asked again, whatever the loader does to its arguments.
            args, kwargs = self.site.keys.as_keyed(args, kwargs)
        return self.site.loader(*args, **kwargs)
