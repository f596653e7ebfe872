"""All that one run of a loader depended on."""

import enum
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from .._base import clock
from .._base.text import masked, some_of
from .._files.paths import working_directory
from .checker import Checker, Clearable, StatChecker
from .dependency import Dependency, Description, Reason


class Uncacheable(enum.IntEnum):
    """Why a result must not be served again, though nothing has changed. The graver is greater."""

    ITERATOR = enum.auto()  # Its one caller uses it up. That is no matter to an outer load.
    CHANGED = enum.auto()  # Something changed while it loaded.
    TRANSIENT_ERROR = enum.auto()  # It came of an error that says nothing about the content.
    UNREADABLE = enum.auto()  # A file or a folder could not be read.
    UNCOMPARABLE = enum.auto()  # A function or a source gave no answer, or one with no ``==``.
    UNFOLLOWED = enum.auto()  # It may have read files in a way that we cannot see.
    INTERRUPTED = enum.auto()  # A call that it made was cut short, so dependencies may be lacking.
    SWITCHED = enum.auto()  # What picks its data changed while it loaded.


class SiteRef(NamedTuple):
    """The site whose load a dependency set describes."""

    name: str
    site: Callable[[], Any]  # A weak reference.
    keeps_last: bool


class Fallback(NamedTuple):
    """A time in which loads raise, and an older value stands in."""

    error: str
    since: float  # As `time.time` gives it.
    suspects: dict[str, str]  # What has changed since the last good load: names and paths.


_NO_MATCHES: Mapping[str, Any] = {}


class DependencySet(StatChecker):
    """The dependencies of one load, and through its `calls` those of the inner loaders."""

    calls: "dict[DependencySet, Clearable]"  # Holding a slot keeps its value alive, and findable.
    matches: Mapping[str, Any] = _NO_MATCHES  # The dependencies on the files of its trees.
    incidental: Collection[str] = ()  # The files that a library chose to open.
    unused: Collection[str] = ()  # Missing sources that the loader was not seen to look for.
    own_checker: Checker | None = None  # If an option has a quicker way than to ask everything.
    cwd = ""  # Where its relative paths start, if it has any.
    uncacheable: Uncacheable | None = None
    warnings: Collection[tuple[str, ...]] = ()  # Each has a code, a cause and perhaps a remedy.
    rerun_at_ns: int | None = None  # See `freshness.rerun_time`.
    has_dependencies = has_selectors = has_inexact_selectors = False  # At any depth.
    needs_owner = False  # Some dependency refers weakly to the method's instance.
    instances: tuple[object, ...] = ()  # Those that the inner loads need.
    site_ref = SiteRef("a loader", lambda: None, False)
    provenance: object = None  # What a plug-in knows of the code that ran.
    error: str | None = None  # The name of what its load raised.
    is_callers_fault = False  # That error is about a name that the caller gave.
    began = 0  # The moment.
    ended = 0.0  # As `time.time` gives it.
    secrets: Collection[str] = ()  # Arguments of a secret site that are in its paths, at any depth.
    fallback: Fallback | None = None  # If its load raised, and an older value stands in.

    @property
    def checker(self) -> Checker:
        return self.own_checker or self

    def change(self, since: int) -> Reason | None:
        """Say why a call that began at the moment *since* cannot be served from this, if so."""
        if self.uncacheable is not None:
            return Reason("uncacheable")
        reason = (self.own_checker or self).check(since)
        if self.rerun_at_ns and not reason and clock.steady_ns() >= self.rerun_at_ns:
            return Reason("rerun")
        return reason

    def nested(self, matters: "Callable[[DependencySet], object]" = bool) -> "list[DependencySet]":
        """This one and the inner ones at any depth, each once, as far as each *matters*."""
        found, seen = [self], {self}
        for deps in found:  # It grows.
            if deps.calls:
                new = [each for each in deps.calls if each not in seen and matters(each)]
                found += new
                seen.update(new)
        return found

    def all_dependencies(self) -> list[Dependency]:
        return [dep for deps in self.nested() for dep in deps.dependencies]

    def described(self) -> Iterator[tuple[Description, str]]:
        """Yield each description, at any depth, with its absolute path or else its name."""
        for deps in self.nested():
            for about in (dep.describe() for dep in deps.dependencies):
                yield about, os.path.join(deps.cwd if about.local_path else "", about.name)

    def selectors(self) -> list[Dependency]:
        if not self.has_selectors:
            return []
        nested = self.nested(attrgetter("has_selectors"))
        found = {dep.identity(): dep for deps in nested for dep in deps.dependencies if dep.selects}
        return list(found.values())

    def has_same_answers(self, since: int) -> bool:
        return not any(dep.change(since) for dep in self.selectors())

    def has_same_directory(self) -> bool:
        """Tell whether the relative paths among the dependencies still start where they did."""
        return {deps.cwd for deps in self.nested()} <= {"", working_directory()}

    def mask(self, text: str) -> str:
        """Hide the secrets in a *text* that names its files."""
        forms = {form for each in self.secrets for form in (each, repr(f'{each}"')[1:-2])}
        return masked(text, [each for each in forms if each in text.lower()])

    def summary(self) -> str:
        """Name the files, for a message."""
        names = {path: about.name for about, path in self.described() if about.kind == "file"}
        return self.mask(some_of(names.values())) or "no file"
