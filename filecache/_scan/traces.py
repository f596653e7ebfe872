"""What the scanner knows of a value: where its parts came from."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from .index import Definition
from .names import VERSION

_MAX_DEPTH = 4
_MAX_TRACES = 200


class Read(NamedTuple):
    """A place where the code takes a field from a file's ``stat``."""

    scope: Definition
    line: int
    offset: int
    field: str  # "mtime", "ctime", "size" or "inode". "stat" is the whole result.
    is_fresh: bool = True  # If not, the stat was kept from an earlier call.

    @property
    def is_time(self) -> bool:
        return self.field in ("mtime", "ctime")


class Kept(NamedTuple):
    """Something that was there before the call: an attribute, a global, an item of either."""

    name: str


class Other(enum.Enum):
    ARGUMENT = enum.auto()  # Of a function whose caller is unknown.
    CLOCK = enum.auto()
    CONTENT = enum.auto()  # A file's bytes, or their hash.
    UNKNOWN = enum.auto()  # The result of a call that we did not follow.


Origin = Read | Kept | Other
# A key, an attribute's name or an index. None is any item.
Step = str | int | None


class Trace(NamedTuple):
    origin: Origin
    path: tuple[Step, ...] = ()  # Where it lies inside the value.


Value = frozenset[Trace]
NOTHING: Value = frozenset()
ON_DISK = Kept("<file>")


def value_of(*origins: Origin) -> Value:
    return frozenset(map(Trace, origins))


def merge(values: Iterable[Value]) -> Value:
    merged = NOTHING.union(*values)
    if len(merged) > _MAX_TRACES:  # Forget the layout, so that a huge table stays cheap.
        return value_of(*(reads_in(merged) or [Other.UNKNOWN]))
    return merged


def inside(value: Value, step: Step) -> Value:
    """A container that has *value* at *step*."""
    return frozenset(Trace(origin, (step, *path)[:_MAX_DEPTH]) for origin, path in value)


def part_of(value: Value, step: Step) -> Value:
    parts = {Trace(Kept(step))} if isinstance(step, str) and not value else set()
    for origin, path in value:
        if not path:
            is_whole = origin is Other.ARGUMENT or isinstance(origin, Read)
            if not (is_whole and isinstance(step, str)):
                parts.add(Trace(origin))
            if isinstance(step, str) and not isinstance(origin, Read) and origin is not Other.CLOCK:
                parts.add(Trace(Kept(step)))
        elif step is None or path[0] == step or (path[0] is None and _could_be(step, origin)):
            parts.add(Trace(origin, path[1:]))
    return frozenset(parts)


def _could_be(step: str | int, origin: Origin) -> bool:
    """We lost track of which field has it, so go by the field's name."""
    return not (isinstance(step, str) and isinstance(origin, Read)) or bool(VERSION.search(step))


def flat(value: Value) -> Value:
    """Text, a number or a hash that was made from all of *value*."""
    return value_of(*(origin for origin, _ in value if getattr(origin, "field", "") != "stat"))


def reads_in(value: Value) -> set[Read]:
    return {origin for origin, _ in value if isinstance(origin, Read)}


def names_in(value: Value) -> set[str]:
    return {origin.name for origin, _ in value if isinstance(origin, Kept)}


def has(value: Value, wanted: Origin) -> bool:
    return any(origin == wanted for origin, _ in value)
