"""Collecting the edges of a load while it runs."""

import functools
from collections.abc import Callable, Collection, Hashable
from contextvars import ContextVar
from itertools import filterfalse
from operator import attrgetter
from typing import Any, ParamSpec, TypeVar

from .._base.interrupts import is_interruption, raise_if_interruption
from .._files.paths import ABSENT, working_directory
from .basis import Basis, Doubt
from .edge import Edge
from .guard import Clearable
from .observer import Observer

P = ParamSpec("P")
R = TypeVar("R")

_selects, _snapshot_of, _is_exact = map(attrgetter, ("selects", "snapshot", "is_exact"))

current_recording: ContextVar["Recording | None"] = ContextVar("filecache.load", default=None)


def active_recording() -> "Recording | None":
    # A task or thread that a loader started keeps its context after the load has ended.
    recording = current_recording.get()
    return recording if recording is not None and recording.is_open else None


def record(edge: Edge, absence: Exception | None = None) -> None:
    """Make the running load depend on *edge*. Raise the *absence* that it stands for, if any."""
    if recording := active_recording():
        recording.add(edge)
        recording.recorded_error = absence or recording.recorded_error
    if absence:
        raise absence


def interrupt_recording(error: BaseException | None = None) -> None:
    """A call of ours was cut short, and the loader may carry on without the edges it would add.

    There is no doubt about an *error* whose cause is among the edges.
    """
    if (recording := active_recording()) is None:
        return
    if error is None or is_interruption(error) or error is not recording.recorded_error:
        recording.doubts.append(Doubt.INTERRUPTED)


def records(function: Callable[P, R], repeatable: tuple[type, ...] = ()) -> Callable[P, R]:
    """For what adds to the current load: no exception may leave the load with half of it.

    So the load is not cached, unless the error is the recording's `recorded_error`.
    """

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            if type(error) not in repeatable or is_interruption(error):
                interrupt_recording(error)
            raise

    return guarded


def records_files(function: Callable[P, R]) -> Callable[P, R]:
    """The same files and arguments would raise these errors again. They match by exact type."""
    return records(
        function, (*ABSENT, UnicodeError, UnicodeDecodeError, RuntimeError, TypeError, ValueError)
    )


class Recording:
    """A basis in the making. Threads that share its context may all add to it."""

    follower: Any = None  # What hears of the loader's own reads, if anything does.
    incidental: Collection[str] = ()
    recorded_error: Exception | None = None  # The last whose cause is among the dependencies.
    has_declared = False  # The loader has said what it depends on.
    needs_owner = False

    def __init__(
        self, observer: Observer, owner: object = None, outer: "Recording | None" = None
    ) -> None:
        self.observer, self.owner = observer, owner  # The owner is a method's instance.
        self.is_open, self.is_inner = True, outer is not None
        # Notes that last for one outermost load, and that all the loads within it share.
        self.shared: dict[Hashable, Any] = {} if outer is None else outer.shared
        self.calls: dict[Basis, Clearable] = {}
        self.doubts: list[Doubt] = []
        self.warnings: list[tuple[str, ...]] = []
        self.waits_for: dict[int, Recording] = {}  # For finding loads that need each other.
        self.callbacks: list[Callable[[], object]] = []  # Due once the outermost load has ended.
        self.instances: dict[int, object] = {}
        self.tentative: dict[Any, Edge] = {}  # A plug-in has found these, and may yet add them.
        self._edges: dict[Hashable, Edge] = {}

    def add(self, edge: Edge) -> None:
        if edge.is_exact:  # It says more than a declaration of the same version.
            self._edges[edge.identity()] = edge
        else:
            self._edges.setdefault(edge.identity(), edge)

    def has_edges(self) -> bool:
        return bool(self._edges or self.calls)

    def has_file(self, path: str) -> bool:
        return path in self.observer.read or self.observer.is_declared(path)

    def add_call(self, basis: Basis, slot: Clearable, instance: object) -> None:
        if basis.needs_owner and instance is self.owner:
            self.needs_owner = True
        elif basis.needs_owner:
            self.instances[id(instance)] = instance
        slot.is_inner = True
        self.calls[basis] = slot

    def add_selectors_of(self, basis: Basis) -> None:
        for edge in basis.selectors():
            self.add(edge)
        self.needs_owner |= basis.needs_owner
        self.instances.update(
            (id(each), each) for inner in basis.bases() for each in inner.instances
        )

    def so_far(self) -> Basis:
        added, matches = self._edges.copy().values(), self.observer.matches.copy()
        followed = self.tentative.copy().values() if self.is_open else ()
        basis = Basis(edges := (*added, *followed, *matches.values()), calls := self.calls.copy())
        basis.incidental, basis.matches = self.incidental or (), matches or basis.matches
        basis.cwd = working_directory() if self.observer.has_relative_path else ""
        basis.needs_owner, basis.has_edges = self.needs_owner, not all(map(_snapshot_of, edges))
        basis.has_selectors = any(map(_selects, added))
        doubts = self.doubts.copy()
        for inner in calls:
            basis.has_edges |= inner.has_edges
            basis.has_selectors |= inner.has_selectors
            if inner.doubt and inner.doubt > Doubt.ITERATOR:
                # SWITCHED describes only the inner load. We are just uncached.
                doubts.append(min(inner.doubt, Doubt.INTERRUPTED))
            if inner.rerun_at_ns:  # One rerun, once the last file has settled.
                basis.rerun_at_ns = max(inner.rerun_at_ns, basis.rerun_at_ns or 0)
        basis.doubt = max(doubts) if doubts else None
        basis.instances = tuple(self.instances.copy().values())
        return basis

    def finish(self) -> tuple[Basis, list[Edge]]:
        """Return the basis, and the edges to ask again: the loader may have used another version.

        Those are inner loaders' choices of file, and what it was free to open itself.
        """
        basis = self.so_far()
        inexact = [*filterfalse(_is_exact, (*self._edges.copy().values(), *basis.selectors()))]
        unsure = self.observer.to_ask_again(inexact, basis)
        basis.own_guard = self.observer.guard_for(basis)
        return basis, unsure

    def close(self) -> None:
        """Let go of all that a lingering context would keep alive."""
        self.is_open = False
        self.owner = self.recorded_error = self.follower = None
        self._edges, self.calls, self.shared, self.instances, self.tentative = {}, {}, {}, {}, {}
        self.observer = Observer()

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
