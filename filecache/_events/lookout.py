"""The observer: it watches before it looks, and asks nothing twice."""

from collections.abc import Hashable, Sequence

from .._files.trees import TreeRecord
from .._files.walk import Folder, Tree
from .._graph.basis import Basis
from .._graph.edge import Edge
from .._graph.file import FileEdge
from .._graph.listing import ListingEdge
from .._graph.observer import E, Observer
from .cover import EventGuard
from .watches import Look, Watch


class Lookout(Observer):
    """The watches of one load. Where events cannot tell, it does as the default does."""

    def __init__(self, always_digest: bool = False) -> None:
        super().__init__(always_digest)
        self._first: Look | None = None
        self._is_steady = True  # The listener and the working directory are those of the first.
        self._watches: dict[Hashable, Watch] = {}  # The first for each path or tree.

    def files(self, paths: Sequence[str], since: int) -> list[FileEdge]:
        file, keep, edges = self._look().file, self._watches.setdefault, []
        refused = []
        for path in paths:
            keep(path, watch := file(path))
            if not watch.record:
                refused.append(path)
                continue
            edge = watch.edge  # A reload of a tree spends a fifth of its time on making new ones.
            if edge is None or edge.path != path:
                edge = watch.edge = FileEdge(path, watch.record, False, is_exact=False)
            edges.append(edge)
        return edges + super().files(refused, since)

    def listing(self, tree: Tree | Folder, since: int) -> TreeRecord:
        self._watches.setdefault(tree, watch := self._look().listing(tree))
        return watch.record or super().listing(tree, since)

    def before_reading(self, path: str) -> None:
        """The read's own hash will then do for the watch."""
        if path not in self._watches:
            self._watches.setdefault(path, self._look().path(path))

    def unvouched(self, edges: list[E]) -> list[E]:
        if edges:
            self._look()
        return [edge for edge in edges if not (self._is_steady and self._is_quiet(edge))]

    def guard_for(self, basis: Basis) -> EventGuard:
        return EventGuard(basis, kept=self._watches)

    def prepare(self, basis: Basis) -> None:
        """Now, so that not even the first hit has anything to hash."""
        if isinstance(basis.own_guard, EventGuard) and basis.doubt is None:
            basis.own_guard.renew()

    def _is_quiet(self, edge: Edge) -> bool:
        if type(edge) is FileEdge:
            watch = self._watches.get(edge.path)
        elif type(edge) is ListingEdge:
            watch = self._watches.get(edge.tree)
        else:
            return False
        if watch is None or watch.record is not edge.record or edge.always_digest:
            return False
        return all(watch.bells)

    def _look(self) -> Look:
        look = Look()
        first = self._first = self._first or look
        if not look.news or (look.watches, look.cwd) != (first.watches, first.cwd):
            self._is_steady = False
        return look
