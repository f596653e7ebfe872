"""One run of a loader: declare its sources, call it, check what it saw, and keep the result."""

import sys
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from .._base import clock
from .._base.interrupts import is_interruption
from .._files.descriptors import let_go
from .._files.paths import ABSENT
from .._graph.answer import AnswerEdge
from .._graph.basis import Basis, Doubt
from .._graph.edge import SLOW, Edge
from .._graph.guard import Job, jobs_of
from .._graph.recording import Follower, Recording, current_recording
from .._graph.sources import Declaration
from . import history
from .backing import INHERITED, Backing, Lookup, Use, suspended
from .call import Call
from .errors import copy_error
from .flight import Flight, Outcome
from .iterators import find_iterator
from .loops import current_loop
from .offload import check_ahead, off_loop
from .recheck import TrustingGuard
from .site import inspectors
from .table import Slot

_NOTHING = Lookup()

before_load: list[Callable[[Call, Recording], None]] = []  # Each may add edges to every load.


class Load:
    """`run` and `run_async` take the same steps. The second does the slow ones off the loop."""

    def __init__(self, call: Call, slot: Slot, flight: Flight, recording: Recording) -> None:
        self._call, self._slot, self._flight, self._recording = call, slot, flight, recording
        backing: Backing | None = call.site.backing or recording.shared.get(INHERITED)
        self._backing = None if suspended else backing
        self._outer = current_recording.get()
        self._result = history.Result()
        self._lookup = _NOTHING
        self._has_run = self._is_concluded = False

    def run(self) -> Outcome:
        try:
            try:
                self._begin()
                if not (self._backing and self._find()):
                    self._declare().finish()
                if follower := self._new_follower():
                    follower.begin()
                if not self._lookup.is_found:
                    self._has_run = True
                    self._accept(self._call.run_loader())
            except Exception as error:
                if not self._fail(error):
                    raise
            basis, unsure = self._finish_recording()
            for job in self._learning(basis):
                job.work()
            outcome = self._conclude(basis, unsure, clock.moment())
            if keep := self._keeper(outcome):
                keep()
            self._end()
        except BaseException:  # Not `finally`: if `_end` itself is interrupted, it must run again.
            self._end()
            raise
        return outcome

    async def run_async(self) -> Outcome:
        try:
            try:
                self._begin()
                if self._backing:
                    await self._with_backing(self._find)
                if not self._lookup.is_found:
                    await off_loop((declaration := self._declare()).jobs)
                    declaration.finish()
                if follower := self._new_follower():
                    await off_loop(follower.jobs)
                    follower.begin()
                if not self._lookup.is_found:
                    self._has_run = True
                    self._accept(await self._call.run_loader())
            except Exception as error:
                if not self._fail(error):
                    raise
            # The loader may have turned this caller's cancellation into a value or an error.
            await current_loop().stop_if_cancelled()
            (basis, unsure), ended = self._finish_recording(), clock.moment()
            await off_loop(lambda: self._learning(basis))
            if self._seems_wasted():
                await check_ahead(basis, ended)
            elif basis.guard is not basis.stat_guard:  # It is about to be prepared.
                await check_ahead(basis, -1)
            await off_loop(lambda: jobs_of(unsure, ended))
            outcome = self._conclude(basis, unsure, ended)
            if keep := self._keeper(outcome):
                await self._with_backing(keep)
            self._end()
        except GeneratorExit:  # The garbage collector, which runs in someone else's context.
            self._flight.end()
            raise
        except BaseException:
            self._end()
            raise
        return outcome

    def _begin(self) -> None:
        let_go()  # A deleted file is a reason to load, and we may be holding it open.
        self._began, self._started = clock.moment(), time.perf_counter()
        self._began_ns = clock.steady_ns()
        self._flight.began = min(self._flight.began, self._began)
        self._handling = sys.exception()  # It is left out of the errors that waiters get.
        current_recording.set(self._recording)
        for hook in before_load:
            hook(self._call, self._recording)

    def _find(self) -> bool:
        """Take the backing's result in place of a run. Only a run shows an inspector anything."""
        assert self._backing is not None
        site, key = self._call.site, self._call.key
        use: Use = "replace" if self._call.is_refresh else "leave" if inspectors else "take"
        found = self._backing.find(site, key, self._recording, self._began, use)
        self._lookup, self._result.value, self._result.remark = found, found.value, found.remark
        self._result.seal = found.seal
        if found.is_found:
            next(site.table.ticks)
        return found.is_found

    def _declare(self) -> Declaration:
        call, site = self._call, self._call.site
        next(site.table.loads)
        if call.entry is not None:
            self._recording.observer.earlier = call.entry.basis.matches
        return Declaration(self._recording, [*site.fixed, *site.keys.picked(call.key)], call.began)

    def _new_follower(self) -> Follower | None:
        make = self._call.site.options.new_follower
        return make(self._call, self._recording, not self._lookup.is_found) if make else None

    def _accept(self, value: Any) -> None:
        if (kind := type(value)) is CoroutineType:
            value.close()
            raise TypeError(f"{self._call.site.name} returned a coroutine: make it an async def")
        if kind is GeneratorType or kind is AsyncGeneratorType:
            raise TypeError(f"{self._call.site.name} returned a generator: return a list instead")
        self._result.value = value

    def _fail(self, error: Exception) -> bool:
        """Take *error* as the result, unless it is an interruption that is the caller's alone."""
        current_recording.set(self._outer)
        recording, old, result = self._recording, self._call.entry, self._result
        if old is not None and isinstance(error, self._call.site.options.keep_last_on):
            good = old.value_basis  # If it chose otherwise, its value may be another profile's.
            is_alike = good.has_same_directory() and good.has_same_answers() and old.is_intact()
            result.keeps_last = is_alike and not (good.doubt and self._iterator_in(old.value))
        if is_interruption(error) and not (self._has_run and result.keeps_last):
            return False
        result.error = error
        # Such an error says nothing about the content, so the next call must try again.
        is_io = isinstance(error, OSError) and (result.keeps_last or not isinstance(error, ABSENT))
        if is_io or is_interruption(error):
            recording.doubts.append(Doubt.TRANSIENT_ERROR)
        if old is not None and result.keeps_last:
            recording.add_selectors_of(old.value_basis)  # This run may have stopped short of them.
        return True

    def _finish_recording(self) -> tuple[Basis, list[Edge]]:
        """Return the basis, and the edges to ask again now that the loader is done."""
        current_recording.set(self._outer)
        basis, unsure = self._recording.finish()
        basis.author, basis.maker = self._call.site.author, self._lookup.maker
        basis.began, self._result.seconds = self._began, time.perf_counter() - self._started
        return basis, unsure

    def _learning(self, basis: Basis) -> list[Job]:
        """`on_change` must tell an edit from a touch, even of a file that we did not hash."""
        edges = () if self._call.site.options.on_change is None else basis.all_edges()
        unknown = (edge for edge in edges if edge.content() is None)
        return [Job(edge.describe().name, SLOW, edge.learn_content) for edge in unknown]

    def _conclude(self, basis: Basis, unsure: list[Edge], ended: int) -> Outcome:
        call, site, slot = self._call, self._call.site, self._slot
        questions = site.keys.questions(call.key, call.args, call.kwargs)
        if questions and any(AnswerEdge(*question).change(ended) for question in questions):
            basis.doubt = Doubt.SWITCHED
        elif basis.doubt is None and unsure and any(edge.change(ended) for edge in unsure):
            basis.doubt = Doubt.CHANGED
        elif basis.doubt is None:
            self._recording.observer.prepare(basis)
            if self._seems_wasted() and basis.guard.check(ended):
                basis.doubt = Doubt.CHANGED
        if seconds := site.options.recheck_after:
            basis.guard = TrustingGuard(basis, seconds, self._began_ns)
        if kind := self._iterator_in(self._result.value):
            # With any lesser doubt, a caller that is waiting would be given the value.
            basis.doubt = max(basis.doubt, Doubt.UNCOMPARABLE) if basis.doubt else Doubt.ITERATOR
            cause = f"its value is or holds an iterator ({kind.__name__}), so it is not cached"
            site.flaws.report("returns-iterator", cause)
        if due := self._recording.observer.rerun_time():
            basis.rerun_at_ns = max(due, basis.rerun_at_ns or 0)
        for inspector in inspectors:
            inspector.loaded(site)

        is_latest = self._flight.is_current()
        value, error = history.conclude(call, slot, self._recording, self._result, basis, is_latest)
        outcome = Outcome(value, error, basis, self._began, self._result.snapshot)
        if slot.inboxes:
            self._offer(outcome)
        self._is_concluded = True
        return outcome

    def _iterator_in(self, value: object) -> type | None:
        return None if self._call.site.options.copy is deepcopy else find_iterator(value)

    def _seems_wasted(self) -> bool:
        """If this key's loads go unused we ask every edge, so that never-hits can be reported."""
        call, slot = self._call, self._slot
        was_never_hit = call.entry is not None and slot.used == slot.filled and not slot.is_inner
        return was_never_hit or call.site.flaws.is_wasting(call.key)

    def _offer(self, outcome: Outcome) -> None:
        if outcome.error is not None:
            # A copy made now, before this caller raises the error and adds to it.
            if (spare := copy_error(outcome.error, self._handling)) is None:
                return
            outcome = outcome._replace(error=spare)
        for inbox in self._slot.inboxes.copy():
            inbox.offer(outcome)

    def _keeper(self, outcome: Outcome) -> Callable[[], None] | None:
        keep, entry, basis = self._lookup.keep, self._slot.entry, outcome.basis
        if (
            keep
            and self._result.error is None
            and not basis.doubt
            and entry
            and entry.basis is basis
        ):
            return partial(keep, self._slot, outcome.value, basis)
        return None

    async def _with_backing(self, work: Callable[[], object]) -> None:
        if self._backing and self._backing.is_slow:
            await current_loop().in_thread(work, self._call.site)
        else:
            work()

    def _end(self) -> None:
        """It can be called again, as after an interruption."""
        if current_recording.get() is self._recording:
            current_recording.set(self._outer)
        self._recording.close()
        # A caller that gave up waiting ends the flight only if it has something to show.
        if self._is_concluded or self._flight.recording is self._recording:
            self._flight.end()
        self._recording.run_callbacks()
