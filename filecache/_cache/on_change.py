"""When `on_change` is due, and calling it."""

import logging
from typing import Any, NamedTuple

from .._base.interrupts import raise_if_interruption
from .._graph.dependency_set import DependencySet, Uncacheable
from .._graph.values import is_equal
from .options import Options

log = logging.getLogger("filecache")

_UNSOUND = (None, "unreadable")
ContentByName = dict[tuple[Any, ...], list[object]]  # By kind and name.


class Reported(NamedTuple):
    """The value and content that `on_change` was last told of, or would have been."""

    value: Any
    content: ContentByName
    is_certain: bool  # If not, the value may have come from later content.


def content_of(deps: DependencySet) -> ContentByName:
    """Return what differs after an edit, but not after a ``touch``."""
    content: ContentByName = {}
    for dep in deps.all_dependencies():
        # A function may have been asked several things. A file is as it was last seen.
        about = dep.describe()
        if about.kind != "choice":
            found = content.setdefault(about[:2], [])
            found[len(found) if dep.selects else 0 :] = [dep.content()]
    return content


def advance(past: Reported | None, value: Any, deps: DependencySet) -> tuple[Reported, bool]:
    """Return what to compare the next load with, and whether this one is a change."""
    content = content_of(deps)
    expires = any(kind == "time" for kind, _ in content)  # Then the value may change by itself.
    now = Reported(value, content, deps.uncacheable is None and not expires)
    if past is None:
        return now, False
    if deps.uncacheable is None:
        is_explained = past.is_certain or past.value is value or is_equal(past.value, value)
        return now, now.content != past.content or not is_explained
    if deps.uncacheable is Uncacheable.CHANGED:
        is_change = now.content != past.content
    else:  # It may not have got to all its files. One that stays unreadable silences no other.
        sound = [about[:2] for about, _ in deps.described() if about.state not in _UNSOUND]
        is_change = any(
            past.content.get(key, now.content[key]) != now.content[key] for key in sound
        )
    return now if is_change else past, is_change


def notify(site_name: str, options: Options, old: Any, new: Any) -> None:
    on_change, copy = options.on_change, options.copy
    assert on_change is not None
    try:
        on_change(*((copy(old), copy(new)) if copy else (old, new)))
    except Exception as error:
        raise_if_interruption(error)
        log.error("%s: on_change raised %s", site_name, type(error).__name__)
