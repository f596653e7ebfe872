"""Dictionary entries that go when an object does."""

import weakref
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, TypeVar

T = TypeVar("T")


def can_be_weak(value: object) -> bool:
    return type(value).__weakrefoffset__ != 0


def on_death(value: T, pop: Callable[..., Any], key: Hashable) -> weakref.ref[T]:
    """Return a weak reference that, if it outlives *value*, takes *key* out of a dictionary.

    The callback is all in C. In a `WeakValueDictionary`'s, a signal's exception would be lost.
    """
    return weakref.ref(value, MethodType(pop, key))
