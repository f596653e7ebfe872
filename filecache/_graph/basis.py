"""All that one run of a loader rested on, and the guard that a hit asks about it."""

import enum
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._base import clock
from .._base.interrupts import raise_unless_io_error
from .._files.freshness import Mark, mark_of
from .._files.paths import working_directory
from .edges import FileEdge, Reason, TreeEdge, ValueEdge

if TYPE_CHECKING:
    from .._events.cover import Cover


class Doubt(enum.IntEnum):
    """Why a result must not be served again, though its edges may hold. The graver is greater."""

    CHANGED = enum.auto()  # Something changed while it loaded.
    TRANSIENT_ERROR = enum.auto()  # It came of an error that says nothing about the content.
    UNREADABLE = enum.auto()  # A file or a folder could not be read. An edge says how it failed.
    UNCOMPARABLE = enum.auto()  # A function's answer cannot be compared, or it gave none.
    INTERRUPTED = enum.auto()  # A call that it made was cut short, so edges may be lacking.
    SWITCHED = enum.auto()  # Its own callable sources chose other files while it loaded.
    FAILED = enum.auto()  # The loader raised.


class Clearable(Protocol):
    is_cleared: bool


class InnerEdge(NamedTuple):
    """A call of another cached loader."""

    slot: Clearable  # Holding it keeps the inner value alive, and findable in its own table.
    basis: "Basis"
    instance: object  # Kept alive, if the inner basis has questions that refer to it weakly.


Leaf = FileEdge | TreeEdge | ValueEdge
Edge = Leaf | InnerEdge


class Era:
    """It ends whenever an inner entry is cleared, and with it every guard derived so far."""

    __slots__ = ("current",)

    def __init__(self) -> None:
        self.current = object()

    def end(self) -> None:
        self.current = object()


era = Era()


class Guard:
    """A graph of edges, flattened: each distinct question once, the mere stats first."""

    __slots__ = ("era", "marks", "others", "refusal", "stat_only_era")

    def __init__(self, derived_in: object) -> None:
        self.era = derived_in
        self.refusal: Reason | None = None
        self.marks: tuple[tuple[str, Mark], ...] = ()
        self.others: tuple[Leaf, ...] = ()
        self.stat_only_era: object = None  # The era, if `marks` is all there is to ask.

    def flatten(self, edges: Iterable[Edge]) -> None:
        marks: dict[tuple[str, Mark], None] = {}
        others: dict[Hashable, Leaf] = {}
        for edge in edges:
            if isinstance(edge, InnerEdge):
                if edge.slot.is_cleared:
                    self.refusal = Reason("cleared")
            elif type(edge) is FileEdge and (mark := edge.trusted_mark()):
                marks[edge.path, mark] = None
            else:
                others.setdefault(edge.identity(), edge)
        self.marks, self.others = tuple(marks), tuple(others.values())


_NOT_DERIVED = Guard(None)


class Basis:
    """The edges of one load, in the order in which they came about."""

    __slots__ = (
        *("cover", "cwd", "doubt", "edges", "guard", "is_last_good", "needs_owner", "rerun_at_ns"),
        *("maker", "site", "tolerant_site"),
    )

    def __init__(self, edges: tuple[Edge, ...], cwd: str, doubt: Doubt | None) -> None:
        self.edges = edges
        self.cwd = cwd
        self.doubt = doubt
        self.rerun_at_ns: int | None = None  # See `freshness.rerun_time`.
        self.needs_owner = False  # Some question refers weakly to the method's instance.
        self.tolerant_site: str | None = None  # For the audit: its name, if it has keep_last_on.
        self.site: Callable[[], Any] | None = None  # For the store: a weak reference to it.
        self.maker: object = None  # For the store: the code that the loader ran.
        self.is_last_good = False  # Its load failed, and an older value stands in.
        self.guard = _NOT_DERIVED
        self.cover: Cover | None = None  # With kernel_events, it stands in for the guard.

    def change(self, since: int) -> Reason | None:
        """Say why a call that began at the moment *since* cannot be served from this, if so."""
        if self.doubt is not None:
            return Reason("doubt")
        change = self.changed_edge(since)
        if (
            change is None
            and self.rerun_at_ns is not None
            and clock.steady_ns() >= self.rerun_at_ns
        ):
            return Reason("rerun")
        return change

    def changed_edge(self, since: int) -> Reason | None:
        guard = self.guard if self.guard.era is era.current else self.current_guard()
        if guard.refusal is not None:
            return guard.refusal
        try:
            for path, mark in guard.marks:
                if mark_of(os.stat(path)) != mark:
                    return Reason("edit", path)
        except OSError as error:
            raise_unless_io_error(error)
            return Reason("edit", path)
        for edge in guard.others:
            if (change := edge.change(since)) is not None:
                return change
            if type(edge) is FileEdge and edge.record.state == "settled" and edge.trusted_mark():
                self.guard = _NOT_DERIVED  # From now on a stat will do for it.
        return None

    def current_guard(self) -> Guard:
        if (guard := self.guard).era is era.current:
            return guard
        if self.cover is not None:
            cover = self.cover = self.cover.renewed(self)
            if cover.guard is not None:
                return cover.guard
        guard = Guard(era.current)  # Before the walk, so that a clear during it is not lost.
        edges = self.edges
        if len(edges) == 1 and type(only := edges[0]) is FileEdge and (mark := only.trusted_mark()):
            guard.marks = ((only.path, mark),)  # As for each file of a tree.
        else:
            guard.flatten(edge for _, edge in self.walk())
        if not (guard.others or guard.refusal or self.doubt or self.rerun_at_ns):
            guard.stat_only_era = guard.era
        self.guard = guard
        return guard

    def walk(self) -> Iterator[tuple["Basis", Edge]]:
        """Yield every edge at any depth, with the basis that has it. Each basis is entered once."""
        stack, entered = [(self, iter(self.edges))], set()
        while stack:
            basis, edges = stack[-1]
            for edge in edges:
                yield basis, edge
                if type(edge) is InnerEdge and (inner := edge.basis) not in entered:
                    entered.add(inner)
                    if len(inner.edges) != 1 or type(only := inner.edges[0]) is InnerEdge:
                        stack.append((inner, iter(inner.edges)))
                        break
                    yield inner, only  # As for each file of a tree.
            else:
                stack.pop()

    def has_leaves(self) -> bool:
        return any(type(edge) is not InnerEdge for _, edge in self.walk())

    def files(self) -> dict[str, FileEdge]:
        """Return the files at any depth, by absolute path. Of several edges, the strictest."""
        found: dict[str, FileEdge] = {}
        for basis, edge in self.walk():
            if type(edge) is FileEdge:
                path = os.path.join(basis.cwd, edge.path)
                if path not in found or edge.always_digest >= found[path].always_digest:
                    found[path] = edge
        return found

    def questions(self) -> list[ValueEdge]:
        found = {edge.identity(): edge for _, edge in self.walk() if type(edge) is ValueEdge}
        return list(found.values())

    def has_same_answers(self) -> bool:
        return not any(edge.change(clock.moment()) for edge in self.questions())

    def has_same_directory(self) -> bool:
        """Tell whether the relative paths among the edges still start where they did."""
        cwd = working_directory()
        return all(
            os.path.isabs(edge.path if isinstance(edge, FileEdge) else edge.tree.root)
            for basis, edge in self.walk()
            if basis.cwd != cwd and isinstance(edge, FileEdge | TreeEdge)
        )

    def summary(self) -> str:
        """Name the files, for a message."""
        names = [repr(edge.path) for edge in self.files().values()]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        return (", ".join(names[:3]) or "no file") + more
