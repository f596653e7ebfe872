"""Finding out what one call would meet, with no load and no trace."""

import contextvars
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import MethodType
from typing import Any, ParamSpec

from .._base import clock
from .._cache import causes
from .._cache.fetch import key_for
from .._cache.keys import Args, Key, Kwargs
from .._cache.registry import live_sites
from .._cache.site import Site, site_of
from .._cache.table import Slot
from .._files.frozen import Block, current_block
from .._graph.dependency import Reason
from .._graph.dependency_set import DependencySet
from .._graph.recording import current_recording
from .explanation import SAME, Explanation, Part, State

P = ParamSpec("P")

_STATUSES = {"changed": "edited or touched", "answer": "gives another answer"}
_STATUSES |= dict.fromkeys(("state", "context"), "has another value")
_WORST_FIRST = ("failing", "last-good", "outdated", "fresh")
_SUSPECT = "edited since the last good load"


def explain(loader: Callable[P, object] | str, /, *args: P.args, **kwargs: P.kwargs) -> Explanation:
    """Say what state the entry for this call is in, why it was loaded, and what it depends on.

    It looks at the files as a call would. It runs no loader, and changes no entry or counter.
    Print the result, or read its fields. Given a site's name, it covers all of that site's entries.
    """
    if isinstance(loader, str):
        return _of_all_entries(loader)
    function: Any = loader
    if isinstance(loader, MethodType):
        function, args = loader.__func__, (loader.__self__, *args)  # type: ignore[assignment]
    if (site := site_of(function)) is None:
        raise TypeError(
            "explain() takes a function with @cached_by_file on top, and then its arguments: "
            "explain(load, 'name'). For a property, write explain(Class.name.fget, instance)"
        )
    return contextvars.copy_context().run(_Inquiry(site).explain, args, kwargs)


def _of_all_entries(name: str) -> Explanation:
    sites = [site for site in live_sites() if site.name == name]
    sites = sites or [site for site in live_sites() if site.name.endswith(f".{name}")]
    if len(names := sorted({site.name for site in sites})) != 1:
        raise ValueError(
            f"{name!r} must name one site of list_sites(), and names {names or 'none'}"
        )
    found = [
        contextvars.copy_context().run(_Inquiry(site).explain, (), {}, slot)
        for site in sites
        for slot in site.table.all_slots()[::-1]
        if slot.entry or slot.uncached
    ]
    found.sort(key=lambda each: _WORST_FIRST.index(each.state))
    if len(found) < 2:
        return found[0] if found else Explanation(names[0], "absent")
    parts: list[Part] = []
    for number, each in enumerate(found, 1):
        parts.append(Part(0, "entry", f"entry {number}", each.state, each.state != "fresh"))
        parts += (replace(part, depth=part.depth + 1) for part in each.parts)
    return replace(found[0], parts=tuple(parts))


class _MustLoad(Exception):
    """A function that we had to ask calls a loader, which has no valid entry."""


class _Inquiry:
    def __init__(self, site: Site) -> None:
        self._site, self._since, self._real_block = site, clock.moment(), current_block.get()
        self._reasons: list[Reason] = []  # Of all that has changed.
        self._suspects: dict[str, str] = {}

    def explain(self, args: Args, kwargs: Kwargs, slot: Slot | None = None) -> Explanation:
        block = Block(self._real_block.paths if self._real_block else frozenset())
        block.stand_in = self._peek
        current_block.set(block)
        current_recording.set(None)
        site = self._site
        try:
            key = () if slot else key_for(site, args, kwargs)
        except _MustLoad as inner:
            return Explanation(site.name, "outdated", next_cause=f"{inner} must load first")
        slot = slot or self._slot_of(site, key)
        entry = (slot.other_entry(self._since) or slot.entry) if slot else None
        if (last := entry or (slot.uncached if slot else None)) is None:
            cause = site.table.lost.cause(hash(self._real(key)))
            return Explanation(site.name, "absent", next_cause=cause)
        deps = last.deps
        fallbacks = [each.fallback for each in deps.nested() if each.fallback]
        self._suspects = {
            name: path for fallback in fallbacks for name, path in fallback.suspects.items()
        }
        is_failing = deps.error and not deps.fallback
        if is_failing and last.good:
            self._suspects |= causes.suspects(last.good, deps)
        parts = tuple(self._parts(deps))
        if entry and not entry.is_intact():
            self._reasons.append(Reason("mutated"))
        if deps.rerun_at_ns and clock.steady_ns() >= deps.rerun_at_ns:
            self._reasons.append(Reason("rerun"))

        is_sound = last is entry and last.is_sound
        state: State = "last-good" if fallbacks else "fresh" if is_sound else "outdated"
        next_cause = None if is_sound else causes.after(deps)
        if self._reasons:
            state, next_cause = "outdated", causes.sentence(min(self._reasons, key=_is_slight))
        fallback = min(fallbacks, key=lambda each: each.since, default=None)
        return Explanation(
            site.name,
            "failing" if is_failing else state,
            cause=last.cause,
            next_cause=next_cause and deps.mask(next_cause),
            loaded_at=deps.ended,
            load_seconds=last.seconds,
            error=deps.error or (fallback and fallback.error),
            last_good_since=fallback and fallback.since,
            parts=parts,
        )

    def _real(self, key: Key) -> Key:
        """The key ends in the token of our own block, which no entry has."""
        return key[:-1] + ((self._real_block.token,) if self._real_block else ())

    def _slot_of(self, site: Site, key: Key) -> Slot | None:
        return site.find(self._real(key))

    def _peek(self, site: Site, key: Key) -> Any:
        entry = slot.entry if (slot := self._slot_of(site, key)) else None
        if entry is None or not entry.is_sound or entry.deps.check(self._since):
            raise _MustLoad(site.name)
        return entry.value

    def _parts(self, top: DependencySet) -> Iterator[Part]:
        """Depth first, with the changed ones first. All calls of one inner loader are one part."""
        root = _Node("loader", "", [top])
        nodes, seen = [root], {top}
        named = {
            dep.describe().name
            for deps in top.nested()
            for dep in deps.dependencies[: len(deps.dependencies) - len(deps.matches)]
        }
        for node in nodes:  # It grows.
            node.children = [*self._leaves(node.nested, named), *self._inner(node.nested, seen)]
            nodes += (child for child in node.children if child.nested)
        for node in reversed(nodes):
            node.children.sort(key=lambda child: not child.is_changed)
            node.is_changed |= any(child.is_changed for child in node.children)
        pending = [(0, child) for child in reversed(root.children)]
        while pending:
            depth, node = pending.pop()
            name = node.name if node.kind == "loader" else top.mask(node.name)
            status, colon, path = node.status.partition(": ")
            yield Part(depth, node.kind, name, status + colon + top.mask(path), node.is_changed)
            pending += ((depth + 1, child) for child in reversed(node.children))

    def _leaves(self, nested: list[DependencySet], named: set[str]) -> "Iterator[_Node]":
        found: dict[tuple[str, str], str] = {}
        for deps in nested:
            # Behind a last good value, a dependency set has copies of its inner loaders' selectors.
            inner = deps.calls if deps.fallback else ()
            copies = {dep.identity() for each in inner for dep in each.selectors()}
            for dep in (each for each in deps.dependencies if each.identity() not in copies):
                kind, name, state, *_ = dep.describe()
                status = _SUSPECT if name in self._suspects else SAME
                if reason := dep.change(self._since):
                    self._reasons.append(reason := reason.refined(may_read=True))
                    status = _STATUSES.get(reason.kind, reason.kind)
                    status += f": {reason.subject}" * (reason.subject not in (name, ""))
                elif state in ("missing", "unreadable") and status != SAME:
                    status = f"{state}{status.removeprefix('edited')}"
                elif state == "unreadable":
                    status = state
                # A file of a tree is shown once, under the loader that read it.
                is_shown_below = deps.matches.get(name) is dep and name in named
                is_dull = kind == "choice" and status == SAME
                if not (is_shown_below or is_dull) and found.get((kind, name), SAME) == SAME:
                    found[kind, name] = status
        for (kind, name), status in found.items():
            yield _Node(kind.partition(" ")[0], name or "a callable source or key", [], status)

    def _inner(self, nested: list[DependencySet], seen: set[DependencySet]) -> "Iterator[_Node]":
        groups: dict[str, list[DependencySet]] = defaultdict(list)
        cleared = set()
        for inner, slot in (call for deps in nested for call in deps.calls.items()):
            groups[inner.site_ref.name].append(inner)
            if slot.voided > inner.began:
                cleared.add(inner.site_ref.name)
        for name, group in groups.items():
            new = [inner for inner in dict.fromkeys(group) if inner not in seen]
            seen.update(new)
            node = _Node("loader", name, new, "" if new else "see its other place")
            if name in cleared:
                self._reasons.append(Reason("cleared", name))
                node.status, node.is_changed = "cleared or refreshed", True
            elif fallback := next((inner.fallback for inner in group if inner.fallback), None):
                node.status, node.is_changed = f"last good ({fallback.error})", True
            elif error := next((inner.error for inner in group if inner.error), None):
                node.status, node.is_changed = f"raised {error}", True
            yield node


def _is_slight(reason: Reason) -> bool:
    return reason.kind == "touched"


class _Node:
    def __init__(self, kind: str, name: str, nested: list[DependencySet], status: str = "") -> None:
        self.kind, self.name, self.nested, self.status = kind, name, nested, status
        self.is_changed = kind != "loader" and status != SAME
        self.children: list[_Node] = []
