"""Change, for code that does its own reloading."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._base import clock
from .._base.text import some_of
from .._base.weak import Living
from .._graph.disk import directory_error
from .._graph.external import shown_name
from .._graph.recording import active_recording, interrupt_recording, records_files
from .._graph.sources import Picker, Resolved, Source, as_given, declare, parse, pick_all
from .._graph.view import View
from .amounts import seconds_in, tags_in
from .plug_ins import observer_for

log = logging.getLogger("filecache")

_watchers: Living["Watcher"] = Living()


class Watcher:
    """Says which of its files have been added, removed or written since it was last asked.

    It is for code that does its own reloading::

        watcher = Watcher("rules.json")  # Before the first read, so that no edit is missed.
        ...
        if watcher.changed():
            reload()

    It has no thread and nothing to close. The sources and options are those of `cached_by_file`.
    """

    _is_a_copy = False  # Then a folder in place of a file is a change to tell, and no mistake.

    @records_files
    def __init__(
        self,
        *sources: Source,
        always_digest: bool = False,
        kernel_events: bool = False,
        recheck_after: float = 0,
        tags: str | Iterable[str] = (),
    ) -> None:
        self._tags = tags_in(tags)
        self._asks = self._changes = 0
        self._latest_change: tuple[str, float] | tuple[None, None] = None, None
        self._recheck_after = seconds_in("recheck_after", recheck_after)
        self._checked_ns = clock.steady_ns()
        self._sources = tuple(parse(sources))
        self._always_digest = bool(always_digest)
        self._kernel_events = bool(kernel_events)
        observer = observer_for(self._kernel_events and not self._always_digest)
        self._new_observer = partial(observer, self._always_digest)
        is_fixed = not any(isinstance(source, Picker) for source in self._sources)
        self._fixed = pick_all(self._sources) if is_fixed else None
        if (recording := active_recording()) is not None:
            declare(recording, self._sources)
        self._view = View(pick_all(self._sources), self._new_observer(), clock.moment())
        for source in self._view.sources:
            if isinstance(source, str) and self._view.is_directory(source) and not self._is_a_copy:
                raise directory_error(source)
        for code, cause, *remedy in dict.fromkeys(self._view.warnings):
            log.warning("a Watcher [%s]: %s", code, "; ".join([cause, *remedy]))
        self._untold: list[set[Any]] = []  # What interrupted asks had found.
        function = (caller := sys._getframe(2)).f_code  # Past `records_files`.
        self._birthplace = (
            str(caller.f_globals.get("__name__")),
            function.co_qualname,
            function.co_filename,
            caller.f_lineno,
        )
        _watchers.add(self)

    def changed(self) -> list[Path]:
        """Return the sorted paths that were added, removed or written since the last call.

        Among threads, each change is told to one caller.
        """
        news: set[Any] = set()
        try:
            if (recording := active_recording()) is not None:
                declare(recording, self._sources)
            while self._untold:
                with suppress(IndexError):  # Another thread has taken the last.
                    news |= self._untold.pop()
            since, sources = clock.moment(), self._fixed or pick_all(self._sources)
            while not self._is_unchanged(view := self._latest(), sources, since):
                fresh = View(sources, self._new_observer(), since)
                found = fresh.differences(view) | view.noticed
                untold, news = news, news | found
                if view.successor.setdefault(None, fresh) is fresh:
                    self._view = fresh
                    break
                news, since, sources = untold, clock.moment(), pick_all(self._sources)
            self._asks += 1
            if not news:
                return []
            self._changes += 1
            told = sorted(news, key=_order)
            # No comprehension: on Python 3.12, an exception at its jump can miss our `except`.
            names = [*map(shown_name, told)]
            self._latest_change = f"{some_of(names)} changed", clock.wall_ns() / 1e9
            return told
        except BaseException:
            interrupt_recording()
            if news:
                self._untold.append(news)
            raise

    @records_files
    def is_current(self) -> bool:
        """Tell whether `changed` would be empty. This does not use up a change."""
        if (recording := active_recording()) is not None:
            declare(recording, self._sources)
        since, sources = clock.moment(), self._fixed or pick_all(self._sources)
        while not self._is_unchanged(view := self._latest(), sources, since):
            if view.noticed:
                return False
            fresh = View(sources, self._new_observer(), since)
            view.noticed |= fresh.differences(view)
            if not view.noticed and view.successor.setdefault(None, fresh) is fresh:
                break
        return not self._untold

    def __getstate__(self) -> dict[str, Any]:
        """A copy tells of all that this one has yet to. Like a `Stamp`, this holds digests."""
        options = ("always_digest", "kernel_events", "recheck_after", "tags")
        return {
            "sources": [*map(as_given, self._sources)],
            "options": {name: getattr(self, f"_{name}") for name in options},
            "versions": (view := self._latest()).versions(),
            "untold": view.noticed.union(*self._untold),
            "made_at": self._birthplace,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._is_a_copy = True
        Watcher.__init__(self, *state["sources"], **state["options"])
        self._birthplace, self._view.noticed = state["made_at"], state["untold"]
        self._view.notice_changes_since(state["versions"])

    def __repr__(self) -> str:
        return f"Watcher({', '.join(repr(str(source)) for source in self._sources)})"

    def _is_unchanged(self, view: View, sources: Resolved, since: int) -> bool:
        if not view.is_about(sources):
            return False
        now_ns = clock.steady_ns() if self._recheck_after else 0
        if now_ns and now_ns - self._checked_ns < self._recheck_after * 1e9:
            return True
        if is_unchanged := view.deps.change(since) is None:
            self._checked_ns = now_ns
        return is_unchanged

    def _latest(self) -> View:
        view = self._view
        while view.successor:
            view = self._view = view.successor[None]
        return view


def _order(path: object) -> tuple[bool, object]:
    return (False, path) if isinstance(path, Path) else (True, str(path))


def live_watchers() -> list[Watcher]:
    return _watchers.members()
