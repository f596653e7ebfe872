"""One run of a loader: declare its sources, call it, check what it saw, and store the result."""

import functools
import logging
import sys
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

from .._base import clock
from .._base.interrupts import is_interruption
from .._files.descriptors import let_go
from .._files.freshness import bytes_to_hash, compare_again, mark_of
from .._files.frozen import current_block
from .._files.version import try_stat
from .._graph.basis import Basis, Doubt, Leaf
from .._graph.edges import FileEdge, ValueEdge
from .._graph.recording import Recording, current_recording
from .._graph.values import is_equal
from . import offload, on_change
from .call import Call
from .errors import copy_error
from .flight import Flight, Outcome
from .loops import current_loop
from .site import FOR_INNER_LOADS, inspectors
from .table import Entry, LastGood, Setback, Slot
from .verdict import Verdict, decide, is_transient

if TYPE_CHECKING:
    from .._store.visit import Found

log = logging.getLogger("filecache")

_CAUSES = {
    "no entry": "load: no entry",
    "edit": "reload: {!r} changed",
    "hidden edit": "reload: {!r} changed, which only its digest showed",
    "answer": "reload: a function gave another answer",
    "cleared": "reload: an inner loader was cleared",
    "doubt": "reload: the last result was uncached",
    "rerun": "reload: a fresh file settled",
}


class Load:
    """`execute` and `execute_async` take the same steps. The second hashes off the loop."""

    def __init__(self, call: Call, slot: Slot, flight: Flight, recording: Recording) -> None:
        self._call, self._site = call, call.site
        self._slot, self._flight, self._recording = slot, flight, recording
        self._old_entry = call.entry
        self._outer = current_recording.get()
        self._began = -1
        # The exception that the caller was handling, left out of the copies that waiters get.
        self._handling: BaseException | None = None
        self._has_run = self._is_from_store = False
        store = call.site.store or recording.shared.get(FOR_INNER_LOADS)
        self._visit = None if store is None else store.visit(call.site, call.key, recording)
        self._value: Any = None
        self._error: Exception | None = None
        self._keeps_last = False
        self._asks_everything = self._is_concluded = False

    def execute(self) -> Outcome:
        call = self._call
        try:
            try:
                self._begin()
                if self._visit is None or not self._take(self._visit.look(self._began)):
                    self._recording.declare_files(self._declare_trees(), call.began)
                    self._has_run = True
                    self._accept(call.run_loader())
            except Exception as error:
                if not self._fail(error):
                    raise
            basis, unsure = self._finish_recording()
            _learn_digests(self._unhashed(basis))
            outcome = self._conclude(basis, unsure, clock.moment())
            if save := self._saver(outcome):
                save()
            self._end()
        except BaseException:  # Not `finally`: if `_end` itself is interrupted, it must run again.
            self._end()
            raise
        return outcome

    async def execute_async(self) -> Outcome:
        try:
            try:
                self._begin()
                if not await self._take_off_loop():
                    await self._declare_off_loop()
                    self._has_run = True
                    self._accept(await self._call.run_loader())
            except Exception as error:
                if not self._fail(error):
                    raise
            # The loader may have turned this caller's cancellation into a value or an error.
            await current_loop().stop_if_cancelled()
            basis, unsure = self._finish_recording()
            ended, unhashed = clock.moment(), self._unhashed(basis)
            await offload.hash_off_loop(
                lambda: {
                    edge.path: edge.record.size for edge in unhashed if not edge.record.digest
                },
                lambda: _learn_digests(unhashed),
            )
            await offload.cover_ahead(basis)
            await offload.compare_ahead(unsure, ended)
            outcome = self._conclude(basis, unsure, ended)
            if save := self._saver(outcome):
                await current_loop().in_thread(save, self._site)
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
        self._began = clock.moment()
        self._flight.began = min(self._flight.began, self._began)
        self._handling = sys.exception()
        current_recording.set(self._recording)

    def _take(self, found: "Found | None") -> bool:
        """Use the store's result in place of a run, if there is one."""
        if inspectors:  # Only a run shows what the loader opens.
            return False
        if found is not None:
            found.add_to(self._recording)
            self._value, self._is_from_store = found.value, True
            next(self._site.table.ticks)
        return found is not None

    async def _take_off_loop(self) -> bool:
        if (visit := self._visit) is None:
            return False
        if not (self._site.store and self._site.store.is_slow):
            return self._take(visit.look(self._began))
        found: list[Found | None] = [None]
        await current_loop().in_thread(lambda: found.append(visit.look(self._began)), self._site)
        return self._take(found[-1])

    def _declare_trees(self) -> list[str]:
        """The loader is to run. Return all the declared files."""
        site, call = self._site, self._call
        next(site.table.loads)
        return self._recording.declare_trees([*site.fixed, *site.keys.picked(call.key)], call.began)

    async def _declare_off_loop(self) -> None:
        paths, since = self._declare_trees(), self._call.began
        always_digest = self._site.options.always_digest
        declare = functools.partial(self._recording.declare_files, paths, since)
        if not await offload.hash_off_loop(
            lambda: {path: bytes_to_hash(path, always_digest, since) for path in paths}, declare
        ):
            declare()

    def _saver(self, outcome: Outcome) -> Callable[[], None] | None:
        visit, entry, basis = self._visit, self._slot.entry, outcome.basis
        is_sound = self._error is None and basis.doubt is None
        if visit and visit.is_worth_saving and is_sound and entry and entry.basis is basis:
            return functools.partial(visit.save, self._slot, outcome.value, basis)
        return None

    def _accept(self, value: Any) -> None:
        if (kind := type(value)) is CoroutineType:
            value.close()
            raise TypeError(f"{self._site.name} returned a coroutine: make it an async def")
        if kind is GeneratorType or kind is AsyncGeneratorType:
            raise TypeError(f"{self._site.name} returned a generator: return a list instead")
        self._value = value

    def _fail(self, error: Exception) -> bool:
        """Take *error* as the result, unless it is an interruption that is the caller's alone."""
        current_recording.set(self._outer)
        recording, old = self._recording, self._old_entry
        if old is not None and isinstance(error, self._site.options.keep_last_on):
            # Otherwise the last good value might be another profile's.
            self._keeps_last = (
                old.value_basis.has_same_directory() and old.value_basis.has_same_answers()
            )
        if is_interruption(error) and not (self._has_run and self._keeps_last):
            return False
        self._error = error
        if is_transient(error, self._keeps_last):
            recording.doubts.append(Doubt.TRANSIENT_ERROR)
        if old is not None and self._keeps_last:
            for edge in old.value_basis.questions():  # This run may have stopped short of them.
                recording.add_value_edge(edge.for_owner(recording.owner))
        return True

    def _finish_recording(self) -> tuple[Basis, list[Leaf]]:
        """Return the basis, and the edges to ask again now that the loader is done."""
        current_recording.set(self._outer)
        basis, unsure = self._recording.finish()
        site, slot = self._site, self._slot
        site.sign(basis, self._visit and self._visit.maker)
        basis.is_last_good = self._keeps_last
        # If this key's loads go unused, ask every edge, so that never-hits can be reported.
        was_never_hit = (
            self._old_entry is not None and slot.used == slot.stored and not slot.is_inner
        )
        self._asks_everything = was_never_hit or site.flaws.is_wasting(slot.key)
        if self._asks_everything and basis.cover is None:
            unsure = [edge for _, edge in basis.walk() if isinstance(edge, Leaf)]
        return basis, unsure

    def _unhashed(self, basis: Basis) -> list[FileEdge]:
        """The large files to hash after all, for a site that must tell an edit from a touch."""
        if self._site.options.on_change is None and not (
            self._visit and self._visit.is_worth_saving and self._site.options.shelf
        ):
            return []
        return [
            edge for edge in basis.files().values() if edge.record.size and not edge.record.digest
        ]

    def _conclude(self, basis: Basis, unsure: list[Leaf], ended: int) -> Outcome:
        call, site, old = self._call, self._site, self._old_entry
        questions = site.keys.questions(call.key, call.args, call.kwargs)
        if questions and any(ValueEdge(*question).change(ended) for question in questions):
            basis.doubt = Doubt.SWITCHED
        elif unsure and basis.doubt is None and any(edge.change(ended) for edge in unsure):
            basis.doubt = Doubt.CHANGED
        if basis.cover is not None and basis.doubt is None:
            self._recording.settle_by_events(basis)
            if self._asks_everything and basis.changed_edge(ended):
                basis.doubt = Doubt.CHANGED
        for inspector in inspectors:
            inspector.loaded(site, self._recording, basis)

        verdict = decide(
            failed=self._error is not None,
            doubt=basis.doubt,
            can_keep_last=self._keeps_last,
            has_past=old is not None,
            needs_past=bool(site.options.keep_last_on) or site.options.on_change is not None,
        )
        value, error = self._value, self._error
        is_rerun = call.reason is not None and call.reason.kind == "rerun"
        if old is not None and self._keeps_last:
            value, error = old.value, None
        elif old is not None and is_rerun and _is_a_repeat(old, value, basis):
            value = old.value  # Nothing was edited, so callers keep the object that they have.
        outcome = Outcome(value, error, basis, self._began)
        self._store(verdict, outcome)
        if self._slot.inboxes:
            self._offer(outcome)
        self._is_concluded = True
        return outcome

    def _offer(self, outcome: Outcome) -> None:
        if outcome.error is not None:
            # A copy made now, before this caller raises the error and adds to it.
            if (spare := copy_error(outcome.error, self._handling)) is None:
                return
            outcome = outcome._replace(error=spare)
        for inbox in self._slot.inboxes.copy():
            inbox.offer(outcome)

    def _store(self, verdict: Verdict, outcome: Outcome) -> None:
        site, slot, old, basis = self._site, self._slot, self._old_entry, outcome.basis
        failure = None if self._error is None else type(self._error).__name__
        entry, is_change = self._entry(verdict, outcome, failure)
        if failure is None:
            site.flaws.inspect_load(slot.key, outcome.value, basis)
        # If not, it was overtaken, or cleared, or another caller has got there first.
        is_latest = self._flight.is_current() and not slot.is_cleared and slot.entry is old
        if is_latest and verdict is not Verdict.IGNORE:
            site.table.store(slot, entry)
            if is_change and old and old.reported:
                notice = (site.name, site.options, old.reported.value, outcome.value)
                self._recording.callbacks.append(functools.partial(on_change.notify, *notice))
            self._note_stored_load(entry, basis, failure)
        if log.isEnabledFor(logging.DEBUG) and (reason := self._call.reason):
            cause = _CAUSES[reason.kind].format(reason.path)
            result = "found in the store" if self._is_from_store else "returned"
            result = f"raised {failure}" if failure else result
            fate = verdict.value if is_latest else Verdict.DISCARD.value
            log.debug("%s: %s; %s%s", site.name, cause, result, f", {fate}" if fate else "")

    def _entry(
        self, verdict: Verdict, outcome: Outcome, failure: str | None
    ) -> tuple[Entry | None, bool]:
        """Return what to store, and whether `on_change` is to hear of it."""
        old, basis = self._old_entry, outcome.basis
        reported, is_change = old.reported if old else None, False
        if verdict in (Verdict.DISCARD, Verdict.IGNORE):
            return None, False
        if old is not None and failure is not None:
            if verdict is Verdict.KEEP_LAST:
                return Entry(old.value, basis, LastGood(old.value_basis, failure), reported), False
            unusable = Basis(basis.edges, basis.cwd, Doubt.FAILED)
            return Entry(old.value, unusable, LastGood(old.value_basis, None), reported), False
        # A frozen block's values must not reach the rest of the program by this route.
        if self._site.options.on_change is not None and current_block.get() is None:
            reported, is_change = on_change.advance(reported, outcome.value, basis)
        return Entry(outcome.value, basis, None, reported), is_change

    def _note_stored_load(self, entry: Entry | None, basis: Basis, failure: str | None) -> None:
        site, old, reason = self._site, self._old_entry, self._call.reason
        table, key = site.table, self._slot.key
        if reason and reason.kind == "hidden edit":
            next(table.digest_catches)
        if old is None and entry and table.evictions.is_thrashing(hash(key), table.hits):
            site.flaws.note_thrashing()
        if failure or basis.doubt:
            keep_alive = (
                old.value_basis if old else table.setback.keep_alive if table.setback else None
            )
            table.set_setback(
                hash(key), Setback(hash(key), failure, site.keys.picked(key), basis, keep_alive)
            )
        elif table.setback is not None:
            table.set_setback(hash(key), None)
        if old and entry and entry.masked_error:
            is_news = on_change.content_of(basis) != on_change.content_of(old.basis)
            if is_news or entry.masked_error != old.masked_error:
                files = basis.summary()
                log.warning(
                    "%s raised %s on %s; serving its last good value", site.name, failure, files
                )

    def _end(self) -> None:
        """It can be called again, as after an interruption."""
        if current_recording.get() is self._recording:
            current_recording.set(self._outer)
        self._recording.close()
        # A caller that gave up waiting ends the flight only if it has something to show.
        if self._is_concluded or self._flight.recording is self._recording:
            self._flight.end()
        self._recording.run_callbacks()


def _is_a_repeat(old: Entry, value: object, basis: Basis) -> bool:
    # The content too: an edit may have come in the meantime, and ``==`` may be blind to it.
    is_unedited = on_change.content_of(basis) == on_change.content_of(old.basis)
    return is_unedited and basis.doubt is None and is_equal(old.value, value)


def _learn_digests(edges: list[FileEdge]) -> None:
    for edge in edges:
        if not isinstance(st := try_stat(edge.path), str) and mark_of(st) == edge.record.mark:
            compare_again(edge.path, st, edge.record, clock.moment())
