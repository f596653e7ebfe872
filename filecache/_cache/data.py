"""Keying an argument that cannot be hashed, such as a DataFrame, by its content."""

import itertools
import pickle
from collections.abc import Hashable
from hashlib import sha256
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from .._base.interrupts import try_foreign
from .._files.paths import LOCAL_PATH
from .._graph.values import copy_containers, is_hashable, typed

PLAIN = frozenset((str, int, float, bytes, bool, type(None), LOCAL_PATH))

_MAX_REPEATS = 1000


class Data(NamedTuple):
    digest: str
    code: tuple[object, ...]  # The classes and functions that its pickle only names.


def key_of_argument(value: object) -> Hashable:
    if (kind := type(value)) is LOCAL_PATH:
        return kind, str(value)
    part = typed(value)
    if kind in PLAIN or is_hashable(part):
        return part
    # With no memo, a pickle does not depend on which equal parts are one object. A cycle needs one.
    found = try_foreign(_digest, value, False) or try_foreign(_digest, value, True)
    return found or part  # The table says what is wrong with that.


def copy_of_argument(value: object) -> object:
    """The caller may change the original, and the result may share memory with it."""
    if type(value) in PLAIN or is_hashable(typed(value)):
        return copy_containers(value)
    # Not `deepcopy`, with which pandas would share the lists in its cells.
    copies = try_foreign(lambda: [pickle.loads(pickle.dumps(value, 5))])
    return copies[0] if copies else value


def holds_data(key: object) -> bool:
    return type(key) is Data or (type(key) is tuple and any(map(holds_data, key)))


def _digest(value: object, has_memo: bool) -> Data:
    hasher = sha256()
    code: dict[object, None] = {}

    met: dict[int, object] = {}
    visits = itertools.count()

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: Any) -> object:
            if (kind := type(thing)) in PLAIN:
                return None
            met[id(thing)] = thing
            if kind is object or (not has_memo and next(visits) > _MAX_REPEATS * len(met)):
                raise ValueError  # A sentinel has no content. Shared parts can multiply.
            if kind is set or kind is frozenset:  # Each process has its own order.
                items = sorted((_digest(each, has_memo) for each in thing), key=lambda i: i.digest)
                code.update(dict.fromkeys(each for item in items for each in item.code))
                return " ".join([kind.__name__, *(item.digest for item in items)])
            if kind is FunctionType or issubclass(kind, type):
                code[thing] = None
            return None

    def add_buffer(buffer: pickle.PickleBuffer) -> None:
        hasher.update(sha256(buffer.raw()).digest())

    pickler = Pickler(SimpleNamespace(write=hasher.update), 5, buffer_callback=add_buffer)
    pickler.fast = not has_memo
    pickler.dump(value)
    return Data(hasher.hexdigest(), tuple(code))
