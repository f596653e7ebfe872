"""Knowing which code made an inner loader's result, though that loader has no store."""

import contextlib
import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._cache.load import Load
from .._cache.plug_in import PlugIn
from .._cache.site import Site
from . import loaders
from .clearing import forget_callers, store_of
from .code import Code
from .effects import seal
from .errors import Unfit, attempt
from .spelling import Speller

WITHIN_A_STORED_LOAD = "stored"  # A key of `Recording.shared`.


class Maker(NamedTuple):
    """What made a result: its code, and the stored entries that it is or depends on."""

    code: Code | None
    entries: Sequence[tuple[object, str, str]] = ()  # By the backend's key, the group and the name.


class Witness(PlugIn):
    """It serves the sites that a stored loader calls, or may call."""

    def __init__(self) -> None:
        # For each, whether it may have entries from before we began to record its code.
        self.sites = weakref.WeakKeyDictionary[Site, bool]()

    async def start(self, load: Load) -> None:
        is_wanted = WITHIN_A_STORED_LOAD in load.recording.shared or load.site in self.sites
        if is_wanted and not store_of(load.site):
            load.maker = Maker(attempt(None, _describe, load))

    def finish(self, load: Load) -> None:
        if load.maker and not store_of(load.site):
            seal(load)

    def forget(self, site: Site | None, key: object) -> bool:
        if site and site in self.sites and not store_of(site):
            forget_callers(site)
        return False

    def add(self, sites: Iterable[Site], drops_earlier_entries: bool = False) -> None:
        """Any code may have made those entries, so they must go before a load that is stored."""
        for site in sites:
            if self.sites.setdefault(site, not store_of(site)) and drops_earlier_entries:
                self.sites[site] = False
                for slot in site.table.all_slots():
                    if slot.entry and slot.entry.basis.maker is None:
                        site.table.invalidate(slot.key)


witness = Witness()


def _describe(load: Load) -> Code | None:
    loaders.check(site := load.site)
    speller, shared = Speller(), load.recording.shared
    if (owner := load.instance) is not None:
        speller.code.append(owner if isinstance(owner, type) else type(owner))
    for part in load.key:
        with contextlib.suppress(Unfit):  # The outer loader made it, and that one's code counts.
            speller.spell(part)
    # Once for all of its keys within an outer load, even if it fails.
    subject = (Witness, site, *dict.fromkeys(map(id, speller.code)))
    if subject not in shared:
        shared[subject] = None
        shared[subject] = Code.of(site, speller.code)
    return shared[subject]  # type: ignore[no-any-return]
