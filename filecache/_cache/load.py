"""One run of a loader: examine its sources, call it, verify what it saw, and keep the result."""

import sys
import threading
import time
from copy import deepcopy
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from .._base import clock
from .._base.interrupts import is_interruption
from .._base.snapshot import Snapshot
from .._files.descriptors import let_go
from .._files.frozen import current_block
from .._files.paths import ABSENT
from .._graph.answer import AnswerDependency, add_answer
from .._graph.checker import jobs_of
from .._graph.dependency import SLOW, Job, Reason
from .._graph.dependency_set import DependencySet, Fallback, Uncacheable
from .._graph.recording import Recording, active_recording, current_recording
from .._graph.sources import Declaration
from .._graph.values import is_equal
from . import causes, on_change
from .expiry import Expiry
from .guarded import note_if_guarded
from .iterators import find_iterator
from .keys import Args, Key, Kwargs
from .plug_in import installed
from .recheck import TrustingChecker
from .site import Site
from .table import Entry, Slot
from .waiting import Runner

NO_ENTRY, UNSOUND, REFRESH = Reason("no entry"), Reason("uncacheable"), Reason("refresh")


def try_hit(
    site: Site, slot: Slot, entry: Entry, since: int, args: Args, kwargs: Kwargs
) -> Reason | None:
    """Count a hit, or return why *entry* will not do for this call."""
    deps = entry.deps
    if reason := deps.change(since) if entry.is_sound else UNSOUND:
        return reason
    if entry.snapshot and not entry.snapshot.holds():
        return Reason("mutated")
    slot.used = next(site.table.ticks)
    if (outer := current_recording.get()) and outer.is_open:
        record_call(outer, site, slot, deps, args, kwargs)
    return None


def record_call(
    outer: Recording, site: Site, slot: Slot, deps: DependencySet, args: Args, kwargs: Kwargs
) -> None:
    """Make an outer load depend on this call: on how its key was chosen, and on its result."""
    instance = site.keys.instance(args, kwargs)
    for question in site.keys.questions(slot.key, args, kwargs):
        add_answer(outer, *question, instance)
    outer.add_call(deps, slot, instance)


class Load:
    """A call that found no valid entry.

    `run` is a coroutine so that one text serves every loader. In a thread it never suspends.
    """

    began = sys.maxsize  # The moment at which `run` did.
    value: Any = None
    error: Exception | None = None
    snapshot: Snapshot | None = None  # Of the value.
    result: Entry | None = None
    _has_run = _keeps_last = _has_declared = False
    # For plug-ins:
    is_supplied = False
    reuse = "take"  # Or "leave" a result from elsewhere where it is, or "never" look for one.
    remark = ""  # It is added to the cause of the load.
    provenance: object = None  # What they know of the code that ran.
    kept: Any = None  # What one of them has kept for this call.
    # For `sharing`:
    gave_up_on: "Load | None" = None  # The load that this caller gave up waiting for.
    queue: Any = None
    task: Any = None
    seen_offer: Any = None
    has_ended = is_abandoned = has_overtaken = goes_alone = False

    def __init__(
        self,
        site: Site,
        key: Key,
        since: int,
        args: Args,
        kwargs: Kwargs,
        loop: Runner,
        old: Entry | None,
        reason: Reason | None,
    ) -> None:
        """The call began at the moment *since*, in a thread or on an event *loop*.

        *old* is the entry that it found, and the *reason* says why that cannot be served.
        """
        self.old, self.reason = old, reason or NO_ENTRY
        self.site, self.key, self.since, self.loop = site, key, since, loop
        # Copies, since the loader must see what the key was made from.
        self.args, self.kwargs = site.keys.as_keyed(args, kwargs)
        self.instance, self.outer = site.keys.instance(args, kwargs), active_recording()
        self.slot = site.table.open_slot(key, (self.instance, current_block.get()))
        self.place = self.slot, loop.scope()  # Callers with the same place share a load.
        self.thread, self.started = threading.get_ident(), time.monotonic()
        self.plug_ins = installed.all + site.plug_ins
        observer = site.options.new_observer(site.options.always_digest)
        observer.hashes_trees = site.site_ref.keeps_last or bool(
            self.outer and self.outer.observer.hashes_trees
        )
        self.recording = Recording(observer, self.instance, self.outer)
        if (secrets := self.outer.secrets if self.outer else ()) or "secret" in site.options.tags:
            given = args, [*kwargs.values()], [*site.keys.defaults.values()]
            own = causes.texts_in(given) if "secret" in site.options.tags else ()
            self.recording.secrets = {*secrets, *own}

    async def run(self) -> None:
        site, loop, previous = self.site, self.loop, current_recording.get()
        try:
            try:
                let_go()  # A deleted file is a reason to load, and we may be holding it open.
                self.began, self.began_ns = clock.moment(), clock.steady_ns()
                self.started, self.handling = time.monotonic(), sys.exception()
                if self.old and self.slot.has_voided(self.old.deps):
                    self.old = None
                current_recording.set(self.recording)
                for plug_in in self.plug_ins:
                    await plug_in.start(self)
                if not self.is_supplied:
                    await self.declare_sources()
                    args, kwargs = self.args, self.kwargs
                    if site.pickers:  # They are asked again, whatever the loader does to these.
                        args, kwargs = site.keys.as_keyed(args, kwargs)
                    self._has_run = True
                    call = partial(site.loader, *args, **kwargs)
                    self.value = self._checked(await call() if loop.is_async else call())
            except Exception as error:
                current_recording.set(previous)
                if not self._fail(error):
                    raise
            current_recording.set(previous)
            if loop.is_async:  # The loader may have turned a cancellation into a value or an error.
                await loop.stop_if_cancelled()
            self.recording.is_open = False
            for plug_in in self.plug_ins[::-1]:
                plug_in.finish(self)
            self._keep(self._record(await self._verify()))
            for plug_in in self.plug_ins:
                await plug_in.loaded(self)
            self._end(previous)
        except BaseException:  # Not `finally`: if `_end` itself is interrupted, it must run again.
            self._end(previous)
            raise

    def supply(self, value: object) -> None:
        """Take a plug-in's *value* in place of running the loader. That counts as a hit."""
        self.value, self.is_supplied = value, True
        next(self.site.table.ticks)

    async def declare_sources(self) -> None:
        """Examine them before the loader opens them. A plug-in may have that done sooner."""
        if self._has_declared:
            return
        self._has_declared, site = True, self.site
        site.table.count_load()
        if (ttl := site.options.ttl) is not None:
            self.recording.add(Expiry("its ttl", clock.wall_ns() + round(ttl * 1e9)))
        if self.old:
            self.recording.observer.earlier = self.old.deps.matches
        if site.options.sources:
            sources = [*site.fixed, *site.keys.picked(self.key)]
            declaration = Declaration(self.recording, sources, self.since)
            await self.loop.offload(declaration.jobs)
            declaration.finish()

    def _checked(self, value: Any) -> Any:
        if (kind := type(value)) is CoroutineType:
            value.close()
            raise TypeError(f"{self.site.name} returned a coroutine: make it an async def")
        if kind is GeneratorType or kind is AsyncGeneratorType:
            raise TypeError(f"{self.site.name} returned a generator: return a list instead")
        return value

    def _fail(self, error: Exception) -> bool:
        """Take *error* as the result, unless it is an interruption that is the caller's alone."""
        old, good = self.old, self.old and self.old.good
        if old and good and isinstance(error, self.site.options.keep_last_on):
            # If the last good load chose otherwise, its value may be another profile's.
            is_alike = good.has_same_directory() and good.has_same_answers(self.since)
            is_used_up = good.uncacheable and self._iterator_in(old.value)
            self._keeps_last = is_alike and old.is_intact() and not is_used_up
        if is_interruption(error) and not (self._has_run and self._keeps_last):
            return False
        self.error = error
        # Such an error says nothing about the content, so the next call must try again.
        is_io = isinstance(error, OSError) and (self._keeps_last or not isinstance(error, ABSENT))
        if is_io or is_interruption(error):
            self.recording.uncacheable_reasons.append(Uncacheable.TRANSIENT_ERROR)
        if good and self._keeps_last:
            self.recording.add_selectors_of(good)  # This run may have stopped short of them.
        return True

    async def _verify(self) -> DependencySet:
        """Return the dependencies, having asked again those that may have changed meanwhile."""
        site, slot, recording, loop = self.site, self.slot, self.recording, self.loop
        (deps, unsure), ended = recording.finish(), clock.moment()
        deps.site_ref, deps.provenance, deps.began = site.site_ref, self.provenance, self.began
        if site.options.on_change is not None:  # It must tell an edit from a touch.
            unknown = [dep for dep in deps.all_dependencies() if dep.content() is None]
            jobs = [Job(dep.describe().name, SLOW, dep.learn_content) for dep in unknown]
            if not await loop.offload(lambda: jobs):
                any(job.work() for job in jobs)
        # If this key's loads go unused we ask everything, so that never-hits can be reported.
        was_never_hit = self.old and slot.used == slot.filled and not slot.is_inner
        seems_wasted = was_never_hit or site.warnings.is_wasting(self.key)
        if loop.is_async:
            if seems_wasted or deps.checker is not deps:
                await loop.read_ahead(deps, ended if seems_wasted else -1)
            await loop.offload(lambda: jobs_of(unsure, ended))

        questions = site.keys.questions(self.key, self.args, self.kwargs)
        if questions and any(AnswerDependency(*question).change(ended) for question in questions):
            deps.uncacheable = Uncacheable.SWITCHED
        elif deps.uncacheable is None and unsure and any(dep.change(ended) for dep in unsure):
            deps.uncacheable = Uncacheable.CHANGED
        elif deps.uncacheable is None:
            recording.observer.prepare(deps)
            if seems_wasted and deps.checker.check(ended):
                deps.uncacheable = Uncacheable.CHANGED
        if kind := self._iterator_in(self.value):
            # For any lesser reason, a caller that is waiting would be given the value.
            deps.uncacheable = (
                max(deps.uncacheable, Uncacheable.UNCOMPARABLE)
                if deps.uncacheable
                else Uncacheable.ITERATOR
            )
            cause = f"its value is or holds an iterator ({kind.__name__}), so it is not cached"
            recording.warnings.append(("returns-iterator", cause))
        if seconds := site.options.recheck_after:
            deps.own_checker = TrustingChecker(deps, seconds, self.began_ns)
        if due := recording.observer.rerun_time():
            deps.rerun_at_ns = max(due, deps.rerun_at_ns or 0)
        deps.warnings = recording.warnings or ()
        return deps

    def _iterator_in(self, value: object) -> type | None:
        slots: Any = self.recording.calls.copy().values()
        inner = [id(entry.value) for slot in slots if (entry := slot.entry) and entry.is_sound]
        return None if self.site.options.copy is deepcopy else find_iterator(value, inner)

    def _record(self, deps: DependencySet) -> Entry:
        """Decide what callers get, and return the record of this load."""
        if self.reason is REFRESH:
            self.old = self.slot.entry or self.old
        old, past, deps.ended = self.old, self.old or self.slot.uncached, clock.wall_ns() / 1e9
        value, snapshot, good = self.value, self.snapshot, past.good if past else None
        if self.error is None:
            good = deps if old or not deps.uncacheable else good
            if old and self.reason.kind == "rerun" and _is_a_repeat(old, value, deps):
                value, snapshot = old.value, old.snapshot  # Callers keep the object that they have.
        else:
            deps.error = type(self.error).__name__
            deps.is_callers_fault = causes.is_about_arguments(
                self.error, (self.args, [*self.kwargs.values()])
            )
            value, snapshot = (old.value, old.snapshot) if old else (None, None)
            if old and good and self._keeps_last:
                since = old.deps.fallback.since if old.deps.fallback else deps.ended
                deps.fallback = Fallback(deps.error, since, causes.suspects(good, deps))
                self.error = None
        cause = causes.of_load(self.site.table, self.slot, self.key, old, self.reason)
        cause += f"; {self.remark}" if self.remark else ""
        cause = (old.deps.mask if old else str)(deps.mask(cause))
        seconds = time.monotonic() - self.started
        is_sound = self.error is None and not deps.uncacheable
        self.result = Entry(value, snapshot, deps, good, cause, seconds, is_sound)
        return self.result

    def _keep(self, result: Entry) -> None:
        site, slot, old, deps = self.site, self.slot, self.old, result.deps
        options, is_refresh, is_change = site.options, self.reason is REFRESH, False
        result.reported, reports = old and old.reported, options.on_change is not None
        # A frozen block's values must not reach the rest of the program by this route.
        if reports and not deps.error and current_block.get() is None:
            result.reported, is_change = on_change.advance(result.reported, result.value, deps)
        # One that cannot be served is still kept, for these options to go back to.
        is_wanted = (options.keep_last_on or reports) and (old or not deps.error)
        if is_wanted and not deps.error:
            result.good = deps
        others = () if is_refresh or reports else slot.to_set_aside(self.reason, self.since)
        is_kept = site.table.put(self, result if result.is_sound or is_wanted else None, others)
        if is_kept and is_refresh:  # Outer entries must not go on with what they got before.
            site.table.note_clear()
            slot.void(self.began)
        if is_kept and is_change and old and old.reported:
            notice = (site.name, options, old.reported.value, result.value)
            self.recording.callbacks.append(partial(on_change.notify, *notice))
        note_if_guarded(site, deps)
        site.warnings.review(slot, result, old, bool(is_kept))

    def is_latest(self) -> bool:
        """Tell whether the result belongs in the slot. The table asks this under its lock."""
        assert self.result is not None
        now = self.slot.entry
        if self.result.deps.uncacheable is Uncacheable.SWITCHED or self.is_abandoned:
            return False
        if self.reason is REFRESH:  # If it failed, the entry may well hold.
            return now is None or (self.error is None and now.deps.began < self.began)
        return now is self.old and self.site.table.running.get(self.place) is (
            self.gave_up_on or self
        )

    def is_in_a_task(self) -> bool:
        return bool(self.task and (task := self.task()) and not task.done())

    def _end(self, previous: Recording | None) -> None:
        if current_recording.get() is self.recording:
            current_recording.set(previous)
        self.recording.is_open = False
        for plug_in in self.plug_ins:
            plug_in.end(self)
        self.recording.close()


def _is_a_repeat(old: Entry, value: object, deps: DependencySet) -> bool:
    # The content too: an edit may have come in the meantime, and ``==`` may be blind to it.
    is_unedited = on_change.content_of(deps) == on_change.content_of(old.deps)
    return (
        is_unedited and deps.uncacheable is None and old.is_intact() and is_equal(old.value, value)
    )
