"""Where a load that follows begins and ends."""

import builtins
import io
import os
import sys
from collections.abc import Iterable
from stat import S_ISREG
from typing import Any

from .._base.snapshot import Lookup
from .._cache.causes import texts_in
from .._cache.data import PLAIN
from .._cache.load import Load
from .._cache.plug_in import PlugIn
from .._files import local_clock
from .._files.freshness import bytes_to_hash, is_old, stat_key_of
from .._files.paths import LOCAL_PATH
from .._files.version import RACY_MTIME_WINDOW_NS, last_change_ns, try_stat
from .._graph.dependency import Job
from .._graph.dependency_set import Uncacheable
from .._graph.file import FileDependency
from . import environment, events, probes, readers, workers
from .follower import Follower
from .returned import snapshot_of
from .selectors import LoadState, StateDependency
from .state import StatePart

_MAX_NAME = 4096

# No lock, which a fork or a signal could leave held. To install a hook twice does no harm.
_uninstalled = dict.fromkeys((events, probes, environment, workers, readers))


class Following(PlugIn):
    async def start(self, load: Load) -> None:
        if not load.is_supplied:
            await load.declare_sources()
        follower = LoadFollower(load)
        if load.loop.is_async:
            await load.loop.offload(follower.jobs)
        follower.begin()

    def finish(self, load: Load) -> None:
        if follower := load.recording.follower:
            follower.finish()
            if load.value is None:
                load.snapshot = follower.state.snapshot_of_outputs()
            elif type(load.value) not in PLAIN:
                load.snapshot = snapshot_of(load.value, {*map(id, follower.state.arguments)})

    def end(self, load: Load) -> None:
        probes.unwrap_patches(load.recording)
        workers.forget(load.recording)


class LoadFollower(Follower):
    """It also guesses, for the sake of native readers that we have no hook for."""

    def __init__(self, load: Load) -> None:
        super().__init__(load.recording, load.since)
        self._load, self._began_ns = load, local_clock.recent_ns()
        self._early: dict[str, FileDependency] | None = None
        if not load.is_supplied:
            self._guess((*load.args, *load.kwargs.values(), *load.site.keys.defaults.values()))
        if _uninstalled and sys.is_finalizing():
            load.recording.uncacheable_reasons.append(Uncacheable.UNFOLLOWED)
            return
        for part in _uninstalled.copy():
            part.install()
            _uninstalled.pop(part, None)

    def begin(self) -> None:
        # There are some only for a supplied result, which stands in for their runs too.
        sites = [deps.site_ref.site() for deps in self.recording.calls.copy()]
        self.state = LoadState(self._load, sites and [site.function for site in sites if site])
        if "secret" in self._load.site.options.tags:  # A request's own data may be a token too.
            parts = (part for part in self.state.dep.parts.values() if part.is_per_caller)
            values = [each.expected for part in parts for each in part.lookups]
            self.recording.secrets = {*self.recording.secrets, *texts_in(values)}
        self.look_ahead()
        if self.state.dep.connections:
            self.read(self.state.open_files(), is_incidental=True)
        # What a test's mock gives must not outlast the test. As Python exits, there is no `open`.
        if getattr(builtins, "open", io.open) is not io.open:
            is_patched = Lookup(getattr, (builtins, "open"), builtins.open)
            self.recording.add(StateDependency({(0, "open"): StatePart("open", (is_patched,))}))
        probes.wrap_os(self.recording)
        self.recording.follower = self

    def jobs(self) -> list[Job]:
        return [
            Job(path, bytes_to_hash(path, False, -1), self.look_ahead) for path in self._young()
        ]

    def look_ahead(self) -> None:
        """An edit to a young file may leave its stat as it is, so its content must be known now."""
        if self._early is None:
            young = self._guessed and self._young()
            self._early = {dep.path: dep for dep in self._examine(young, -1)} if young else {}

    def finish(self) -> None:
        early, recording = self._early or {}, self.recording
        if not (
            self._load.is_supplied or self._found or self._guessed or recording.has_dependencies()
        ):
            reach = self.state.reach()
            self._guess((*reach.names.texts, *reach.found.values()))
        if (state := self.state.after_load()) is None:
            self.recording.uncacheable_reasons.append(Uncacheable.SWITCHED)
        elif state.parts:
            self.recording.add(state)
        for path, st in self._guessed.copy().items():
            if (path, "content") in self._found or self.recording.has_file(path):
                continue
            for dep in [early[path]] if path in early else self._examine([path], -1):
                self._found[path, "content"] = dep
                is_late = (
                    path not in early and last_change_ns(st) > self._began_ns - RACY_MTIME_WINDOW_NS
                )
                if is_late or dep.record.stat_key != stat_key_of(st):
                    self.recording.uncacheable_reasons.append(Uncacheable.CHANGED)
        super().finish()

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
