"""Change, for code that does its own reloading."""

import os
import sys
from functools import partial
from pathlib import Path

from .._base import clock
from .._base.interrupts import raise_unless_io_error
from .._base.weak import Living
from .._files.content import DIRECTORY
from .._files.freshness import mark_of
from .._files.frozen import current_block, is_frozen
from .._files.walk import Tree
from .._graph.basis import era
from .._graph.edges import FileEdge
from .._graph.recording import (
    Recording,
    active_recording,
    directory_error,
    find_lookout,
    interrupt_recording,
    records,
)
from .._graph.sources import Picker, Resolved, Source, declare, parse, pick_all

_watchers: Living["Watcher"] = Living()


class View:
    """The sources as one ask found them."""

    def __init__(self, sources: Resolved, recording: Recording, since: int) -> None:
        for source in sources:
            if isinstance(source, Tree):
                recording.list_tree(source)  # It raises: files that cannot be listed are not gone.
            else:
                next(recording.add_files([source], since))
        self.sources = sources
        self.basis = recording.so_far()
        if recording.lookout is not None:
            self.basis.cover = recording.lookout.cover()
            recording.settle_by_events(self.basis)
        self.block = _block_token()
        edges = (edge for edge in self.basis.edges if isinstance(edge, FileEdge))
        self.files = {edge.path: edge for edge in edges if edge.record.state != "missing"}
        self.successor: dict[None, View] = {}  # Of the threads that bring one, the first tells.

    def is_current(self, sources: Resolved, since: int) -> bool:
        is_like = sources == self.sources and self.block is _block_token()
        return is_like and self.basis.change(since) is None

    def differences(self, earlier: "View") -> set[str]:
        paths = self.files.keys() ^ earlier.files.keys()
        for path in self.files.keys() - paths:
            now, then = self.files[path], earlier.files[path]
            if _differ(now, then):
                paths.add(path)
            elif is_frozen(path):
                self.files[path] = then  # Its content can be compared again after the thaw.
        return paths


class Watcher:
    """Says which of its files have been added, removed or written since it was last asked.

    Make it, or ask it, *before* you read the files. It has no thread and nothing to close.
    The options are those of `cached_by_file`.
    """

    @records
    def __init__(
        self, *sources: Source, always_digest: bool = False, kernel_events: bool = False
    ) -> None:
        self._sources = tuple(parse(sources))
        self._always_digest = bool(always_digest)
        self._kernel_events = bool(kernel_events)
        lookout = find_lookout(self._kernel_events and not self._always_digest)
        self._new_recording = partial(Recording, self._always_digest, None, lookout)
        self._is_fixed = not any(isinstance(source, Picker) for source in self._sources)
        if (recording := active_recording()) is not None:
            declare(recording, self._sources)
        self._view = View(pick_all(self._sources), self._new_recording(), clock.moment())
        for path, edge in self._view.files.items():
            if edge.record.problem == DIRECTORY:
                raise directory_error(path)
        self._untold: list[set[str]] = []  # What interrupted asks had found.
        caller = sys._getframe(2)  # Past `records`.
        self._birthplace = (str(caller.f_globals.get("__name__")), caller.f_code, caller.f_lineno)
        _watchers.add(self)

    def changed(self) -> list[Path]:
        """Return those paths, sorted. Among threads, each change is told to one caller."""
        news: set[str] = set()
        try:
            if (recording := active_recording()) is not None:
                declare(recording, self._sources)
            elif self._is_fixed and self._is_settled():
                return []
            while self._untold:
                news |= self._untold.pop()
            since, sources = clock.moment(), pick_all(self._sources)
            while not (view := self._latest()).is_current(sources, since):
                fresh = View(sources, self._new_recording(), since)
                found = fresh.differences(view)
                untold, news = news, news | found
                if view.successor.setdefault(None, fresh) is fresh:
                    self._view = fresh
                    break
                news, since, sources = untold, clock.moment(), pick_all(self._sources)
            return sorted(set(map(Path, news)))
        except BaseException:
            interrupt_recording()
            if news:
                self._untold.append(news)
            raise

    def __repr__(self) -> str:
        return f"Watcher({', '.join(repr(str(source)) for source in self._sources)})"

    def _is_settled(self) -> bool:
        """The usual ask, written out as the settled hit is. It only ever says yes."""
        view = self._view
        if view.block or view.successor or self._untold:
            return False
        if (guard := view.basis.guard).stat_only_era is not era.current:
            return (cover := view.basis.cover) is not None and cover.is_enough()
        try:
            for path, mark in guard.marks:
                if mark_of(os.stat(path)) != mark:
                    return False
        except OSError as error:
            raise_unless_io_error(error)
            return False
        return True

    def _latest(self) -> View:
        view = self._view
        while view.successor:
            view = self._view = view.successor[None]
        return view


def live_watchers() -> list[Watcher]:
    return _watchers.members()


def _block_token() -> object:
    block = current_block.get()
    return None if block is None else block.token


def _differ(now: FileEdge, then: FileEdge) -> bool:
    new, old = now.record, then.record
    if (new.mark, new.problem) != (old.mark, old.problem):
        return True
    # A frozen or a large, old file has no digest, and the first has no commits either.
    is_rewritten = "" not in (new.digest, old.digest) and new.digest != old.digest
    return is_rewritten or (None not in (now.commits, then.commits) and now.commits != then.commits)
