"""The guard: it covers the edges that need no asking while the kernel has no news.

An event never causes a reload. It only sends an edge back to be judged by ``stat`` and content.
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
from .._graph.basis import Basis
from .._graph.edge import Edge, Job, Reason
from .._graph.file import FileEdge
from .._graph.guard import Clearable, Proof, StatGuard, era
from .._graph.listing import ListingEdge
from .inotify import Inotify
from .watches import PASSING, Look, Watch

_RETRY_NS = 2_000_000_000

_bells_of = attrgetter("bells")


class EventGuard:
    __slots__ = ("_ahead", "_graph", "cover")

    def __init__(self, basis: Basis, kept: object) -> None:
        self._graph = Basis(basis.edges, basis.calls)  # Not the basis itself, which holds this.
        self.cover = Cover(kept)

    def check(self, since: int) -> Reason | None:
        rest = self.renew().rest
        return rest.check(since) if rest else None

    def jobs(self, since: int) -> list[Job]:
        if not self.cover.is_current():
            look, edges = Look(), self._graph.all_edges()
            files = (edge for edge in edges if type(edge) is FileEdge and not edge.always_digest)
            watches = {edge.path: look.path(edge.path) for edge in files}
            self._ahead = watches  # They must outlast the jobs, for `renew` to find their records.
            jobs = [
                Job(path, _weight_of(path, watch), partial(_hash_ahead, path))
                for path, watch in watches.items()
                if not (watch.record or watch.refusal)
            ]
            if sum(job.weight for job in jobs) > LARGE_FILE_SIZE:
                return jobs
        rest = self.renew().rest
        return rest.jobs(since) if rest else []

    def proof(self) -> Proof | None:
        return self.cover.proof()

    def notes(self) -> Mapping[str, str] | None:
        return None if self.cover.era is None else self.cover.refusals

    def renew(self) -> "Cover":
        if not (cover := self.cover).is_current():
            cover = self.cover = cover.renewed(self._graph)
        return cover


class Cover:
    """What it covers is fixed: `renewed` makes another."""

    __slots__ = (
        *("__weakref__", "_alive", "_asked", "_cleared", "_kept", "_retry_ns", "_watched"),
        *("cwd", "era", "heard", "kernel", "refusals", "rest"),
    )
    kernel: Inotify

    def __init__(self, kept: object = None) -> None:
        """It covers nothing until it is `renewed`."""
        self.era: object = None
        # The collector ends the watches of a cycle before its finalizers run, and they may call us.
        self._alive = weakref.ref(self, id)  # Only with a callback is it sure to die as early.
        self._retry_ns = 0  # When to try again, after a passing refusal.
        self._watched: dict[Watch, FileEdge | ListingEdge] = {}
        self._asked: list[Edge] = []
        self._cleared: dict[Basis, Clearable] = {}
        self._kept = kept  # Watches that a reload or a renewal will want.
        self.rest: StatGuard | None = (
            None  # It checks those dependencies and cleared calls by stat.
        )
        self.cwd = ""  # Where its relative paths start, if it has any.
        self.heard = -1  # The count of news at which all its watches were last quiet.
        self.refusals: dict[str, str] = {}  # By path as it is spelled: why stat is asked after all.

    def is_current(self) -> bool:
        """Tell whether its watches speak for this call."""
        if self.era is not era.current or (self._retry_ns and clock.steady_ns() > self._retry_ns):
            return False
        if not self._watched:
            return True
        if self.kernel.is_quiet() and self.kernel.news[0] == self.heard and self._alive():
            return not self.cwd or self.cwd == working_directory()
        look = Look()
        if not self._fits(look):
            return False
        if look.news != self.heard and not all(map(all, map(_bells_of, self._watched))):
            return False
        self.heard = look.news
        return True

    def proof(self) -> Proof | None:
        rest = self.rest.proof() if self.rest else Proof(self.era, ())
        if rest is None or rest.era is not self.era or self._retry_ns:
            return None
        if not self._watched:
            return rest
        return rest._replace(
            queue=(*self.kernel.for_the_front(), self.heard, os.fsencode(self.cwd), self._alive)
        )

    def renewed(self, graph: Basis) -> "Cover":
        new, look = Cover(), Look()
        new.era, new.kernel, new.heard = era.current, look.watches.listener.kernel, look.news
        if self._fits(look):
            new._watched, new.cwd, new._cleared = self._watched.copy(), self.cwd, self._cleared
            rung = [watch for watch in self._watched if not all(watch.bells)]
            new._add([*map(new._watched.pop, rung), *self._asked], look)
        else:
            bases = graph.bases()
            calls = (call for basis in bases if basis.calls for call in basis.calls.items())
            new._cleared = {basis: slot for basis, slot in calls if slot.voided > basis.began}
            new._add([edge for basis in bases for edge in basis.edges], look)
        if not PASSING.isdisjoint(new.refusals.values()):
            new._retry_ns = clock.steady_ns() + _RETRY_NS
        if new._asked or new._cleared:
            new.rest = StatGuard(tuple(new._asked), new._cleared)
        return new

    def __deepcopy__(self, memo: object) -> "Cover":
        return Cover()

    def _fits(self, look: Look) -> bool:
        is_alike = self.era is era.current and self.kernel is look.watches.listener.kernel
        return is_alike and look.news > 0 and self.cwd in ("", look.cwd) and self._alive() is self

    def _add(self, edges: Iterable[Edge], look: Look) -> None:
        self._kept = kept = list[Watch]()
        vouched: dict[str, FileRecord] = {}
        for edge in edges:
            if type(edge) is FileEdge:
                path = edge.path
                if vouched.get(path) is edge.record and not edge.always_digest:
                    continue  # As for a file of a tree, which is both declared and read.
            elif type(edge) is ListingEdge:
                path = edge.tree.root
            else:
                self._asked.append(edge)
                continue
            if path[0] != "/":
                self.cwd = look.cwd
            watch = _watch_for(edge, look)
            if watch.record is edge.record or _shows_the_same(watch, edge):
                self._watched[watch] = edge
                if type(edge) is FileEdge:
                    vouched[path] = edge.record
                continue
            self._asked.append(edge)
            if type(edge) is FileEdge and _has_trusted_mark(watch, edge):
                edge.record.state = "racy"  # It has other content, with no trace in stat.
                era.end()
            kept.append(watch)
            if watch.refusal:
                self.refusals[edge.describe().name] = watch.refusal


def _weight_of(path: str, watch: Watch) -> int:
    return bytes_to_hash(path, has_digest(try_stat(path)), watch.began)


def _hash_ahead(path: str) -> None:
    Look().file(path)


def _watch_for(edge: FileEdge | ListingEdge, look: Look) -> Watch:
    if edge.always_digest:
        return Watch((), None, refusal="always_digest is set")
    if isinstance(edge, FileEdge):
        return look.file(edge.path)
    found = try_io(look.listing, edge.tree)  # If that fails, the edge meets it too.
    return found if isinstance(found, Watch) else Watch((), None, refusal="it cannot be listed")


def _shows_the_same(watch: Watch, edge: FileEdge | ListingEdge) -> bool:
    if (now := watch.record) is None:
        return False
    if isinstance(edge, ListingEdge):
        return edge.record.matches(now.paths, now.problem)
    then = edge.record
    is_alike = (now.mark, now.problem) == (then.mark, then.problem) and not then.may_thaw
    return is_alike and (now.digest == then.digest or (not now.digest and then.is_trusted()))


def _has_trusted_mark(watch: Watch, edge: FileEdge) -> bool:
    return bool(watch.record) and edge.record.is_trusted() and watch.record.mark == edge.record.mark
