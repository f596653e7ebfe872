"""The checker, which asks nothing about a watched file while the kernel has no news of it.

An event never causes a reload. It only has a dependency checked by ``stat`` and content.
"""

import os
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from operator import attrgetter

from .._base import clock
from .._base.interrupts import try_io
from .._files.freshness import LARGE_FILE_SIZE, FileRecord, bytes_to_hash, has_digest
from .._files.paths import working_directory
from .._files.version import try_stat
from .._graph.checker import Clearable, FastCheck, StatChecker, generation
from .._graph.dependency import Dependency, Job, Reason
from .._graph.dependency_set import DependencySet
from .._graph.file import FileDependency
from .._graph.listing import ListingDependency
from .inotify import Inotify
from .watches import PASSING, Watch, WatchFinder

_RETRY_NS = 2_000_000_000

_flags_of = attrgetter("flags")


class EventChecker:
    __slots__ = ("_ahead", "_graph", "watch_set")

    def __init__(self, deps: DependencySet, kept: object) -> None:
        # A copy, since the original holds this checker.
        self._graph = DependencySet(deps.dependencies, deps.calls)
        self.watch_set = WatchSet(kept)

    def check(self, since: int) -> Reason | None:
        rest = self.renew().rest
        return rest.check(since) if rest else None

    def jobs(self, since: int) -> list[Job]:
        if not self.watch_set.is_current():
            look, dependencies = WatchFinder(), self._graph.all_dependencies()
            files = (
                dep for dep in dependencies if type(dep) is FileDependency and not dep.always_digest
            )
            watches = {dep.path: look.path(dep.path) for dep in files}
            self._ahead = watches  # They must outlast the jobs, for `renew` to find their records.
            jobs = [
                Job(path, _cost_of(path, watch), partial(_hash_ahead, path))
                for path, watch in watches.items()
                if not (watch.record or watch.refusal)
            ]
            if sum(job.cost for job in jobs) > LARGE_FILE_SIZE:
                return jobs
        rest = self.renew().rest
        return rest.jobs(since) if rest else []

    def fast_check(self) -> FastCheck | None:
        return self.watch_set.fast_check()

    def notes(self) -> Mapping[str, str] | None:
        return None if self.watch_set.generation is None else self.watch_set.refusals

    def renew(self) -> "WatchSet":
        if not (watch_set := self.watch_set).is_current():
            watch_set = self.watch_set = watch_set.renewed(self._graph)
        return watch_set


class WatchSet:
    """What it covers is fixed: `renewed` makes another."""

    __slots__ = (
        *("__weakref__", "_alive", "_asked", "_cleared", "_kept", "_retry_ns", "_watched"),
        *("cwd", "generation", "heard", "kernel", "refusals", "rest"),
    )
    kernel: Inotify

    def __init__(self, kept: object = None) -> None:
        """It covers nothing until it is `renewed`."""
        self.generation: object = None
        # The collector ends the watches of a cycle before its finalizers run, and they may call us.
        self._alive = weakref.ref(self, id)  # Only with a callback is it sure to die as early.
        self._retry_ns = 0  # When to try again, after a passing refusal.
        self._watched: dict[Watch, FileDependency | ListingDependency] = {}
        self._asked: list[Dependency] = []
        self._cleared: dict[DependencySet, Clearable] = {}
        self._kept = kept  # Watches that a reload or a renewal will want.
        self.rest: StatChecker | None = None  # Checks unwatched dependencies and cleared calls.
        self.cwd = ""  # Where its relative paths start, if it has any.
        self.heard = -1  # The count of news at which all its watches were last quiet.
        self.refusals: dict[str, str] = {}  # By path as it is spelled: why stat is asked after all.

    def is_current(self) -> bool:
        """Tell whether its watches speak for this call."""
        if self.generation is not generation.current or (
            self._retry_ns and clock.steady_ns() > self._retry_ns
        ):
            return False
        if not self._watched:
            return True
        if self.kernel.is_quiet() and self.kernel.news[0] == self.heard and self._alive():
            return not self.cwd or self.cwd == working_directory()
        look = WatchFinder()
        if not self._fits(look):
            return False
        if look.news != self.heard and not all(map(all, map(_flags_of, self._watched))):
            return False
        self.heard = look.news
        return True

    def fast_check(self) -> FastCheck | None:
        rest = self.rest.fast_check() if self.rest else FastCheck(self.generation, ())
        if rest is None or rest.generation is not self.generation or self._retry_ns:
            return None
        if not self._watched:
            return rest
        return rest._replace(
            queue=(
                *self.kernel.for_the_accelerator(),
                self.heard,
                os.fsencode(self.cwd),
                self._alive,
            )
        )

    def renewed(self, graph: DependencySet) -> "WatchSet":
        new, look = WatchSet(), WatchFinder()
        new.generation = generation.current
        new.kernel, new.heard = look.watches.listener.kernel, look.news
        if self._fits(look):
            new._watched, new.cwd, new._cleared = self._watched.copy(), self.cwd, self._cleared
            invalid = [watch for watch in self._watched if not all(watch.flags)]
            new._add([*map(new._watched.pop, invalid), *self._asked], look)
        else:
            nested = graph.nested()
            calls = (call for deps in nested if deps.calls for call in deps.calls.items())
            new._cleared = {deps: slot for deps, slot in calls if slot.voided > deps.began}
            new._add([dep for deps in nested for dep in deps.dependencies], look)
        if not PASSING.isdisjoint(new.refusals.values()):
            new._retry_ns = clock.steady_ns() + _RETRY_NS
        if new._asked or new._cleared:
            new.rest = StatChecker(tuple(new._asked), new._cleared)
        return new

    def _fits(self, look: WatchFinder) -> bool:
        is_alike = (
            self.generation is generation.current and self.kernel is look.watches.listener.kernel
        )
        return is_alike and look.news > 0 and self.cwd in ("", look.cwd) and self._alive() is self

    def _add(self, dependencies: Iterable[Dependency], look: WatchFinder) -> None:
        self._kept = kept = list[Watch]()
        vouched: dict[str, FileRecord] = {}
        for dep in dependencies:
            if type(dep) is FileDependency:
                path = dep.path
                if vouched.get(path) is dep.record and not dep.always_digest:
                    continue  # As for a file of a tree, which is both declared and read.
            elif type(dep) is ListingDependency:
                path = dep.tree.root
            else:
                self._asked.append(dep)
                continue
            if path[0] != "/":
                self.cwd = look.cwd
            watch = _watch_for(dep, look)
            if watch.record is dep.record or _shows_the_same(watch, dep):
                self._watched[watch] = dep
                if type(dep) is FileDependency:
                    vouched[path] = dep.record
                continue
            self._asked.append(dep)
            if type(dep) is FileDependency and _has_trusted_stat_key(watch, dep):
                dep.record.state = "racy"  # It has other content, with no trace in stat.
                generation.end()
            kept.append(watch)
            if watch.refusal:
                self.refusals[dep.describe().name] = watch.refusal


def _cost_of(path: str, watch: Watch) -> int:
    return bytes_to_hash(path, has_digest(try_stat(path)), watch.began)


def _hash_ahead(path: str) -> None:
    WatchFinder().file(path)


def _watch_for(dep: FileDependency | ListingDependency, look: WatchFinder) -> Watch:
    if dep.always_digest:
        return Watch((), None, refusal="always_digest is set")
    if isinstance(dep, FileDependency):
        return look.file(dep.path)
    found = try_io(look.listing, dep.tree)  # If that fails, the dependency meets it too.
    return found if isinstance(found, Watch) else Watch((), None, refusal="it cannot be listed")


def _shows_the_same(watch: Watch, dep: FileDependency | ListingDependency) -> bool:
    if (now := watch.record) is None:
        return False
    if isinstance(dep, ListingDependency):
        return dep.record.matches(now.paths, now.problem)
    then = dep.record
    is_alike = (now.stat_key, now.problem) == (then.stat_key, then.problem) and not then.may_thaw
    return is_alike and (now.digest == then.digest or (not now.digest and then.is_trusted()))


def _has_trusted_stat_key(watch: Watch, dep: FileDependency) -> bool:
    return (
        bool(watch.record)
        and dep.record.is_trusted()
        and watch.record.stat_key == dep.record.stat_key
    )
