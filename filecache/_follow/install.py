"""Where a load that follows begins and ends."""

import os
import sys
from collections.abc import Iterable
from copy import deepcopy
from stat import S_ISREG
from typing import Any

from .._base.snapshot import Snapshot
from .._cache.call import Call
from .._cache.data import PLAIN
from .._files import local_clock
from .._files.freshness import bytes_to_hash, is_old, mark_of
from .._files.paths import LOCAL_PATH
from .._files.version import RACY_MTIME_WINDOW_NS, last_change_ns, try_stat
from .._graph.basis import Doubt
from .._graph.file import FileEdge
from .._graph.guard import Job
from .._graph.recording import Recording
from . import environment, events, probes, readers, workers
from .follower import Follower
from .returned import snapshot_of
from .selectors import State

_MAX_NAME = 4096

# No lock, which a fork or a signal could leave held. To install a hook twice does no harm.
_uninstalled = dict.fromkeys((events, probes, environment, workers, readers))


class LoadFollower(Follower):
    """It also guesses, for the sake of native readers that we have no hook for."""

    def __init__(self, call: Call, recording: Recording, will_run: bool) -> None:
        super().__init__(recording, call.began)
        self._call, self._began_ns = call, local_clock.recent_ns()
        self._early: dict[str, FileEdge] = {}
        self._has_begun = False
        self._will_run = will_run
        if will_run:
            self._guess((*call.args, *call.kwargs.values(), *call.site.keys.defaults.values()))
        if _uninstalled and sys.is_finalizing():
            recording.doubts.append(Doubt.UNFOLLOWED)
            return
        for part in _uninstalled.copy():
            part.install()
            _uninstalled.pop(part, None)

    def begin(self) -> None:
        # There are some only for a result from a backing, which stands in for their runs too.
        inner = (basis.author.site() for basis in self.recording.calls.copy())
        self._state = State(self._call, [site.function for site in inner if site])
        self.look_ahead()
        self.read(self._state.open_files(), is_incidental=True)
        probes.cover(self)
        self.recording.follower = self

    def snapshot(self, value: object, seal: Any) -> Snapshot | None:
        if type(value) in PLAIN:
            return None
        is_sealed = seal and self._call.site.options.copy is not deepcopy
        return snapshot_of(
            value, {*map(id, self._state.arguments)}, seal(value) if is_sealed else None
        )

    def jobs(self) -> list[Job]:
        return [
            Job(path, bytes_to_hash(path, False, -1), self.look_ahead) for path in self._young()
        ]

    def look_ahead(self) -> None:
        """An edit to a young file may leave its stat as it is, so its content must be known now."""
        if not self._has_begun:
            self._has_begun = True
            self._early = {edge.path: edge for edge in self._examine(self._young(), -1)}

    def finish(self) -> None:
        if self._will_run and not (self._found or self._guessed or self.recording.has_edges()):
            reach = self._state.reach()
            self._guess((*reach.names.texts, *reach.found.values()))
        if (state := self._state.edge()) is None:
            self.recording.doubts.append(Doubt.SWITCHED)
        elif state.parts:
            self.recording.add(state)
        for path, st in self._guessed.copy().items():
            if (path, "content") in self._found or self.recording.has_file(path):
                continue
            for edge in [self._early[path]] if path in self._early else self._examine([path], -1):
                self._found[path, "content"] = edge
                is_late = (
                    path not in self._early
                    and last_change_ns(st) > self._began_ns - RACY_MTIME_WINDOW_NS
                )
                if is_late or edge.record.mark != mark_of(st):
                    self.recording.doubts.append(Doubt.CHANGED)
        super().finish()

    def close(self) -> None:
        probes.uncover(self)
        workers.forget(self.recording)

    def _young(self) -> list[str]:
        return [path for path, st in self._guessed.items() if not is_old(path, st)]

    def _guess(self, values: Iterable[Any]) -> None:
        for value in values:
            for each in value if type(value) in (list, tuple, set, frozenset) else (value,):
                if not (path := _path_in(each)):
                    break
                if self._observer.is_declared(path) or not self._input(path):
                    continue
                if isinstance(st := try_stat(path), str):
                    break  # A long list of words costs one stat.
                if S_ISREG(st.st_mode):
                    self._guessed[path] = st


def _path_in(value: Any) -> str:
    path = os.fsdecode(value) if issubclass(type(value), (str, LOCAL_PATH, os.DirEntry)) else ""
    return os.path.expanduser(path) if len(path) <= _MAX_NAME and "\0" not in path else ""
