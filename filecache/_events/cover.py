"""``kernel_events=True``: the edges of a basis that need no asking while the kernel has no news.

An event never causes a reload. It only sends an edge back to be judged by ``stat`` and content.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from .._base import clock
from .._base.interrupts import raise_unless_io_error
from .._files.freshness import FileRecord, bytes_to_hash, has_digest
from .._files.paths import working_directory
from .._files.version import try_stat
from .._graph.basis import Basis, Edge, Guard, InnerEdge, era
from .._graph.edges import FileEdge, TreeEdge
from .inotify import Inotify
from .watches import PASSING, Look, Watch

_RETRY_NS = 2_000_000_000

_bells_of = attrgetter("bells")


class Cover:
    """What it covers is fixed: `renewed` makes another."""

    __slots__ = (
        *("_ahead", "_era", "_kept", "_rest", "_retry_ns", "_watched"),
        *("cwd", "guard", "heard", "kernel", "quiet_era", "refusals"),
    )
    kernel: Inotify

    def __init__(self, kept: object = None) -> None:
        """It covers nothing until it is `renewed`."""
        self._era: object = None
        self._retry_ns = 0  # When to try again, after a passing refusal.
        self._watched: dict[Watch, FileEdge | TreeEdge] = {}
        self._rest: list[Edge] = []
        self._kept = kept  # Watches that a reload or a renewal will want.
        self._ahead: dict[str, Watch] = {}
        self.guard: Guard | None = None  # For the rest, unless that is all of them.
        self.quiet_era: object = None  # The era, if there is no rest.
        self.cwd = ""  # Where its relative paths start, if it has any.
        self.heard = -1  # The count of news at which all its watches were last quiet.
        self.refusals: dict[str, str] = {}  # By path as it is spelled: why stat is asked after all.

    def is_enough(self) -> bool:
        """Tell whether its watches speak for this call, and leave nothing else to ask."""
        return self.quiet_era is era.current and self.is_current()

    def is_current(self) -> bool:
        """Tell whether its watches speak for this call."""
        if self._era is not era.current or (self._retry_ns and clock.steady_ns() > self._retry_ns):
            return False
        if not self._watched:
            return self._retry_ns > 0
        if self.kernel.is_quiet() and self.kernel.news[0] == self.heard:
            return not self.cwd or self.cwd == working_directory()
        look = Look()
        if not self._fits(look):
            return False
        if look.news != self.heard and not all(map(all, map(_bells_of, self._watched))):
            return False
        self.heard = look.news
        return True

    def renewed(self, basis: Basis) -> "Cover":
        if self.is_current():
            return self
        new, look = Cover(), Look()
        new._era, new.kernel, new.heard = era.current, look.watches.listener.kernel, look.news
        if self._fits(look):
            new._watched, new.cwd = self._watched.copy(), self.cwd
            rung = [watch for watch in self._watched if not all(watch.bells)]
            new._add([*map(new._watched.pop, rung), *self._rest], look)
        else:
            new._add(_edges_of(basis), look)
        if not PASSING.isdisjoint(new.refusals.values()):
            new._retry_ns = clock.steady_ns() + _RETRY_NS
        if new._watched or new._retry_ns:
            new.guard = Guard(new._era)
            new.guard.flatten(new._rest)
            if not (new._rest or basis.doubt or basis.rerun_at_ns):
                new.quiet_era = new._era
        return new

    def bytes_to_hash(self, basis: Basis) -> dict[str, int]:
        """How much of which files `renewed` would read."""
        if self.is_current():
            return {}
        look = Look()
        files = (edge for edge in _edges_of(basis) if type(edge) is FileEdge)
        watches = {edge.path: look.path(edge.path) for edge in files if not edge.always_digest}
        self._ahead = watches
        return {
            path: bytes_to_hash(path, has_digest(try_stat(path)), watch.began)
            for path, watch in watches.items()
            if not (watch.record or watch.refusal)
        }

    def hash_ahead(self) -> None:
        """Do that reading, as in another thread."""
        look = Look()
        for path in self._ahead:
            look.file(path)

    def __deepcopy__(self, memo: object) -> "Cover":
        return Cover()

    def _fits(self, look: Look) -> bool:
        is_alike = self._era is era.current and self.kernel is look.watches.listener.kernel
        return is_alike and look.news > 0 and self.cwd in ("", look.cwd)

    def _add(self, edges: Iterable[Edge], look: Look) -> None:
        self._kept = kept = list[Watch]()
        vouched: dict[str, FileRecord] = {}
        for edge in edges:
            if type(edge) is FileEdge:
                path = edge.path
                if vouched.get(path) is edge.record and not edge.always_digest:
                    continue  # As for a file of a tree, which is both declared and read.
            elif type(edge) is TreeEdge:
                path = edge.tree.root
            else:
                self._rest.append(edge)
                continue
            if path[0] != "/":
                self.cwd = look.cwd
            watch = _watch_for(edge, look)
            if watch.record is edge.record or _shows_the_same(watch, edge):
                self._watched[watch] = edge
                if type(edge) is FileEdge:
                    vouched[path] = edge.record
                continue
            self._rest.append(edge)
            if type(edge) is FileEdge and _has_trusted_mark(watch, edge):
                edge.record.state = "racy"  # It has other content, with no trace in stat.
                era.end()
            kept.append(watch)
            if watch.refusal:
                name = path if type(edge) is FileEdge else str(edge.tree)  # type: ignore[union-attr]
                self.refusals[name] = watch.refusal


def _edges_of(basis: Basis) -> Iterator[Edge]:
    return (edge for _, edge in basis.walk() if type(edge) is not InnerEdge or edge.slot.is_cleared)


def _watch_for(edge: FileEdge | TreeEdge, look: Look) -> Watch:
    if edge.always_digest:
        return Watch((), None, refusal="always_digest is set")
    if isinstance(edge, FileEdge):
        return look.file(edge.path)
    try:
        return look.listing(edge.tree)
    except (OSError, ValueError) as error:  # The edge meets it too.
        raise_unless_io_error(error)
        return Watch((), None, refusal="it cannot be listed")


def _shows_the_same(watch: Watch, edge: FileEdge | TreeEdge) -> bool:
    if (now := watch.record) is None:
        return False
    if isinstance(edge, TreeEdge):
        return edge.record.matches(now.paths, now.problem)
    then = edge.record
    is_alike = (now.mark, now.problem) == (then.mark, then.problem) and not then.may_thaw
    return is_alike and (now.digest == then.digest or (not now.digest and then.is_trusted()))


def _has_trusted_mark(watch: Watch, edge: FileEdge) -> bool:
    return bool(watch.record) and edge.record.is_trusted() and watch.record.mark == edge.record.mark
