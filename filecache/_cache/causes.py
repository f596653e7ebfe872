"""Why a load ran, and why one failed, in words. They hold names, and never a value."""

import itertools
import weakref
from typing import Any

from .._base import clock
from .._base.text import printable
from .._graph.basis import Basis, Doubt
from .._graph.edge import SLOW, Edge, Reason

_REMEMBERED, _SAMPLING = 1024, 64
_SENTENCES = {
    "changed": "{} was edited or touched",
    "answer": "{} gave another answer",
    "state": "{} has another value",
    "context": "{} has another value",
    "mutated": "a caller changed the value, which copy=True would allow with no new load",
    "cleared": "{} was cleared or refreshed",
    "rerun": "a file that the loader opens itself has settled",
    "refresh": "refreshed",
}
_DOUBTS: dict[Doubt | None, str] = {
    Doubt.ITERATOR: "the last load returned an iterator",
    Doubt.CHANGED: "something changed during the last load",
    Doubt.UNREADABLE: "the last load met a file that could not be read",
    Doubt.UNCOMPARABLE: "the last load rested on an answer that cannot be compared",
    Doubt.UNFOLLOWED: "the last load may have read files that we cannot follow",
    Doubt.SWITCHED: "something that picks its data changed during the last load",
}


def sentence(reason: Reason) -> str:
    subject = printable(reason.subject) or "a callable source or key"
    text = _SENTENCES.get(reason.kind, f"{{}} was {reason.kind}").format(subject)
    return f"{text}, which only its content showed" if reason.is_hidden else text


def after(basis: Basis) -> str:
    """For the load that follows one whose result could not be kept."""
    if basis.error:
        return f"after a failure ({basis.error})"
    return _DOUBTS.get(basis.doubt, "after a failure within the last load")


def of_load(table: Any, slot: Any, key: object, old: Any, reason: Reason) -> str:
    """Say why a call cannot be served from the entry *old*, if there is one."""
    if reason.kind not in ("no entry", "doubt"):
        return sentence(reason.refined(may_read=False))
    past = old or (slot and slot.uncached)
    return after(past.basis) if past else table.lost.cause(hash(key))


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
        self._lost[hash(slot.key)] = how, [weakref.ref(each) for each in owners if each is not None]

    def cause(self, key_hash: int) -> str:
        how, owners = self._lost.get(key_hash, ("", ()))
        if how and all(owner() is not None for owner in owners):  # Else its id has been reused.
            return how
        return f"first load, or {self._forgotten} earlier" if self._forgotten else "first load"

    def forget(self, key_hash: int) -> None:
        self._lost.pop(key_hash, None)


def suspects(good: Basis, failed: Basis, may_look: bool = True) -> dict[str, str]:
    """Return the name and path of each thing that has changed since the *good* load."""
    then, now = _by_name(good), _by_name(failed)
    changed = [name for name, (edge, _) in now.items() if _differs(edge, then.get(name))]
    found = {name: now[name] for name in changed if now[name][0].describe().state}
    if may_look and len(found) < len(changed):  # A listing has, so a file may have gone.
        for name, (edge, path) in then.items():
            since = clock.moment()
            is_gone = name not in now and edge.describe().state and edge.weight(since) < SLOW
            if is_gone and (reason := edge.change(since)) and reason.kind == "removed":
                found[name] = edge, path
    found = found or {name: now[name] for name in changed}
    return {name: path for (_, name), (_, path) in found.items()}


def _by_name(basis: Basis) -> dict[tuple[str, str], tuple[Edge, str]]:
    edges = zip(basis.all_edges(), basis.described(), strict=True)
    return {about[:2]: (edge, path) for edge, (about, path) in edges if not edge.selects}


def _differs(edge: Edge, earlier: tuple[Edge, str] | None) -> bool:
    if earlier is None:
        return True
    now, then = edge.content(), earlier[0].content()
    return any(True for _ in edge.differences(earlier[0])) if None in (now, then) else now != then
