"""Dictionary entries that go when an object does."""

import itertools
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def can_be_weak(value: object) -> bool:
    return type(value).__weakrefoffset__ != 0


def on_death(value: T, pop: Callable[..., Any], key: Hashable) -> weakref.ref[T]:
    """Return a weak reference that, if it outlives *value*, takes *key* out of a dictionary.

    The callback is all in C. In a `WeakValueDictionary`'s, a signal's exception would be lost.
    If the entry can be replaced, use `reference_in`.
    """
    return weakref.ref(value, MethodType(pop, key))


def reference_in(references: dict[Hashable, Any], key: Hashable, value: T) -> weakref.ref[T]:
    """Return a weak reference to store at ``references[key]``, where another may replace it.

    When *value* dies, the entry goes only if it is dead. Without the GIL, a replaced reference
    can live, and call back, until the thread that made it next runs.
    """
    remove = MethodType(MethodType(_remove_dead_weakref, references), key)
    # The callback is `next(iterator, reference)`, which calls `remove()` from C. It must not return
    # the reference, which that may have freed. It never does, since `remove()` never returns True.
    return weakref.ref(value, MethodType(next, iter(remove, True)))


def find_or_add(references: dict[Hashable, Any], key: Hashable, value: T) -> T:
    """Return what ``references[key]`` refers to, which is *value* if nothing alive was there."""
    while (found := references.setdefault(key, reference_in(references, key, value))()) is None:
        _remove_dead_weakref(references, key)
    return found  # type: ignore[no-any-return]


class Living(Generic[T]):
    """Those of the objects added that are still alive, in the order of adding."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[T]] = {}
        self._serials = itertools.count()

    def add(self, value: T) -> None:
        serial = next(self._serials)
        self._references[serial] = on_death(value, self._references.pop, serial)

    def members(self) -> list[T]:
        found = (reference() for reference in self._references.copy().values())
        return [value for value in found if value is not None]
