"""What a hit asks."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

from .._files.freshness import Marked, moved
from .edge import Edge, Reason

_SMALL = 8  # An inner plan of more edges is linked to, so that no outer one copies it.


class Era:
    """It ends whenever an inner entry is cleared, and with it every plan made so far."""

    __slots__ = ("current",)

    def __init__(self) -> None:
        self.current = object()

    def end(self) -> None:
        self.current = object()


era = Era()


class Job(NamedTuple):
    """Work that an async caller may do in a thread first. It returns true to stop the rest."""

    subject: Hashable
    weight: int  # In bytes to read.
    work: Callable[[], object]


class Guard(Protocol):
    def check(self, since: int) -> Reason | None:
        """Say why a call that began at the moment *since* cannot be served, if so."""

    def jobs(self, since: int) -> list[Job]:
        """What `check` would have to read. Once that is done, it costs little."""

    def notes(self) -> Mapping[str, str] | None:
        """None if it asks every edge. Otherwise, by name, why it asks some all the same."""


class Clearable(Protocol):
    is_cleared: bool
    is_inner: bool


@dataclasses.dataclass(slots=True)
class Plan:
    """A graph of edges, flattened: each distinct question once, the mere stats first."""

    era: object
    marks: tuple[Marked, ...] = ()
    owners: tuple[Edge, ...] = ()  # One for each mark.
    others: tuple[Edge, ...] = ()
    links: tuple["StatGuard", ...] = ()
    is_cleared: bool = False
    edges: tuple[Edge, ...] | None = None  # If it is small enough to copy.


_NO_PLAN = Plan(None)


class StatGuard:
    """The default: it asks every edge, by a bare ``stat`` where that will do."""

    __slots__ = ("_calls", "_edges", "_suspect", "plan")

    def __init__(self, edges: tuple[Edge, ...], calls: Mapping[Any, Clearable]) -> None:
        """*calls* has the basis of each inner call, and its slot."""
        self._edges, self._calls = edges, calls
        self._suspect: StatGuard | None = None  # A linked one that has been found changed.
        self.plan = _NO_PLAN

    def check(self, since: int, follows_links: bool = True) -> Reason | None:
        if (plan := self.plan).era is not era.current:
            plan = self._make_plans()
        if plan.is_cleared:
            return Reason("cleared")
        if plan.links and follows_links:
            return self._check_linked(plan, since)
        if found := moved(plan.marks):
            if reason := plan.owners[found[0]].change(since):
                return reason
            self.plan = _NO_PLAN  # As when a file that does not match came into a folder.
            return self.check(since, follows_links)
        for edge in plan.others:
            if reason := edge.change(since):
                return reason
            if edge.marks() is not None:
                self.plan = _NO_PLAN  # From now on a stat will do for it.
        return None

    def jobs(self, since: int) -> list[Job]:
        others = (edge for guard in self.linked() for edge in guard.current_plan().others)
        return jobs_of(others, since)

    def notes(self) -> None:
        return None

    def current_plan(self) -> Plan:
        return plan if (plan := self.plan).era is era.current else self._make_plans()

    def linked(self) -> dict["StatGuard", "StatGuard | None"]:
        """This one and all that it links to, each with the one that led to it."""
        found: dict[StatGuard, StatGuard | None] = {self: None}
        pending = [self]
        for guard in pending:  # It grows.
            for link in guard.current_plan().links:
                if link not in found:
                    found[link] = guard
                    pending.append(link)
        return found

    def _check_linked(self, plan: Plan, since: int) -> Reason | None:
        # As a chain reloads, each level is checked in turn. They need not all search it again.
        for suspect in {guard._suspect for guard in (self, *plan.links)}:
            if suspect and (reason := suspect.check(since, follows_links=False)):
                return reason
        for guard in (linked := self.linked()):
            if reason := guard.check(since, follows_links=False):
                above = linked[guard]
                while above is not None:
                    above._suspect, above = guard, linked[above]
                return reason
        return None

    def _make_plans(self) -> Plan:
        """Inner ones first, and with no recursion, since a chain may be deeper than the stack."""
        now, pending = era.current, [self]  # The era first, so that a clear meanwhile is not lost.
        plans: dict[StatGuard, Plan] = {}
        while pending:
            guard, size = pending[-1], len(pending)
            for basis in guard._calls if guard not in plans else ():
                if (inner := basis.stats)._calls and inner not in plans:
                    if (plan := inner.plan).era is now:
                        plans[inner] = plan
                    else:
                        pending.append(inner)
            if len(pending) == size and pending.pop() not in plans:
                plans[guard] = guard.plan = guard._flatten(now, plans)
        return plans[self]

    def _flatten(self, now: object, plans: dict["StatGuard", Plan]) -> Plan:
        edges, is_cleared = list(self._edges), False
        links: dict[StatGuard, None] = {}
        for basis, slot in self._calls.items():
            is_cleared |= slot.is_cleared
            inner = basis.stats
            plan = plans[inner] if inner._calls else None
            copied = plan.edges if plan else inner._edges
            if copied is None or len(copied) + len(plan.links if plan else ()) > _SMALL:
                links[inner] = None
                continue
            edges += copied
            if plan:
                links.update(dict.fromkeys(plan.links))
                is_cleared |= plan.is_cleared
        marks: dict[Marked, Edge] = {}
        others: dict[Hashable, Edge] = {}
        for edge in edges:
            if (found := edge.marks()) is None:
                others.setdefault(edge.identity(), edge)
            else:
                for each in found:
                    marks[each] = edge
        is_small = len(edges) <= 4 * _SMALL  # Many may be alike.
        distinct = tuple({each.identity(): each for each in edges}.values()) if is_small else None
        owners = tuple(marks.values())
        return Plan(now, tuple(marks), owners, (*others.values(),), (*links,), is_cleared, distinct)


def jobs_of(edges: Iterable[Edge], since: int) -> list[Job]:
    weighed = ((edge, edge.weight(since)) for edge in edges)
    return [
        Job(edge.describe().name, weight, partial(edge.change, since))
        for edge, weight in weighed
        if weight
    ]
