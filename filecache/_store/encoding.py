"""Digests of values that come out the same in every process, as neither `hash` nor pickle do.

Stored entries are found and checked by these, so a change here needs a new format number.
"""

import enum
import re
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from pathlib import PurePath
from pickle import PickleBuffer
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

from .._base.interrupts import raise_if_interruption
from .._base.names import is_importable
from .._base.origin import is_own_class
from .._cache.site import Loader
from .._files.walk import Tree
from .._graph.external import external
from .._graph.glob import Glob
from .._graph.values import is_a_value
from .errors import Unstorable, or_unstorable

CODE = (FunctionType, BuiltinFunctionType, Loader, ModuleType, type)
MAX_WEIGHT = 200_000  # In items of one global, where 1,000 bytes count as one.
HEAP = 1 << 9  # The flag of a class that is not part of the interpreter.
_LITERALS = (str, NoneType, bool, float, complex, bytes, type(...))


def digest(encoded: object) -> str:
    return sha256(ascii(encoded).encode()).hexdigest()


def token(word: str) -> str:
    """Enough to find a name again, and too little to give away a text that may be a password."""
    return digest(word)[:7]


def upath_in(value: object) -> Any:
    """Return the source that stands for a remote ``UPath``, and None for any other value."""
    return external(value) if hasattr(type(value), "storage_options") else None


def module_name(name: object) -> str:
    return "__main__" if name == "__mp_main__" else str(name)  # As multiprocessing calls it.


def name_of(code: Any) -> str:
    if issubclass(type(code), ModuleType):
        return module_name(code.__name__)
    return f"{module_name(code.__module__)}.{code.__qualname__}"


def name_of_site(site: Any) -> str:
    module, dot, rest = site.name.partition(".")
    return f"{module_name(module)}{dot}{rest}"


class Encoder:
    """Turns a value into tuples of literals, or says that another process could not tell it."""

    def __init__(self, known: Mapping[int, str] = {}) -> None:
        self._known = known  # By id: objects that every process has, such as a default's sentinel.
        self.code: list[object] = []  # The functions and classes that it has met.
        self.paths: set[str] = set()  # The strings that may be absolute paths.

    def encode(self, value: Any) -> object:
        kind = type(value)  # Not isinstance, which a proxy can fool.
        if kind in _LITERALS:
            if kind is str and (value[:1] in "/\\" or value[1:2] == ":"):
                self.paths.add(value)
            return value
        if kind is type and _is_built_in(value):
            return "type", value.__name__
        if id(value) in self._known:
            self.code.append(value)
            return "known", self._known[id(value)]
        if kind is int:
            return "int", hex(value)
        if kind is PickleBuffer or kind is bytearray:
            return self.buffer(memoryview(value) if kind is bytearray else value.raw())
        if issubclass(kind, enum.Enum):
            return self.encode(kind), self.encode(value._value_)
        if issubclass(kind, PurePath):
            return "path", self.encode(str(value))
        if kind is Tree or kind is Glob:
            root, *rest = getattr(value, "_given", value)
            return "glob", self.encode(root), *rest
        if kind is re.Pattern:
            return "pattern", value.pattern, value.flags
        if issubclass(kind, tuple | list | dict | set | frozenset):
            return self.container(value)
        if kind is MethodType:
            return "method", self.encode(value.__func__), self.encode(value.__self__)
        if kind is partial:
            return "partial", self.encode((value.func, value.args, value.keywords))
        if kind is BuiltinFunctionType and not isinstance(value.__self__, ModuleType | NoneType):
            return "method", value.__name__, self.encode(value.__self__)
        upath_in(value)  # If it is a ``UPath``, saved dependencies can now find its credentials.
        return self.named(value) if issubclass(kind, CODE) else self.other(value)

    def container(self, value: Any) -> object:
        items = map(self.encode, dict.items(value) if isinstance(value, dict) else value)
        is_set = isinstance(value, set | frozenset)
        return self.encode(type(value)), *(sorted(map(ascii, items)) if is_set else items)

    def buffer(self, content: memoryview) -> object:
        return "buffer", sha256(content).hexdigest()

    def named(self, code: Any) -> object:
        if not (issubclass(type(code), ModuleType) or is_importable(code)):
            return self.other(code)
        self.code.append(code)
        is_ours = str(getattr(code, "__module__", "")).startswith("filecache.")  # It may move.
        return "code", code.__qualname__ if is_ours else name_of(code)

    def other(self, value: Any) -> object:
        try:
            if is_a_value(value) and not issubclass(type(value), CODE):
                return self.reduced(value)
            if hasattr(value, "__objclass__"):  # Such as `str.upper`.
                return "method", value.__name__, self.encode(value.__objclass__)
            if callable(value) and is_importable(value):  # Such as one under `functools.cache`.
                return Encoder.named(self, value)
        except Exception as error:
            raise_if_interruption(error)
        raise Unstorable(f"another process could not tell this {type(value).__name__} from another")

    def reduced(self, value: Any) -> object:
        """What pickle would make it from."""
        recipe = value.__reduce_ex__(5)
        if isinstance(recipe, str):
            return self.encode(type(value)), recipe
        items = [list(each or ()) for each in recipe[3:5]]
        return self.encode((type(value), recipe[1:3], items))


class TooLarge(Exception):
    pass


class BoundedEncoder(Encoder):
    """Digests one value, which may have cycles. The digest is empty if it is too large or deep."""

    def __init__(self, value: object, known: Mapping[int, str] = {}) -> None:
        super().__init__(known)
        self.weight = 0
        self._entered: dict[int, tuple[int, object]] = {}  # Held, so that each id stays its own.
        try:
            self.digest = digest(self.encode(value))
        except (TooLarge, RecursionError) as error:
            raise_if_interruption(error)
            self.digest = ""
        self._entered.clear()

    def encode(self, value: Any) -> object:
        if type(value) in (str, bytes) and len(value) >= 1000:
            self._weigh(len(value) // 1000)
        return Encoder.encode(self, value)

    def container(self, value: Any) -> object:
        if not isinstance(value, tuple | frozenset) and not self._enter(value):
            return "again", self._entered[id(value)][0]
        self._weigh(len(value))
        return super().container(value)

    def buffer(self, content: memoryview) -> object:
        self._weigh(len(content) // 1000)
        return super().buffer(content)

    def _enter(self, value: object) -> bool:
        is_new = id(value) not in self._entered
        self._entered.setdefault(id(value), (len(self._entered), value))
        return is_new

    def _weigh(self, items: int) -> None:
        self.weight += items
        if self.weight > MAX_WEIGHT:
            raise TooLarge


class Arguments(BoundedEncoder):
    """An object of the program's own goes by its content, though it compares by identity."""

    def __init__(self, value: object, known: Mapping[int, str] = {}) -> None:
        self.has_objects = False
        super().__init__(value, known)
        if not self.digest:
            raise Unstorable("an argument is nested too deeply")

    def other(self, value: Any) -> object:
        if not is_own_class(type(value)) or issubclass(type(value), CODE):
            return super().other(value)
        self.has_objects = True
        if not self._enter(value):
            return "again", self._entered[id(value)][0]
        return or_unstorable("pickled", lambda: self.reduced(value))

    def _weigh(self, items: int) -> None:
        """The key has been through all of it already."""


def _is_built_in(thing: Any) -> bool:
    """A key holds each argument's type, and that of a function cannot be imported by its name."""
    return not thing.__flags__ & HEAP and thing.__module__ == "builtins"
