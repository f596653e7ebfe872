"""The observer: it watches before it looks, and asks nothing twice."""

from collections.abc import Hashable, Sequence

from .._files.trees import TreeRecord
from .._files.walk import Folder, Tree
from .._graph.dependency import Dependency
from .._graph.dependency_set import DependencySet
from .._graph.file import FileDependency
from .._graph.listing import ListingDependency
from .._graph.observer import E, Observer
from .watch_set import EventChecker
from .watches import Watch, WatchFinder


class InotifyObserver(Observer):
    """The watches of one load. Where events cannot tell, it does as the default does."""

    def __init__(self, always_digest: bool = False) -> None:
        super().__init__(always_digest)
        self._first: WatchFinder | None = None
        self._is_steady = True  # The listener and the working directory are those of the first.
        self._watches: dict[Hashable, Watch] = {}  # The first for each path or tree.

    def files(self, paths: Sequence[str], since: int) -> list[FileDependency]:
        file, keep, dependencies = self._look().file, self._watches.setdefault, []
        refused = []
        for path in paths:
            keep(path, watch := file(path))
            if not watch.record:
                refused.append(path)
                continue
            dep = watch.dep  # A reload of a tree spends a fifth of its time on making new ones.
            if dep is None or dep.path != path:
                dep = watch.dep = FileDependency(path, watch.record, False, is_exact=False)
            dependencies.append(dep)
        return dependencies + super().files(refused, since)

    def listing(self, tree: Tree | Folder, since: int) -> TreeRecord:
        self._watches.setdefault(tree, watch := self._look().listing(tree))
        return watch.record or super().listing(tree, since)

    def before_reading(self, path: str) -> None:
        """The read's own hash will then do for the watch."""
        if path not in self._watches:
            self._watches.setdefault(path, self._look().path(path))

    def unvouched(self, dependencies: list[E]) -> list[E]:
        if dependencies:
            self._look()
        return [dep for dep in dependencies if not (self._is_steady and self._is_quiet(dep))]

    def checker_for(self, deps: DependencySet) -> EventChecker:
        return EventChecker(deps, kept=self._watches)

    def prepare(self, deps: DependencySet) -> None:
        """Now, so that not even the first hit has anything to hash."""
        if isinstance(deps.own_checker, EventChecker) and deps.uncacheable is None:
            deps.own_checker.renew()

    def _is_quiet(self, dep: Dependency) -> bool:
        if type(dep) is FileDependency:
            watch = self._watches.get(dep.path)
        elif type(dep) is ListingDependency:
            watch = self._watches.get(dep.tree)
        else:
            return False
        if watch is None or watch.record is not dep.record or dep.always_digest:
            return False
        return all(watch.flags)

    def _look(self) -> WatchFinder:
        look = WatchFinder()
        first = self._first = self._first or look
        if not look.news or (look.watches, look.cwd) != (first.watches, first.cwd):
            self._is_steady = False
        return look
