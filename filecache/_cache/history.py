"""What becomes of a load's result: its entry, what callers get, and what is told of it."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from .._base import clock
from .._base.snapshot import Snapshot
from .._base.text import some_of
from .._files.frozen import current_block
from .._graph.basis import Basis, Doubt, Spell
from .._graph.recording import Recording
from .._graph.values import is_equal
from . import causes, on_change
from .call import Call
from .table import Entry, Note, Setback, Slot

log = logging.getLogger("filecache")


class Result:
    """How the loader ended."""

    value: Any = None
    error: Exception | None = None
    keeps_last = False  # The last good value stands in for that error.
    remark = ""  # The backing's.
    seconds = 0.0
    seal: Callable[[Any], Callable[[], bool]] | None = None  # The backing's.
    snapshot: Snapshot | None = None  # Of the value that callers get.


def conclude(
    call: Call, slot: Slot, recording: Recording, result: Result, basis: Basis, is_latest: bool
) -> tuple[Any, Exception | None]:
    """Put the result in the slot, if it belongs there. Return the value or error for callers."""
    if call.is_refresh:  # Its caller counts on the result, even if a later load is under way.
        now = slot.entry
        call.entry = now or call.entry
        is_in_vain = now and result.error and not result.keeps_last  # The entry may well hold.
        is_latest = not is_in_vain and (now is None or now.basis.began < basis.began)
    site, old, value, error = call.site, call.entry, result.value, result.error
    failure = basis.error = None if error is None else type(error).__name__
    cause = "; ".join(filter(None, (cause_of(call), result.remark)))
    note = Note(cause, clock.wall_ns() / 1e9, result.seconds, failure, result.keeps_last)
    if old and failure and result.keeps_last:
        since = old.basis.spell.since if old.basis.spell else note.ended
        basis.spell = Spell(failure, since, causes.suspects(old.value_basis, basis))
        value, error = old.value, None
    elif old and call.reason.kind == "rerun" and _is_a_repeat(old, value, basis):
        value = old.value  # Nothing was edited, so callers keep the object that they have.
    for warning in recording.warnings:
        site.flaws.report(*warning)
    if failure is None:
        site.flaws.inspect_load(call.key, basis)

    entry, is_change = _entry_for(call, value, basis, note)
    if old and (note.error or basis.spell):
        result.snapshot = old.snapshot
    elif follower := recording.follower:
        result.snapshot = follower.snapshot(value, result.seal)
    if entry:
        entry.snapshot = result.snapshot
    if not slot.is_cleared:
        _count(call, note)
    # If not, it was overtaken, or cleared, or another caller has got there first.
    is_latest = is_latest and not slot.is_cleared and (call.is_refresh or slot.entry is old)
    if is_latest := is_latest and basis.doubt is not Doubt.SWITCHED:
        slot.set_aside(call.reason, is_wanted=not (call.is_refresh or site.options.on_change))
        site.table.put(slot, entry)
        if call.is_refresh:
            site.table.note_clear()
            slot.refresh(basis.began)
        if is_change and old and old.reported:
            notice = (site.name, site.options, old.reported.value, value)
            recording.callbacks.append(partial(on_change.notify, *notice))
        _remember(call, slot, entry, basis, note)
    if log.isEnabledFor(logging.DEBUG):
        _log(call, note, is_latest and bool(entry and entry.basis.doubt is None))
    return value, error


def cause_of(call: Call, may_read: bool = False) -> str:
    """Say why *call* cannot be served."""
    table, old, reason = call.site.table, call.entry, call.reason
    if old and reason.kind == "doubt":
        return causes.after(old.note.error, old.basis.doubt)
    if reason.kind != "no entry":
        return causes.sentence(reason.refined(may_read))
    if setback := table.setback_of(call.key):
        return causes.after(setback.note.error, setback.basis.doubt)
    return table.losses.cause(hash(call.key))


def _entry_for(call: Call, value: Any, basis: Basis, note: Note) -> tuple[Entry | None, bool]:
    """Also tell whether `on_change` is to hear of it."""
    old, options = call.entry, call.site.options
    reported, is_change = old.reported if old else None, False
    if old and basis.spell:
        return Entry(value, basis, old.value_basis, reported, note), False
    # One that cannot be served is still kept for `keep_last_on` or `on_change` to go back to.
    if (note.error or basis.doubt) and not options.keep_last_on and options.on_change is None:
        return None, False
    if note.error:
        unusable = Basis(basis.edges, basis.calls)
        unusable.cwd, unusable.began, unusable.doubt = basis.cwd, basis.began, Doubt.FAILED
        return old and Entry(old.value, unusable, old.value_basis, reported, note), False
    # A frozen block's values must not reach the rest of the program by this route.
    if options.on_change is not None and current_block.get() is None:
        reported, is_change = on_change.advance(reported, value, basis)
    return Entry(value, basis, basis, reported, note), is_change


def _count(call: Call, note: Note) -> None:
    table = call.site.table
    table.latest = note
    table.seconds += note.seconds
    if note.error:
        next(table.errors)


def _remember(call: Call, slot: Slot, entry: Entry | None, basis: Basis, note: Note) -> None:
    site, table, old, key_hash = call.site, call.site.table, call.entry, hash(call.key)
    if call.reason.is_hidden:
        next(table.digest_catches)
    if old is None and entry and table.losses.is_thrashing(key_hash, table.hits):
        site.flaws.note_thrashing()
    if note.error or basis.doubt:
        past = table.setback_of(call.key)
        good = old.value_basis if old else past and past.good
        table.add_setback(Setback(call.key, slot.lifetime_refs, note, basis, good))
    elif table.setbacks:
        table.setbacks.pop(key_hash, None)
    if old and basis.spell:
        is_news = on_change.content_of(basis) != on_change.content_of(old.basis)
        if is_news or not old.basis.spell or note.error != old.basis.spell.error:
            files = some_of(basis.spell.suspects) or "unchanged files"
            log.warning(
                "%s raised %s on %s; serving its last good value", site.name, note.error, files
            )


def _log(call: Call, note: Note, is_cached: bool) -> None:
    ending = f"raised {note.error}" if note.error else "returned"
    fate = ", serving the last good value" if note.is_masked else "" if is_cached else ", uncached"
    log.debug("%s: %s; %s%s", call.site.name, note.cause, ending, fate)


def _is_a_repeat(old: Entry, value: object, basis: Basis) -> bool:
    # The content too: an edit may have come in the meantime, and ``==`` may be blind to it.
    is_unedited = on_change.content_of(basis) == on_change.content_of(old.basis)
    return is_unedited and basis.doubt is None and old.is_intact() and is_equal(old.value, value)
