"""A call that found no valid entry: it waits for another caller's load, or runs its own.

A load that began after a call began is good enough for that call, however the files have changed
since. So those who come too late for one load all share the next.
"""

import logging
from typing import Any, cast

from .._files.frozen import current_block
from .._graph.basis import Doubt
from .._graph.recording import Recording, active_recording
from . import loops, stalls
from .call import Call, record_call
from .errors import copy_error
from .flight import THREADS, Flight, Inbox, Outcome
from .load import Load
from .offload import check_ahead
from .table import Entry, Slot

log = logging.getLogger("filecache")


class Miss:
    """`resolve` and `resolve_async` take the same steps, and differ only in how they wait."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._outer = active_recording()
        self._instance = call.site.keys.instance(call.args, call.kwargs)
        observer = call.site.options.new_observer(call.site.options.always_digest)
        observer.hashes_trees = call.site.author.keeps_last or bool(
            self._outer and self._outer.observer.hashes_trees
        )
        self._recording = Recording(observer, self._instance, self._outer)
        self._own: Flight | None = None
        self._inbox = Inbox()
        self._last_judged: Outcome | None = None
        self._goes_alone = False  # Others' results have proved to be of no use to this caller.
        self._slot = self._open_slot()

    def resolve(self) -> Any:
        call = self._call
        try:
            if (entry := call.other_entry()) and call.is_served_by(entry):
                return entry.value
            while (outcome := self._take_offer()) is None:
                flight = self._choose_flight(THREADS)
                if flight is None:
                    if (entry := self._look_again()) and call.is_served_by(entry):
                        self._end(None)
                        return entry.value
                elif flight is self._own or not self._wait_for(flight):
                    outcome = self._load(flight).run()
                    break
            self._end(outcome)
        except BaseException:  # Not `finally`: if `_end` itself is interrupted, it must run again.
            self._end(None)
            raise
        return self._unwrap(outcome)

    async def resolve_async(self) -> Any:
        call, loop = self._call, loops.current_loop()
        lane = loop.lane()
        try:
            if entry := call.other_entry():
                await check_ahead(entry.basis, call.began)
                if call.is_served_by(entry):
                    return entry.value
            while (outcome := self._take_offer()) is None:
                if (other := self._slot.flights.get(lane)) and self._may_overtake(other):
                    await check_ahead(other.recording.so_far(), call.began)
                flight = self._choose_flight(lane)
                if flight is None:
                    if entry := self._look_again():
                        await check_ahead(entry.basis, call.began)
                        if call.is_served_by(entry):
                            self._end(None)
                            return entry.value
                    continue
                with flight.awaited():
                    if flight is self._own:
                        outcome = await loop.lead(flight, self._load(flight).run_async)
                        break
                    if not await self._wait_for_async(flight):
                        outcome = await loop.rescue(flight, self._load(flight).run_async)
                        break
            self._end(outcome)
        except BaseException:
            self._end(None)
            raise
        return self._unwrap(outcome)

    def _choose_flight(self, lane: int) -> Flight | None:
        """Return a load to wait for, or our own to lead, or None if there is news to look at."""
        slot = self._slot
        if self._has_news():
            return None
        other = slot.flights.get(lane)
        is_running = other is not None and other.is_running()
        if other is not None and is_running:
            # Announced before the check, so that of two loads closing a cycle, one sees it.
            self._announce(other.recording)
            if self._goes_alone or other.needs(self._outer):
                self._own = Flight({}, lane, self._recording)  # Unclaimed, so it fills no slot.
                return self._own
            if not self._call.is_refresh:
                slot.inboxes[self._inbox] = None
                began = self._call.began
                if not (self._may_overtake(other) and other.recording.so_far().change(began)):
                    return other
        own = self._own = Flight(slot.flights, lane, self._recording)
        own.has_overtaken = is_running
        if own.claim(other) and not self._has_news():
            slot.inboxes.pop(self._inbox, None)
            return own
        own.end()
        return None

    def _has_news(self) -> bool:
        slot = self._slot
        has_offer = self._inbox.outcome is not self._last_judged
        return has_offer or slot.is_cleared or slot.entry is not self._call.entry

    def _may_overtake(self, flight: Flight) -> bool:
        # Only once: if every caller did so, a file that keeps changing would cause a stampede.
        return flight.began < self._call.began and not flight.has_overtaken

    def _look_again(self) -> Entry | None:
        entry = self._call.look_up()
        if (slot := self._open_slot()) is not self._slot:  # It was cleared, with all it offered.
            self._slot.inboxes.pop(self._inbox, None)
            self._slot, self._inbox, self._last_judged = slot, Inbox(), None
        return entry

    def _wait_for(self, flight: Flight) -> bool:
        """Return False to have this caller run the loader beside the load that it waited for."""
        look = 0
        while not flight.wait(stalls.seconds_until(flight, look)):
            if self._gives_up(flight, look):
                return False
            look += 1
        return True

    async def _wait_for_async(self, flight: Flight) -> bool:
        look = 0
        while not await loops.current_loop().wait(flight, stalls.seconds_until(flight, look)):
            if self._gives_up(flight, look):
                return False
            look += 1
        if (offer := self._inbox.outcome) and offer.began < self._call.began:
            await check_ahead(offer.basis, self._call.began)
        return True

    def _gives_up(self, flight: Flight, look: int) -> bool:
        if not stalls.may_rescue(flight, look):
            return False
        log.warning(
            "%s: a load has run for %g s or more, so a caller that was waiting is loading too. "
            "Does the loader hang, or does a caller hold a lock that the loader needs?",
            self._call.site.name,
            stalls.PATIENCE,
        )
        return True

    def _take_offer(self) -> Outcome | None:
        """Return the outcome of another caller's load, if one is good enough for this call."""
        if self._call.is_refresh:
            return None
        if (earlier := self._recording.shared.pop(self._slot, None)) and self._may_reuse(earlier):
            next(self._call.site.table.ticks)
            return cast(Outcome, earlier)
        outcome = self._inbox.outcome
        if outcome is None or outcome is self._last_judged:
            return None
        self._last_judged = outcome
        basis, began = outcome.basis, self._call.began
        if outcome.snapshot and not outcome.snapshot.holds():
            return None
        if outcome.began < began:
            if basis.doubt not in (None, Doubt.TRANSIENT_ERROR) or basis.guard.check(began):
                return None
        # An inner loader's callable may answer differently for this caller, as by its context.
        elif (
            basis.doubt not in (None, Doubt.CHANGED, Doubt.TRANSIENT_ERROR)
            or not basis.has_same_answers()
        ):
            self._goes_alone = True
            return None
        if outcome.error is None:
            next(self._call.site.table.ticks)
            return outcome
        error = copy_error(outcome.error)
        self._goes_alone = error is None
        return None if error is None else outcome._replace(error=error)

    def _may_reuse(self, earlier: Outcome) -> bool:
        """Or loaders that share inner ones would take exponential time over an unreadable file."""
        return not self._slot.is_cleared and earlier.basis.guard.check(self._call.began) is None

    def _load(self, flight: Flight) -> Load:
        self._announce(self._recording)
        return Load(self._call, self._slot, flight, self._recording)

    def _open_slot(self) -> Slot:
        call = self._call
        return call.slot or call.site.table.open_slot(
            call.key, (self._instance, current_block.get())
        )

    def _announce(self, awaited: Recording) -> None:
        if self._outer is not None:
            self._outer.waits_for[id(self)] = awaited

    def _end(self, outcome: Outcome | None) -> None:
        """It can be called again, as after an interruption."""
        call, own = self._call, self._own
        self._slot.inboxes.pop(self._inbox, None)
        if own and not own.has_ended and not (own.tasks and own.is_running()):
            own.end()  # Unless its task goes on, for other callers.
        if self._outer is not None:
            self._outer.waits_for.pop(id(self), None)
            if outcome is not None:
                if outcome.error is None and outcome.basis.doubt is Doubt.UNREADABLE:
                    self._outer.shared[self._slot] = outcome
                record_call(
                    self._outer, call.site, self._slot, outcome.basis, call.args, call.kwargs
                )

    def _unwrap(self, outcome: Outcome) -> Any:
        if outcome.error is None:
            return outcome.value
        if self._outer is not None:
            self._outer.recorded_error = outcome.error
        raise outcome.error
