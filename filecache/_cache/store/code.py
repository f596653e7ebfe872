"""A digest of a loader's code: its own, and that of the functions and constants that it names.

Comments, line numbers and file names do not count. As with `spelling`, a change here needs a new
format number.
"""

import dis
import functools
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ..._files.interrupts import raise_if_interruption
from ..._graph.values import is_a_value
from ..site import Site
from ..wrapper import CachedFunction
from .spelling import Speller, digest, module_name, name_of

MAX_ITEMS = 10_000  # In one global. A larger one counts by its type alone.

_MUTATORS = {"add", "append", "appendleft", "clear", "extend", "insert", "setdefault", "update"}
_STORES = {"STORE_SUBSCR", "STORE_ATTR", "DELETE_SUBSCR"}


class _TooLarge(Exception):
    pass


class _Use(NamedTuple):
    names: list[str]  # A global, and the attributes taken from it.
    is_written: bool


class Code(Speller):
    """It spells what it can, and goes by the type for the rest."""

    def __init__(self, site: Site, *more: object) -> None:
        super().__init__()
        self.sites: list[Site] = []  # All that it has met.
        self._package = site.caller.partition(".")[0]
        self._globals: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._written: set[tuple[str, str]] = set()
        self._bodies: set[str] = set()
        self._pending: list[tuple[dict[str, Any], _Use]] = []
        self._entered: dict[int, object] = {}
        self._budget = MAX_ITEMS
        roots = [self._digest_of(root) for root in (site, *more)]
        self._follow_globals()
        # What the code itself writes to is its state, such as a counter, and no constant.
        names = sorted(self._globals.keys() - self._written)
        constants = [(name, sorted(self._globals[name])) for name in names]
        self.digest = digest((roots, sorted(self._bodies), constants))

    def container(self, value: Any) -> object:
        self._budget -= len(value)
        if self._budget < 0:
            raise _TooLarge
        return super().container(value)

    def named(self, code: Any) -> object:
        kind = type(code)
        if issubclass(kind, CachedFunction):
            return self.other(code._self_site)
        name = name_of(code)
        home = code.__globals__.get("__name__") if kind is FunctionType else name
        if not self._is_the_programs(str(home)):
            package = sys.modules.get(str(home).partition(".")[0])
            version = getattr(package, "__dict__", {}).get("__version__")
            inner = vars(code).get("__wrapped__") if kind is FunctionType else None
            return name, str(version), self.spell(inner)
        if issubclass(kind, ModuleType) or not self._enter(code):
            return name
        if kind is FunctionType:
            return self._function(code)
        members = {
            key: member
            for key, member in getattr(code, "__dict__", {}).items()
            if not key.startswith("__") or type(member) is FunctionType
        }
        return name, self.spell((getattr(code, "__bases__", ()), dict(sorted(members.items()))))

    def other(self, value: Any) -> object:
        kind = type(value)
        if not self._enter(value):
            return name_of(kind) if kind is not Site else module_name(value.name)
        if kind is Site:
            self.sites.append(value)
            return self.spell((value.loader, value.fixed, value.options.always_digest))
        for wrapper, attribute in _WRAPPERS:
            if issubclass(kind, wrapper):
                return self.spell(getattr(value, attribute))
        home = str(kind.__module__)
        try:
            if kind in (Namespace, SimpleNamespace) or self._is_the_programs(home):
                return self.reduced(value)
            if is_a_value(value) and home.partition(".")[0] in sys.stdlib_module_names:
                return self.reduced(value)
        except _TooLarge:
            raise
        except Exception as error:  # Such as a lock inside it.
            raise_if_interruption(error)
        return self.spell(kind)

    def _function(self, function: FunctionType) -> object:
        body, uses = _read(function.__code__)
        self._bodies.add(body)
        self._pending += ((function.__globals__, use) for use in uses)
        return body, self.spell(
            (function.__defaults__, function.__kwdefaults__, cells_of(function))
        )

    def _follow_globals(self) -> None:
        done = set()
        while self._pending:
            space, ((name, *rest), is_written) = self._pending.pop()
            if name not in space or name.startswith("__"):
                continue
            value, place = space[name], (module_name(space.get("__name__")), name)
            if issubclass(type(value), ModuleType):
                if rest and self._is_the_programs(value.__name__):
                    self._pending.append((vars(value), _Use(rest, is_written)))
            elif is_written or _MUTATORS.intersection(rest):
                self._written.add(place)
            if (id(space), name) not in done:
                done.add((id(space), name))
                self._globals[place].add(self._digest_of(value))

    def _digest_of(self, value: object) -> str:
        self._budget = MAX_ITEMS
        self._entered.clear()
        try:
            return digest(self.spell(value))
        except (_TooLarge, RecursionError) as error:
            raise_if_interruption(error)
            return name_of(type(value))

    def _enter(self, value: object) -> bool:
        """Tell whether this is the first we see of it. It is held, so that its id stays its own."""
        is_new = id(value) not in self._entered
        self._entered[id(value)] = value
        return is_new

    def _is_the_programs(self, module: str) -> bool:
        """As opposed to the standard library's, or an installed package's."""
        package = module.partition(".")[0]
        if package == "filecache" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__dict__", {}).get("__path__") or getattr(
            sys.modules.get(package), "__dict__", {}
        ).get("__file__")
        is_installed = "-packages" in str(file) and package not in ("__main__", "__mp_main__")
        return package == self._package or not is_installed


_WRAPPERS = (
    (staticmethod, "__func__"),
    (classmethod, "__func__"),
    (property, "fget"),
    (functools.cached_property, "func"),
    (type(functools.cache(id)), "__wrapped__"),
)


def cells_of(function: object) -> list[object]:
    """What a closure has captured so far."""
    found = []
    for cell in getattr(function, "__closure__", None) or ():
        try:
            found.append(cell.cell_contents)
        except ValueError as error:  # Not assigned yet.
            raise_if_interruption(error)
    return found


@functools.lru_cache(4096)
def _read(code: CodeType) -> tuple[str, list[_Use]]:
    """Return the digest of *code* and of what is nested in it, and the globals that they use."""
    uses = list(_uses_in(code))
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constant, inner_uses = _read(constant)
            uses += inner_uses
        constants.append(repr(constant) if type(constant) is slice else constant)
    shape = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_varnames)
    body = (code.co_code, code.co_exceptiontable, code.co_names, Speller().spell(constants))
    return digest((shape, body)), uses


def _uses_in(code: CodeType) -> Iterable[_Use]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # The target in ``table[key] += 1`` starts where its first name does.
    targets = {_start_of(step) for step in steps if step.opname in _STORES}
    uses: list[_Use] = []
    is_chained = False
    for step in steps:
        if is_chained and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            uses[-1].names.append(step.argval)
        elif is_chained := step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
            is_written = step.opname == "STORE_GLOBAL" or _start_of(step) in targets - {None}
            uses.append(_Use([step.argval], is_written))
    return uses


def _start_of(step: dis.Instruction) -> tuple[object, int] | None:
    at = step.positions
    return None if at is None or at.col_offset is None else (at.lineno, at.col_offset)
