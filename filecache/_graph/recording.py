"""Collecting the edges of a load while it runs."""

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from .._base import clock
from .._base.interrupts import (
    io_error_name,
    is_interruption,
    raise_if_interruption,
    raise_unless_io_error,
)
from .._files.content import DIRECTORY, MISSING
from .._files.freshness import SETTLE_NS, FileRecord, examine_file, problem_record, rerun_time
from .._files.paths import ABSENT, working_directory
from .._files.trees import TreeRecord, examine_tree
from .._files.version import try_stat
from .._files.walk import Folder, Tree
from .basis import Basis, Clearable, Doubt, Edge, InnerEdge, Leaf
from .edges import FileEdge, TreeEdge, ValueEdge

if TYPE_CHECKING:
    from .._events.lookout import Lookout

P = ParamSpec("P")
R = TypeVar("R")

# What the same files and arguments would raise again. Matched by exact type.
_REPEATABLE = (*ABSENT, UnicodeError, UnicodeDecodeError, RuntimeError, TypeError, ValueError)
_SHARED_BY_ALL_ABSENT_FILES = set(map(problem_record, MISSING))

current_recording: ContextVar["Recording | None"] = ContextVar("filecache.load", default=None)


def active_recording() -> "Recording | None":
    # A task or thread that a loader started keeps its context after the load has ended.
    recording = current_recording.get()
    return recording if recording is not None and recording.is_open else None


def interrupt_recording(error: BaseException | None = None) -> None:
    """A call of ours was cut short, and the loader may carry on without the edges it would add.

    There is no doubt about an *error* whose cause is among the edges.
    """
    if (recording := active_recording()) is None:
        return
    if error is None or is_interruption(error) or error is not recording.recorded_error:
        recording.doubts.append(Doubt.INTERRUPTED)


def records(function: Callable[P, R]) -> Callable[P, R]:
    """For what adds to the current load: no exception may leave the load with half of it."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            if type(error) not in _REPEATABLE or is_interruption(error):
                interrupt_recording(error)
            raise

    return guarded


def find_lookout(kernel_events: bool) -> "type[Lookout] | None":
    """Load the code for kernel events, if they are asked for and this system has them."""
    if kernel_events:
        try:
            from .._events.lookout import Lookout
        except (ImportError, OSError) as error:
            raise_if_interruption(error)
        else:
            return Lookout
    return None


class Recording:
    """The edges of a load in progress. Threads that share its context may all add to it."""

    def __init__(
        self, always_digest: bool, owner: object = None, lookout: "type[Lookout] | None" = None
    ) -> None:
        self.always_digest = always_digest
        self.lookout = None if lookout is None else lookout()
        self.owner = owner  # The instance, if the loader is a method.
        self.is_open = True
        self.doubts: list[Doubt] = []
        self.recorded_error: Exception | None = None  # The last whose cause is among the edges.
        outer = active_recording()
        self.is_inner = outer is not None
        # Notes that last for one outermost load, and that all the loads within it share.
        self.shared: dict[Hashable, Any] = {} if outer is None else outer.shared
        self.waits_for: dict[int, Recording] = {}  # For finding loads that need each other.
        self.callbacks: list[Callable[[], None]] = []  # Due once the outermost load has ended.
        self._edges: dict[Hashable, Edge] = {}
        self._named: set[str] = set()  # Files declared one by one.
        self._listed: set[TreeRecord] = set()  # Trees whose files are among the edges.
        self._needs_owner = self._has_relative_path = False
        # What the loader was told to expect, and when a rerun is due if it opens that itself.
        self._declared: dict[FileEdge | TreeEdge, int | None] = {}

    def declare_trees(self, sources: Iterable[str | Tree], since: int) -> list[str]:
        """Depend on the trees among *sources*. Return all the files, for `declare_files`."""
        paths: list[str] = []
        for source in sources:
            if isinstance(source, str):
                paths.append(source)
                self._named.add(source)
                continue
            try:
                record = self.add_listing(source, since, is_declared=True)
                self._listed.add(record)
                paths += record.paths
            except OSError as error:  # The loader meets it too, and decides what it means.
                raise_unless_io_error(error)
        return paths

    def add_files(self, paths: Sequence[str], since: int) -> Iterator[FileEdge]:
        """Depend on each as it is now, and yield its edge."""
        always_digest = self.always_digest
        known = self.lookout.files(paths) if self.lookout else [None] * len(paths)
        for path, edge in zip(paths, known, strict=True):
            if edge is None:
                record = examine_file(path, try_stat(path), always_digest, since)
                self._add_file(edge := FileEdge(path, record, always_digest, was_read=False))
            else:
                self._has_relative_path |= path[0] != "/"
                self._edges.setdefault(edge.identity(), edge)
            yield edge

    def declare_files(self, paths: Sequence[str], since: int) -> None:
        """Depend on files that the loader may be about to open itself."""
        long_ago = clock.steady_ns() - SETTLE_NS
        for edge in self.add_files(paths, since):
            record = edge.record
            if record.problem == DIRECTORY:
                raise directory_error(edge.path)
            is_new = record.seen_ns > long_ago and record.state == "racy" and not edge.always_digest
            self._declared[edge] = rerun_time(record) if is_new else None

    def list_tree(self, tree: Tree) -> TreeRecord:
        """Depend on exactly this listing of *tree*, and on the files in it."""
        since = clock.moment()
        record = self.add_listing(tree, since)
        if record not in self._listed:
            self.declare_files(record.paths, since)
            self._listed.add(record)
        return record

    def add_listing(self, tree: Tree | Folder, since: int, is_declared: bool = False) -> TreeRecord:
        if not tree.root.startswith(os.sep):
            self._has_relative_path = True
        try:
            record = self.lookout.listing(tree) if self.lookout else None
            record = record or examine_tree(tree, self.always_digest, since)
        except (OSError, ValueError) as error:
            self.doubts.append(Doubt.UNREADABLE)
            self.add_answer(_listing_error, (tree,), {}, io_error_name(error))
            self.recorded_error = error
            raise
        edge = TreeEdge(tree, record, self.always_digest, was_read=not is_declared)
        self._add(edge)
        if is_declared:
            self._declared[edge] = None
        return record

    def add_read(self, path: str, record: FileRecord) -> None:
        self._add_file(FileEdge(path, record, self.always_digest, was_read=True))

    def add_leaf(self, edge: Leaf) -> None:
        """Add one that has just been found to hold."""
        if isinstance(edge, ValueEdge):
            self.add_value_edge(edge)
        elif isinstance(edge, FileEdge):
            self._add_file(edge)
        else:
            self._has_relative_path |= not os.path.isabs(edge.tree.root)
            self._add(edge)

    def add_answer(
        self,
        function: Callable[..., object],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        answer: object,
        instance: object = None,
    ) -> None:
        self.add_value_edge(ValueEdge(function, args, kwargs, answer, instance, self.owner))

    def add_value_edge(self, edge: ValueEdge) -> None:
        if edge.needs_owner:
            self._needs_owner = True
        self._edges.setdefault(edge.identity(), edge)

    def add_inner(self, slot: Clearable, basis: Basis, instance: object) -> None:
        if basis.doubt is not None:  # SWITCHED describes only the inner load. We are just uncached.
            self.doubts.append(min(basis.doubt, Doubt.INTERRUPTED))
        if basis.needs_owner and instance is self.owner:
            self._needs_owner = True
        is_kept = basis.needs_owner and instance is not self.owner
        self._edges[basis] = InnerEdge(slot, basis, instance if is_kept else None)

    def so_far(self) -> Basis:
        edges = tuple(self._edges.copy().values())
        cwd = working_directory() if self._has_relative_path else ""
        basis = Basis(edges, cwd, max(self.doubts) if self.doubts else None)
        basis.needs_owner = self._needs_owner
        return basis

    def finish(self) -> tuple[Basis, list[Leaf]]:
        """Return the basis, and the edges that may not be what the loader really used.

        Those are inner loaders' choices of file, and what it was free to open itself.
        """
        self.is_open = False
        basis, declared = self.so_far(), self._declared.copy()
        if self.lookout is not None:
            basis.cover = self.lookout.cover()
        if not declared and len(basis.edges) == 1 and type(basis.edges[0]) is FileEdge:
            return basis, []  # One read, as for each file of a tree.
        read: set[object] = set()
        unsure: dict[Hashable, Leaf] = {}
        for _, edge in basis.walk():
            if isinstance(edge, ValueEdge):
                if edge.name is None:  # Otherwise the loader was given that very answer.
                    unsure[edge.identity()] = edge
            elif not isinstance(edge, InnerEdge) and edge.was_read:
                read.add(edge.record)
        read -= _SHARED_BY_ALL_ABSENT_FILES
        reruns = _inner_reruns(basis)
        unwatched = declared if self.lookout is None else set(self.lookout.unwatched(declared))
        for edge, rerun_at_ns in declared.items():
            # Within its tick, a write whose event is still to come might leave no other trace.
            if edge not in unwatched and (rerun_at_ns is None or edge.record in read):
                continue
            if edge.record not in read:
                unsure[edge.identity()] = edge
                reruns.append(rerun_at_ns)
            # It may have opened the file as well. A tree's files get a stat, not a third hash.
            elif isinstance(edge, FileEdge) and edge.path in self._named:
                unsure[edge.identity()] = edge
            elif basis.doubt is None and edge.change(since=-1):
                basis.doubt = Doubt.CHANGED
        # One rerun, once the last file has settled.
        basis.rerun_at_ns = max(filter(None, reruns), default=None)
        return basis, list(unsure.values())

    def settle_by_events(self, basis: Basis) -> None:
        """Once the unsure edges have held: a file that made no event did not go A, B, A."""
        if self.lookout is None or basis.doubt is not None:
            return
        young = (edge for edge, rerun_at_ns in self._declared.copy().items() if rerun_at_ns)
        if basis.rerun_at_ns and not self.lookout.unwatched(young):
            basis.rerun_at_ns = max(filter(None, _inner_reruns(basis)), default=None)
        basis.current_guard()  # Now, so that not even the first hit has anything to hash.

    def close(self) -> None:
        """Let go of all that a lingering context would keep alive."""
        self.is_open = False
        self.owner = self.recorded_error = self.lookout = None
        self._edges, self._declared, self._listed, self.shared = {}, {}, set(), {}

    def run_callbacks(self) -> None:
        """Run them, or hand them to the outer load: one may block, and must hold nobody up."""
        while self.callbacks:
            try:
                callback = self.callbacks.pop(0)
            except IndexError as error:  # Another thread took it.
                raise_if_interruption(error)
                return
            if outer := active_recording():
                outer.callbacks.append(callback)
                if not outer.is_open:  # It ended just now, in another thread.
                    outer.run_callbacks()
            else:
                callback()

    def _add_file(self, edge: FileEdge) -> None:
        if not edge.path.startswith(os.sep):
            self._has_relative_path = True
        if edge.is_unreadable():
            self.doubts.append(Doubt.UNREADABLE)
        self._add(edge)

    def _add(self, edge: FileEdge | TreeEdge) -> None:
        if edge.was_read:  # It says more than a declaration of the same version.
            self._edges[edge.identity()] = edge
        else:
            self._edges.setdefault(edge.identity(), edge)


def _listing_error(tree: Tree | Folder) -> str:
    try:
        examine_tree(tree, True, clock.moment())
    except (OSError, ValueError) as error:
        return io_error_name(error)
    return ""


def _inner_reruns(basis: Basis) -> list[int | None]:
    return [edge.basis.rerun_at_ns for edge in basis.edges if type(edge) is InnerEdge]


def directory_error(path: str) -> ValueError:
    return ValueError(
        f"{path!r} is a directory: write Glob({path!r}, '**/*') to watch its files, "
        f"or call list_dir({path!r}) to depend on the names in it"
    )
