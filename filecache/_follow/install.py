"""Where a load that follows begins and ends."""

import os
import sys
from collections.abc import Iterable, Iterator
from stat import S_ISREG
from typing import Any

from .._base import clock
from .._cache.call import Call
from .._files.freshness import bytes_to_hash, mark_of
from .._files.paths import LOCAL_PATH
from .._files.version import is_old, try_stat
from .._graph.basis import Doubt
from .._graph.file import FileEdge
from .._graph.guard import Job
from .._graph.recording import Recording
from . import events, probes, readers, workers
from .follower import Follower

_MAX_NAME = 4096

# No lock, which a fork or a signal could leave held. To install a hook twice does no harm.
_uninstalled = dict.fromkeys((events, probes, workers, readers))


class LoadFollower(Follower):
    """It also guesses, for the sake of native readers that we have no hook for."""

    def __init__(self, call: Call, recording: Recording) -> None:
        super().__init__(recording, call.began)
        self._call, self._began_ns = call, clock.system_ns()
        self._guess((*call.args, *call.kwargs.values(), *call.site.keys.defaults.values()))
        self._early: dict[str, FileEdge] = {}
        if _uninstalled and sys.is_finalizing():
            recording.doubts.append(Doubt.UNFOLLOWED)
            return
        for part in _uninstalled.copy():
            part.install()
            _uninstalled.pop(part, None)

    def jobs(self) -> list[Job]:
        return [Job(path, bytes_to_hash(path, False, -1), self.begin) for path in self._young()]

    def begin(self) -> None:
        """An edit to a young file may leave its stat as it is, so its content must be known now."""
        if self.recording.follower is None:
            self._early = {edge.path: edge for edge in self._examine(self._young(), -1)}
            probes.cover(self)
            self.recording.follower = self

    def finish(self) -> None:
        if not (self._found or self._guessed or self.recording.has_edges()):
            self._guess(_named_by(self._call))
        for path, st in self._guessed.copy().items():
            if (path, "content") in self._found or self.recording.has_file(path):
                continue
            for edge in [self._early[path]] if path in self._early else self._examine([path], -1):
                self._found[path, "content"] = edge
                is_late = path not in self._early and not is_old(st, self._began_ns)
                if is_late or edge.record.mark != mark_of(st):
                    self.recording.doubts.append(Doubt.CHANGED)
        super().finish()

    def close(self) -> None:
        probes.uncover(self)
        workers.forget(self.recording)

    def _young(self) -> list[str]:
        return [path for path, st in self._guessed.items() if not is_old(st, self._began_ns)]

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


def _named_by(call: Call) -> Iterator[object]:
    """The literals and globals of the loader, and the attributes of its arguments."""
    function = call.site.function
    pending: list[Any] = [getattr(function, "__code__", None)]
    for code in filter(None, pending):  # It grows.
        pending += (each for each in code.co_consts if type(each) is type(code))
        yield from code.co_consts
        for space in (function.__globals__, *(getattr(a, "__dict__", {}) for a in call.args)):
            yield from map(space.get, code.co_names)
