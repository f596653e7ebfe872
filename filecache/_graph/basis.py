"""All that one run of a loader rested on."""

import enum
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from .._base import clock
from .._base.text import some_of
from .._files.paths import working_directory
from .edge import Description, Edge, Reason
from .guard import Clearable, Guard, StatGuard


class Doubt(enum.IntEnum):
    """Why a result must not be served again, though its edges may hold. The graver is greater."""

    ITERATOR = enum.auto()  # Its one caller uses it up. That is no matter to an outer load.
    CHANGED = enum.auto()  # Something changed while it loaded.
    TRANSIENT_ERROR = enum.auto()  # It came of an error that says nothing about the content.
    UNREADABLE = enum.auto()  # A file or a folder could not be read. An edge says how it failed.
    UNCOMPARABLE = enum.auto()  # A function or a source gave no answer, or one with no ``==``.
    UNFOLLOWED = enum.auto()  # It may have read files in a way that we cannot see.
    INTERRUPTED = enum.auto()  # A call that it made was cut short, so edges may be lacking.
    SWITCHED = enum.auto()  # What picks its data changed while it loaded.


class Author(NamedTuple):
    """The site whose load a basis describes."""

    name: str
    site: Callable[[], Any]  # A weak reference.
    keeps_last: bool


class Spell(NamedTuple):
    """A time in which loads raise, and an older value stands in."""

    error: str
    since: float  # As `time.time` gives it.
    suspects: dict[str, str]  # What has changed since the last good load: names and paths.


_NO_MATCHES: Mapping[str, Any] = {}


class Basis(StatGuard):
    """The dependencies of one load, and through its `calls` those of the inner loaders."""

    calls: "dict[Basis, Clearable]"  # Holding a slot keeps its value alive, and findable.
    matches: Mapping[str, Any] = _NO_MATCHES  # The dependencies on the files of its trees.
    incidental: Collection[str] = ()  # The files that a library chose to open.
    own_guard: Guard | None = None  # If an option has a quicker way than to ask everything.
    cwd = ""  # Where its relative paths start, if it has any.
    doubt: Doubt | None = None
    warnings: Collection[tuple[str, ...]] = ()  # Each has a code, a cause and perhaps a remedy.
    rerun_at_ns: int | None = None  # See `freshness.rerun_time`.
    has_edges = has_selectors = False  # At any depth.
    needs_owner = False  # Some dependency refers weakly to the method's instance.
    instances: tuple[object, ...] = ()  # Those that the inner loads need.
    author = Author("a loader", lambda: None, False)
    maker: object = None  # What a plug-in knows of the code that ran.
    error: str | None = None  # The name of what its load raised.
    began = 0  # The moment.
    spell: Spell | None = None  # If its load raised, and an older value stands in.

    @property
    def guard(self) -> Guard:
        return self.own_guard or self

    def change(self, since: int) -> Reason | None:
        """Say why a call that began at the moment *since* cannot be served from this, if so."""
        if self.doubt is not None:
            return Reason("doubt")
        reason = (self.own_guard or self).check(since)
        if self.rerun_at_ns and not reason and clock.steady_ns() >= self.rerun_at_ns:
            return Reason("rerun")
        return reason

    def bases(self, matters: "Callable[[Basis], object]" = bool) -> "list[Basis]":
        """This one and the inner ones at any depth, each once, as far as each *matters*."""
        found, seen = [self], {self}
        for basis in found:  # It grows.
            if basis.calls:
                found += (
                    new := [each for each in basis.calls if each not in seen and matters(each)]
                )
                seen.update(new)
        return found

    def all_edges(self) -> list[Edge]:
        return [edge for basis in self.bases() for edge in basis.edges]

    def described(self) -> Iterator[tuple[Description, str]]:
        """Yield each edge's description, at any depth, with its absolute path or else its name."""
        for basis in self.bases():
            for about in (edge.describe() for edge in basis.edges):
                yield about, os.path.join(basis.cwd if about.local_path else "", about.name)

    def selectors(self) -> list[Edge]:
        if not self.has_selectors:
            return []
        bases = self.bases(attrgetter("has_selectors"))
        found = {edge.identity(): edge for basis in bases for edge in basis.edges if edge.selects}
        return list(found.values())

    def has_same_answers(self, since: int) -> bool:
        return not any(edge.change(since) for edge in self.selectors())

    def has_same_directory(self) -> bool:
        """Tell whether the relative paths among the edges still start where they did."""
        return {basis.cwd for basis in self.bases()} <= {"", working_directory()}

    def summary(self) -> str:
        """Name the files, for a message."""
        names = {path: about.name for about, path in self.described() if about.kind == "file"}
        return some_of(names.values()) or "no file"
