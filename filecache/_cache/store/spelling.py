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

from ..._files.interrupts import raise_if_interruption
from ..._files.walk import Tree
from ..._graph.glob import Glob
from ..._graph.values import is_a_value
from ..travel import is_importable
from ..wrapper import CachedFunction

CODE = (FunctionType, BuiltinFunctionType, CachedFunction, ModuleType, type)
_LITERALS = (str, NoneType, bool, float, complex, bytes, type(...))


class Unfit(Exception):
    """Why a result must stay in memory. It names types and sites, never a value."""


def digest(spelled: object) -> str:
    return sha256(ascii(spelled).encode()).hexdigest()


def module_name(name: object) -> str:
    return "__main__" if name == "__mp_main__" else str(name)  # As multiprocessing calls it.


def name_of(code: Any) -> str:
    if issubclass(type(code), ModuleType):
        return module_name(code.__name__)
    return f"{module_name(code.__module__)}.{code.__qualname__}"


class Speller:
    """Turns a value into tuples of literals, or says that another process could not tell it."""

    def __init__(self, known: Mapping[int, str] = {}) -> None:
        self._known = known  # By id: objects that every process has, such as a default's sentinel.
        self.code: list[object] = []  # The functions and classes that it has met.

    def spell(self, value: Any) -> object:
        kind = type(value)  # Not isinstance, which a proxy can fool.
        if kind in _LITERALS:
            return value
        if id(value) in self._known:
            self.code.append(value)
            return "known", self._known[id(value)]
        if kind is int:
            return "int", hex(value)
        if kind is PickleBuffer or kind is bytearray:
            return self.buffer(memoryview(value) if kind is bytearray else value.raw())
        if issubclass(kind, enum.Enum):
            return self.spell(kind), self.spell(value._value_)
        if issubclass(kind, PurePath):
            return "path", str(value)
        if kind is Tree or kind is Glob:
            return "glob", *getattr(value, "_tree", value)
        if kind is re.Pattern:
            return "pattern", value.pattern, value.flags
        if issubclass(kind, tuple | list | dict | set | frozenset):
            return self.container(value)
        if kind is MethodType:
            return "method", self.spell(value.__func__), self.spell(value.__self__)
        if kind is partial:
            return "partial", self.spell((value.func, value.args, value.keywords))
        if kind is BuiltinFunctionType and not isinstance(value.__self__, ModuleType | NoneType):
            return "method", value.__name__, self.spell(value.__self__)
        return self.named(value) if issubclass(kind, CODE) else self.other(value)

    def container(self, value: Any) -> object:
        items = map(self.spell, dict.items(value) if isinstance(value, dict) else value)
        is_set = isinstance(value, set | frozenset)
        return self.spell(type(value)), *(sorted(map(ascii, items)) if is_set else items)

    def buffer(self, content: memoryview) -> object:
        return "buffer", sha256(content).hexdigest()

    def named(self, code: Any) -> object:
        is_everywhere = issubclass(type(code), ModuleType) or code is NoneType
        if not (is_everywhere or is_importable(code)):
            return self.other(code)
        self.code.append(code)
        return "code", name_of(code)

    def other(self, value: Any) -> object:
        try:
            if is_a_value(value) and not issubclass(type(value), CODE):
                return self.reduced(value)
        except Exception as error:
            raise_if_interruption(error)
        raise Unfit(f"another process could not tell this {type(value).__name__} from another")

    def reduced(self, value: Any) -> object:
        """What pickle would make it from."""
        recipe = value.__reduce_ex__(5)
        if isinstance(recipe, str):
            return self.spell(type(value)), recipe
        items = [list(each or ()) for each in recipe[3:5]]
        return self.spell((type(value), recipe[1:3], items))
