"""How one load looks at the disk."""

from collections.abc import Sequence
from typing import TypeVar

from .._base import clock
from .._files.freshness import SETTLE_NS, examine_file, moved, rerun_time
from .._files.trees import TreeRecord, examine_tree
from .._files.version import try_stat
from .._files.walk import Folder, Tree
from .basis import Basis
from .edge import Edge
from .file import FileEdge
from .guard import Guard

E = TypeVar("E", bound=Edge)


class Observer:
    """The default: by ``stat``, and by content where that is needed. A plug-in may know better."""

    def __init__(self, always_digest: bool = False) -> None:
        self.always_digest = always_digest
        self.has_relative_path = False
        self.listed: set[TreeRecord] = set()  # Trees whose files are among the edges.
        # The files that the loader was told to expect, and may open itself.
        self._named: list[FileEdge] = []
        self._matches: list[FileEdge] = []  # Of a tree.
        self._young: dict[FileEdge, int] = {}  # And when a rerun is due, if it does.

    def files(self, paths: Sequence[str], since: int) -> list[FileEdge]:
        """Return an edge to what is at each path now."""
        always_digest = self.always_digest
        records = (examine_file(path, try_stat(path), always_digest, since) for path in paths)
        pairs = zip(paths, records, strict=True)
        return [FileEdge(path, record, always_digest, is_exact=False) for path, record in pairs]

    def listing(self, tree: Tree | Folder, since: int) -> TreeRecord:
        return examine_tree(tree, self.always_digest, since)

    def before_reading(self, path: str) -> None: ...

    def vouches_for(self, inner: Basis) -> bool:
        """Tell whether an inner entry is known to hold, so that its guard need not be asked."""
        return False

    def unvouched(self, edges: list[E]) -> list[E]:
        """Leave out those that are known to have stood still since the load found them."""
        return edges

    def guard_for(self, basis: Basis) -> Guard:
        return basis.stats

    def prepare(self, basis: Basis) -> None:
        """Get that guard ready for its first hit."""

    def expect(self, edges: list[FileEdge], are_named: bool) -> None:
        (self._named if are_named else self._matches).extend(edges)
        long_ago = clock.steady_ns() - SETTLE_NS
        for edge in () if self.always_digest else edges:
            record = edge.record
            if record.state == "racy" and record.seen_ns > long_ago and (due := rerun_time(record)):
                self._young[edge] = due

    def to_ask_again(self, inexact: list[Edge], basis: Basis) -> list[Edge]:
        """Of the edges that may not be what the loader used, those that are worth asking now."""
        if self._young or self._matches:
            read = {e.record for e in basis.all_edges() if e.is_exact and type(e) is FileEdge}
            self._young = {
                edge: due for edge, due in self._young.items() if edge.record not in read
            }
            # It may have opened one as well. A tree's files get a stat, and not a third hash.
            matches = [edge for edge in self._matches if edge.record.mark and edge.record in read]
            unsure = self.unvouched(matches)
            stirred = moved([(edge.path, edge.record.mark) for edge in unsure])
            spared = set(matches).difference(unsure[index] for index in stirred)
            inexact = [edge for edge in inexact if edge not in spared]
            inexact += (unsure[index] for index in stirred)
        # Within its tick, a write that nobody has heard of yet might leave no other trace.
        asked = [*self.unvouched([*inexact, *self._named]), *self._young]
        return list({edge.identity(): edge for edge in asked}.values())

    def rerun_time(self) -> int | None:
        """Once those have held: when the last file that may have gone A, B, A has settled."""
        return max(self._young.values()) if self._young and self.unvouched([*self._young]) else None
