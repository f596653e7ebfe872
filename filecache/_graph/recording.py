"""Collecting the dependencies of a load while it runs."""

import functools
import re
from collections.abc import Callable, Collection, Hashable
from contextvars import ContextVar
from itertools import filterfalse
from operator import attrgetter
from typing import Any, ParamSpec, TypeVar

from .._base.interrupts import is_interruption, raise_if_interruption
from .._files.paths import ABSENT, working_directory
from .checker import Clearable
from .dependency import Dependency
from .dependency_set import DependencySet, Uncacheable
from .observer import Observer

P = ParamSpec("P")
R = TypeVar("R")

_CO_COROUTINE = 0x80  # As in `inspect`, which is slow to import.

_selects, _snapshot_of, _is_exact = map(attrgetter, ("selects", "snapshot", "is_exact"))

current_recording: ContextVar["Recording | None"] = ContextVar("filecache.load", default=None)


def active_recording() -> "Recording | None":
    # A task or thread that a loader started keeps its context after the load has ended.
    recording = current_recording.get()
    return recording if recording is not None and recording.is_open else None


def record(dep: Dependency, absence: Exception | None = None) -> None:
    """Add it to the running load. Raise the *absence* that it stands for, if any."""
    if recording := active_recording():
        recording.add(dep)
        recording.recorded_error = absence or recording.recorded_error
    if absence:
        raise absence


def interrupt_recording(error: BaseException | None = None) -> None:
    """A call of ours was cut short, and the loader may carry on without what it would record.

    So it is not cached, unless the cause of the *error* is among its dependencies.
    """
    if (recording := active_recording()) is None:
        return
    if error is None or is_interruption(error) or error is not recording.recorded_error:
        recording.uncacheable_reasons.append(Uncacheable.INTERRUPTED)


def records(function: Callable[P, R], repeatable: tuple[type, ...] = ()) -> Callable[P, R]:
    """For what adds to the current load: no exception may leave the load with half of it.

    So the load is not cached, unless the error is the recording's `recorded_error`.
    """

    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _CO_COROUTINE:
        raise TypeError("@records cannot guard an async function: call a plain one in a thread")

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
    """A `DependencySet` in the making. Threads that share its context may all add to it."""

    follower: Any = None  # What hears of the loader's own reads, if anything does.
    incidental: Collection[str] = ()
    recorded_error: Exception | None = None  # The last whose cause is among the dependencies.
    has_declared = False  # The loader has said what it depends on.
    needs_owner = False
    secrets: Collection[str] = ()  # The arguments of this call or an outer one, if that is secret.

    def __init__(
        self, observer: Observer, owner: object = None, outer: "Recording | None" = None
    ) -> None:
        self.observer, self.owner = observer, owner  # The owner is a method's instance.
        self.is_open, self.is_inner = True, outer is not None
        # Notes that last for one outermost load, and that all the loads within it share.
        self.shared: dict[Hashable, Any] = {} if outer is None else outer.shared
        # What a plug-in notes for this load and for those within it.
        self.inherited: tuple[Any, ...] = () if outer is None else outer.inherited
        self.calls: dict[DependencySet, Clearable] = {}
        self.uncacheable_reasons: list[Uncacheable] = []
        self.warnings: list[tuple[str, ...]] = []
        self.waits_for: dict[int, Recording] = {}  # For finding loads that need each other.
        self.callbacks: list[Callable[[], object]] = []  # Due once the outermost load has ended.
        self.instances: dict[int, object] = {}
        self.tentative: dict[Any, Dependency] = {}  # A plug-in may yet add these.
        self._dependencies: dict[Hashable, Dependency] = {}

    def add(self, dep: Dependency) -> None:
        if dep.is_exact:  # It says more than a declaration of the same version.
            self._dependencies[dep.identity()] = dep
        else:
            self._dependencies.setdefault(dep.identity(), dep)

    def has_dependencies(self) -> bool:
        return bool(self._dependencies or self.calls)

    def has_file(self, path: str) -> bool:
        return path in self.observer.read or self.observer.is_declared(path)

    def add_call(self, deps: DependencySet, slot: Clearable, instance: object) -> None:
        if deps.needs_owner and instance is self.owner:
            self.needs_owner = True
        elif deps.needs_owner:
            self.instances[id(instance)] = instance
        slot.is_inner = True
        self.calls[deps] = slot

    def add_selectors_of(self, deps: DependencySet) -> None:
        for dep in deps.selectors():
            self.add(dep)
        self.needs_owner |= deps.needs_owner
        self.instances.update(
            (id(each), each) for inner in deps.nested() for each in inner.instances
        )

    def so_far(self) -> DependencySet:
        added, matches = self._dependencies.copy().values(), self.observer.matches.copy()
        followed = self.tentative.copy().values() if self.is_open else ()
        dependencies, calls = (*added, *followed, *matches.values()), self.calls.copy()
        deps = DependencySet(dependencies, calls)
        deps.incidental, deps.matches = self.incidental or (), matches or deps.matches
        deps.cwd = working_directory() if self.observer.has_relative_path else ""
        deps.needs_owner = self.needs_owner
        deps.has_dependencies = not all(map(_snapshot_of, dependencies))
        deps.has_selectors = any(map(_selects, added))
        deps.has_inexact_selectors = not all(map(_is_exact, filter(_selects, added)))
        uncacheable_reasons, secrets = self.uncacheable_reasons.copy(), list[str]()
        for inner in calls:
            deps.has_dependencies |= inner.has_dependencies
            deps.has_selectors |= inner.has_selectors
            deps.has_inexact_selectors |= inner.has_inexact_selectors
            secrets += inner.secrets
            if inner.uncacheable and inner.uncacheable > Uncacheable.ITERATOR:
                # SWITCHED describes only the inner load. We are just uncached.
                uncacheable_reasons.append(min(inner.uncacheable, Uncacheable.INTERRUPTED))
            if inner.rerun_at_ns:  # One rerun, once the last file has settled.
                deps.rerun_at_ns = max(inner.rerun_at_ns, deps.rerun_at_ns or 0)
        deps.uncacheable = max(uncacheable_reasons) if uncacheable_reasons else None
        if self.secrets:  # Keep no others, since one may be a password that the key leaves out.
            names = " ".join(about.name for about, _ in deps.described()).lower()
            secrets += (each for each in self.secrets if each in names)
            given = " ".join(self.secrets)  # A path may have only a part of one.
            secrets += (word for word in set(re.findall(r"[\w+=-]{6,}", names)) if word in given)
        deps.secrets = frozenset(secrets) if secrets else ()
        deps.instances = tuple(self.instances.copy().values())
        return deps

    def finish(self) -> tuple[DependencySet, list[Dependency]]:
        """Return the set, and those to ask again, since the loader may have used another version.

        Those are inner loaders' choices of file, and what it was free to open itself.
        """
        deps = self.so_far()
        selectors = deps.selectors() if deps.has_inexact_selectors else ()  # That walks the graph.
        inexact = [*filterfalse(_is_exact, (*self._dependencies.copy().values(), *selectors))]
        unsure = self.observer.to_ask_again(inexact, deps)
        deps.own_checker = self.observer.checker_for(deps)
        return deps, unsure

    def close(self) -> None:
        """Let go of all that a lingering context would keep alive."""
        self.is_open = False
        self.owner = self.recorded_error = self.follower = None
        self.secrets = self.inherited = ()
        self._dependencies, self.tentative = {}, {}
        self.calls, self.shared, self.instances = {}, {}, {}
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
