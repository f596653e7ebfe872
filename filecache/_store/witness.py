"""Knowing which code made an inner loader's result, though that loader has no store."""

import contextlib
from collections.abc import Hashable, Iterable
from typing import Any

from .._cache.backing import Lookup, Use
from .._cache.keys import Key
from .._cache.site import Site
from .._graph.recording import Recording
from . import loaders
from .code import Code
from .errors import Unfit, attempt
from .spelling import Speller


class Witness:
    """A backing that keeps nothing."""

    is_slow = False

    def __init__(self) -> None:
        self.came_late = True  # There may be entries from before it.

    def find(self, site: Site, key: Key, recording: Recording, since: int, use: Use) -> Lookup:
        return Lookup(maker=attempt(None, lambda: _describe(site, key, recording.shared)))

    def forget(self, site: Site, key: Key | None) -> bool:
        return False


def _describe(site: Site, key: Key, shared: dict[Hashable, Any]) -> Any:
    loaders.check(site)
    speller = Speller()
    for part in key:
        with contextlib.suppress(Unfit):  # The outer loader made it, and that one's code counts.
            speller.spell(part)
    # Once for all of its keys within an outer load, even if it fails.
    subject = (Witness, site, *dict.fromkeys(map(id, speller.code)))
    if subject not in shared:
        shared[subject] = None
        shared[subject] = Code.of(site, speller.code)
    return shared[subject]


def witness(sites: Iterable[Site]) -> None:
    for site in sites:
        if site.backing is None:
            site.backing = Witness()


def drop_unwitnessed(sites: list[Site]) -> None:
    """Before a load that is to be stored. Any code may have made those entries."""
    witness(sites)
    for site in sites:
        if isinstance(site.backing, Witness) and site.backing.came_late:
            site.backing.came_late = False
            for slot in site.table.slots():
                if slot.entry and slot.entry.basis.maker is None:
                    site.table.invalidate(slot.key)
