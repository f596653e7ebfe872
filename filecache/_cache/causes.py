"""Why a load ran, and why one failed, in words. They hold names, and never a value."""

import itertools
import os
import re
import weakref
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from .._base import clock
from .._base.text import printable
from .._base.weak import can_be_weak
from .._graph.dependency import SLOW, Dependency, Reason
from .._graph.dependency_set import DependencySet, Uncacheable
from .._graph.values import is_a_value

_REMEMBERED, _SAMPLING = 1024, 64
_SHORTEST_PART = 4
_SENTENCES = {
    "changed": "{} was edited or touched",
    "answer": "{} gave another answer",
    "state": "{} has another value",
    "context": "{} has another value",
    "mutated": "a caller changed the value, which copy=True would allow with no new load",
    "cleared": "{} was cleared or refreshed",
    "rerun": "a file that the loader opens itself has settled",
    "refresh": "refreshed",
    "expired": "expired",
}
_UNCACHEABLE: dict[Uncacheable | None, str] = {
    Uncacheable.ITERATOR: "the last load returned an iterator",
    Uncacheable.CHANGED: "something changed during the last load",
    Uncacheable.UNREADABLE: "the last load met a file that could not be read",
    Uncacheable.UNCOMPARABLE: "the last load rested on an answer that cannot be compared",
    Uncacheable.UNFOLLOWED: "the last load may have read files that we cannot follow",
    Uncacheable.SWITCHED: "something that picks its data changed during the last load",
}


def sentence(reason: Reason) -> str:
    subject = printable(reason.subject) or "a callable source or key"
    text = _SENTENCES.get(reason.kind, f"{{}} was {reason.kind}").format(subject)
    return f"{text}, which only its content showed" if reason.is_hidden else text


def after(deps: DependencySet) -> str:
    """For the load that follows one whose result could not be kept."""
    if deps.error:
        return f"after a failure ({deps.error})"
    return _UNCACHEABLE.get(deps.uncacheable, "after a failure within the last load")


def of_load(table: Any, slot: Any, key: object, old: Any, reason: Reason) -> str:
    """Say why a call cannot be served from the entry *old*, if there is one."""
    if reason.kind not in ("no entry", "uncacheable"):
        return sentence(reason.refined(may_read=False))
    past = old or (slot and slot.uncached)
    return after(past.deps) if past else table.lost.cause(hash(key))


class LostKeys:
    """How keys lost their entries. It keeps only hashes, so a lost key's arguments are let go."""

    def __init__(self) -> None:
        self._lost: dict[int, tuple[str, list[weakref.ref[object]]]] = {}
        self._forgotten = ""  # How the latest key that we could not remember was lost.
        self._turns = itertools.count()

    def note(self, slot: Any, how: str) -> None:
        if len(self._lost) >= _REMEMBERED:
            # Forget slowly, so that a key is still known after a long round of others.
            self._forgotten = how if how in ("evicted", "cleared") else self._forgotten
            if next(self._turns) % _SAMPLING:
                return
            self._lost.pop(next(iter(self._lost.copy()), 0), None)
        owners = [each() for each in slot.owners if isinstance(each, weakref.ref)]
        # An argument that is compared by identity has a hash that a later object may get.
        typed: Any = (part[1] for part in slot.key if type(part) is tuple and len(part) == 2)
        owners += (each for each in typed if not is_a_value(each))
        if not all(map(can_be_weak, owners := [each for each in owners if each is not None])):
            return
        self._lost[hash(slot.key)] = how, [weakref.ref(each) for each in owners]

    def cause(self, key_hash: int) -> str:
        how, owners = self._lost.get(key_hash, ("", ()))
        if how and all(owner() is not None for owner in owners):  # Else its id has been reused.
            return how
        return f"first load, or {self._forgotten} earlier" if self._forgotten else "first load"

    def forget(self, key_hash: int) -> None:
        self._lost.pop(key_hash, None)


def texts_in(value: object, depth: int = 4) -> Iterator[str]:
    """Yield the ways in which some arguments could be part of a path, in lower case."""
    if isinstance(value, str | bytes | PurePath):
        text = os.fsdecode(value).lower()
        yield from filter(None, (text, text.strip().removeprefix("~")))
        yield from (word for word in re.split(r"[\s/\\:,]", text) if len(word) >= _SHORTEST_PART)
        yield from filter(None, [quote(os.fsencode(value), safe="").lower()])
    elif type(value) is int or type(value).__name__ == "UUID":
        yield str(value)
    elif depth and isinstance(value, list | tuple | set | frozenset | dict):
        for each in [*value, *value.values()] if isinstance(value, dict) else [*value]:
            yield from texts_in(each, depth - 1)
    elif depth and not callable(value):
        slots = (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()))
        for each in (*slots, *getattr(value, "__dict__", {}).values()):
            if isinstance(each, str) and os.sep not in each:  # A whole path is rather a setting.
                yield from texts_in(each)


def is_about_arguments(error: Exception, arguments: object) -> bool:
    """Tell whether a key that was not found came from the caller, and not from the loader."""
    keys = [*texts_in(error.args)] if isinstance(error, KeyError) else ()
    return any(text in key for key in keys for text in texts_in(arguments))


def broken_files(entry: Any) -> tuple[dict[str, str], bool]:
    """Name the files behind a failed load, and tell whether one of them is surely at fault.

    If not, the call may be, as when it asks for a name that does not exist.
    """
    deps = entry.deps
    if deps.fallback:
        return deps.fallback.suspects, True
    if entry.good and (changed := suspects(entry.good, deps, may_look=False)):
        return changed, True
    while inner := [each for each in deps.calls if each.error and not each.fallback]:
        deps = inner[-1]
    own = [about for dep in deps.dependencies if (about := dep.describe()).state]
    last = [about for about in own if about.kind != "path"][-1:]  # It stopped after reading that.
    is_certain = bool(last) and last[0].state != "missing" and not deps.is_callers_fault
    return {a.name: os.path.join(deps.cwd * bool(a.local_path), a.name) for a in last}, is_certain


def suspects(good: DependencySet, failed: DependencySet, may_look: bool = True) -> dict[str, str]:
    """Return the name and path of each thing that has changed since the *good* load."""
    then, now = _by_name(good), _by_name(failed)
    changed = [name for name, (dep, _) in now.items() if _differs(dep, then.get(name))]
    found = {name: now[name] for name in changed if now[name][0].describe().state}
    if may_look and len(found) < len(changed):  # A listing has, so a file may have gone.
        for name, (dep, path) in then.items():
            since = clock.moment()
            is_gone = name not in now and dep.describe().state and dep.cost(since) < SLOW
            if is_gone and (reason := dep.change(since)) and reason.kind == "removed":
                found[name] = dep, path
    found = found or {name: now[name] for name in changed}
    return {name: path for (_, name), (_, path) in found.items()}


def _by_name(deps: DependencySet) -> dict[tuple[str, str], tuple[Dependency, str]]:
    dependencies = zip(deps.all_dependencies(), deps.described(), strict=True)
    return {about[:2]: (dep, path) for dep, (about, path) in dependencies if not dep.selects}


def _differs(dep: Dependency, earlier: tuple[Dependency, str] | None) -> bool:
    if earlier is None:
        return True
    now, then = dep.content(), earlier[0].content()
    return any(True for _ in dep.differences(earlier[0])) if None in (now, then) else now != then
