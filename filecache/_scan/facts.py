"""What was done with the fields of ``stat``, as `flow` saw it."""

import dataclasses
from typing import NamedTuple

from .index import Definition
from .traces import Read, Value


class Position(NamedTuple):
    scope: Definition
    line: int


class Comparison(NamedTuple):
    place: Position
    left: Value
    right: Value
    texts: tuple[str, str]  # The source of each side.
    is_equality: bool
    is_polled: bool  # It is in a loop that goes on while time passes.
    is_assumed: bool  # It was seen with no caller, so arguments are unknown.


class Store(NamedTuple):
    """A read was put where it outlives the call, under this name."""

    read: Read
    name: str
    scope: Definition
    is_certain: bool  # If not, it was only handed to a constructor or a function like ``save``.


class Key(NamedTuple):
    place: Position
    value: Value
    is_looked_up: bool  # If not, it is only called a key, or hashed by something called a cache.


@dataclasses.dataclass
class Facts:
    comparisons: set[Comparison] = dataclasses.field(default_factory=set)
    stores: set[Store] = dataclasses.field(default_factory=set)
    keys: set[Key] = dataclasses.field(default_factory=set)
    called: set[Definition] = dataclasses.field(default_factory=set)
    keyed_by_stat: set[Definition] = dataclasses.field(default_factory=set)  # Memoized ones.
    content_checks: set[Definition] = dataclasses.field(default_factory=set)
