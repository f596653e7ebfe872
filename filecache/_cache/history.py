"""What becomes of a load's result: its entry, what callers get, and what is told of it."""

import logging
from functools import partial
from typing import Any

from .._files.frozen import current_block
from .._graph.basis import Basis, Doubt
from .._graph.recording import Recording
from .._graph.values import is_equal
from . import on_change
from .call import Call
from .table import Entry, Setback, Slot

log = logging.getLogger("filecache")

_CAUSES = {
    "no entry": "load: no entry",
    "answer": "reload: a function gave another answer",
    "cleared": "reload: an inner loader was cleared",
    "doubt": "reload: the last result was uncached",
    "rerun": "reload: a fresh file settled",
}


class Result:
    """How the loader ended."""

    value: Any = None
    error: Exception | None = None
    keeps_last = False  # The last good value stands in for that error.
    is_found = False  # It came from the backing.


def conclude(
    call: Call, slot: Slot, recording: Recording, result: Result, basis: Basis, is_latest: bool
) -> tuple[Any, Exception | None]:
    """Put the result in the slot, if it belongs there. Return the value or error for callers."""
    site, old, value, error = call.site, call.entry, result.value, result.error
    failure = None if error is None else type(error).__name__
    if old and result.keeps_last:
        value, error, basis.masked_error = old.value, None, failure
    elif old and call.reason.kind == "rerun" and _is_a_repeat(old, value, basis):
        value = old.value  # Nothing was edited, so callers keep the object that they have.
    for warning in recording.warnings:
        site.flaws.report(*warning)
    if failure is None:
        site.flaws.inspect_load(call.key, value, basis)

    entry, is_change = _entry_for(call, value, basis, failure)
    # If not, it was overtaken, or cleared, or another caller has got there first.
    is_latest = is_latest and not slot.is_cleared and slot.entry is old
    if is_latest := is_latest and basis.doubt is not Doubt.SWITCHED:
        site.table.put(slot, entry)
        if is_change and old and old.reported:
            notice = (site.name, site.options, old.reported.value, value)
            recording.callbacks.append(partial(on_change.notify, *notice))
        _count(call, entry, basis, failure)
    if log.isEnabledFor(logging.DEBUG):
        _log(call, result, is_latest and bool(entry and entry.basis.doubt is None))
    return value, error


def _entry_for(
    call: Call, value: Any, basis: Basis, failure: str | None
) -> tuple[Entry | None, bool]:
    """Also tell whether `on_change` is to hear of it."""
    old, options = call.entry, call.site.options
    reported, is_change = old.reported if old else None, False
    if old and basis.masked_error:
        return Entry(value, basis, old.value_basis, reported), False
    # One that cannot be served is still kept for `keep_last_on` or `on_change` to go back to.
    if (failure or basis.doubt) and not options.keep_last_on and options.on_change is None:
        return None, False
    if failure:
        unusable = Basis(basis.edges, basis.calls)
        unusable.cwd, unusable.doubt = basis.cwd, Doubt.FAILED
        return old and Entry(old.value, unusable, old.value_basis, reported), False
    # A frozen block's values must not reach the rest of the program by this route.
    if options.on_change is not None and current_block.get() is None:
        reported, is_change = on_change.advance(reported, value, basis)
    return Entry(value, basis, basis, reported), is_change


def _count(call: Call, entry: Entry | None, basis: Basis, failure: str | None) -> None:
    site, table, old = call.site, call.site.table, call.entry
    if call.reason.is_hidden:
        next(table.digest_catches)
    if old is None and entry and table.evictions.is_thrashing(hash(call.key), table.hits):
        site.flaws.note_thrashing()
    if failure or basis.doubt:
        kept = old.value_basis if old else table.setback.keep_alive if table.setback else None
        picked = site.keys.picked(call.key)
        table.set_setback(hash(call.key), Setback(hash(call.key), failure, picked, basis, kept))
    elif table.setback is not None:
        table.set_setback(hash(call.key), None)
    if old and basis.masked_error:
        is_news = on_change.content_of(basis) != on_change.content_of(old.basis)
        if is_news or failure != old.basis.masked_error:
            files = basis.summary()
            log.warning(
                "%s raised %s on %s; serving its last good value", site.name, failure, files
            )


def _log(call: Call, result: Result, is_cached: bool) -> None:
    kind, subject, is_hidden = call.reason
    hidden = ", which only its digest showed" * is_hidden
    cause = _CAUSES.get(kind) or f"reload: {subject!r} changed{hidden}"
    ending = "found in its backing" if result.is_found else "returned"
    ending = f"raised {type(result.error).__name__}" if result.error else ending
    fate = (
        ", serving the last good value" if result.keeps_last else "" if is_cached else ", uncached"
    )
    log.debug("%s: %s; %s%s", call.site.name, cause, ending, fate)


def _is_a_repeat(old: Entry, value: object, basis: Basis) -> bool:
    # The content too: an edit may have come in the meantime, and ``==`` may be blind to it.
    is_unedited = on_change.content_of(basis) == on_change.content_of(old.basis)
    return is_unedited and basis.doubt is None and is_equal(old.value, value)
