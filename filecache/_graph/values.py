"""Equality that is stricter than ``==``, to which ``1``, ``True`` and ``1.0`` are all one."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

from .._files.interrupts import raise_if_interruption
from .._files.paths import LOCAL_PATH

_TUPLE_HASH, _FROZENSET_HASH = tuple.__hash__, frozenset.__hash__


def typed(value: Any) -> Hashable:
    """Return what stands for *value* in a key: itself with its type, at every depth."""
    kind: Any = type(value)
    if kind is LOCAL_PATH:  # Its own hash is Python code, and a key is hashed often.
        return kind, str(value)
    if (hasher := kind.__hash__) is not _TUPLE_HASH and hasher is not _FROZENSET_HASH:
        return value if kind is str else (kind, value)
    return kind, (tuple if isinstance(value, tuple) else frozenset)(map(typed, value))


def is_a_value(argument: object) -> bool:
    """Tell whether equal ones are interchangeable, so that identity does not matter."""
    return type(argument).__hash__ not in (None, object.__hash__)


def is_same(old: object, new: object) -> bool:
    """Tell whether one can stand for the other: equal, in the same types and the same order."""
    try:
        return old is new or (bool(old == new) and _have_same_types(old, new))
    except Exception as error:  # An array has no single truth value; a cycle has no end.
        raise_if_interruption(error)
        return False


def parts_of(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.compare]
        return {name: getattr(value, name, None) for name in fields}
    return None


def _have_same_types(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    if old is new or isinstance(old, str | int):
        return True
    if isinstance(old, set | frozenset):
        return set(map(typed, old)) == set(map(typed, new))
    before, after = parts_of(old) or {}, parts_of(new) or {}
    return list(map(typed, before)) == list(map(typed, after)) and all(
        map(_have_same_types, before.values(), after.values())
    )
