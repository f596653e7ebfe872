"""A snapshot of a loader's value, to tell whether a caller has changed it."""

import gc
from collections import deque
from collections.abc import Container
from types import MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any

from .._base.interrupts import try_foreign
from .._base.origin import is_data
from .._base.snapshot import MISSING, Lookup, Snapshot, content_of
from .._cache.data import PLAIN

CONTAINERS = (dict, list, set, deque, bytearray)

_STORAGE = {
    "RawConfigParser": ("_sections", "_defaults"),
    "ChainMap": ("maps",),
    "UserDict": ("data",),
}

MAX_ITEMS = 1000
OF_A_LARGE_ONE = 32  # So that one long list does not hide all that lies beside it.


def snapshot_of(value: object, not_its_own: Container[int]) -> Snapshot | None:
    """Go breadth first. Once the items are used up, take only the sizes of what has been met."""
    lookups: list[Lookup] = []
    contents, budget = [], MAX_ITEMS
    pending: list[Any] = [value]
    seen = {id(value)}
    for each in pending:  # It grows.
        kind = type(each)
        items: tuple[object, ...] = ()
        if issubclass(kind, (*CONTAINERS, tuple)):
            count = len(each) if len(each) <= budget else min(budget, OF_A_LARGE_ONE)
            content = content_of(each, count)
            items, budget = content.items, budget - count
            contents += [] if issubclass(kind, tuple) else [content]
        elif kind is SimpleNamespace and id(each) not in not_its_own:
            items = (vars(each),)
        elif behind := behind_a_mapping(each):
            items = behind
        elif budget and id(each) not in not_its_own and is_data(kind):
            fields = [(name, getattr(each, name, MISSING)) for name in _fields_of(each)[:budget]]
            lookups += (Lookup(getattr, (each, name, MISSING), now) for name, now in fields)
            items, budget = tuple(now for _, now in fields), budget - len(fields)
        for item in () if PLAIN.issuperset(map(type, items)) else items:
            if type(item) not in PLAIN and id(item) not in seen:
                seen.add(id(item))
                pending.append(item)
    return Snapshot.of(lookups, contents) if lookups or contents else None


def behind_a_mapping(value: Any) -> tuple[object, ...]:
    """Return the containers in which one of the standard library's mappings keeps its items."""
    if type(value) is MappingProxyType:
        return tuple(gc.get_referents(value))
    names = (name for base in type(value).__mro__ for name in _STORAGE.get(base.__name__, ()))
    return tuple(try_foreign(object.__getattribute__, value, name) for name in names)


def _fields_of(instance: object) -> list[str]:
    """The public ones that hold a value themselves, so that to read them runs no code."""
    kind = type(instance)
    own = try_foreign(object.__getattribute__, instance, "__dict__") or {}
    slots = (name for base in kind.__mro__ if "__slots__" in vars(base) for name in vars(base))
    return [
        name
        for name in (*own, *slots)
        if type(name) is str and not name.startswith("_")
        if type(field := getattr(kind, name, None)) is MemberDescriptorType
        or (name in own and not hasattr(field, "__set__"))
    ]
