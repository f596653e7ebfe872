"""How one load looks at the disk."""

from collections.abc import Mapping, Sequence
from itertools import chain, filterfalse
from typing import TypeVar

from .._base import clock
from .._files.freshness import SETTLE_NS, examine_file, moved, rerun_time
from .._files.trees import TreeRecord, examine_tree
from .._files.version import current_stat, try_stat
from .._files.walk import Folder, Tree
from .checker import Checker
from .dependency import Dependency
from .dependency_set import DependencySet
from .file import FileDependency

_MANY = 100  # Files, from which on an old one goes unhashed, whatever its size.

E = TypeVar("E", bound=Dependency)


class Observer:
    """The default: by ``stat``, and by content where that is needed. A plug-in may know better."""

    def __init__(self, always_digest: bool = False) -> None:
        self.always_digest = always_digest
        self.has_relative_path = False
        self.hashes_trees = False  # So that a broken file can later be told from touched ones.
        self.listed: set[TreeRecord] = set()  # Trees whose files are among the dependencies.
        # The files that the loader was told to expect, and may open itself.
        self.matches: dict[str, FileDependency] = {}  # Of trees.
        self._looked_at: list[FileDependency] = []  # Every version of those.
        self._named: dict[str, list[FileDependency]] = {}
        self._unchanged: dict[str, FileDependency] = {}  # Those of `earlier` that still hold.
        self.read: set[str] = set()  # What it has read through us, and the sources that it used.
        self.young: dict[Dependency, int] = {}  # And when a rerun is due, if it does.
        self.earlier: Mapping[str, FileDependency] = {}  # The matches of this key's last load.

    def files(self, paths: Sequence[str], since: int) -> list[FileDependency]:
        """Return a dependency on what is at each path now."""
        always_digest, found = self.always_digest, {}
        if self.earlier:
            settled = [dep for dep in map(self.earlier.get, paths) if dep and dep.stat_keys()]
            changed = set(_moved(settled))
            self._unchanged |= (found := {dep.path: dep for dep in settled if dep not in changed})
        is_many = len(paths) - len(found) >= _MANY and not self.hashes_trees
        for path in filterfalse(found.__contains__, paths):
            record = examine_file(path, try_stat(path), always_digest, since, is_many)
            found[path] = FileDependency(path, record, always_digest, False)
            if found[path].check != "stat":  # That stat may have come from a cache.
                record = examine_file(path, current_stat(path), always_digest, since)
                found[path] = FileDependency(path, record, always_digest, False)
        return [*map(found.__getitem__, paths)]

    def listing(self, tree: Tree | Folder, since: int) -> TreeRecord:
        return examine_tree(tree, self.always_digest, since)

    def before_reading(self, path: str) -> None: ...

    def unvouched(self, dependencies: list[E]) -> list[E]:
        """Leave out those that are known to have stood still since the load found them."""
        return dependencies

    def checker_for(self, deps: DependencySet) -> Checker | None:
        return None

    def prepare(self, deps: DependencySet) -> None:
        """Get that checker ready for its first hit."""

    def is_declared(self, path: str) -> bool:
        return path in self._named or path in self.matches

    def expect(self, dependencies: list[FileDependency], are_named: bool) -> None:
        if are_named:
            for dep in dependencies:
                self._named.setdefault(dep.path, []).append(dep)
        else:
            self._looked_at += dependencies
            self.matches.update({dep.path: dep for dep in dependencies})
        long_ago = clock.steady_ns() - SETTLE_NS
        for dep in () if self.always_digest else dependencies:
            record = dep.record
            if record.state == "racy" and record.seen_ns > long_ago and (due := rerun_time(record)):
                self.young[dep] = due

    def to_ask_again(self, inexact: list[Dependency], deps: DependencySet) -> list[Dependency]:
        """Return those that the loader may have seen in another version, if worth asking."""
        missing = (path for path, (first, *_) in self._named.items() if first.record.problem)
        deps.unused = tuple(filterfalse(self.read.__contains__, missing))
        if self.young or self.matches:
            inexact = [*inexact, *self._matches_to_ask(deps)]
        # Within its tick, a write that nobody has heard of yet might leave no other trace.
        asked = [*self.unvouched([*inexact, *chain(*self._named.values())]), *self.young]
        return asked and list({dep.identity(): dep for dep in asked}.values())

    def _matches_to_ask(self, deps: DependencySet) -> list[FileDependency]:
        """One that it read through us, and may have opened as well, gets a stat and no hash."""
        new = (dep for dep in self._looked_at if self._unchanged.get(dep.path) is not dep)
        racy = [dep for dep in new if not dep.stat_keys()]
        read = set()
        if racy or self.young:
            exact = (dep for dep in deps.all_dependencies() if dep.is_exact)
            read = {dep.record for dep in exact if type(dep) is FileDependency}
        self.young = {
            dep: due
            for dep, due in self.young.copy().items()
            if getattr(dep, "record", None) not in read
        }
        unread = [dep for dep in racy if not (dep.record.stat_key and dep.record in read)]
        return [*unread, *_moved(self.unvouched(self._looked_at))]

    def rerun_time(self) -> int | None:
        """Return when to reload, in case a file changed and changed back within one tick."""
        young = self.young.copy()
        return max(young.values()) if young and self.unvouched([*young]) else None


def _moved(dependencies: list[FileDependency]) -> list[FileDependency]:
    stat_keys = tuple([(dep.path, dep.record.stat_key or 0) for dep in dependencies])
    return [dependencies[index] for index in moved(stat_keys)]
