"""Finding an iterator or an open file in a value. The first caller would use it up."""

import functools
import gc
import io
import itertools
import operator
import sys
from collections.abc import AsyncIterator, Iterable, Iterator

from .._base.interrupts import try_foreign
from .._base.origin import is_data

_ATOMS = frozenset((str, bytes, int, float, bool, type(None)))
_CONTAINERS = frozenset((dict, list, tuple, set, frozenset))


def find_iterator(value: object, cleared: Iterable[int] = ()) -> type | None:
    """Return the type of one, at any depth. It runs none of the value's own code.

    *cleared* has the ids of values that are known to hold none.
    """
    level, seen = [value], set(cleared)
    while kinds := set(map(type, level)) - _ATOMS:
        for kind in kinds - _CONTAINERS:
            is_iterator = issubclass(kind, (Iterator, AsyncIterator))
            if is_iterator and not all(_is_shared(each) for each in level if type(each) is kind):
                return kind
            if is_iterator or not _is_container(kind):
                kinds.remove(kind)
        new = {id(each): each for each in level if type(each) in kinds and id(each) not in seen}
        seen.update(new)
        level = gc.get_referents(*new.values())
    return None


def _is_container(kind: type) -> bool:
    return is_data(kind) or kind is functools.partial or kind.__module__ == "tempfile"


def _is_shared(iterator: object) -> bool:
    """An endless one is shared on purpose, as to hand out keys in turn. So is a standard stream."""
    if isinstance(iterator, itertools.repeat):
        return operator.length_hint(iterator, -1) < 0
    if isinstance(iterator, io.IOBase) and try_foreign(getattr, iterator, "closed"):
        return True  # Every caller finds it as used up as the first did.
    is_stream = any(iterator is each for each in (sys.stdin, sys.stdout, sys.stderr))
    return is_stream or isinstance(iterator, itertools.cycle | itertools.count)
