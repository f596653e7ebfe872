"""One run of a loader, and what becomes of its result."""

import inspect
import logging
from collections.abc import Hashable, Iterable
from types import TracebackType
from typing import Any

from ._dependencies import Dependencies
from ._fingerprint import is_hash
from ._flight import Flight, Outcome
from ._frozen import current_block
from ._paths import ABSENT
from ._recording import current_recording
from ._site import Site, inspectors
from ._table import Entry, Trouble
from ._walk import Tree

log = logging.getLogger("filecache")


class Load:
    """Wraps the call of the loader, so that sync and async code share all the rest.

    An `Exception` does not leave the ``with`` block: it becomes the flight's outcome.
    """

    def __init__(
        self,
        site: Site,
        key: Hashable,
        picked: Iterable[str | Tree],
        instance: object,
        flight: Flight,
        stale: Entry | None,
    ) -> None:
        self._site = site
        self._key = key
        self._picked = tuple(picked)
        self._instance = instance
        self._flight = flight
        self._recording = flight.recording
        self._stale = stale
        self._value: Any = None
        self._change: tuple[Any, Any] | None = None

    def __enter__(self) -> "Load":
        if self._stale is not None:
            self._recording.remember(self._stale.dependencies)
        self._reset = current_recording.set(self._recording)
        return self

    def begin(self) -> None:
        """Take the versions of the declared sources, before the loader can read them."""
        self._recording.declare([*self._site.fixed, *self._picked])
        self._site.table.count_load()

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
            if error is None or isinstance(error, Exception):
                self._land(error)
                return True
            return False
        finally:
            self._recording.close()
            self._site.table.release(self._key, self._flight)

    def announce(self) -> None:
        """Call `on_change` if it is due. The flight must be over, so that it holds nobody up."""
        options = self._site.options
        if self._change is None or options.on_change is None:
            return
        try:
            options.on_change(*(map(options.copy, self._change) if options.copy else self._change))
        except Exception as error:
            log.error("%s: on_change raised %s", self._site.name, type(error).__name__)

    def _land(self, error: Exception | None) -> None:
        site, stale, options = self._site, self._stale, self._site.options
        last_good = None
        if stale and isinstance(error, options.keep_last_on) and stale.origin.name_same_files():
            last_good = stale
            # The failed run may have stopped short of the choices that the value rests on.
            for choice in stale.origin.choices:
                self._recording.add_choice(choice)
        if isinstance(error, OSError) and (last_good or not isinstance(error, ABSENT)):
            self._recording.spoiled = True  # It says nothing about the content, so try again.

        seen = self._recording.so_far(self._instance)
        if options.on_change is not None:
            for file in seen.files:
                file.learn_digest()
        if not seen.hold():
            seen.spoiled = True
        for inspector in inspectors:
            inspector.loaded(site, self._recording, seen)

        entry = self._entry(seen, error, last_good is not None)
        if last_good is None:
            self._flight.outcome = Outcome(seen, self._value, error)
        else:
            self._flight.outcome = Outcome(seen, last_good.value, None)
        if entry is not None:
            site.table.anchor(entry, (self._instance, current_block.get()))
        caught = _caught_by_digest(stale.dependencies, seen) if stale else []
        landed = site.table.land(self._key, self._flight, stale, entry, len(caught))
        if log.isEnabledFor(logging.DEBUG):
            cause = _cause(stale.dependencies, seen, caught) if stale else "load: no entry"
            result = f"raised {type(error).__name__}" if error is not None else "returned"
            cached = landed and entry and not entry.dependencies.spoiled
            log.debug("%s: %s; %s%s", site.name, cause, result, "" if cached else ", uncached")
        if landed:
            self._note_trouble(seen, error)
            if stale and entry:
                self._compare(stale, entry)

    def _entry(self, seen: Dependencies, error: Exception | None, kept: bool) -> Entry | None:
        """Return what to store. An entry that cannot be served may still have to be remembered."""
        stale, options = self._stale, self._site.options
        remembers = bool(options.keep_last_on) or options.on_change is not None
        if error is None and (remembers or not seen.spoiled):
            entry = Entry(self._key, self._value, seen, self._picked)
        elif error is not None and remembers and stale:
            seen = seen if kept else seen.for_the_record()
            entry = Entry(self._key, stale.value, seen, self._picked)
            entry.origin = stale.origin
            entry.failure = type(error).__name__ if kept else None
        else:
            return None
        if options.on_change is not None and error is None and not seen.spoiled:
            entry.reported = (self._value, seen.content())
        elif stale:
            entry.reported = stale.reported
        return entry

    def _note_trouble(self, seen: Dependencies, error: Exception | None) -> None:
        table = self._site.table
        if error is not None or seen.spoiled:
            name = None if error is None else type(error).__name__
            table.trouble = Trouble(hash(self._key), name, seen.for_the_record(), self._picked)
        elif (trouble := table.trouble) and trouble.key_hash == hash(self._key):
            table.trouble = None

    def _compare(self, old: Entry, new: Entry) -> None:
        if new.failure is not None and (
            new.failure != old.failure or new.dependencies.content() != old.dependencies.content()
        ):
            log.warning("%s raised %s; serving its last good value", self._site.name, new.failure)
        if old.reported and new.reported:
            (old_value, old_content), (new_value, new_content) = old.reported, new.reported
            if old_content != new_content:
                self._change = (old_value, new_value)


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
