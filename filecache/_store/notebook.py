"""``%load_ext filecache``: a result in memory rests on its code, as a stored one does."""

import weakref
from collections.abc import Hashable, Iterator
from typing import Any, Self

from .._cache.call import Call
from .._cache.data import PLAIN
from .._cache.load import before_load
from .._cache.registry import empty_memory
from .._cache.site import Site
from .._graph.edge import Description, Edge, Reason
from .._graph.recording import Recording
from .code import Code
from .errors import attempt
from .program import Program, difference

Parts = dict[str, str] | None  # None if the code cannot be described.

_this_cell: dict[Hashable, Parts] = {}  # As first calls found it. Each cell has a new one.


def start(shell: Any) -> None:
    if _add_edge not in before_load:
        before_load.append(_add_edge)
        empty_memory()  # Any code may have made those entries.
    shell.events.register("pre_run_cell", _begin_cell)


class CodeEdge(Edge):
    selects = False
    is_exact = True

    def __init__(self, site: Site, arguments: tuple[object, ...]) -> None:
        self._site, self._name, self._arguments = weakref.ref(site), site.name, arguments
        self._parts = _describe(site, arguments)
        self._held_in = _this_cell

    def identity(self) -> Hashable:
        return self

    def change(self, since: int) -> Reason | None:
        # If the loader has been defined anew, the edge of the outer one covers its successor.
        if self._held_in is (cell := _this_cell) or (site := self._site()) is None:
            return None
        if (subject := (self._site, *map(id, self._arguments))) not in cell:
            cell[subject] = _describe(site, self._arguments)
        if (now := cell[subject]) is None or self._parts is None:
            return Reason("edited", f"what {self._name} uses cannot be compared, so perhaps it")
        if part := difference(now, self._parts):
            return Reason("edited", part)
        self._held_in = cell
        return None

    def marks(self) -> None:
        return None

    def weight(self, since: int) -> int:
        return 0

    def content(self) -> object:
        return ()

    def learn_content(self) -> None: ...

    def differences(self, earlier: Self | None) -> tuple[()]:
        return ()

    def describe(self) -> Description:
        return Description("code", f"the code of {self._name}")


def _begin_cell(info: object = None) -> None:
    global _this_cell
    _this_cell = {}


def _add_edge(call: Call, recording: Recording) -> None:
    instance = call.site.keys.instance(call.args, call.kwargs)
    owner = [] if instance is None else [instance if isinstance(instance, type) else type(instance)]
    given = (call.key, call.args, call.kwargs)
    arguments = {id(each): each for each in (*_code_in(given, set()), *owner)}
    # One edge serves all the keys of an inner loader within an outer load.
    if (subject := (CodeEdge, call.site, *arguments)) not in recording.shared:
        recording.shared[subject] = CodeEdge(call.site, tuple(arguments.values()))
    recording.add(recording.shared[subject])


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
    def describe() -> Parts:
        (program := Program([Code.of(site, arguments)])).add_late_modules(None)
        return program.parts

    return attempt(None, describe)
