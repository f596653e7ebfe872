"""The dependencies on what picks a loader's data: the program's state and its settings."""

import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from hashlib import sha256
from typing import Any

from .._base.interrupts import try_foreign
from .._base.snapshot import MISSING, Lookup, Snapshot
from .._cache.data import PLAIN
from .._cache.load import Load
from .._cache.site import Site
from .._files.paths import working_directory
from .._graph.dependency import Dependency, Description, Reason
from .names import EVERY, DictKey
from .state import Reach, StatePart

# No variable can have such a name.
ENVIRONMENT, WORKING_DIRECTORY = "=environment", "=working directory"

_environ: Any = sys.modules["os"].environ
# A site's latest, while some entry has it. Most loads find that it still holds.
_latest = weakref.WeakKeyDictionary[Site, "Callable[[], StateDependency | None]"]()


class SettingDependency(Dependency):
    """One environment variable, or `ENVIRONMENT` or `WORKING_DIRECTORY`, as it is now."""

    saved_as = "setting"
    selects = is_exact = True
    snapshot: Snapshot

    def __init__(self, name: str) -> None:
        self.name = name
        if name == WORKING_DIRECTORY:
            lookup = Lookup(working_directory, (), working_directory(), is_like=str.__eq__)
        elif name == ENVIRONMENT:
            lookup = Lookup(dict.__eq__, (_environ._data, _environ._data.copy()), True)
        else:
            args = (_environ._data, _environ.encodekey(name), MISSING)
            lookup = Lookup(dict.get, args, dict.get(*args), is_like=lambda a, b: bool(a == b))
        self.snapshot = Snapshot.of([lookup])

    def identity(self) -> Hashable:
        return self.name, self.content()

    def change(self, since: int) -> Reason | None:
        return None if self.snapshot.holds() else Reason("state", self.describe().name)

    def content(self) -> Hashable:
        _, args, expected, *_ = self.snapshot.lookups[0]
        if self.name == ENVIRONMENT:
            return tuple(sorted(args[1].items()))
        return (None if expected is MISSING else expected,)

    def describe(self) -> Description:
        return Description(
            "variable", f"the {self.name[1:]}" if self.name[:1] == "=" else f"${self.name}"
        )

    @classmethod
    def restore(cls, saved: Any) -> Dependency:
        if (dep := cls(saved[0])).save() != saved:
            raise LookupError(dep.describe().name)
        return dep

    def save(self) -> list[str]:
        return [self.name, sha256(repr(self.content()).encode()).hexdigest()]


class StateDependency(Dependency):
    selects = is_exact = True
    snapshot: Snapshot

    def __init__(self, parts: dict[tuple[int, Hashable], StatePart]) -> None:
        self.parts = parts
        self.connections: list[object] = []
        self.outputs: set[Hashable] = set()
        self.code: object = None  # The loader's, if other loads of it may use this dependency.
        self.snapshot = Snapshot.of(
            (lookup for part in parts.values() for lookup in part.lookups),
            (content for part in parts.values() for content in part.contents),
        )

    def identity(self) -> Hashable:
        return self

    def change(self, since: int) -> Reason | None:
        if self.snapshot.holds():
            return None
        part = next((part for part in self.parts.values() if not part.holds()), StatePart(None))
        name = (
            f"[{part.name.value!r}]"
            if type(part.name) is DictKey
            else str(part.name or "an object")
        )
        return Reason("context" if part.is_per_caller else "state", name)

    def content(self) -> object:
        return ()

    def describe(self) -> Description:
        return Description("choice", "the state that it names")


class LoadState:
    """What one load can reach, taken before it runs."""

    def __init__(self, call: Load, inner_functions: Iterable[object] = ()) -> None:
        site = call.site
        self._functions = [site.function, site.loader, *inner_functions]
        self.arguments = _objects_in(call)
        self._reach: Reach | None = None
        reference = None if self.arguments or inner_functions else _latest.get(site)
        known = reference() if reference else None
        if (
            known
            and known.code is getattr(site.function, "__code__", site.loader)
            and known.snapshot.holds()
        ):
            self.dep = known
        else:
            self.dep = StateDependency((reach := self.reach()).parts)
            self.dep.connections, self.dep.outputs = reach.connections, reach.outputs()
            if not (self.arguments or inner_functions or reach.may_change()):
                (dep := self.dep).code = getattr(site.function, "__code__", site.loader)
                # No entry has one without parts, and it keeps nothing alive.
                _latest[site] = weakref.ref(dep) if dep.parts else lambda: dep

    def reach(self) -> Reach:
        self._reach = self._reach or Reach(self._functions, self.arguments)
        return self._reach

    def open_files(self) -> list[str]:
        """The databases of the SQLite connections that it can reach, which no hook would show."""
        rows = (try_foreign(_databases_of, each) for each in self.dep.connections)
        return [path for paths in rows for path in paths or ()]

    def snapshot_of_outputs(self) -> Snapshot | None:
        """For a loader that returns nothing, what it has set stands for its value."""
        if not (names := self.dep.outputs):
            return None
        parts = Reach(self._functions, self.arguments, names).parts
        return StateDependency({at: p for at, p in parts.items() if p.name in names}).snapshot

    def after_load(self) -> StateDependency | None:
        """After the load. Return None if something other than the load has changed the state."""
        dep, before = self.dep, self._reach
        if dep.snapshot.holds() and not (before and before.may_change()):
            return dep
        after = Reach(self._functions, self.arguments)
        names, scratch = after.names, after.names.assigned - after.names.needed
        parts = {place: part for place, part in after.parts.items() if part.name not in scratch}
        for place, part in dep.parts.items():
            if part.holds():  # Even scratch: this load may have passed over its assignment.
                parts[place] = part
                continue
            is_lazy = any(type(each.container) is defaultdict for each in part.contents)
            if (
                part.name in names.worked_on
                or (part.contents and EVERY in names.worked_on)
                or is_lazy
            ):
                parts.pop(place, None)
            elif part.is_per_caller and part.name not in names.assigned:
                parts[place] = part  # Only this caller can have changed it, and a task's is a copy.
            elif part.name not in (names.assigned if part.was_empty else names.overwritten):
                return None
        return StateDependency(parts)


def _objects_in(call: Load) -> list[object]:
    """The arguments that the key holds by identity, so that they can change under it."""
    pending = [*call.args, *call.kwargs.values()] if call.site.keys.custom is None else []
    found = [call.instance]
    for each in pending:  # It grows.
        if type(each) in (list, tuple, set, frozenset, dict):
            pending += each.values() if type(each) is dict else each
        elif type(each) not in PLAIN and type(each).__hash__ is not None:
            found.append(each)
    return found[found[0] is None :]


def _databases_of(connection: Any) -> list[str]:
    cursor = sys.modules["sqlite3"].Cursor(connection)  # With plain rows, whatever the factory.
    return [os.fsdecode(path) for *_, path in cursor.execute("pragma database_list") if path]
