"""Finding out what one call would meet, with no load and no trace."""

import contextvars
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, ParamSpec

from .._base import clock
from .._cache import causes
from .._cache.fetch import key_for
from .._cache.keys import Args, Key, Kwargs
from .._cache.site import Site, site_of
from .._cache.table import Slot
from .._files.frozen import Block, current_block
from .._graph.basis import Basis
from .._graph.edge import Reason
from .._graph.recording import current_recording
from .explanation import SAME, Explanation, Part, State

P = ParamSpec("P")

_STATUSES = {"changed": "edited or touched", "answer": "gives another answer"}
_STATUSES |= dict.fromkeys(("state", "context"), "has another value")
_SUSPECT = "edited since the last good load"


def explain(loader: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Explanation:
    """Say what state the entry for this call is in, why it was loaded, and what it rests on.

    It looks at the files as a call would. It runs no loader, and changes no entry or counter.
    Print the result, or read its fields.
    """
    function: Any = loader
    if isinstance(loader, MethodType):
        function, args = loader.__func__, (loader.__self__, *args)  # type: ignore[assignment]
    if (site := site_of(function)) is None:
        raise TypeError(
            "explain() takes a function with @cached_by_file on top, and then its arguments: "
            "explain(load, 'name'). For a property, write explain(Class.name.fget, instance)"
        )
    return contextvars.copy_context().run(_Inquiry(site).explain, args, kwargs)


class _MustLoad(Exception):
    """A function that we had to ask calls a loader, which has no valid entry."""


class _Inquiry:
    def __init__(self, site: Site) -> None:
        self._site, self._since, self._real_block = site, clock.moment(), current_block.get()
        self._reasons: list[Reason] = []  # Of all that has changed.
        self._suspects: dict[str, str] = {}

    def explain(self, args: Args, kwargs: Kwargs) -> Explanation:
        block = Block(self._real_block.paths if self._real_block else frozenset())
        block.stand_in = self._peek
        current_block.set(block)
        current_recording.set(None)
        site = self._site
        try:
            key = key_for(site, args, kwargs)
        except _MustLoad as inner:
            return Explanation(site.name, "outdated", next_cause=f"{inner} must load first")
        slot = self._slot_of(site, key)
        entry = (slot.other_entry(self._since) or slot.entry) if slot else None
        if (last := entry or (slot.uncached if slot else None)) is None:
            cause = site.table.lost.cause(hash(self._real(key)))
            return Explanation(site.name, "absent", next_cause=cause)
        basis = last.basis
        spells = [each.spell for each in basis.bases() if each.spell]
        self._suspects = {name: path for spell in spells for name, path in spell.suspects.items()}
        is_failing = basis.error and not basis.spell
        if is_failing and last.good:
            self._suspects |= causes.suspects(last.good, basis)
        parts = tuple(self._parts(basis))
        if entry and not entry.is_intact():
            self._reasons.append(Reason("mutated"))
        if basis.rerun_at_ns and clock.steady_ns() >= basis.rerun_at_ns:
            self._reasons.append(Reason("rerun"))

        is_sound = last is entry and last.is_sound
        state: State = "last-good" if spells else "fresh" if is_sound else "outdated"
        next_cause = None if is_sound else causes.after(basis)
        if self._reasons:
            state, next_cause = "outdated", causes.sentence(min(self._reasons, key=_is_slight))
        spell = min(spells, key=lambda each: each.since, default=None)
        return Explanation(
            site.name,
            "failing" if is_failing else state,
            cause=last.cause,
            next_cause=next_cause,
            loaded_at=last.ended,
            load_seconds=last.seconds,
            error=basis.error or (spell and spell.error),
            last_good_since=spell and spell.since,
            parts=parts,
        )

    def _real(self, key: Key) -> Key:
        """The key ends in the token of our own block, which no entry has."""
        return key[:-1] + ((self._real_block.token,) if self._real_block else ())

    def _slot_of(self, site: Site, key: Key) -> Slot | None:
        return site.find(self._real(key))

    def _peek(self, site: Site, key: Key) -> Any:
        entry = slot.entry if (slot := self._slot_of(site, key)) else None
        if entry is None or not entry.is_sound or entry.basis.check(self._since):
            raise _MustLoad(site.name)
        return entry.value

    def _parts(self, top: Basis) -> Iterator[Part]:
        """Depth first, with the changed ones first. All calls of one inner loader are one part."""
        root = _Node("loader", "", [top])
        nodes, seen = [root], {top}
        named = {
            edge.describe().name
            for basis in top.bases()
            for edge in basis.edges[: len(basis.edges) - len(basis.matches)]
        }
        for node in nodes:  # It grows.
            node.children = [*self._leaves(node.bases, named), *self._inner(node.bases, seen)]
            nodes += (child for child in node.children if child.bases)
        for node in reversed(nodes):
            node.children.sort(key=lambda child: not child.is_changed)
            node.is_changed |= any(child.is_changed for child in node.children)
        pending = [(0, child) for child in reversed(root.children)]
        while pending:
            depth, node = pending.pop()
            yield Part(depth, node.kind, node.name, node.status, node.is_changed)
            pending += ((depth + 1, child) for child in reversed(node.children))

    def _leaves(self, bases: list[Basis], named: set[str]) -> "Iterator[_Node]":
        found: dict[tuple[str, str], str] = {}
        for basis in bases:
            # Behind a last good value, a basis has copies of its inner loaders' selectors.
            inner = basis.calls if basis.spell else ()
            copies = {edge.identity() for each in inner for edge in each.selectors()}
            for edge in (each for each in basis.edges if each.identity() not in copies):
                kind, name, state, *_ = edge.describe()
                status = _SUSPECT if name in self._suspects else SAME
                if reason := edge.change(self._since):
                    self._reasons.append(reason := reason.refined(may_read=True))
                    status = _STATUSES.get(reason.kind, reason.kind)
                    status += f": {reason.subject}" * (reason.subject not in (name, ""))
                elif state in ("missing", "unreadable") and status != SAME:
                    status = f"{state}{status.removeprefix('edited')}"
                elif state == "unreadable":
                    status = state
                # A file of a tree is shown once, under the loader that read it.
                is_shown_below = basis.matches.get(name) is edge and name in named
                is_dull = kind == "choice" and status == SAME
                if not (is_shown_below or is_dull) and found.get((kind, name), SAME) == SAME:
                    found[kind, name] = status
        for (kind, name), status in found.items():
            yield _Node(kind.partition(" ")[0], name or "a callable source or key", [], status)

    def _inner(self, bases: list[Basis], seen: set[Basis]) -> "Iterator[_Node]":
        groups: dict[str, list[Basis]] = defaultdict(list)
        cleared = set()
        for inner, slot in (call for basis in bases for call in basis.calls.items()):
            groups[inner.author.name].append(inner)
            if slot.voided > inner.began:
                cleared.add(inner.author.name)
        for name, group in groups.items():
            new = [inner for inner in dict.fromkeys(group) if inner not in seen]
            seen.update(new)
            node = _Node("loader", name, new, "" if new else "see its other place")
            if name in cleared:
                self._reasons.append(Reason("cleared", name))
                node.status, node.is_changed = "cleared or refreshed", True
            elif spell := next((inner.spell for inner in group if inner.spell), None):
                node.status, node.is_changed = f"last good ({spell.error})", True
            elif error := next((inner.error for inner in group if inner.error), None):
                node.status, node.is_changed = f"raised {error}", True
            yield node


def _is_slight(reason: Reason) -> bool:
    return reason.kind == "touched"


class _Node:
    def __init__(self, kind: str, name: str, bases: list[Basis], status: str = "") -> None:
        self.kind, self.name, self.bases, self.status = kind, name, bases, status
        self.is_changed = kind != "loader" and status != SAME
        self.children: list[_Node] = []
