"""Equality that is stricter than ``==``, to which ``1``, ``True`` and ``1.0`` are all one."""

import operator
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from .._base.interrupts import raise_if_interruption, try_foreign
from .._base.weak import on_death
from .._files.paths import LOCAL_PATH

_TUPLE_HASH, _FROZENSET_HASH = tuple.__hash__, frozenset.__hash__
_PLAIN = {str, int, float, bytes, bool}
_DICTS = (dict, OrderedDict, Counter)
MUTABLE = frozenset((list, set, *_DICTS))  # Not their subclasses, which may have other state.

_frozensets: dict[int, tuple[type | None, object]] = {}


def typed(value: Any) -> Hashable:
    """Return what stands for *value* in a key: its content with its types, at every depth."""
    kind: Any = type(value)
    if kind is LOCAL_PATH:  # Its own hash is Python code, and a key is hashed often.
        return kind, str(value)
    hasher = kind.__hash__
    if hasher is _TUPLE_HASH:
        only = _only_type(value)
        return (kind, only, value) if only else (kind, tuple(map(typed, value)))
    if hasher is _FROZENSET_HASH:
        return kind, value, _types_in_frozenset(value)
    if hasher is not None or kind not in MUTABLE:
        return value if kind is str else (kind, value)
    try:
        # A dict's order counts, since a loader can see it.
        items = map(typed, value.items() if kind in _DICTS else value)
        return kind, frozenset(items) if kind is set else tuple(items)
    except RecursionError:
        raise TypeError(f"a {kind.__name__} that contains itself cannot be a key") from None


def copy_containers(value: Any) -> Any:
    """Return *value* with its lists, dicts and sets copied, at every depth."""
    kind: Any = type(value)
    if kind in _DICTS:
        return kind({key: copy_containers(item) for key, item in value.items()})
    if kind in MUTABLE:
        return kind(map(copy_containers, value))
    if kind.__hash__ is _TUPLE_HASH and not _only_type(value):
        items = tuple(map(copy_containers, value))
        return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)
    return value


def is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError as error:
        raise_if_interruption(error)
        return False
    return True


def is_a_value(argument: object) -> bool:
    """Tell whether equal ones are interchangeable for good, so that identity does not matter."""
    return type(argument).__hash__ not in (None, object.__hash__)


def is_equal(old: object, new: object) -> bool:
    """Tell whether one can stand for the other: equal, in the same types and the same order."""
    # An array has no single truth value; a cycle has no end.
    return bool(try_foreign(lambda: bool(old == new) and _have_same_types(old, new)))


def _only_type(items: Iterable[object]) -> type | None:
    """The one plain type of all the items, if they have one. It is found without Python code."""
    kinds = set(map(type, items))
    return kinds.pop() if len(kinds) == 1 and kinds <= _PLAIN else None


def _types_in_frozenset(items: frozenset[object]) -> Hashable:
    # Remembered, as its hash is: a large one that is passed again and again costs nothing.
    if (known := _frozensets.get(id(items))) is None:
        reference = on_death(items, _frozensets.pop, id(items))
        known = _frozensets[id(items)] = (_only_type(items), reference)
    return known[0] or frozenset(map(typed, items))


def parts_of(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses  # Not sooner, since it loads `inspect`.

        fields = [field.name for field in dataclasses.fields(value) if field.compare]  # type: ignore[arg-type]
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
