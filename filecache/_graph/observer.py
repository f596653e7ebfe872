"""How one load looks at the disk."""

from collections.abc import Mapping, Sequence
from itertools import chain, filterfalse
from typing import TypeVar

from .._base import clock
from .._files.freshness import SETTLE_NS, examine_file, moved, rerun_time
from .._files.trees import TreeRecord, examine_tree
from .._files.version import current_stat, try_stat
from .._files.walk import Folder, Tree
from .basis import Basis
from .edge import Edge
from .file import FileEdge
from .guard import Guard

_MANY = 100  # Files, from which on an old one goes unhashed, whatever its size.

E = TypeVar("E", bound=Edge)


class Observer:
    """The default: by ``stat``, and by content where that is needed. A plug-in may know better."""

    def __init__(self, always_digest: bool = False) -> None:
        self.always_digest = always_digest
        self.has_relative_path = False
        self.hashes_trees = False  # So that a broken file can later be told from touched ones.
        self.listed: set[TreeRecord] = set()  # Trees whose files are among the edges.
        # The files that the loader was told to expect, and may open itself.
        self.matches: dict[str, FileEdge] = {}  # Of trees.
        self._looked_at: list[FileEdge] = []  # Every version of those.
        self._named: dict[str, list[FileEdge]] = {}
        self._unchanged: dict[str, FileEdge] = {}  # Those of `earlier` that still hold.
        self.read: set[str] = set()  # The files that the loader has read through us.
        self.young: dict[Edge, int] = {}  # And when a rerun is due, if it does.
        self.earlier: Mapping[str, FileEdge] = {}  # The matches of this key's last load.

    def files(self, paths: Sequence[str], since: int) -> list[FileEdge]:
        """Return an edge to what is at each path now."""
        always_digest, found = self.always_digest, {}
        if self.earlier:
            settled = [edge for edge in map(self.earlier.get, paths) if edge and edge.marks()]
            changed = set(_moved(settled))
            self._unchanged |= (found := {e.path: e for e in settled if e not in changed})
        is_many = len(paths) - len(found) >= _MANY and not self.hashes_trees
        for path in filterfalse(found.__contains__, paths):
            record = examine_file(path, try_stat(path), always_digest, since, is_many)
            found[path] = FileEdge(path, record, always_digest, False)
            if found[path].check != "stat":  # That stat may have come from a cache.
                record = examine_file(path, current_stat(path), always_digest, since)
                found[path] = FileEdge(path, record, always_digest, False)
        return [*map(found.__getitem__, paths)]

    def listing(self, tree: Tree | Folder, since: int) -> TreeRecord:
        return examine_tree(tree, self.always_digest, since)

    def before_reading(self, path: str) -> None: ...

    def unvouched(self, edges: list[E]) -> list[E]:
        """Leave out those that are known to have stood still since the load found them."""
        return edges

    def guard_for(self, basis: Basis) -> Guard | None:
        return None

    def prepare(self, basis: Basis) -> None:
        """Get that guard ready for its first hit."""

    def is_declared(self, path: str) -> bool:
        return path in self._named or path in self.matches

    def expect(self, edges: list[FileEdge], are_named: bool) -> None:
        if are_named:
            for edge in edges:
                self._named.setdefault(edge.path, []).append(edge)
        else:
            self._looked_at += edges
            self.matches.update({edge.path: edge for edge in edges})
        long_ago = clock.steady_ns() - SETTLE_NS
        for edge in () if self.always_digest else edges:
            record = edge.record
            if record.state == "racy" and record.seen_ns > long_ago and (due := rerun_time(record)):
                self.young[edge] = due

    def to_ask_again(self, inexact: list[Edge], basis: Basis) -> list[Edge]:
        """Of the edges that may not be what the loader used, those that are worth asking now."""
        if self.young or self.matches:
            inexact = [*inexact, *self._matches_to_ask(basis)]
        # Within its tick, a write that nobody has heard of yet might leave no other trace.
        asked = [*self.unvouched([*inexact, *chain(*self._named.values())]), *self.young]
        return asked and list({edge.identity(): edge for edge in asked}.values())

    def _matches_to_ask(self, basis: Basis) -> list[FileEdge]:
        """One that it read through us, and may have opened as well, gets a stat and no hash."""
        racy = [
            e for e in self._looked_at if self._unchanged.get(e.path) is not e and not e.marks()
        ]
        read = set()
        if racy or self.young:
            read = {e.record for e in basis.all_edges() if e.is_exact and type(e) is FileEdge}
        self.young = {
            edge: due
            for edge, due in self.young.copy().items()
            if getattr(edge, "record", None) not in read
        }
        unread = [edge for edge in racy if not (edge.record.mark and edge.record in read)]
        return [*unread, *_moved(self.unvouched(self._looked_at))]

    def rerun_time(self) -> int | None:
        """Return when to reload, in case a file changed and changed back within one tick."""
        young = self.young.copy()
        return max(young.values()) if young and self.unvouched([*young]) else None


def _moved(edges: list[FileEdge]) -> list[FileEdge]:
    marks = tuple([(edge.path, edge.record.mark or 0) for edge in edges])
    return [edges[index] for index in moved(marks)]
