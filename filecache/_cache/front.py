"""What a call of a loader goes to first: the compiled front, or `fetch` itself."""

import os
from collections.abc import Callable
from types import MethodType
from typing import Any

from .._base.speedups import compiled
from .._files import freshness
from .._files.frozen import current_block
from .._files.version import REAL_STAT, stat_stand_in
from .._graph.guard import Era, era
from .._graph.recording import current_recording, interrupt_recording
from .fetch import sync_fetcher
from .keys import Args, Kwargs
from .site import Site, inspectors
from .table import Entry, Slot


def front_of(site: Site) -> Callable[..., Any]:
    if compiled is None or site.options.copy is not None:
        return MethodType(sync_fetcher(site, None), False)  # As `partial` would, in less time.
    front: Callable[..., Any] = compiled.Front(
        *(sync_fetcher(site, _leave_ticket), site.key_of, site.table.alive, inspectors),
        *(current_block, current_recording, interrupt_recording, era),
        *(vars(freshness), os, vars(os), REAL_STAT, stat_stand_in),
        *(vars(Slot)["entry"], vars(Slot)["used"], vars(Entry)["ticket"], vars(Era)["current"]),
    )
    return front


def _leave_ticket(site: Site, slot: Slot, entry: Entry, args: Args, kwargs: Kwargs) -> None:
    """After a hit: tell the front what must be so for the next, if it is able to check that."""
    basis = entry.basis
    proof = None if basis.rerun_at_ns else basis.guard.proof()
    if proof is None:
        entry.ticket = None
        return
    # An outer load needs no more than the basis and the slot, unless the key came of a question.
    is_simple = slot.is_inner and not basis.needs_owner
    for_outer = basis if is_simple and not site.keys.questions(slot.key, args, kwargs) else None
    snapshots = (*proof.snapshots, entry.snapshot) if entry.snapshot else proof.snapshots
    checks = (proof.marks, snapshots, proof.queue)
    entry.ticket = (proof.era, entry.value, for_outer, site.table.ticks, *checks)
