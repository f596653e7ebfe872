"""Telling whether a cached value is unlike a fresh one, where ``==`` may mean nothing."""

import enum
from typing import Any

from .._graph.values import parts_of

_PLAIN = (str, bytes, int, float, type(None))


def equal(left: object, right: object) -> bool:
    try:
        return bool(left == right)
    except Exception:  # An array has no single truth value; a cycle has no end.
        return False


def differs(cached: object, fresh: object, again: object) -> bool:
    """Compare part by part. Two fresh runs that disagree show that a part's ``==`` is no guide."""
    pending: list[tuple[Any, Any, Any]] = [(cached, fresh, again)]
    seen = {}
    while pending:
        cached, fresh, again = values = pending.pop()
        if id(cached) in seen and not isinstance(cached, _PLAIN):
            continue
        seen[id(cached)] = cached
        parts = [parts_of(value) for value in values]
        if isinstance(fresh, _PLAIN) and equal(fresh, fresh):  # NaN is the exception.
            if not equal(cached, fresh):
                return True
        elif parts[0] is not None and parts[1] is not None and parts[2] is not None:
            if equal(cached, fresh):
                continue
            if len(parts[0]) != len(parts[1]):
                return True
            if parts[1].keys() == parts[2].keys():
                if parts[0].keys() != parts[1].keys():
                    return True
                pending += [(parts[0][key], parts[1][key], parts[2][key]) for key in parts[1]]
        elif _has_equality(fresh) and equal(fresh, again) and not equal(cached, fresh):
            return True
    return False


def _has_equality(value: object) -> bool:
    # Otherwise two runs can agree just by sharing one object, from an inner cache.
    return isinstance(value, enum.Enum) or type(value).__eq__ is not object.__eq__
