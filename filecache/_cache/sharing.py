"""A miss: take another caller's result, wait for one, or run the load.

A load that began after a call began is good enough for that call, however the files have changed
since. So those who come too late for one load all share the next.
"""

import logging
import sys
import time

from .._graph.dependency_set import Uncacheable
from .errors import copy_error
from .load import NO_ENTRY, REFRESH, Load, record_call, try_hit
from .queue import Queue, claim, join, leave, release
from .table import Entry

log = logging.getLogger("filecache")

PATIENCE = 9.0  # Each time that a load has run for so many seconds, one caller stops waiting.


async def get_result(load: Load) -> None:
    """Give *load* a result, and perhaps an error."""
    try:
        while load.reason is REFRESH or not await _reuse(load):
            other = load.site.table.running.get(load.place)
            if not (other and _is_running(other)):
                if not claim(load, other):
                    continue
            elif _must_go_alone(load, other):
                pass
            elif load.reason is REFRESH or await _is_outdated(other, load):
                load.has_overtaken = claim(load, other)
                if not load.has_overtaken:
                    continue
            elif await _wait(load, other):
                continue
            if load.outer:
                load.outer.waits_for[id(load)] = load.recording
            if load.loop.is_async:
                await load.loop.run_load(load, _run)
            else:  # `run_load` would do the same, with one more frame for each nested loader.
                await _run(load)
            _tell_outer(load)
            break
        leave(load)
    except BaseException:  # Not `finally`: if `leave` itself is interrupted, it must run again.
        leave(load)
        raise


async def _run(load: Load) -> None:
    try:
        await load.run()
        release(load)
        load.recording.run_callbacks()
    except BaseException as error:
        release(load)
        if not isinstance(error, GeneratorExit):  # The collector runs in someone else's context.
            load.recording.run_callbacks()
        raise


async def _reuse(load: Load) -> bool:
    """Take a result that has turned up since this call last looked, if it will do."""
    slot, since = load.slot, load.since
    entries = [slot.other_entry(since)] if slot.others else []
    if (now := slot.entry) is not load.old:
        load.old, load.reason, entries = now, NO_ENTRY, [*entries, now]
    for entry in filter(None, entries):
        await load.loop.read_ahead(entry.deps, since)
        if not (reason := try_hit(load.site, slot, entry, since, load.args, load.kwargs)):
            load.result = entry
            return True
        load.reason = reason
    # Or loaders that share inner ones would take exponential time over an unreadable file.
    result, error = load.recording.shared.pop(slot, None), None
    if result is None or slot.has_voided(result.deps) or result.deps.checker.check(since):
        if load.queue is None or (offer := load.queue.offer) is load.seen_offer:
            return False
        result, error = load.seen_offer = offer
        if not await _will_do(load, result):
            return False
        if error is not None and (error := copy_error(error)) is None:
            return False
    load.result, load.error = result, error
    if error is None:
        next(load.site.table.ticks)
    _tell_outer(load)
    return True


async def _will_do(load: Load, result: Entry) -> bool:
    """Tell whether another caller's *result*, which may not have been kept, suits this call."""
    deps, since = result.deps, load.since
    is_sharable = deps.uncacheable in (None, Uncacheable.CHANGED, Uncacheable.TRANSIENT_ERROR)
    if deps.began > since:  # Only what picks the data can differ, as by the caller's context.
        load.goes_alone = not (is_sharable and deps.has_same_answers(since))
        return not load.goes_alone and result.is_intact()
    if not is_sharable or deps.uncacheable is Uncacheable.CHANGED or load.slot.has_voided(deps):
        return False
    await load.loop.read_ahead(deps, since)
    return result.is_intact() and not deps.checker.check(since)


def _is_running(load: Load) -> bool:
    if load.has_ended or load.slot.voided > load.began or sys.is_finalizing():
        return False
    return load.task is None or load.is_in_a_task()


def _must_go_alone(load: Load, other: Load) -> bool:
    """It must if the *other* load is waiting, at any remove, for the one that this call is in."""
    if load.outer:  # First, so that of two loads that close a circle, one sees it.
        load.outer.waits_for[id(load)] = other.recording
    waiting = [other.recording]
    for recording in waiting:  # It grows.
        waiting += (each for each in recording.waits_for.copy().values() if each not in waiting)
    is_below_us = other.thread == load.thread and not load.loop.is_async
    return load.goes_alone or is_below_us or load.outer in waiting


async def _is_outdated(other: Load, load: Load) -> bool:
    # Only once: if every caller overtook, a file that keeps changing would cause a stampede.
    if other.began > load.since or other.has_overtaken:
        return False
    join(load)
    await load.loop.read_ahead(so_far := other.recording.so_far(), load.since)
    return so_far.change(load.since) is not None


async def _wait(load: Load, other: Load) -> bool:
    """Return False if this caller is to run the loader beside the *other* load.

    A waiting caller may hold a lock that the loader needs, and we cannot see which one does. So
    they give up in turn. If all did at once, each slow load would be a stampede.
    """
    queue: Queue = join(load)
    queue.waiting[load], wait = load.loop.new_signal()
    least = 0.0
    while _is_running(other) and queue.offer is load.seen_offer:
        due = max(queue.next_give_up, other.started + PATIENCE)
        if await wait(min(max(due - time.monotonic(), least), PATIENCE)):
            break
        now, least = max(due, load.started, time.monotonic()), PATIENCE / 10
        # A caller that is stuck, as in a signal handler, misses its turn. It passes to the next.
        missed = int((now - max(due, load.started)) / PATIENCE)
        if queue.is_among_first(load, 1 + missed) and queue.take_turn(due, now + PATIENCE):
            load.gave_up_on = other
            break
    queue.waiting.pop(load, None)
    if load.gave_up_on and not queue.has_warned:
        queue.has_warned = True  # Only once, since a log handler may call this loader and wait too.
        log.warning(
            "%s: a load has run for %g s or more, so a caller that was waiting is loading too. "
            "Does the loader hang, or does a caller hold a lock that the loader needs?",
            *(load.site.name, PATIENCE),
        )
    return load.gave_up_on is None


def _tell_outer(load: Load) -> None:
    if (outer := load.outer) and (result := load.result):
        if load.error is None and result.deps.uncacheable is Uncacheable.UNREADABLE:
            outer.shared[load.slot] = result
        record_call(outer, load.site, load.slot, result.deps, load.args, load.kwargs)
        outer.recorded_error = load.error
