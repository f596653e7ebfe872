"""Knowing which code made an inner loader's result, though that loader has no store."""

from collections.abc import Iterable

from .._cache.keys import Key
from .._cache.site import Site
from .._cache.table import Slot
from .._graph.basis import Basis
from .._graph.recording import Recording
from . import loaders
from .code import Code
from .errors import Unfit, attempt
from .spelling import Speller


class Witness:
    """It takes the place of a store, and keeps nothing."""

    is_slow = False

    def __init__(self) -> None:
        self.came_late = True  # There may be entries from before it.

    def visit(self, site: Site, key: Key, recording: Recording) -> "Testimony":
        return Testimony(site, key, recording)

    def clear(self, site: Site) -> None: ...

    def invalidate(self, site: Site, key: Key) -> bool:
        return False


class Testimony:
    def __init__(self, site: Site, key: Key, recording: Recording) -> None:
        self._site, self._key, self._shared = site, key, recording.shared
        self.maker: Code | None = None
        self.is_worth_saving = False

    def look(self, since: int) -> None:
        attempt(None, self._describe)

    def save(self, slot: Slot, value: object, basis: Basis) -> None: ...

    def _describe(self) -> None:
        loaders.check(self._site)
        speller = Speller()
        for part in self._key:
            try:
                speller.spell(part)
            except Unfit:  # The outer loader made it, and that one's code counts.
                continue
        # Once for all of its keys within an outer load.
        subject = (Witness, self._site, *dict.fromkeys(map(id, speller.code)))
        if subject not in self._shared:
            self._shared[subject] = None
            self._shared[subject] = Code.of(self._site, speller.code)
        self.maker = self._shared[subject]


def witness(sites: Iterable[Site]) -> None:
    for site in sites:
        if site.store is None:
            site.store = Witness()


def drop_unwitnessed(sites: list[Site]) -> None:
    """Before a load that is to be stored. Any code may have made those entries."""
    witness(sites)
    for site in sites:
        if isinstance(site.store, Witness) and site.store.came_late:
            site.store.came_late = False
            for slot in site.table.slots():
                if slot.entry and slot.entry.basis.maker is None:
                    site.table.invalidate(slot.key)
