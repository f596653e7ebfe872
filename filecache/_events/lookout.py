"""``kernel_events=True`` during a load: watch before reading, and ask nothing twice."""

from collections.abc import Hashable, Iterable

from .._files.paths import working_directory
from .._files.trees import TreeRecord
from .._files.walk import Folder, Tree
from .._graph.basis import Basis, Edge, Leaf
from .._graph.edges import FileEdge, TreeEdge
from .cover import Cover
from .watches import Look, Watch


class Lookout:
    """The watches of one load."""

    def __init__(self) -> None:
        self._first: Look | None = None
        self._is_steady = True  # The listener and the working directory are those of the first.
        self._watches: dict[Hashable, Watch] = {}  # The first for each path or tree.

    def files(self, paths: Iterable[str]) -> list[FileEdge | None]:
        """Return an edge to what is at each path, or None where events cannot tell."""
        file, keep, edges = self._look().file, self._watches.setdefault, []
        for path in paths:
            keep(path, watch := file(path))
            edge = watch.edge  # A reload of a tree spends a fifth of its time on making new ones.
            if watch.record and (edge is None or edge.path != path):
                edge = watch.edge = FileEdge(path, watch.record, False, was_read=False)
            edges.append(edge)
        return edges

    def listing(self, tree: Tree | Folder) -> TreeRecord | None:
        self._watches.setdefault(tree, watch := self._look().listing(tree))
        return watch.record  # type: ignore[no-any-return]

    def before_reading(self, path: str) -> None:
        """The read's own hash will then do for the watch."""
        if path not in self._watches:
            self._watches.setdefault(path, self._look().path(path))

    def vouches_for(self, inner: Basis) -> bool:
        """Tell whether an inner entry rests only on files that this load is watching anyway."""
        if inner.doubt or inner.rerun_at_ns or not self._watches or not self._catch_up():
            return False
        for edge in inner.edges:
            if type(edge) is not FileEdge or edge.always_digest:
                return False
            watch = self._watches.get(path := edge.path)
            if watch is None or watch.record is not edge.record or not all(watch.bells):
                return False
            if path[0] != "/" and self._first and self._first.cwd != working_directory():
                return False
        return True

    def unwatched(self, edges: Iterable[Leaf]) -> list[Leaf]:
        """Leave out those that have stood still since before the load used them."""
        self._look()
        watches = self._watches if self._is_steady else {}
        return [edge for edge in edges if not _is_quiet(edge, watches)]

    def cover(self) -> Cover:
        return Cover(kept=self._watches)

    def _catch_up(self) -> bool:
        assert self._first is not None
        kernel = self._first.watches.listener.kernel
        if not (kernel.is_quiet() and kernel.news[0]):
            self._look()
        return self._is_steady

    def _look(self) -> Look:
        look = Look()
        first = self._first = self._first or look
        if not look.news or (look.watches, look.cwd) != (first.watches, first.cwd):
            self._is_steady = False
        return look


def _is_quiet(edge: Edge, watches: dict[Hashable, Watch]) -> bool:
    if type(edge) is FileEdge:
        watch = watches.get(edge.path)
    elif type(edge) is TreeEdge:
        watch = watches.get(edge.tree)
    else:
        return False
    is_same = watch is not None and watch.record is edge.record and not edge.always_digest
    return is_same and all(watch.bells)  # type: ignore[union-attr]
