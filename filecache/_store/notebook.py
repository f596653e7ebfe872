"""``%load_ext filecache``: a result in memory depends on its code, as a stored one does."""

import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from .._cache.data import PLAIN
from .._cache.load import Load
from .._cache.plug_in import PlugIn, installed
from .._cache.registry import empty_memory
from .._cache.site import Site
from .._graph.dependency import Dependency, Description, Reason
from .code import Code
from .errors import attempt
from .program import Program, difference

Parts = dict[str, str] | None  # None if the code cannot be described.

_this_cell: dict[Hashable, Parts] = {}  # As first calls found it. Each cell has a new one.


class CodeCheck(PlugIn):
    async def start(self, load: Load) -> None:
        instance, shared = load.instance, load.recording.shared
        owner = (
            [] if instance is None else [instance if isinstance(instance, type) else type(instance)]
        )
        given = (load.key, load.args, load.kwargs)
        arguments = {id(each): each for each in (*_code_in(given, set()), *owner)}
        # One dependency serves all the keys of an inner loader within an outer load.
        if (subject := (CodeDependency, load.site, *arguments)) not in shared:
            shared[subject] = CodeDependency(load.site, tuple(arguments.values()))
        load.recording.add(shared[subject])


def start(shell: Any) -> None:
    if CodeCheck not in map(type, installed.all):
        installed.switch(CodeCheck())
        empty_memory()  # Any code may have made those entries.
    shell.events.register("pre_run_cell", lambda info=None: globals().update(_this_cell={}))


class CodeDependency(Dependency):
    def __init__(self, site: Site, arguments: tuple[object, ...]) -> None:
        super().__init__(site.name, id(self))
        self._site, self._arguments = weakref.ref(site), arguments
        self._parts, self._held_in = attempt(None, _describe, site, arguments), _this_cell

    def change(self, since: int) -> Reason | None:
        # If the loader has been defined anew, the dependency of the outer one covers its successor.
        if self._held_in is (cell := _this_cell) or (site := self._site()) is None:
            return None
        if (subject := (self._site, *map(id, self._arguments))) not in cell:
            cell[subject] = attempt(None, _describe, site, self._arguments)
        if (now := cell[subject]) is None or self._parts is None:
            return Reason("edited", f"what {self.name} uses cannot be compared, so perhaps it")
        if part := difference(now, self._parts):
            return Reason("edited", part)
        self._held_in = cell
        return None

    def content(self) -> object:
        return ()

    def describe(self) -> Description:
        return Description("code", f"the code of {self.name}")


def _code_in(value: Any, seen: set[int]) -> Iterator[object]:
    """Yield the functions and classes that *value* is, holds, or is an instance of."""
    if callable(value):
        yield value
    elif issubclass(kind := type(value), (tuple, list, set, frozenset, dict)):
        if id(value) not in seen:
            seen.add(id(value))
            for item in [*value, *value.values()] if issubclass(kind, dict) else value:
                yield from _code_in(item, seen)
    elif kind not in PLAIN:
        yield kind


def _describe(site: Site, arguments: tuple[object, ...]) -> Parts:
    (program := Program([Code.of(site, arguments)])).add_late_modules(None)
    return program.parts
