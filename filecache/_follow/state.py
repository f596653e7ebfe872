"""The state that a loader's code can reach: globals, closures, context variables, attributes.

We go from the loader through the program's own functions, and collect the names that they use.
Of each object on the way, the attributes with those names count.
"""

import builtins
import contextvars
import functools
import importlib.util
import io
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from .._base.interrupts import raise_if_interruption, try_foreign
from .._base.origin import is_own_class, library_folders
from .._base.snapshot import MISSING, Content, Lookup, Snapshot, content_of, weakly
from .._cache.data import PLAIN
from .._cache.site import site_of
from .._graph.values import is_a_value, is_hashable, typed
from .names import EVERY, DictKey, Names, names_in
from .returned import CONTAINERS, OF_A_LARGE_ONE, behind_a_mapping

MAX_ITEMS = 10_000  # In all containers together. Beyond that, only their sizes count.

_IMPLICIT = (
    *("__call__", "__fspath__", "__str__", "__format__", "__getitem__", "__getattr__", "__iter__"),
    *("__enter__", "__aenter__", "__truediv__", "__contains__", "__bool__", "__len__", "__get__"),
)
_MEMO: Any = type(functools.cache(int))
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")


class StatePart(NamedTuple):
    """One variable, attribute or container."""

    name: Hashable
    lookups: tuple[Lookup, ...] = ()
    contents: tuple[Content, ...] = ()
    is_per_caller: bool = False  # It is reached through a context variable or a thread's own data.
    was_empty: bool = False  # So the load may fill it in on first use.

    def holds(self) -> bool:
        return Snapshot.of(self.lookups, self.contents).holds()


class Reach:
    def __init__(
        self, functions: list[Any], arguments: Iterable[object], also: Iterable[Hashable] = ()
    ) -> None:
        """*also* has names to count as if the code read them."""
        self._also = {name for name in also if type(name) is str}
        self.names = Names(attributes={*self._also}, read={*also}, whole={*also})
        self.parts: dict[tuple[int, Hashable], StatePart] = {}  # By owner and name.
        self.found: dict[tuple[int, Hashable], Any] = {}  # Every object, by its id and name.
        self.is_complete = True  # If not, a module that the code imports is yet to be imported.
        self._packages = {
            str(getattr(each, "__module__", "")).partition(".")[0] for each in functions
        }
        self._pending: deque[tuple[Any, Hashable, bool]] = deque()
        self._owners: list[tuple[Any, Hashable, bool]] = []
        self.connections: list[object] = []
        self._budget = MAX_ITEMS
        self._pending += ((each, None, False) for each in (*functions, *arguments))
        done = 0
        while self._pending:
            count = self._count_names()
            while self._pending:
                self._visit(*self._pending.popleft())
            start, done = done if self._count_names() == count else 0, len(self._owners)
            for owner in self._owners[start:]:  # All of them again, if there are new names.
                is_container = issubclass(type(owner[0]), CONTAINERS)
                (self._look_in_container if is_container else self._look_in)(*owner)

    def may_change(self) -> bool:
        """Tell whether a run could make the code reach more. To count something up does not."""
        names = self.names
        return not (self.is_complete and names.assigned <= names.worked_on - names.read)

    def outputs(self) -> set[Hashable]:
        """Return the names whose content the code replaces. A counter or a log is none of them."""
        return self.names.refilled | (self.names.assigned - self.names.worked_on)

    def _count_names(self) -> int:
        return sum(map(len, vars(self.names).values()))

    def _visit(self, value: Any, name: Hashable, is_per_caller: bool) -> None:
        kind = type(value)
        if (id(value), name) in self.found:
            return
        self.found[id(value), name] = value
        home = value.__globals__.get("__name__") if kind is FunctionType else kind.__module__
        if site_of(value) or str(home).partition(".")[0] == "filecache":
            return  # An inner loader answers for its own state, as does all else of ours.
        inside: Iterable[object] = ()
        if kind is FunctionType:
            inside = self._read_function(value)
            self._owners += [(value, name, False)] if vars(value) else []
        elif kind is contextvars.ContextVar:
            default = try_foreign(contextvars.Context().run, lambda: [value.get()]) or [MISSING]
            self._watch(value, value.name, kind.get, (value, *default), True)
        elif issubclass(kind, getattr(sys.modules.get("sqlite3"), "Connection", ())):
            # One in a container may be another thread's, and to ask it could block.
            self.connections += [value] if type(name) is str else []
        elif kind is MethodType:
            inside = value.__func__, value.__self__
        elif kind is BuiltinMethodType and type(value.__self__) is not ModuleType:
            inside = (value.__self__,)
        elif kind is _MEMO and _has_one_result(value):  # As in ``get_settings().path``.
            self.is_complete &= bool(value.cache_info().currsize)
            if value.cache_info().currsize:
                self._watch(value, value.__name__, kind.__call__, (value,), False)
        elif issubclass(kind, functools.partial):
            inside = value.func, *value.args, *value.keywords.values()
        elif issubclass(kind, property | functools.cached_property):
            inside = getattr(value, "fget", None), getattr(value, "func", None)
            self.names.assigned.update(filter(None, [getattr(value, "attrname", None)]))
        elif issubclass(kind, staticmethod | classmethod):
            inside = (value.__func__,)
        elif kind not in PLAIN and len(self._owners) < MAX_ITEMS:
            self._owners.append((value, name, is_per_caller))
            inside = () if name in self.names.worked_on else behind_a_mapping(value)
            if issubclass(kind, tuple | frozenset):
                self._budget -= len(inside := [*value][: max(self._budget, 0)])
        self._pending += ((each, None, is_per_caller) for each in inside if type(each) not in PLAIN)

    def _read_function(self, function: FunctionType) -> list[object]:
        """Return the objects that it holds. A library's function may hold one of the program's."""
        code, space = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        held = [vars(function).get("__wrapped__")]
        if not self._is_own(space):
            return held
        self.names.add(names := names_in(code))
        if "IPython" in sys.modules:  # Its ``%autoreload`` replaces a function's code.
            self._watch(function, "__code__", getattr, (function, "__code__"), False)
        named = names.globals | self._also.intersection(space)
        for name in [*space] if "globals" in names.globals else named:
            if name in space or name not in vars(builtins):
                self._watch(space, name, dict.get, (space, name, MISSING), False)
        for name, cell in cells.items():
            if (
                name in names.read | names.worked_on | self._also
                and _ask(cell, "cell_contents") is not MISSING
            ):
                self._watch(cell, name, getattr, (cell, "cell_contents"), False)
        for name, level in names.imports:
            full = try_foreign(
                importlib.util.resolve_name, "." * level + name, space.get("__package__")
            )
            self.is_complete &= full in sys.modules
            for module in {full or "", str(full).partition(".")[0]}:
                self._pending.append((sys.modules.get(module), module, False))
        return [*held, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]

    def _look_in(self, owner: Any, name: Hashable, is_per_caller: bool) -> None:
        kind, names = type(owner), self.names
        stepped = {step for start, step in names.steps if start == name and type(step) is str}
        if issubclass(kind, ModuleType):
            space = vars(owner)
            is_own = self._is_own(space)
            named = {*space} if EVERY in names.optional else names.attributes.intersection(space)
            for each in {*named, *stepped, *names.optional} if is_own else stepped & {*space}:
                if is_own or _is_library_state(space[each]):
                    self._watch(space, each, dict.get, (space, each, MISSING), is_per_caller)
            return
        is_class = issubclass(kind, type)
        bases = [
            base for base in (owner if is_class else kind).__mro__[::-1] if self._is_own_class(base)
        ]
        shared = {each: value for base in bases for each, value in vars(base).items()}
        own = {} if is_class else try_foreign(object.__getattribute__, owner, "__dict__") or {}
        is_per_caller |= any(base.__name__ == "_local" for base in kind.__mro__)
        if is_per_caller and not own and not is_class:
            own = getattr(owner, "__dict__", {})
        wanted = {*names.attributes, *_IMPLICIT, *(_CONSTRUCTORS if is_class else ())}
        is_plain = bool(bases) or is_per_caller or kind.__name__.endswith("Namespace")
        if EVERY in wanted and is_plain:
            wanted.update(each for each in (*own, *shared) if not each.startswith("__"))
        is_proxy = hasattr(kind, "__getattr__") or (is_per_caller and not own and not bases)
        # A library's `__getattr__` may do anything, so we ask it only what the code itself could.
        is_passed_on = name is None or name in names.bare or name in names.optional
        asked = stepped | names.optional if is_plain or is_passed_on else stepped
        expected = {each for each in asked - {EVERY} if not hasattr(kind, each)}
        absent = expected if is_plain and not is_proxy else set()
        for each in wanted & {*own, *shared, *absent}:
            value = shared.get(each, MISSING)
            if hasattr(type(value), "__get__") and type(value) is not MemberDescriptorType:
                overridden = (vars(base).get(each) for base in bases)  # For `super()`.
                self._pending += ((method, None, False) for method in overridden)
                if each not in own:
                    continue
            self._watch(owner, each, getattr, (owner, each, MISSING), is_per_caller)
        for each in expected - {*own, *shared} if is_proxy else ():  # Such as Flask's `g`.
            answer = _ask(owner, each)
            if not callable(answer) and (answer is _ask(owner, each) or _is_value(answer)):
                self._watch(owner, each, _ask, (owner, each), True)
        if hasattr(kind, "_get_current_object") and name in names.bare:  # One of Werkzeug's.
            self._watch(owner, name, _current_object, (owner,), True)
        if not bases:
            self._pending.append((own.get("__wrapped__"), None, False))

    def _look_in_container(self, container: Any, name: Hashable, is_per_caller: bool) -> None:
        names = self.names
        if type(container) not in CONTAINERS:
            self._look_in(container, name, is_per_caller)
        is_keyed = name is not None and name not in names.whole
        if is_keyed and isinstance(container, dict) and not hasattr(container, "__missing__"):
            for key in [
                step for start, step in names.steps if start == name and type(step) is DictKey
            ]:
                self._watch(
                    container, key, dict.get, (container, key.value, MISSING), is_per_caller
                )
        elif (id(container), None) not in self.parts and (name is None or name in names.read):
            contents, pending = [], [container]
            for each in pending:  # It grows.
                limit = (
                    len(each) if len(each) <= self._budget else OF_A_LARGE_ONE * (self._budget > 0)
                )
                contents.append(content := content_of(each, limit))
                self._budget -= min(content.size, len(content.items)) + 1
                for item in content.items:
                    if type(item) in CONTAINERS and (id(item), None) not in self.found:
                        pending.append(self.found.setdefault((id(item), None), item))
                    elif type(item) not in PLAIN:
                        self._pending.append((item, None, is_per_caller))
            self.parts[id(container), None] = StatePart(name, (), tuple(contents), is_per_caller)

    def _watch(
        self, owner: object, name: Hashable, ask: Callable[..., Any], args: Any, is_per_caller: bool
    ) -> None:
        if (id(owner), name) in self.parts:
            return
        value = ask(*args)
        is_variable = type(owner) is contextvars.ContextVar
        if (id(value), label := None if is_variable else name) not in self.found:
            self._pending.append((value, label, is_per_caller))
        is_unread = name not in self.names.read and name in self.names.worked_on
        if (is_unread and (type(value) in PLAIN or issubclass(type(value), CONTAINERS))) or type(
            value
        ) is ModuleType:
            return
        first, has_weak_owner = (
            weakly(owner) if args[0] is owner and ask is not dict.get else (args[0], False)
        )
        is_value = _is_value(value) or _is_only_code(value)
        is_empty = any(value is each for each in (None, False, MISSING))
        expected, is_weak = (value, False) if is_value else weakly(value)
        lookup = Lookup(
            ask,
            (first, *args[1:]),
            expected,
            has_weak_owner,
            is_weak,
            _is_equal if is_value else None,
        )
        self.parts[id(owner), name] = StatePart(name, (lookup,), (), is_per_caller, is_empty)

    def _is_own(self, space: dict[str, Any]) -> bool:
        """The package of a loader counts as the program's own, even if it is installed."""
        name = str(space.get("__name__")).partition(".")[0]
        if name in sys.stdlib_module_names or name == "filecache":
            return False
        return name in self._packages or not str(space.get("__file__")).startswith(
            library_folders()
        )

    def _is_own_class(self, kind: type) -> bool:
        name = str(kind.__module__).partition(".")[0]
        return is_own_class(kind) or (
            name in self._packages and name not in sys.stdlib_module_names
        )


def _is_library_state(value: object) -> bool:
    """Such as `sys.argv`. Its functions are no state, and its streams are not read."""
    is_proxy = hasattr(type(value), "__getattr__")
    is_stream = issubclass(type(value), io.IOBase) or value is sys.stdout or value is sys.stderr
    return not (is_stream or value is sys.modules) and (is_proxy or not callable(value))


def _ask(proxy: object, name: str) -> object:
    try:
        return getattr(proxy, name)
    except Exception as error:
        raise_if_interruption(error)
        return MISSING


def _current_object(proxy: Any) -> object:
    return try_foreign(proxy._get_current_object)


def _has_one_result(memo: Any) -> bool:
    code = getattr(memo.__wrapped__, "__code__", None)
    return code is not None and not (
        code.co_argcount or code.co_kwonlyargcount or code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)
    )


def _is_value(value: object) -> bool:
    """Tell whether an equal object is as good, now and later."""
    if type(value) in PLAIN:
        return True
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    is_fixed = is_frozen or not type(value).__dictoffset__ or issubclass(type(value), tuple)
    return (
        is_fixed
        and not callable(value)
        and is_a_value(value)
        and bool(try_foreign(is_hashable, value))
    )


def _is_only_code(value: Any) -> bool:
    is_function = type(value) is FunctionType
    return is_function and not (
        value.__closure__ or value.__defaults__ or value.__kwdefaults__ or vars(value)
    )


def _is_equal(found: Any, expected: Any) -> bool:
    if _is_only_code(found) and _is_only_code(expected):  # As when a notebook's cell is run again.
        return found.__code__ == expected.__code__ and found.__globals__ is expected.__globals__
    return type(found) is type(expected) and typed(found) == typed(expected)
