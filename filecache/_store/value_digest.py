"""A digest of one live value, as pickle would take it apart.

It stops at top-level functions, classes and loaders, which get digests of their own. A change
here costs users their entries.
"""

import contextvars
import copyreg
import functools
import logging
import os
import pickle
import threading
import types
import weakref
from collections import defaultdict
from collections.abc import Callable
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from .._base.interrupts import raise_if_interruption, try_foreign
from .._base.names import is_importable
from .._base.origin import IMMUTABLE
from .._cache.site import Loader, Site, site_of
from .bytecode import Facts, facts_of
from .encoding import CODE, HEAP, BoundedEncoder, TooLarge, name_of, name_of_site
from .modules import Module, Space, home_of, module_of, variables_of

HEAVY = 1000  # From this weight on, a quicker check tells whether an earlier digest still holds.

_MEMO = type(functools.cache(id))
# Where to find the content of what pickle refuses, or would go through by name alone.
_CONTENT: dict[type, Callable[[Any], object]] = {
    staticmethod: lambda each: each.__func__,
    classmethod: lambda each: each.__func__,
    property: lambda each: (each.fget, each.fset, each.fdel),
    functools.cached_property: lambda each: each.func,
    _MEMO: lambda each: each.__wrapped__,
    types.MappingProxyType: dict,
    types.GetSetDescriptorType: lambda each: each.__name__,
    types.MemberDescriptorType: lambda each: each.__name__,
    contextvars.ContextVar: lambda each: each.get(None),
    threading.local: vars,
    weakref.ref: lambda each: each(),
    logging.Logger: lambda each: None,
}
_LOCKS = ("_thread", "threading", "asyncio.locks")
# Bookkeeping that differs from run to run, or that repeats what the fields say.
_NOISE = (
    *("__annotate", "__annotations_cache__", "__dict__", "__firstlineno__", "__module__"),
    *("__pydantic_", "__signature__", "__slotnames__", "__weakref__", "_abc_impl"),
    *("__classdictcell__", "__dataclass_params__"),
)
_OF_TYPING = ("__value__", "__bound__", "__constraints__")

_heavy: dict[str, tuple[object, bytes, "ValueDigest"]] = {}


class ValueDigest(BoundedEncoder):
    def __init__(self, value: object, own_package: str, is_whole: bool = False) -> None:
        """If *is_whole*, a function, class or site is gone through, and not merely named."""
        self._own_package, self._subject = own_package, value if is_whole else self
        self.functions: list[tuple[Space, Facts, str]] = []  # With the file that each came from.
        self.others: list[Any] = []  # The functions, classes, sites and own modules that it names.
        self.memos: list[object] = []  # Those of `functools.cache` that hold something.
        self.docstrings: list[object] = []
        self.opaque: list[str] = []  # The types of what cannot be described.
        self._locks = 0
        super().__init__(value)

    def container(self, value: Any) -> object:
        is_new = id(value) not in self._entered
        content = super().container(value)
        if type(value) in (tuple, list, dict, set, frozenset) or not is_new:
            return content
        order = list(value) if isinstance(value, dict) else None  # An OrderedDict has its own.
        factory = value.default_factory if isinstance(value, defaultdict) else None
        return content, self.encode((order, factory, variables_of(value)))

    def named(self, code: Any) -> object:
        kind = type(code)
        if issubclass(kind, Loader):
            return self.other(site_of(code))
        if issubclass(kind, ModuleType):
            if self._is_own(home := module_of(variables_of(code))):
                self.others.append(code)
            return home.name
        home = module_of(code.__globals__) if kind is FunctionType else home_of(code.__module__)
        is_compiled = isinstance(code, type) and code.__flags__ & (HEAP | IMMUTABLE) != HEAP
        if not self._is_own(home) or is_compiled:
            return self._of_a_library(code, home)
        if code is not self._subject and _stands_alone(code):
            self.others.append(code)
        elif self._enter(code):
            if kind is FunctionType:
                return self._function(code)
            if issubclass(kind, type):
                return name_of(code), self.encode((kind, code.__bases__, _members_of(code)))
        return name_of(code), self._entered.get(id(code), [None])[0]

    def other(self, value: Any) -> object:
        kind = type(value)
        if kind is Site and value is not self._subject:
            self.others.append(value)
            return label_of(value)
        if not self._enter(value):
            return "again", self._entered[id(value)][0]
        if kind is Site:
            return self.encode(
                (value.loader, value.fixed, value.options.always_digest, value.options.ttl)
            )
        if kind is CodeType:
            return facts_of(value).digest
        if value is os.environ:
            return "environ"
        is_filled = kind is _MEMO and value.cache_info().currsize
        if is_filled and self._is_own(home_of(value.__module__)):
            self.memos.append(value)
        for known, content_of in _CONTENT.items():
            if issubclass(kind, known):
                return self.encode((kind, content_of(value)))
        if kind.__module__ in _LOCKS:
            self._locks += 1
            return name_of(kind)
        flaws = len(self.opaque), self._locks
        marks = len(self.functions), len(self.others)
        try:
            if hasattr(kind, "__wrapped__"):  # One of wrapt's.
                return self.encode((value.__wrapped__, getattr(value, "_self_wrapper", None)))
            content = self.reduced(value)
            # A library's object with a lock or a socket in it is a service, and no value.
            if (len(self.opaque), self._locks) == flaws or self._is_own(home_of(kind.__module__)):
                return content
        except (TooLarge, RecursionError):
            raise
        except Exception as error:
            raise_if_interruption(error)
        del self.functions[marks[0] :], self.others[marks[1] :]
        self.opaque.append(kind.__name__)
        return self.encode(kind)

    def reduced(self, value: Any) -> object:
        reducer = copyreg.dispatch_table.get(type(value))
        recipe = reducer(value) if reducer else value.__reduce_ex__(5)
        if not isinstance(recipe, str):
            items = [list(each or ()) for each in recipe[3:5]]
            return self.encode((type(value), recipe[:3], items))
        # Pickle would look it up by name, which tells its content only if it is a library's.
        if self._is_own(home_of(getattr(value, "__module__", type(value).__module__))):
            content = variables_of(value) or [getattr(value, each, None) for each in _OF_TYPING]
            return recipe, self.encode((type(value), content))
        return recipe, self.encode(type(value))

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        self.functions.append((function.__globals__, facts := facts_of(code), code.co_filename))
        given = (function.__defaults__, function.__kwdefaults__, vars(function), cells_of(function))
        self.docstrings.append(function.__doc__)
        return facts.digest, code.co_flags, self.encode(given)

    def _of_a_library(self, code: Any, home: Module) -> object:
        """It goes by name, unless it was made to order, as a decorator's wrapper is."""
        if home.top == "filecache":
            return code.__qualname__  # Our modules may move.
        if type(code) is FunctionType and self._enter(code):
            about = variables_of(code)
            if "registry" in about:  # As in singledispatch, whose closure has a memo.
                return self.encode(about["registry"])
            if not is_importable(code) or self._is_own(home_of(code.__module__)):
                return code.__code__.co_qualname, self.encode(cells_of(code))
        elif _is_made_at_run_time(code) and self._enter(code):
            return name_of(code), self.encode((code.__bases__, _members_of(code)))
        return name_of(code)

    def _is_own(self, module: Module) -> bool:
        return module.kind(self._own_package) == "own"


def digest_of_global(value: object, label: str, own_package: str, is_written: bool) -> ValueDigest:
    """That of a global. A large one is pickled at the speed of C, to see if it is as it was."""
    known, fingerprint, value_digest = _heavy.get(label, (None, b"", None))
    if value_digest and known is value:
        if not value_digest.digest or fingerprint == _fingerprint(value):
            return value_digest
        if is_written:  # A memo that grows with each load would take quadratic time.
            value_digest.digest = ""
            return value_digest
    value_digest = ValueDigest(value, own_package)
    _heavy.pop(label, None)
    if not value_digest.digest:
        _heavy[label] = (value, b"", value_digest)
    elif value_digest.weight >= HEAVY and (fingerprint := _fingerprint(value)):
        _heavy[label] = (value, fingerprint, value_digest)
    return value_digest


def label_of(thing: Any) -> str:
    if type(thing) is not Site:
        return f"{'function' if type(thing) is FunctionType else 'class'} {name_of(thing)}"
    name = name_of_site(thing)
    if name.endswith("<lambda>"):  # Only their code tells them apart.
        name += f"#{facts_of(thing.function.__code__).digest}"
    return f"loader {name}"


def cells_of(function: Any) -> list[object]:
    """What a closure has captured so far."""
    cells = getattr(function, "__closure__", None) or ()
    named = zip(function.__code__.co_freevars if cells else (), cells, strict=True)
    # One may not be assigned yet. ``__classdict__`` is for lazy annotations, and is full of noise.
    wanted = (cell for name, cell in named if name != "__classdict__")
    return [
        each for cell in wanted for each in try_foreign(lambda c: [c.cell_contents], cell) or ()
    ]


def _stands_alone(code: Any) -> bool:
    """Tell whether its name says which it is, as those of closures and lambdas do not."""
    if type(code) is not FunctionType:
        return isinstance(code, type) and "<" not in code.__qualname__
    is_as_written = code.__qualname__ == code.__code__.co_qualname and not code.__closure__
    return is_as_written and code.__qualname__.isidentifier()


def _is_made_at_run_time(code: Any) -> bool:
    """As a class from `make_dataclass` is, which claims to be the library's."""
    flags = code.__flags__ if isinstance(code, type) else 0
    return flags & (HEAP | IMMUTABLE) == HEAP and not is_importable(code)


def _members_of(kind: type) -> list[tuple[str, object]]:
    members = {
        name: member
        for name, member in vars(kind).items()
        if not name.startswith(_NOISE) or name == "__pydantic_fields__"
    }
    # A metaclass that is written in C may keep the fields itself.
    for meta in type(kind).__mro__[:-2]:
        for name, field in vars(meta).items():
            is_field = type(field) in (types.GetSetDescriptorType, types.MemberDescriptorType)
            if is_field and not name.startswith(_NOISE):
                members[name] = getattr(kind, name, None)
    # Reading them can add them to the class, or make them if they are lazy.
    annotations = try_foreign(getattr, kind, "__annotations__") or {}
    return sorted({**members, "__annotations__": annotations}.items())


def _fingerprint(value: object) -> bytes:
    """Bytes that differ after any change in place, within this process. Empty if there are none."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            if issubclass(type(thing), CODE) and thing is not int and thing is not list:
                return int, (id(thing),)
            if isinstance(thing, list):  # Its own iterator may be slow.
                return list, ((*list.copy(thing), variables_of(thing)),)
            return NotImplemented

    hasher = sha256()
    pickler = Pickler(SimpleNamespace(write=hasher.update), protocol=5)
    return hasher.digest() if try_foreign(list, map(pickler.dump, [value])) else b""
