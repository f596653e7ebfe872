"""One run of a loader, and what becomes of its result."""

import functools
import inspect
import logging
import sys
from types import TracebackType
from typing import Any

from .._files.content import is_hash
from .._files.descriptors import let_go
from .._files.frozen import current_block
from .._files.interrupts import is_interruption
from .._files.paths import ABSENT
from .._graph.dependencies import Dependencies
from .._graph.recording import current_recording
from . import changes
from .call import Call
from .errors import copy_error
from .flight import Flight, Outcome
from .site import inspectors
from .table import Attempt, Entry

log = logging.getLogger("filecache")


class Load:
    """Wraps the call of the loader, so that sync and async code share all the rest.

    An `Exception` does not leave the ``with`` block: it becomes the flight's outcome.
    """

    def __init__(self, call: Call, flight: Flight, stale: Entry | None) -> None:
        self._call = call
        self._site = call.site
        self._picked = call.site.keys.picked(call.key)
        self._flight = flight
        self._recording = flight.recording
        self._stale = stale
        self._value: Any = None
        self._has_begun = False
        self._handling = sys.exception()

    def __enter__(self) -> "Load":
        if self._stale is not None:
            self._recording.remember(self._stale.dependencies)
        self._reset = current_recording.set(self._recording)
        return self

    def begin(self) -> None:
        """Take the versions of the declared sources, before the loader can read them."""
        let_go()  # A file that was deleted is a reason to load.
        self._recording.declare([*self._site.fixed, *self._picked])
        self._site.table.count_load()
        self._has_begun = True

    def finish(self, value: Any) -> None:
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError(f"{self._site.name} returned a coroutine: make it an async def")
        if inspect.isgenerator(value) or inspect.isasyncgen(value):
            raise TypeError(f"{self._site.name} returned a generator: return a list instead")
        self._value = value

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        try:
            # GeneratorExit is the garbage collector, which runs in someone else's context.
            if not isinstance(error, GeneratorExit):
                current_recording.reset(self._reset)
            if error is None or (isinstance(error, Exception) and self._is_the_loaders(error)):
                self._conclude(error)
                return True
            return False
        finally:
            self._recording.close()
            self._site.table.release(self._call.slot, self._flight)

    def _is_the_loaders(self, error: Exception) -> bool:
        kept = self._has_begun and isinstance(error, self._site.options.keep_last_on)
        return kept or not is_interruption(error)

    def _conclude(self, error: Exception | None) -> None:
        call, stale, options = self._call, self._stale, self._site.options
        last_good = None
        if stale and isinstance(error, options.keep_last_on) and stale.origin.name_same_files():
            last_good = stale
            # The failed run may have stopped short of the choices that the value rests on.
            for choice in stale.origin.choices:
                self._recording.add_choice(choice)

        instance = self._site.keys.instance(call.args, call.kwargs)
        seen = self._recording.so_far(instance)
        if options.on_change is not None:
            for file in seen.files:
                file.learn_digest()
        # After a profile switch in mid-load, the value may belong to the other profile.
        has_same_key = all(choice.holds() for choice in call.choices())
        if not (has_same_key and seen.hold()):
            seen.spoiled = True
        for inspector in inspectors:
            inspector.loaded(self._site, self._recording, seen)

        # An I/O error says nothing about the content, so the next call tries again.
        retry = isinstance(error, OSError) and bool(last_good or not isinstance(error, ABSENT))
        retry = retry or (error is not None and is_interruption(error))
        if last_good is None:
            self._flight.outcome = outcome = Outcome(seen, self._value, error, retry)
        else:
            self._flight.outcome = outcome = Outcome(seen, last_good.value, None, retry)
        if outcome.error is None:
            self._flight.shared = outcome
        elif not is_interruption(outcome.error) and (
            spare := copy_error(outcome.error, self._handling)
        ):
            self._flight.shared = Outcome(seen, None, spare, retry)
        if error is None:
            self._look_for_flaws(seen)
        if has_same_key:
            entry = self._entry(seen, error, last_good is not None, retry)
            if entry is not None:
                self._site.table.anchor(entry, (instance, current_block.get()))
            self._land(entry, seen, error)
        else:
            log.debug("%s: its sources were switched during the load; uncached", self._site.name)

    def _look_for_flaws(self, seen: Dependencies) -> None:
        site = self._site
        site.flaws.count_load(hash(self._call.slot), seen.spoiled)
        if site.options.copy is None:
            site.flaws.check_value(self._value)
        if not (site.options.sources or seen.files or seen.trees or seen.choices or seen.spoiled):
            site.flaws.report("watches-nothing", "it has no source, and a load recorded none")
        for cause in self._recording.mistakes:
            site.flaws.report("watches-nothing", cause)

    def _entry(
        self, seen: Dependencies, error: Exception | None, kept: bool, retry: bool
    ) -> Entry | None:
        """Return what to store. An entry that cannot be served may still have to be remembered."""
        stale, options = self._stale, self._site.options
        remembers = bool(options.keep_last_on) or options.on_change is not None
        reported = stale.reported if stale else None
        if error is None and (remembers or not seen.spoiled):
            entry = Entry(self._call.slot, self._value, seen, self._picked)
            # A frozen block's values must not reach the rest of the program by this route.
            if options.on_change is not None and current_block.get() is None:
                reported = changes.advance(reported, self._value, seen)
        elif error is not None and remembers and stale:
            seen = seen if kept and not retry else seen.for_the_record()
            entry = Entry(self._call.slot, stale.value, seen, self._picked)
            entry.origin = stale.origin
            entry.failure = type(error).__name__ if kept else None
        else:
            return None
        entry.reported = reported
        return entry

    def _land(self, entry: Entry | None, seen: Dependencies, error: Exception | None) -> None:
        site, stale = self._site, self._stale
        caught = _caught_by_digest(stale.dependencies, seen) if stale else []
        landed = site.table.land(self._call.slot, self._flight, stale, entry, len(caught))
        failure = None if error is None else type(error).__name__
        if landed:
            site.table.note(Attempt(hash(self._call.slot), failure, seen, self._picked))
            if stale and entry:
                self._compare(stale, entry)
        if log.isEnabledFor(logging.DEBUG):
            cause = _cause(stale.dependencies, seen, caught) if stale else "load: no entry"
            result = f"raised {failure}" if failure else "returned"
            cached = landed and entry and not entry.dependencies.spoiled
            log.debug("%s: %s; %s%s", site.name, cause, result, "" if cached else ", uncached")

    def _compare(self, old: Entry, new: Entry) -> None:
        if new.failure is not None and (
            new.failure != old.failure or new.dependencies.content() != old.dependencies.content()
        ):
            files = new.dependencies.summary()
            log.warning(
                "%s raised %s on %s; serving its last good value",
                self._site.name,
                new.failure,
                files,
            )
        if old.reported and new.reported:
            (old_value, old_content), (new_value, new_content) = old.reported, new.reported
            if old_content != new_content:
                notify = functools.partial(changes.notify, self._site, old_value, new_value)
                self._recording.deferred.append(notify)


def _caught_by_digest(old: Dependencies, new: Dependencies) -> list[str]:
    before = {file.path: file for file in old.files if is_hash(file.digest)}
    return [
        file.path
        for file in new.files
        if (past := before.get(file.path))
        and past.mark == file.mark
        and is_hash(file.digest)
        and past.digest != file.digest
    ]


def _cause(old: Dependencies, new: Dependencies, caught: list[str]) -> str:
    if caught:
        return f"reload: {caught[0]!r} changed, which only its digest showed"
    before, after = ({file.path: file.mark for file in side.files} for side in (old, new))
    if changed := sorted(path for path, _ in before.items() ^ after.items()):
        return f"reload: {changed[0]!r} changed"
    if old.spoiled:
        return "reload: the last result was uncached"
    return "reload: a fresh file settled" if old.rerun_at else "reload: a check did not pass"
