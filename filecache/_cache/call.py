"""One call of a cached loader that the written-out hit could not serve."""

from typing import Any

from .._base import clock
from .._graph.basis import Basis
from .._graph.edges import Reason
from .._graph.recording import Recording, active_recording
from .keys import Args, Key, Kwargs
from .site import Site
from .table import Entry, Slot

_NO_ENTRY = Reason("no entry")


class Call:
    __slots__ = ("args", "began", "entry", "key", "kwargs", "reason", "site", "slot")

    def __init__(
        self, site: Site, key: Key, args: Args, kwargs: Kwargs, began: int | None = None
    ) -> None:
        self.site = site
        self.key = key
        self.args = args
        self.kwargs = kwargs
        self.began = clock.moment() if began is None else began
        self.slot: Slot | None = None
        self.entry: Entry | None = None
        self.reason: Reason | None = _NO_ENTRY  # Why that entry cannot be served.

    def look_up(self) -> Entry | None:
        """Return the key's entry, unless this call has judged that one already."""
        try:
            self.slot = self.site.table.find(self.key)
        except TypeError as error:
            raise self.site.keys.unhashable_error(error) from None
        entry = None if self.slot is None else self.slot.entry
        if entry is self.entry:
            return None
        self.entry, self.reason = entry, _NO_ENTRY
        return entry

    def keep_arguments(self) -> None:
        """Before anything that takes time: the load must see what the key was made from."""
        self.args, self.kwargs = self.site.keys.as_keyed(self.args, self.kwargs)

    def run_loader(self) -> Any:
        args, kwargs = self.args, self.kwargs
        if self.site.pickers:  # They are asked again, whatever the loader does to its arguments.
            args, kwargs = self.site.keys.as_keyed(args, kwargs)
        return self.site.loader(*args, **kwargs)

    def is_served_by(self, entry: Entry) -> bool:
        self.reason = entry.basis.change(self.began)
        if self.reason is not None:
            return False
        assert self.slot is not None
        self.slot.used = next(self.site.table.ticks)
        if outer := active_recording():
            record_call(outer, self.site, self.slot, entry.basis, self.args, self.kwargs)
        return True

    def copy_of(self, value: Any) -> Any:
        copy = self.site.options.copy
        return value if copy is None else copy(value)


def record_call(
    outer: Recording, site: Site, slot: Slot, basis: Basis, args: Args, kwargs: Kwargs
) -> None:
    """Make an outer load rest on this call: on how its key was chosen, and on its result."""
    instance = site.keys.instance(args, kwargs)
    for question in site.keys.questions(slot.key, args, kwargs):
        outer.add_answer(*question, instance)
    slot.is_inner = True
    outer.add_inner(slot, basis, instance)
