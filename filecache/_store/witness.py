"""Knowing which code made an inner loader's result, though that loader has no store."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from .._cache.backing import Lookup, Use
from .._cache.keys import Key
from .._cache.site import Site
from .._graph.recording import Recording
from . import loaders
from .clearing import forget_callers
from .code import Code
from .effects import Seal
from .errors import Unfit, attempt
from .spelling import Speller


class Maker(NamedTuple):
    """What made a result: its code, and the stored entries that it is or rests on."""

    code: Code | None
    entries: Sequence[
        tuple[object, str, str]
    ] = ()  # Each has its shelf's key, its group and its name.


class Witness:
    """A backing that keeps nothing."""

    is_slow = False

    def __init__(self) -> None:
        self.came_late = True  # There may be entries from before it.

    def find(self, site: Site, key: Key, recording: Recording, since: int, use: Use) -> Lookup:
        code = attempt(None, lambda: _describe(site, key, recording))
        return Lookup(maker=Maker(code), seal=partial(Seal, is_lent=recording.is_inner))

    def forget(self, site: Site, key: Key | None) -> bool:
        forget_callers(site)
        return False


def _describe(site: Site, key: Key, recording: Recording) -> Any:
    loaders.check(site)
    speller, shared = Speller(), recording.shared
    if (owner := recording.owner) is not None:
        speller.code.append(owner if isinstance(owner, type) else type(owner))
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
