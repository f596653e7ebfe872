"""Some objects as they were, in a form that is quick to check. The accelerator reads it too."""

import weakref
from collections.abc import Callable, Iterable
from itertools import chain, islice
from operator import is_
from typing import Any, NamedTuple

from .interrupts import try_foreign
from .speedups import compiled

MISSING = object()


class Lookup(NamedTuple):
    """It holds while ``function(*args)`` gives the *expected* object."""

    function: Callable[..., object]
    args: tuple[Any, ...]
    expected: Any
    # Weak references keep no instance alive. Once an owner is dead, nobody can change it.
    has_weak_owner: bool = False  # That is the first argument.
    is_weakly_expected: bool = False
    is_like: Callable[[Any, Any], bool] | None = None  # Tells whether another object will do.

    def holds(self) -> bool:
        function, args, expected, has_weak_owner, is_weakly_expected, is_like = self
        if has_weak_owner and (args := (args[0](), *args[1:]))[0] is None:
            return True
        if is_weakly_expected and (expected := expected()) is None:
            return False
        found = function(*args)
        return found is expected or bool(is_like and try_foreign(is_like, found, expected))


class Content(NamedTuple):
    """It holds while a container has this size, and begins with these very items."""

    container: Any
    size: int
    items: tuple[object, ...]  # Of a dict, its keys and values in turn.


class Snapshot(NamedTuple):
    lookups: tuple[Lookup, ...]
    contents: tuple[Content, ...]
    versions: bytearray  # Room for the accelerator to note each dict's version.
    plain_check: list[Callable[[], bool]]  # For the contents. It is made when it is first needed.

    @classmethod
    def of(cls, lookups: Iterable[Lookup], contents: Iterable[Content] = ()) -> "Snapshot":
        return cls(tuple(lookups), contents := tuple(contents), bytearray(8 * len(contents)), [])

    def holds(self) -> bool:
        if compiled and compiled.holds(self):
            return True
        if self.contents and not self.plain_check:
            self.plain_check.append(_check_of(self.contents))
        if self.contents and not try_foreign(self.plain_check[0]):
            return False
        return all(map(Lookup.holds, self.lookups))


def _check_of(contents: tuple[Content, ...]) -> Callable[[], bool]:
    """Compare all the containers in one pass, with no Python code for each."""
    containers, sizes = [each.container for each in contents], [each.size for each in contents]
    views: list[Iterable[object]] = []
    expected: list[object] = []
    others = []
    for container, size, items in contents:
        if type(container) is dict and len(items) == 2 * size:
            views += container, container.values()
            expected += (*items[::2], *items[1::2])
        elif type(container) in (list, set) and len(items) == size:
            views.append(container)
            expected += items
        elif items:
            others.append((items, container))
    return lambda: (
        [*map(len, containers)] == sizes
        and all(map(is_, chain.from_iterable(views), expected))
        and all(all(map(is_, items, _items_of(container))) for items, container in others)
    )


def _items_of(container: Any) -> Iterable[object]:
    if isinstance(container, dict):
        return chain.from_iterable(dict.items(container))
    return list.__iter__(container) if isinstance(container, list) else container


def content_of(container: Any, limit: int) -> Content:
    """Take up to *limit* items. If another thread changes it meanwhile, it never holds."""
    width = 2 if isinstance(container, dict) else 1
    items = try_foreign(tuple, islice(_items_of(container), limit * width))
    return Content(container, -1 if items is None else len(container), items or ())


def weakly(value: object) -> tuple[object, bool]:
    """Return a weak reference if there can be one, and whether there could."""
    return (weakref.ref(value), True) if type(value).__weakrefoffset__ else (value, False)
