"""``copy=True``: a deep copy, made quickly where the value is plain data."""

import datetime
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from .data import PLAIN

_IMMUTABLE = PLAIN | {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}


def copier(value: Any) -> Callable[[], Any]:
    """Return a function that copies *value*: each of its containers, and then their links."""
    originals: list[Any] = [[value]]
    links = []
    numbers: dict[int, int] = {}
    for number, container in enumerate(originals):  # It grows.
        if type(container) is not list and not _IMMUTABLE.issuperset(map(type, container)):
            return partial(deepcopy, value)
        for key, item in container.items() if type(container) is dict else enumerate(container):
            if type(item) in (dict, list, set):
                if numbers.setdefault(id(item), len(originals)) == len(originals):
                    originals.append(item)
                links.append((number, key, numbers[id(item)]))
            elif type(item) not in _IMMUTABLE:
                return partial(deepcopy, value)
    return partial(_copy, [each.copy() for each in originals], links)


def _copy(originals: list[Any], links: list[tuple[int, Any, int]]) -> Any:
    copies = [each.copy() for each in originals]
    for holder, key, held in links:
        copies[holder][key] = copies[held]
    return copies[0][0]
